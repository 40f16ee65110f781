"""Recognises Dask's entrywise steps, transposes, slices and broadcasts, with their constants."""

import operator
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.array import chunk
from dask.blockwise import Blockwise, blockwise_token
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Task

from distlin._arrays.indexing import basic_index
from distlin._arrays.layers import Operand
from distlin._arrays.packed import unpack_block
from distlin._io.grid import Region, extent
from distlin._io.packing import Packing
from distlin._jobs.graph.describing import describe, is_known_ufunc
from distlin._jobs.graph.needs import Need, Span, along, fixed, on_batch
from distlin._jobs.graph.nodes import Function

_OPERATORS = "abs add and_ eq floordiv ge gt invert le lshift lt mod mul ne neg or_ pos pow rshift"
_NUMPY = "angle around clip fix imag isclose iscomplex isreal nan_to_num real round sinc where"
_FUNCTIONS = (
    *(getattr(operator, name) for name in (*_OPERATORS.split(), "sub", "truediv", "xor")),
    *(getattr(np, name) for name in _NUMPY.split()),
    *(np.ma.masked_invalid, np.ma.filled, chunk.astype, unpack_block),
)
_TOKEN = "-[0-9a-f]{32}"


class Entrywise(NamedTuple):
    """`inputs` and `edges` have an item for each time that the step reads an array."""

    function: Function
    digest: str
    inputs: tuple[str, ...]
    edges: tuple[Need, ...]


def as_entrywise(
    layer: Layer, own: Operand, inputs: Mapping[str, Operand | None]
) -> Entrywise | None:
    arrays = {name: array for name, array in inputs.items() if array}
    if not arrays or len(arrays) < len(inputs) or 0 in own.shape:
        return None
    if isinstance(layer, Blockwise):
        return _of_blockwise(layer, own, arrays)
    below, *others = arrays.values()
    if others or not isinstance(layer, MaterializedLayer):
        return None
    if re.fullmatch(f"broadcast_to{_TOKEN}", str(own.name)):
        edge = on_batch(below.shape, 0, len(own.shape))
        return Entrywise(_broadcast, "broadcast", (below.name,), (edge,))
    index = basic_index(layer, str(own.name), len(own.shape), below.chunks)
    return None if index is None else _of_indexing(index, own, below)


def _of_blockwise(layer: Blockwise, own: Operand, arrays: dict[str, Operand]) -> Entrywise | None:
    task: Any = layer.task
    operands: list[Any] = [(name, axes) for name, axes in layer.indices if axes is not None]
    constants = {
        blockwise_token(i): value for i, (value, axes) in enumerate(layer.indices) if axes is None
    }
    if {name for name, _ in operands} != set(arrays) or layer.new_axes or layer.io_deps:
        return None
    function = task.kwargs.get("enforce_dtype_function", task.func)
    result, rank = tuple(layer.output_indices), len(own.shape)
    if (order := _axis_order(function, task.kwargs, rank)) is not None and len(layer.indices) == 1:
        (name, axes), shape = operands[0], arrays[operands[0][0]].shape
        if len(axes) != rank or tuple(axes[axis] for axis in order) != result:
            return None
        edges = [tuple(along(order.index(axis), length) for axis, length in enumerate(shape))]
    else:
        keywords = task.kwargs
        if isinstance(function, partial) and not function.args:
            keywords, function = {**keywords, **function.keywords}, function.func
        is_ufunc = is_known_ufunc(function) and function.signature is None
        if not (is_ufunc or any(function is known for known in _FUNCTIONS)):
            return None
        # An array among the constants would be matched with each block, and not with the whole.
        if not all(map(_is_scalar, (*constants.values(), *keywords.values()))):
            return None
        edges = []
        for name, axes in operands:
            shape = arrays[name].shape
            pairs = zip(shape[::-1], own.shape[::-1], strict=False)
            if tuple(axes) != result[rank - len(axes) :] or any(n not in (1, m) for n, m in pairs):
                return None
            edges.append(on_batch(shape, 0, rank))
    if (digest := describe((task.func, task.args, task.kwargs, constants, own.dtype))) is None:
        return None
    slots = [blockwise_token(i) for i, (_, axes) in enumerate(layer.indices) if axes is not None]
    names = tuple(str(name) for name, _ in operands)
    return Entrywise(partial(_run_task, task, constants, slots), digest, names, tuple(edges))


def _axis_order(function: Any, keywords: Mapping[str, Any], rank: int) -> list[int] | None:
    """For a transpose, the input's axis that each of the result's comes from."""
    if function is np.transpose and keywords.get("axes") is not None:
        return [int(axis) % rank for axis in keywords["axes"]]
    if function is np.swapaxes and {"axis1", "axis2"} <= keywords.keys():
        first, second = keywords["axis1"] % rank, keywords["axis2"] % rank
        return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
    return None


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    plain = int | float | complex | str | np.generic | np.dtype | np.ufunc | Packing | type | None
    return isinstance(value, plain) or any(value is known for known in _FUNCTIONS)


def _of_indexing(index: list[Any], own: Operand, below: Operand) -> Entrywise:
    spans: list[Span] = []
    local: list[Any] = []
    for item in index:
        axis = sum(not isinstance(made, int) for made in local)
        if item is None:
            local.append(None)
        elif isinstance(item, int):
            spans.append(fixed(item, item + 1))
            local.append(0)
        else:
            start, step = item.start, item.step if own.shape[axis] > 1 else 0
            spans.append(Span(axis, step, start, start + 1) if step else fixed(start, start + 1))
            local.append(slice(None, None, step or None))
    # The digest leaves out the start and the stop, which may move when the input grows.
    text = repr([(type(item).__name__, getattr(item, "step", 0) or 1) for item in local])
    return Entrywise(partial(_index, tuple(local)), text, (below.name,), (tuple(spans),))


def _run_task(
    task: Task, constants: dict[str, Any], slots: list[str], blocks: Sequence[Any], region: Region
) -> Any:
    return task({**constants, **dict(zip(slots, blocks, strict=True))})


def _index(index: tuple[Any, ...], blocks: Sequence[Any], region: Region) -> Any:
    return blocks[0][index]


def _broadcast(blocks: Sequence[Any], region: Region) -> Any:
    return np.broadcast_to(blocks[0], extent(region))
