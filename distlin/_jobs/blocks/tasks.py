"""Builds Dask's tasks for chosen blocks of a job, with all that they need."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import ensure_dict
from tlz import merge_with

from distlin._arrays.layers import BlockLayer, CallLayer, Key
from distlin._core.call import STATUS, Call, Policy, Result
from distlin._io.grid import Region, Shape
from distlin._io.target.progress import BlockGrid
from distlin._jobs.blocks.actions import BlockWriter
from distlin._jobs.blocks.early_masks import needless_inputs
from distlin._jobs.blocks.fusion import Fused
from distlin._jobs.blocks.recipe import BlockRecipe, Compute
from distlin._jobs.graph.lifting import CallNode, JobGraph, Node
from distlin._jobs.watching.events import BlockReport

RECIPE_PREFIX = "recipe-"

BlockAction = Callable[[BlockRecipe, Shape, Sequence[Any]], BlockReport]

# How a fused task combines its steps' annotations, as Dask's own fusion does. Of any other kind,
# the last step's value holds.
_COMBINED: dict[str, Callable[[list[Any]], Any]] = {
    "retries": max,
    "priority": max,
    "resources": lambda values: merge_with(max, *values),
    "workers": lambda values: sorted(set.intersection(*map(_as_set, values)), key=str),
    "allow_other_workers": all,
}


@dataclass
class Tasks:
    """A plain and culled task graph.

    Attributes:
        keys: Those of the block tasks, each of which gives a `BlockReport`.
        annotations: For each kind of annotation, its value by task.
    """

    graph: dict[Any, Any] = field(default_factory=dict)
    keys: list[Any] = field(default_factory=list)
    annotations: dict[str, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))


def build_tasks(
    graph: JobGraph,
    fused: Mapping[BlockGrid, Fused],
    blocks: Mapping[BlockGrid, Sequence[Shape]],
    name: str,
    action: BlockAction,
) -> Tasks:
    """Tasks that apply `action` to these blocks. `name` must be new in each run."""
    tasks = Tasks()
    needed: set[Any] = set()
    for number, (block_grid, part) in enumerate(fused.items()):
        if not blocks[block_grid]:
            continue
        steps = tuple(
            replace(
                step, call=_adapted(step.call, action), notes_failures=_is_noted(step.call, action)
            )
            if isinstance(step, Compute)
            else step
            for step in part.recipe.steps
        )
        # As a key of its own, the recipe travels once to each worker and not with each task.
        shared = TaskRef(f"{RECIPE_PREFIX}{name}-{number}")
        tasks.graph[shared.key] = DataNode(shared.key, (action, replace(part.recipe, steps=steps)))
        annotated = [node for node in part.nodes if node.annotations]
        needless = needless_inputs(part.recipe, part.cheap_masks, blocks[block_grid])
        for index, left_out in zip(blocks[block_grid], needless, strict=True):
            keys = enumerate(part.keys_given(index))
            given = [None if position in left_out else TaskRef(key) for position, key in keys]
            needed.update(ref.key for ref in given if ref is not None)
            tasks.keys.append(key := (name, len(tasks.keys)))
            tasks.graph[key] = Task(key, _run_block, shared, index, *given)
            if annotated:
                _annotate(tasks, key, annotated, index)
    if needed:
        arrays = [array for part in fused.values() for array, _ in part.given]
        _add_dasks_part(tasks, _layers_of(arrays, graph, action), list(needed))
    return tasks


def _run_block(shared: tuple[BlockAction, BlockRecipe], index: Shape, *given: Any) -> BlockReport:
    action, recipe = shared
    return action(recipe, index, given)


def _is_noted(call: Call, action: BlockAction) -> bool:
    notes = isinstance(action, BlockWriter) and action.notes_path is not None
    return notes and call.op.can_fail and not call.policy.raises


def _adapted(call: Call, action: BlockAction) -> Call:
    """A call that gives its status if that is noted, and never raises if nothing is written."""
    if _is_noted(call, action) and not call.policy.returns_status:
        status = Result(STATUS.name, (), np.dtype(STATUS.dtype))
        return replace(call, policy=Policy(False, True), results=(*call.results, status))
    if not isinstance(action, BlockWriter):  # An earlier run may have had on_error="nan".
        return replace(call, policy=replace(call.policy, raises=False))
    return call


def _annotate(tasks: Tasks, key: Any, nodes: list[Node], index: Shape) -> None:
    values = defaultdict(list)
    for node in nodes:
        for kind, value in node.annotations.items():
            values[kind].append(value((node.name, *index)) if callable(value) else value)
    for kind, found in values.items():
        tasks.annotations[kind][key] = _COMBINED[kind](found) if kind in _COMBINED else found[-1]


def _as_set(workers: Any) -> set[Any]:
    return set(workers) if isinstance(workers, list | tuple | set) else {workers}


def _layers_of(arrays: list[da.Array], graph: JobGraph, action: BlockAction) -> HighLevelGraph:
    """The arrays' layers, with each call as this run makes it."""
    merged = HighLevelGraph.merge(*(array.dask for array in arrays))
    calls = {
        node.name: _CallTasks(merged.layers[node.name], node, action)
        for node in graph.nodes
        if isinstance(node, CallNode) and node.name in merged.layers
    }
    return HighLevelGraph({**merged.layers, **calls}, merged.dependencies)


def _add_dasks_part(tasks: Tasks, layers: HighLevelGraph, keys: list[Any]) -> None:
    if not any(layer.annotations for layer in layers.layers.values()):
        tasks.graph.update(ensure_dict(da.Array.__dask_optimize__(layers, keys)))
        return
    with dask.config.set({"optimization.fuse.active": False}):  # That fusion drops annotations.
        optimized = da.Array.__dask_optimize__(layers, keys)
    for layer in optimized.layers.values():
        tasks.graph.update(layer)
        for kind, value in (layer.annotations or {}).items():
            tasks.annotations[kind].update(
                {k: value(k) if callable(value) else value for k in layer}
            )


class _CallTasks(BlockLayer):
    """A call that Dask runs, because more than one recipe or an opaque step needs its results."""

    def __init__(self, layer: Any, node: CallNode, action: BlockAction) -> None:
        super().__init__(node.name, node.batch)
        self._layer: CallLayer = copy.copy(layer)
        self._layer.call = _adapted(node.call, action)
        self.annotations = node.annotations or None
        self._writer: Any = action if _is_noted(node.call, action) else None
        self._batch = tuple(map(sum, node.batch))

    def task(self, key: Key) -> Task:
        task = self._layer.task(key)
        if self._writer is None:
            return task
        return Task(key, self._writer.note_failures, *self._place(key[1:]), task)

    def _place(self, index: Shape) -> tuple[Shape, Region]:
        """Where sizes are unknown, the blocks stand in for the batch, with an axis inside each."""
        if not math.isnan(sum(self._batch)):
            return self._batch, self.region(index)
        return (*map(len, self.chunks), 0), (*(slice(i, i + 1) for i in index), slice(0, 0))
