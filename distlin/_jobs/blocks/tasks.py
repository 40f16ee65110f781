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
from distlin._core.call import STATUS, Call, Result
from distlin._io.grid import Shape
from distlin._io.target.output import BlockGrid
from distlin._jobs.blocks.actions import BlockChecker, BlockWriter, CallPlace, Inspection, Work
from distlin._jobs.blocks.early_masks import needless_inputs
from distlin._jobs.blocks.fusion import Fused
from distlin._jobs.blocks.recipe import BlockRecipe, Compute
from distlin._jobs.graph.nodes import CallNode, JobNode
from distlin._jobs.watching.events import BlockReport

RECIPE_PREFIX = "recipe-"

BlockAction = BlockWriter | BlockChecker
# For each grid, the indices of the chosen blocks, each with what the action is told about it.
Orders = Mapping[BlockGrid, Sequence[tuple[Shape, Any]]]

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
    fused: Mapping[BlockGrid, Fused],
    places: Mapping[JobNode, int],
    orders: Orders,
    name: str,
    action: BlockAction,
) -> Tasks:
    """Tasks that apply `action` to these blocks. `name` must be new in each run."""
    tasks = Tasks()
    needed: set[Any] = set()
    for number, (block_grid, part) in enumerate(fused.items()):
        if not (chosen := orders[block_grid]):
            continue
        steps = tuple(
            replace(step, call=_adapted(step.call, action)) if isinstance(step, Compute) else step
            for step in part.recipe.steps
        )
        # As a key of its own, the recipe travels once to each worker and not with each task.
        shared = TaskRef(f"{RECIPE_PREFIX}{name}-{number}")
        tasks.graph[shared.key] = DataNode(shared.key, (action, replace(part.recipe, steps=steps)))
        annotated = [node for node in part.nodes if node.annotations]
        needless = needless_inputs(part, [index for index, _ in chosen])
        for (index, order), left_out in zip(chosen, needless, strict=True):
            given: list[TaskRef | None] = [None] * len(part.given)
            if given and not (isinstance(order, Inspection) and order.work is Work.NOTHING):
                region = part.recipe.region(index)
                for position in set(range(len(given))) - left_out:
                    handed = part.given[position]
                    needed.add(source := (handed.array.name, *handed.index(region)))
                    given[position] = TaskRef(source)
            tasks.keys.append(key := (name, len(tasks.keys)))
            tasks.graph[key] = Task(key, _run_block, shared, index, order, *given)
            if annotated:
                _annotate(tasks, key, annotated, index)
    if needed:
        arrays = [handed.array for part in fused.values() for handed in part.given]
        layers = HighLevelGraph.merge(*(array.dask for array in arrays))
        calls = {
            node.name: _CallTasks(layers.layers[node.name], node, rank, action)
            for node, rank in places.items()
            if isinstance(node, CallNode) and node.name in layers.layers
        }
        layers = HighLevelGraph({**layers.layers, **calls}, layers.dependencies)
        if isinstance(action, BlockChecker):
            needed |= _add_finders(tasks, layers.cull(needed), calls, name, action)
        _add_dasks_part(tasks, layers, list(needed))
    return tasks


def _run_block(
    shared: tuple[BlockAction, BlockRecipe], index: Shape, order: Any, *given: Any
) -> BlockReport:
    action, recipe = shared
    return action(recipe, index, order, given)


def _adapted(call: Call, action: BlockAction) -> Call:
    """A call that gives its status unless it raises. A check never does, as it writes nothing."""
    raises = call.policy.raises and isinstance(action, BlockWriter)
    if raises or call.policy.returns_status or not call.op.can_fail:
        return call
    status = Result(STATUS.name, (), np.dtype(STATUS.dtype))
    policy = replace(call.policy, raises=False, returns_status=True)
    return replace(call, policy=policy, results=(*call.results, status))


def _add_finders(
    tasks: Tasks,
    culled: HighLevelGraph,
    calls: Mapping[str, "_CallTasks"],
    name: str,
    checker: BlockChecker,
) -> set[Any]:
    """Adds tasks that bring the failures of Dask's calls to the client, and gives their inputs."""
    inputs: set[Any] = set()
    for source in culled:
        call = calls.get(source[0]) if isinstance(source, tuple) else None  # type: ignore[arg-type]
        if call and call.has_status:
            inputs.add(source)
            tasks.keys.append(key := (name, len(tasks.keys)))
            tasks.graph[key] = Task(key, checker.find_notes, call.place(source), TaskRef(source))
    return inputs


def _annotate(tasks: Tasks, key: Any, nodes: list[JobNode], index: Shape) -> None:
    values = defaultdict(list)
    for node in nodes:
        for kind, value in node.annotations.items():
            values[kind].append(value((node.name, *index)) if callable(value) else value)
    for kind, found in values.items():
        tasks.annotations[kind][key] = _COMBINED[kind](found) if kind in _COMBINED else found[-1]


def _as_set(workers: Any) -> set[Any]:
    return set(workers) if isinstance(workers, list | tuple | set) else {workers}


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

    def __init__(self, layer: Any, node: CallNode, rank: int, action: BlockAction) -> None:
        super().__init__(node.name, node.batch)
        self._layer: CallLayer = copy.copy(layer)
        self._layer.call = _adapted(node.call, action)
        self.annotations = node.annotations or None
        self.has_status = self._layer.call.policy.returns_status
        self._writer = action if isinstance(action, BlockWriter) and node.call.op.can_fail else None
        self._rank, self._batch = rank, tuple(map(sum, node.batch))

    def task(self, key: Key) -> Task:
        task = self._layer.task(key)
        if self._writer is None:
            return task
        place = self.place(key)
        return Task(key, self._writer.run_call, place, self.has_status, task.func, *task.args)

    def place(self, key: Any) -> CallPlace:
        """Where sizes are unknown, the blocks stand in for the batch, with an axis inside each."""
        if not math.isnan(sum(self._batch)):
            return CallPlace(self._rank, self._batch, self.region(key[1:]))
        region = (*(slice(i, i + 1) for i in key[1:]), slice(0, 0))
        return CallPlace(self._rank, (*map(len, self.chunks), 0), region)
