"""Runs a job's tasks on Dask's current scheduler."""

import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from distlin._core.errors import ClusterError
from distlin._core.threads import InterruptiblePool
from distlin._jobs.blocks.report import Report
from distlin._jobs.running.ranges import run_range
from distlin._jobs.running.tasks import Tasks
from distlin._jobs.watching.events import Phase
from distlin._jobs.watching.progress import Progress

# Other ways to run a job add themselves here. Each gives False unless its scheduler is in use.
RUNNERS: list[Callable[[Tasks, Progress], bool]] = []

_MOST_FIXED_RANGES = 10_000
_ORDERS_AT_ONCE = 4096


def execute(tasks: Tasks, progress: Progress, phase: Phase) -> Report:
    """The sum of the tasks' reports."""
    total = progress.begin(phase, tasks.blocks)
    if not any(run(tasks, progress) for run in RUNNERS):
        threads = dask.config.get("num_workers", None) or CPU_COUNT
        progress.set_threads(threads)
        get = get_scheduler() or dask.threaded.get
        if get is dask.threaded.get and not dask.config.get("pool", None):
            _run_on_threads(tasks, progress, threads)
        else:
            _run_in_fixed_ranges(tasks, progress, get)
    progress.end_phase()
    return total


def call_on_workers(progress: Progress, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The results, in any order. It is for the cluster that has just run the job's blocks."""
    tasks = Tasks(f"finish-{uuid.uuid4().hex}", 0, check_visibility=lambda: None)
    for call in calls:
        tasks.add(_reported, call)
    if not any(run(tasks, progress) for run in RUNNERS):
        raise ClusterError("the client has closed")
    return progress.take_findings()


def _reported(call: Callable[[], Any]) -> Report:
    return Report(findings=[call()])


def _run_on_threads(tasks: Tasks, progress: Progress, threads: int) -> None:
    """Threads share their memory, so together they work through one range of all the blocks."""
    # Leaving the pool waits for running tasks, so nothing is written after an error is raised.
    with InterruptiblePool(threads) as pool:
        shared = _compute(tasks, tasks.shared_keys, progress, dask.threaded.get, pool=pool)
    for blocks in tasks.ranged:
        runner, *given = (key and shared[key] for key in blocks.inputs)
        starts = range(0, len(blocks.orders), _ORDERS_AT_ONCE)
        parts = (blocks.orders[start : start + _ORDERS_AT_ONCE].tolist() for start in starts)
        orders = itertools.chain.from_iterable(parts)
        runner.run(orders, given, progress.add, threads, runner.at_once)


def _run_in_fixed_ranges(tasks: Tasks, progress: Progress, get: Callable[..., Any]) -> None:
    """For a scheduler that needs the whole graph in advance."""
    for blocks in tasks.ranged:
        size = math.ceil(len(blocks.orders) / _MOST_FIXED_RANGES)
        for start in range(0, len(blocks.orders), size):
            tasks.add(run_range, *blocks.arguments(range(start, start + size)))
    _compute(tasks, [], progress, get)


def _compute(
    tasks: Tasks, kept: list[Any], progress: Progress, get: Callable[..., Any], **options: Any
) -> dict[Any, Any]:
    """Runs the graph, and gives the values of the keys `kept`."""
    unreported = set(tasks.keys)

    def report(key: Any, result: Any, *context: Any) -> None:
        if key in unreported:
            unreported.remove(key)
            progress.add(result)

    # A callback that is passed, rather than entered, does not hear of other threads' jobs.
    callbacks = [*Callback.active, (None, None, None, report, None)]
    keys = [*tasks.keys, *kept]
    results = dict(zip(keys, get(tasks.graph, keys, callbacks=callbacks, **options), strict=True))
    for key in list(unreported):  # Not every scheduler has callbacks.
        report(key, results[key])
    return {key: results[key] for key in kept}
