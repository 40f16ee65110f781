"""Runs a job's graph on a `distributed` cluster, and tells the dashboard how it is going."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from dask.utils import parse_bytes
from distributed import Client, Future, KilledWorker, get_worker, span
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError

from distlin._cluster.checks import (
    Requirements,
    check_scheduler,
    check_this_version,
    check_workers,
    guarded,
    watch_for_missing_distlin,
)
from distlin._cluster.plugin import TOPIC, JobBoard
from distlin._cluster.sizing import RangeCutter
from distlin._core.errors import ClusterError, MatrixError, StoreError
from distlin._core.version import VERSION
from distlin._jobs.running.ranges import run_range
from distlin._jobs.running.tasks import RangedBlocks, Tasks
from distlin._jobs.watching.progress import Progress, printable

_POLL_SECONDS = 0.05
_POLL_SECONDS_PER_TASK = 2e-5  # keeps polling to a few percent of the client's time
_CHECK_SECONDS = 0.5  # between checks of new workers
# The work that waits for each thread. An adaptive cluster grows while it sees more than 5 s.
_TASKS_AHEAD, _SECONDS_AHEAD = 2, 15.0
# Dask warns of a large graph, as it may hold data. A task and a block's order take this much.
_TASK_BYTES, _ORDER_BYTES = 2000, 200
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"


def add_job_board(client: Client) -> None:
    """Give the scheduler its list of jobs and their page, unless it has them."""
    check_scheduler(client)
    client.register_plugin(JobBoard())


def run_on_cluster(client: Client, tasks: Tasks, progress: Progress) -> None:
    requirements = Requirements(tasks.name, VERSION, tasks.check_visibility)
    add_job_board(client)
    with span("distlin") as span_id, _explaining_losses(client):
        if tasks.blocks:  # The tasks that finish a store are no phase of their own.
            progress.listen(lambda: _publish(client, progress, span_id, tasks.name))
        check_newcomers = watch_for_missing_distlin(client)
        check_workers(client, requirements)
        run = _Run(client, tasks, progress)
        try:
            run.start(requirements)
            run.gather(check_newcomers)
        except BaseException:
            run.stop()
            raise


class _Range(NamedTuple):
    """The blocks of one task, and the seconds that it has for them."""

    blocks: RangedBlocks
    cutter: RangeCutter
    taken: range
    seconds: float


class _Run:
    """Submits the graph at once, and the ranges of blocks as the cluster gets through them."""

    def __init__(self, client: Client, tasks: Tasks, progress: Progress) -> None:
        self._client, self._tasks, self._progress = client, tasks, progress
        self._cutters = [(b, RangeCutter(len(b.orders), b.is_over_a_network)) for b in tasks.ranged]
        self._pending: dict[Any, Future[Any]] = {}
        self._ranges: dict[Any, _Range] = {}
        self._shared: list[Future[Any]] = []  # Dask keeps their values, or computes them again.
        self._has_advanced = False
        # Of tasks that are otherwise alike, Dask runs first the one whose key sorts last.
        self._countdown = itertools.count(10**9 - 1, -1)

    def start(self, requirements: Requirements) -> None:
        tasks = self._tasks
        graph = _annotated(guarded(tasks.graph, tasks.keys, requirements), tasks.annotations)
        futures = self._submit(graph, [*tasks.keys, *tasks.shared_keys], len(tasks.keys))
        self._pending = dict(zip(tasks.keys, futures, strict=False))
        self._shared = futures[len(tasks.keys) :]

    def gather(self, check_newcomers: Callable[[], None]) -> None:
        """Polls, because `as_completed` keeps several coroutines alive for each future."""
        checked = time.monotonic()
        self._top_up()
        while self._pending:
            time.sleep(_POLL_SECONDS + _POLL_SECONDS_PER_TASK * len(self._pending))
            try:
                self._collect()
            except KilledWorker as error:
                self._recover(error)
            self._top_up()
            # If the scheduler is lost, the next `gather` raises the error that says so.
            if self._client.status == "running" and time.monotonic() - checked >= _CHECK_SECONDS:
                check_newcomers()
                checked = time.monotonic()

    def stop(self) -> None:
        """Drops the other tasks and waits for the running ones, so nothing is written later."""
        if self._client.status == "running":
            with suppress(OSError, ClosedClientError):  # The error that led here matters more.
                self._client.cancel([*self._pending.values()])
                self._shared.clear()
                self._client.run(_wait_for_tasks, self._tasks.name, on_error="ignore")

    def _top_up(self) -> None:
        threads, new = max(1, self._progress.threads), list[_Range]()
        ahead = sum(len(each.taken) * each.cutter.pace for each in self._ranges.values())
        for blocks, cutter in self._cutters:
            while cutter.left and (
                len(self._ranges) + len(new) < (_TASKS_AHEAD + cutter.is_measured) * threads
                or (cutter.is_measured and ahead < _SECONDS_AHEAD * threads)
            ):
                new.append(_Range(blocks, cutter, *cutter.cut(threads)))
                ahead += len(new[-1].taken) * cutter.pace
        self._submit_ranges(new)

    def _collect(self) -> None:
        done = [future for future in self._pending.values() if future.done()]
        for future, report in zip(done, self._client.gather(done) if done else [], strict=True):
            # Dask forgets a released task, so it does not run again if its worker is lost.
            self._pending.pop(future.key).release()
            self._progress.add(report)
            self._has_advanced = True
            if ended := self._ranges.pop(future.key, None):
                ended.cutter.finish(ended.taken, report)

    def _recover(self, error: KilledWorker) -> None:
        """Dask gives up on a task that has lost several workers, which may happen by chance.

        A range is tried again block by block, so that one which kills its worker stops the job.
        """
        if (lost := self._ranges.pop(error.task, None)) and len(lost.taken) > 1:
            self._pending.pop(error.task).release()
            self._submit_ranges([lost._replace(taken=range(i, i + 1)) for i in lost.taken])
        elif self._has_advanced and error.task in self._tasks.shared_keys:
            self._has_advanced = False
            self._client.retry([f for f in self._pending.values() if f.status == "error"])
        else:
            raise error

    def _submit_ranges(self, ranges: list[_Range]) -> None:
        if not ranges:
            return
        graph, annotations = {}, defaultdict[str, dict[Any, Any]](dict)
        for each in ranges:
            self._ranges[key := (self._tasks.name, next(self._countdown))] = each
            goes_on = Task(None, _time_limit, key, each.seconds, VERSION)
            arguments = each.blocks.arguments(each.taken, goes_on)
            # Dask queues a "data producer" until any thread is free. It would otherwise send every
            # task to the worker that has the recipe.
            graph[key] = Task(key, run_range, *arguments, _data_producer=True)
            for kind, value in each.blocks.annotations.items():
                annotations[kind][key] = value
        blocks = sum(len(each.taken) for each in ranges)
        futures = self._submit(_annotated(graph, annotations), list(graph), blocks)
        self._pending.update(zip(graph, futures, strict=True))

    def _submit(self, graph: Any, keys: list[Any], blocks: int) -> list[Future[Any]]:
        allowed = parse_bytes(dask.config.get(_GRAPH_WARNING))
        allowed += _TASK_BYTES * len(keys) + _ORDER_BYTES * blocks
        with dask.config.set({_GRAPH_WARNING: allowed}):
            return list(self._client.get(graph, keys, sync=False, fifo_timeout="0s"))


def _time_limit(key: Any, seconds: float, version: str) -> Callable[[], bool]:
    """On a worker, as a range begins. Tells whether its task has time left, and is still wanted."""
    check_this_version(version)
    deadline, task = time.monotonic() + seconds, get_worker().state.tasks[key]
    return lambda: time.monotonic() < deadline and task.state != "cancelled"


def _annotated(graph: dict[Any, Any], annotations: Mapping[str, dict[Any, Any]]) -> Any:
    """The scheduler takes annotations only from layers, and calls them with each task's key."""
    if not annotations:
        return graph
    lookups = {kind: by_key.get for kind, by_key in annotations.items()}
    return HighLevelGraph({"job": MaterializedLayer(graph, lookups)}, {"job": set()})


async def _wait_for_tasks(name: str, dask_worker: Any) -> None:
    state = dask_worker.state
    while any(name in str(task.key) for task in (*state.ready, *state.executing)):
        await asyncio.sleep(0.02)


def _publish(client: Client, progress: Progress, span_id: str, name: str) -> None:
    if client.status == "running":
        with suppress(OSError, ClosedClientError, RuntimeError, CancelledError):  # It has closed.
            if not progress.has_ended:
                progress.set_threads(sum(client.nthreads().values()))
            now, error = progress.snapshot(), printable(_public_message(progress.error))
            now = replace(now, client=client.id, span=span_id, tasks=name, error=error)
            client.log_event(TOPIC, asdict(now))


def _public_message(error: BaseException | None) -> str:
    """The page has no login, and only distlin's own messages are sure to hold no credentials."""
    if not isinstance(error, Exception):
        return ""
    if isinstance(error, MatrixError):
        return error.cause
    if isinstance(error, StoreError | ClusterError):
        return str(error)
    return (
        f"{type(error).__name__}. Its message and traceback are in the terminal or notebook that "
        "started the job."
    )


@contextmanager
def _explaining_losses(client: Client) -> Iterator[None]:
    kept = "Finished blocks are kept, and resuming the job computes the rest."
    try:
        yield
    except (FutureCancelledError, ClosedClientError, OSError) as error:
        if isinstance(error, CommClosedError) or client.status != "running":
            raise ClusterError(f"the connection to the scheduler was lost. {kept}") from error
        if isinstance(error, FutureCancelledError):
            raise ClusterError(f"the job was cancelled ({error.reason}). {kept}") from error
        raise
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died on one task, most likely for lack of "
            f"memory; the log of {error.last_worker.address} may say more. {kept}"
        ) from error
