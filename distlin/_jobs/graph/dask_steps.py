"""Recognises the Dask steps that work entry by entry, so that a block's inputs can be traced."""

import operator
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.array import chunk
from dask.blockwise import Blockwise
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task

from distlin._io.grid import Shape

# For each axis of an input, the result's axis that follows it. None if any entry may be read.
Axes = tuple[int | None, ...]

_OPERATORS = "abs add and_ eq floordiv ge gt invert le lshift lt mod mul ne neg or_ pos pow rshift"
_NUMPY = "angle around clip fix imag isclose iscomplex isreal nan_to_num real round sinc where"
_FUNCTIONS = (
    *(getattr(operator, name) for name in (*_OPERATORS.split(), "sub", "truediv", "xor")),
    *(getattr(np, name) for name in _NUMPY.split()),
    *(np.swapaxes, np.transpose, np.ma.masked_invalid, np.ma.filled, chunk.astype),
)
_GENERATED = re.compile(r"((ones|zeros|full)_like|eye|arange|linspace)-[0-9a-f]{32}")
_BROADCAST = re.compile(r"broadcast_to-[0-9a-f]{32}")


class Entrywise(NamedTuple):
    """How a step reads its inputs.

    Attributes:
        uses: The position of an input and its axes, for each time that the step reads it.
        cut: The result's axes that are a part of an input's, or its reverse.
    """

    uses: tuple[tuple[int, Axes], ...] = ()
    cut: tuple[int, ...] = ()


def as_entrywise(name: str, layer: Layer, inputs: Mapping[str, Layer]) -> Entrywise | None:
    """None unless the layer works entry by entry, or holds constants."""
    if not inputs:
        return Entrywise() if _GENERATED.fullmatch(name) or _holds_values(layer) else None
    if isinstance(layer, Blockwise):
        return _of_blockwise(layer, list(inputs)) if _is_entrywise(layer.task) else None
    below, *others = inputs.values()
    before, after = ((each.collection_annotations or {}).get("shape") for each in (below, layer))
    if others or before is None or after is None or not isinstance(layer, MaterializedLayer):
        return None
    if _BROADCAST.fullmatch(name):
        return Entrywise(((0, tuple(range(len(after) - len(before), len(after)))),))
    return _of_indexing(layer, before, after)


def _holds_values(layer: Layer) -> bool:
    if not isinstance(layer, MaterializedLayer):
        return False
    blocks = (item.value if isinstance(item, DataNode) else item for item in layer.values())
    kinds = (np.ndarray, np.ma.MaskedArray)  # A memory map is a file, which may change.
    return all(type(block) in kinds for block in blocks)


def _is_entrywise(task: Any) -> bool:
    function = task.kwargs.get("enforce_dtype_function", task.func)
    function = function.func if isinstance(function, partial) else function
    if isinstance(function, np.ufunc):
        return function.signature is None
    return any(function is known for known in _FUNCTIONS)


def _of_blockwise(layer: Blockwise, inputs: list[str]) -> Entrywise | None:
    result = list(layer.output_indices)
    operands = [(str(name), axes) for name, axes in layer.indices if axes is not None]
    if {name for name, _ in operands} != set(inputs):  # An input may come in as a keyword.
        return None
    if layer.new_axes or any(set(axes) - set(result) for _, axes in operands):
        return None
    return Entrywise(tuple((inputs.index(n), tuple(map(result.index, a))) for n, a in operands))


def _of_indexing(layer: Layer, before: Shape, after: Shape) -> Entrywise | None:
    """As in `mask[:, None]` and `a[..., 0, 1:]`."""
    tasks = [task for task in layer.values() if not isinstance(task, Alias)]
    if not tasks or not all(map(_is_basic_indexing, tasks)):
        return None
    index = tasks[0].args[1]
    made = [item for item in index if item is None or isinstance(item, slice)]
    if len(made) != len(after) or sum(item is not None for item in index) != len(before):
        return None
    positions = (position for position, item in enumerate(made) if item is not None)
    axes: list[int | None] = []
    cut = []
    for item, length in zip((item for item in index if item is not None), before, strict=True):
        position = next(positions) if isinstance(item, slice) else None
        if position is not None and (after[position] != length or (item.step or 1) < 0):
            cut.append(position)
            position = None
        axes.append(position)
    return Entrywise(((0, tuple(axes)),), tuple(cut))


def _is_basic_indexing(task: Any) -> bool:
    return (
        isinstance(task, Task)
        and task.func is chunk.getitem
        and type(task.args[1]) is tuple
        and all(isinstance(item, slice | int | np.integer | None) for item in task.args[1])
    )
