"""The graph layers that distlin makes. Each says what it is, and builds its tasks on demand.

`store` reads these layers to learn a job's sources and operations, and to run a chain of them as
one task for each block.
"""

import hashlib
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, Layer
from dask.task_spec import DataNode, Task, TaskRef

from distlin._arrays.task import Region, run_block, run_unsized_block
from distlin._core.call import Call
from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._engines.batches import without_repeats
from distlin._io.opened import OpenedArray

Chunks = tuple[tuple[int, ...], ...]
Key = tuple[Any, ...]

_FEW_BLOCKS = 100_000


class BlockLayer(Layer):
    """One task for each block of a grid.

    If `is_view`, a task runs inside each task that needs it, since sending a view would copy it.
    """

    is_view = False

    def __init__(self, name: str, chunks: Chunks) -> None:
        super().__init__()
        self.name = name
        self.chunks = chunks

    @abstractmethod
    def task(self, key: Key) -> Any: ...

    def region(self, index: Sequence[int]) -> Region:
        return tuple(
            slice(edges[i], edges[i + 1]) for edges, i in zip(self._edges, index, strict=True)
        )

    @cached_property
    def _edges(self) -> list[list[int]]:
        return _edges_of(self.chunks)

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self.task(key)

    def __contains__(self, key: Any) -> bool:
        return (
            isinstance(key, tuple)
            and len(key) == 1 + len(self.chunks)
            and key[0] == self.name
            and all(0 <= i < len(sizes) for i, sizes in zip(key[1:], self.chunks, strict=True))
        )

    def __iter__(self) -> Iterator[Key]:
        return itertools.product([self.name], *(range(len(sizes)) for sizes in self.chunks))

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks))

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> set[Any]:
        return set(self)

    @property
    def has_legacy_tasks(self) -> bool:
        return False


def _edges_of(chunks: Chunks) -> list[list[int]]:
    return [list(itertools.accumulate(sizes, initial=0)) for sizes in chunks]


class SourceLayer(BlockLayer):
    """The blocks of an opened store."""

    def __init__(self, name: str, chunks: Chunks, source: OpenedArray) -> None:
        super().__init__(name, chunks)
        self.source = source

    def task(self, key: Key) -> Task:
        return Task(key, self.source.read, self.region(key[1:]))


class ValuesLayer(BlockLayer):
    """The blocks of a NumPy argument. A block that many tasks share is in the graph once.

    `values` has length 1 along any axis that the caller repeated with `np.broadcast_to`.
    """

    def __init__(self, name: str, chunks: Chunks, values: Array, digest: str) -> None:
        super().__init__(name, chunks)
        self._distinct = values
        self.digest = digest

    @property
    def values_given(self) -> Array:
        return np.broadcast_to(self._distinct, tuple(map(sum, self.chunks)))

    def task(self, key: Key) -> DataNode | Task:
        block = self.values_given[self.region(key[1:])]
        distinct = without_repeats(block, 0)
        if distinct.shape == block.shape:
            return DataNode(key, block)
        return Task(key, np.broadcast_to, distinct, block.shape)  # Pickling would expand the view.


@dataclass(frozen=True)
class Operand:
    """An input of a call, without its graph."""

    name: str
    chunks: Chunks
    dtype: DType

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @cached_property
    def edges(self) -> list[list[int]]:
        return _edges_of(self.chunks)

    def array(self, graph: HighLevelGraph) -> da.Array:
        """The input as an array again, from any graph that holds it."""
        meta = np.empty((0,) * len(self.chunks), self.dtype)
        return da.Array(graph.cull_layers([self.name]), self.name, self.chunks, meta=meta)


class CallLayer(BlockLayer):
    """One call on each block of the batch. A task gives the tuple of that block's results."""

    def __init__(self, name: str, batch: Chunks, call: Call, arrays: Sequence[da.Array]) -> None:
        super().__init__(name, batch)
        self.call = call
        self.operands = tuple(Operand(a.name, a.chunks, a.dtype) for a in arrays)
        self._views = {own.name: own for own in map(own_layer, arrays) if own and own.is_view}

    def task(self, key: Key) -> Task:
        index = key[1:]
        keys = self.operand_keys(index)
        blocks = (self._views[k[0]].task(k) if k[0] in self._views else TaskRef(k) for k in keys)
        if self._sizes_known:
            return Task(key, run_block, self.call, self.region(index), *blocks)
        broadcasts = tuple(tuple(sizes == (1,) for sizes in batch) for batch in self._batches)
        return Task(key, run_unsized_block, self.call, broadcasts, *blocks)

    def operand_keys(self, index: Sequence[int]) -> list[Key]:
        keys = []
        for operand, batch in zip(self.operands, self._batches, strict=True):
            own = zip(index[len(index) - len(batch) :], batch, strict=True)
            position = [i if len(sizes) > 1 else 0 for i, sizes in own]
            keys.append((operand.name, *position, *[0] * (len(operand.chunks) - len(batch))))
        return keys

    @cached_property
    def _batches(self) -> list[Chunks]:
        cores = zip(self.operands, self.call.input_cores, strict=True)
        return [operand.chunks[: len(operand.chunks) - len(core)] for operand, core in cores]

    @cached_property
    def _sizes_known(self) -> bool:
        return not any(math.isnan(sum(sizes)) for o in self.operands for sizes in o.chunks)


class ResultLayer(BlockLayer):
    """The result at `position` of the tasks in the CallLayer named `call_name`."""

    def __init__(self, name: str, chunks: Chunks, call: CallLayer, position: int) -> None:
        super().__init__(name, chunks)
        self.call_name = call.name
        self.batch_rank = len(call.chunks)
        self.position = position

    def task(self, key: Key) -> Task:
        results = TaskRef((self.call_name, *key[1 : 1 + self.batch_rank]))
        return Task(key, getitem, results, self.position)


def own_layer(array: da.Array) -> BlockLayer | None:
    """The layer that makes this array, if it is one of distlin's."""
    layer = array.dask.layers.get(array.name)
    return layer if isinstance(layer, BlockLayer) and layer.chunks == array.chunks else None


def source_of(array: da.Array) -> OpenedArray | None:
    layer = own_layer(array)
    return layer.source if isinstance(layer, SourceLayer) else None


def as_array(layer: BlockLayer, dtype: DType, inputs: Sequence[Any] = (), xp: Any = np) -> da.Array:
    graph = HighLevelGraph.from_collections(layer.name, layer, inputs)
    return dask_array(graph, layer.name, layer.chunks, xp.empty((0,) * len(layer.chunks), dtype))


def dask_array(graph: HighLevelGraph, name: str, chunks: Chunks, meta: Array) -> da.Array:
    """Like `da.Array`, without the running sums that Dask would keep, at 48 bytes a block."""
    if max(map(len, chunks), default=0) <= _FEW_BLOCKS:
        return da.Array(graph, name, chunks, meta=meta)
    shape = tuple(map(sum, chunks))
    array = da.Array(HighLevelGraph({}, {}), name, [(length,) for length in shape], meta=meta)
    array.dask, array._chunks = graph, chunks
    vars(array)["shape"] = shape  # It is a cached property.
    return array


def read_blocks(source: OpenedArray, chunks: Chunks) -> da.Array:
    """A source as a lazy array with these chunks."""
    name = f"open-{tokenize(source.token, hash(chunks))}"  # Dask would pickle millions of sizes.
    return as_array(SourceLayer(name, chunks, source), source.dtype)


def value_blocks(values: Array, chunks: Chunks) -> da.Array:
    """A copy of a NumPy array as a lazy array with these chunks."""
    distinct = np.array(without_repeats(values, 0), order="C")
    if distinct.dtype.hasobject:
        digest = tokenize(distinct)
    else:
        hashed = hashlib.sha256(distinct.reshape(-1).view(np.uint8).data)
        hashed.update(repr(distinct.shape).encode())
        digest = hashed.hexdigest()
    name = f"values-{tokenize(digest, values.dtype, chunks)}"
    return as_array(ValuesLayer(name, chunks, distinct, digest), values.dtype)
