"""Turns a job's graph into one program for each batch.

A program reads opened stores and runs distlin's operations itself, on any grid. Everything else
stays with Dask, and is handed to it block by block.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import ensure_dict

from distlin._arrays.blocks import reblock
from distlin._arrays.layers import CallLayer, Operand, ResultLayer, SourceLayer, ValuesLayer
from distlin._io.grid import Shape
from distlin._io.opened import OpenedArray
from distlin._io.output import StoredOutput
from distlin._io.progress import BlockGrid, StoreProgress, grid_of
from distlin._jobs.block_task import (
    BlockRecipe,
    Compute,
    Given,
    Read,
    Slot,
    Step,
    VisibilityCheck,
    write_block,
)
from distlin._jobs.names import layers_in_order
from distlin._jobs.results import Results


@dataclass(frozen=True)
class Fused:
    """A program, and the arrays whose blocks Dask hands to it, each with its batch's rank."""

    program: BlockRecipe
    given: tuple[tuple[da.Array, int], ...]

    def keys_given(self, index: Shape) -> Iterator[tuple[Any, ...]]:
        for array, rank in self.given:
            own = zip(index[len(index) - rank :], array.numblocks, strict=False)
            yield (array.name, *(i if n > 1 else 0 for i, n in own), *[0] * (array.ndim - rank))

    @property
    def peak_bytes(self) -> int:
        """The memory of one task, with that of the largest of distlin's tasks that feed it."""
        layers = (layer for array, _ in self.given for layer in array.dask.layers.values())
        return self.program.peak_bytes + max(map(_task_bytes, layers), default=0)


def fuse(results: Results, outputs: Mapping[str, StoredOutput]) -> dict[BlockGrid, Fused]:
    graph, order = results.graph, layers_in_order(results.graph)
    families = defaultdict(list)
    for name, output in outputs.items():
        if output.nbytes:
            array = results.arrays[name]
            operand = Operand(array.name, array.chunks, array.dtype)
            families[grid_of(output)].append((output, operand))
    homes = _homes(graph, order, families)

    fused = {}
    for family, members in families.items():
        builder = _Builder(graph, family)
        for name in order:
            if homes.get(name) == family:
                builder.add_call(graph.layers[name])
        writes = tuple((out, builder.slot(operand, len(out.core))) for out, operand in members)
        fused[family] = Fused(
            BlockRecipe(*family, tuple(builder.steps), writes), tuple(builder.given)
        )
    return fused


def task_graph(
    fused: Mapping[BlockGrid, Fused], progress: StoreProgress, probe: VisibilityCheck, name: str
) -> tuple[dict[Any, Any], list[Any]]:
    """The tasks of the unfinished blocks with all that they need, and those tasks' keys."""
    tasks: dict[Any, Any] = {}
    keys: list[Any] = []
    needed: set[Any] = set()
    for number, (family, part) in enumerate(fused.items()):
        indices = np.argwhere(~progress.done[family]).tolist()
        # As a key of its own, the program travels once to each worker and not with each task.
        shared = TaskRef(f"program-{name}-{number}")
        if indices:
            tasks[shared.key] = DataNode(shared.key, (part.program, probe))
        for index in map(tuple, indices):
            given = list(part.keys_given(index))
            needed.update(given)
            keys.append(key := (name, len(keys)))
            tasks[key] = Task(key, write_block, shared, index, *map(TaskRef, given))
    if needed:
        graph = HighLevelGraph.merge(*(a.dask for part in fused.values() for a, _ in part.given))
        optimized = da.Array.__dask_optimize__(graph, list(needed))
        tasks.update(ensure_dict(optimized))
    return tasks, keys


def _homes(
    graph: HighLevelGraph,
    order: list[str],
    families: Mapping[BlockGrid, list[tuple[StoredOutput, Operand]]],
) -> dict[str, BlockGrid]:
    """The family whose program runs each call. A call that others need too is left to Dask."""
    users: dict[str, set[BlockGrid | None]] = defaultdict(set)

    def use(operand: Operand, core_rank: int, family: BlockGrid | None) -> None:
        layer = graph.layers.get(operand.name)
        in_step = (
            family is not None
            and isinstance(layer, ResultLayer)
            and layer.chunks == operand.chunks
            and layer.batch_rank == len(operand.chunks) - core_rank
            and tuple(map(sum, layer.chunks[: layer.batch_rank])) == family[0]
        )
        users[operand.name].add(family if in_step else None)

    for family, members in families.items():
        for output, operand in members:
            use(operand, len(output.core), family)
    homes = {}
    for name in reversed(order):
        layer = graph.layers[name]
        if not users[name]:
            continue
        if isinstance(layer, ResultLayer):
            users[layer.call_name] |= users[name]
        elif isinstance(layer, CallLayer):
            home = next(iter(users[name])) if len(users[name]) == 1 else None
            if home is not None:
                homes[name] = home
            for operand, core in zip(layer.operands, layer.call.input_cores, strict=True):
                use(operand, len(core), home)
        else:
            for dependency in graph.dependencies[name]:
                users[dependency].add(None)
    return homes


class _Builder:
    def __init__(self, graph: HighLevelGraph, family: BlockGrid) -> None:
        self.graph = graph
        self.block = family[1]
        self.steps: list[Step] = []
        self.given: list[tuple[da.Array, int]] = []
        self._numbers: dict[Any, int] = {}

    def add_call(self, layer: Any) -> None:
        cores = zip(layer.operands, layer.call.input_cores, strict=True)
        operands = tuple(self.slot(operand, len(core)) for operand, core in cores)
        self._numbers[layer.name] = len(self.steps)
        self.steps.append(Compute(layer.call, operands))

    def slot(self, operand: Operand, core_rank: int) -> Slot:
        layer = self.graph.layers.get(operand.name)
        if isinstance(layer, ResultLayer) and layer.call_name in self._numbers:
            return self._numbers[layer.call_name], layer.position
        rank = len(operand.chunks) - core_rank
        source = layer.source if isinstance(layer, SourceLayer) else None
        identity = (source.token if source else operand.name, rank)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.steps)
            is_opened = isinstance(source, OpenedArray)
            self.steps.append(Read(source, rank) if is_opened else self._give(operand, rank))  # type: ignore[arg-type]
        return self._numbers[identity], 0

    def _give(self, operand: Operand, rank: int) -> Given:
        shape = tuple(map(sum, operand.chunks))
        block = (*self.block[len(self.block) - rank :], *[-1] * (len(shape) - rank))
        chunks = normalize_chunks(block, shape)
        layer = self.graph.layers.get(operand.name)
        if isinstance(layer, ValuesLayer) and chunks != operand.chunks:
            array = reblock(layer.values_given, chunks)
        else:
            array = reblock(operand.array(self.graph), chunks)
        self.given.append((array, rank))
        return Given(len(self.given) - 1, math.prod(map(max, chunks)) * array.dtype.itemsize)


def _task_bytes(layer: Any) -> int:
    if not isinstance(layer, SourceLayer | CallLayer) or math.isnan(sum(map(sum, layer.chunks))):
        return 0
    entries = math.prod(map(max, layer.chunks))
    if isinstance(layer, SourceLayer):
        return entries * layer.source.dtype.itemsize
    inputs = sum(math.prod(map(max, o.chunks)) * o.dtype.itemsize for o in layer.operands)
    return entries * layer.call.output_bytes + (0 if math.isnan(inputs) else inputs)
