"""Builds Dask's tasks for chosen blocks of a job, with all that they need."""

import copy
import math
import socket
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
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
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.grid import Shape
from distlin._jobs.blocks.fusion import Fused
from distlin._jobs.blocks.recipe import Compute
from distlin._jobs.graph.nodes import CallNode
from distlin._jobs.planning.plan import JobPlan
from distlin._jobs.running.actions import BlockAction, BlockChecker, BlockWriter, CallPlace, Work
from distlin._jobs.running.early_masks import needless_inputs
from distlin._jobs.running.ranges import BlockRunner, run_range

# How a fused task combines its steps' annotations, as Dask's own fusion does. Of any other kind,
# the last step's value holds.
_COMBINED: dict[str, Callable[[list[Any]], Any]] = {
    "retries": max,
    "priority": max,
    "resources": lambda values: merge_with(max, *values),
    "workers": lambda values: sorted(set.intersection(*map(_as_set, values)), key=str),
    "allow_other_workers": all,
}


@dataclass(frozen=True)
class RangedBlocks:
    """Blocks that all have the same inputs, so that a task can run any range of them.

    Attributes:
        inputs: The keys of their runner and of the given arrays, or None for a needless one.
    """

    orders: Array
    inputs: list[Any]
    annotations: dict[str, Any]
    is_over_a_network: bool

    def arguments(self, taken: range, goes_on: Any = None) -> list[Any]:
        """Those of `run_range`."""
        runner, *given = (key and TaskRef(key) for key in self.inputs)
        return [runner, self.orders[taken.start : taken.stop].tolist(), goes_on, *given]


@dataclass
class Tasks:
    """A plain and culled task graph, and the blocks whose tasks are made as the job runs.

    Attributes:
        name: New in each run, and part of the key of each task that runs blocks.
        check_visibility: Raises StoreError in a process that does not see this run's stores.
        keys: Those of the graph's tasks that give a `Report`.
        annotations: For each kind of annotation, its value by task.
    """

    name: str
    blocks: int
    check_visibility: Callable[[], None]
    graph: dict[Any, Any] = field(default_factory=dict)
    keys: list[Any] = field(default_factory=list)
    annotations: dict[str, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))
    ranged: list[RangedBlocks] = field(default_factory=list)

    def add(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Adds a task that gives a `Report`, and returns its key."""
        self.keys.append(key := (self.name, len(self.keys)))
        self.graph[key] = Task(key, function, *arguments)
        return key

    @property
    def shared_keys(self) -> list[Any]:
        return list({key for blocks in self.ranged for key in blocks.inputs if key})


def build_tasks(plan: JobPlan, orders: Array, title: str, action: BlockAction) -> Tasks:
    """Tasks that apply `action` to blocks. `orders` has a record for each, sorted by "number"."""
    fused, places, name = plan.fused, plan.request.identity.places_of, f"{title}-{uuid.uuid4().hex}"
    tasks, needed = Tasks(name, len(orders), action.check), set[Any]()
    local_host = socket.gethostname() if plan.is_local else None
    for blocks, part in fused.items():
        span = plan.ledger.numbering.spans[blocks]
        own = orders[slice(*np.searchsorted(orders["number"], [span.start, span.stop]))]
        if not len(own):
            continue
        steps = tuple(
            replace(step, call=_adapted(step.call, action)) if isinstance(step, Compute) else step
            for step in part.recipe.steps
        )
        # As a key of its own, the recipe travels once to each worker and not with each task.
        runner = BlockRunner(action, replace(part.recipe, steps=steps), span.start, local_host)
        key = (f"recipe-{name}", span.start)
        tasks.graph[key] = DataNode(key, runner)
        evaluates = np.ones(len(own), bool)
        if isinstance(action, BlockChecker):
            evaluates = own["work"] != Work.NOTHING
        if len(own) > 1 and part.has_same_inputs_throughout:
            is_needed = evaluates.any()
            given = [(h.array.name, *[0] * h.array.ndim) if is_needed else None for h in part.given]
            annotations = _annotations(part, ())
            tasks.ranged.append(RangedBlocks(own, [key, *given], annotations, runner.at_once > 1))
            needed.update(filter(None, given))
        else:
            needed |= _add_single_blocks(tasks, part, key, own, evaluates)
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
            needed |= _add_finders(tasks, layers.cull(needed), calls, action)
        _add_dasks_part(tasks, layers, list(needed))
    return tasks


def _add_single_blocks(
    tasks: Tasks, part: Fused, runner: Any, orders: Array, evaluates: Array
) -> set[Any]:
    """Adds a task for each block, and gives the keys of what Dask has to compute for them."""
    recipe, first, needed = part.recipe, tasks.graph[runner].value.first, set()
    counts = grid.counts(recipe.batch, recipe.block)
    indices = [grid.unravel(number - first, counts) for number in orders["number"].tolist()]
    each = zip(indices, orders.tolist(), evaluates, needless_inputs(part, indices), strict=True)
    for index, order, is_evaluated, left_out in each:
        given: list[TaskRef | None] = [None] * len(part.given)
        for position, handed in enumerate(part.given):
            if is_evaluated and position not in left_out:
                needed.add(source := (handed.array.name, *handed.index(recipe.region(index))))
                given[position] = TaskRef(source)
        key = tasks.add(run_range, TaskRef(runner), [order], None, *given)
        for kind, value in _annotations(part, index).items():
            tasks.annotations[kind][key] = value
    return needed


def _adapted(call: Call, action: BlockAction) -> Call:
    """A call that gives its status unless it raises. A check never does, as it writes nothing."""
    raises = call.policy.raises and isinstance(action, BlockWriter)
    if raises or call.policy.returns_status or not call.op.can_fail:
        return call
    status = Result(STATUS.name, (), np.dtype(STATUS.dtype))
    policy = call.policy._replace(raises=False, returns_status=True)
    return replace(call, policy=policy, results=(*call.results, status))


def _add_finders(
    tasks: Tasks,
    culled: HighLevelGraph,
    calls: Mapping[str, "_CallTasks"],
    checker: BlockChecker,
) -> set[Any]:
    """Adds tasks that bring the failures of Dask's calls to the client, and gives their inputs."""
    inputs: set[Any] = set()
    for source in culled:
        call = calls.get(source[0]) if isinstance(source, tuple) else None  # type: ignore[arg-type]
        if call and call.has_status:
            inputs.add(source)
            tasks.add(checker.find_notes, call.place(source), TaskRef(source))
    return inputs


def _annotations(part: Fused, index: Shape) -> dict[str, Any]:
    values = defaultdict(list)
    for node in part.nodes:
        for kind, value in node.annotations.items():
            values[kind].append(value((node.name, *index)) if callable(value) else value)
    return {k: _COMBINED[k](found) if k in _COMBINED else found[-1] for k, found in values.items()}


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
