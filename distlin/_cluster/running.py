"""Runs a job's graph on a `distributed` cluster, and tells the dashboard how it is going."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import parse_bytes
from distributed import Client, Future, KilledWorker, span
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError

from distlin._cluster.checks import (
    Requirements,
    check_scheduler,
    check_workers,
    guarded,
    watch_for_missing_distlin,
)
from distlin._cluster.plugin import TOPIC, JobBoard
from distlin._core.errors import ClusterError, MatrixError, StoreError
from distlin._core.version import VERSION
from distlin._jobs.blocks.tasks import Tasks
from distlin._jobs.watching.events import BlockReport, RunState
from distlin._jobs.watching.progress import Progress, printable

_POLL_SECONDS = 0.05
_POLL_SECONDS_PER_BLOCK = 1e-5  # keeps polling to a few percent of the client's time
_UPDATE_SECONDS = 0.5  # between updates of the page, and checks of new workers
_LAST_UPDATE_SECONDS = 5.0  # for one that is under way, which a lost scheduler never answers
# Dask warns of a large graph, as it may hold data. A block's task alone takes about this much.
_TASK_BYTES = 2000
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"


def add_job_board(client: Client) -> None:
    """Give the scheduler its list of jobs and their page, unless it has them."""
    check_scheduler(client)
    client.register_plugin(JobBoard())


@contextmanager
def run_on_cluster(
    client: Client,
    tasks: Tasks,
    progress: Progress,
    check_visibility: Callable[[], None],
) -> Iterator[list[BlockReport]]:
    """The reports of the block tasks, in their order."""
    keys = tasks.keys
    requirements = Requirements(progress.id, VERSION, check_visibility)
    add_job_board(client)
    with span("distlin") as span_id, _shown(client, progress, span_id), _explaining_losses(client):
        check_newcomers = watch_for_missing_distlin(client)
        check_workers(client, requirements)
        graph = _annotated(guarded(tasks.graph, keys, requirements), tasks.annotations)
        allowed = parse_bytes(dask.config.get(_GRAPH_WARNING)) + _TASK_BYTES * len(keys)
        with dask.config.set({_GRAPH_WARNING: allowed}):
            futures = client.get(graph, keys, sync=False)
        try:
            reports = _gather(client, futures, progress, check_newcomers)
        except BaseException:
            _stop(client, futures, requirements.job_id)
            raise
        yield [reports[key] for key in keys]


def _annotated(graph: dict[Any, Any], annotations: Mapping[str, dict[Any, Any]]) -> Any:
    """The scheduler takes annotations only from layers, and calls them with each task's key."""
    if not annotations:
        return graph
    lookups = {kind: by_key.get for kind, by_key in annotations.items()}
    return HighLevelGraph({"job": MaterializedLayer(graph, lookups)}, {"job": set()})


def _gather(
    client: Client,
    futures: Sequence[Future[Any]],
    progress: Progress,
    check_newcomers: Callable[[], None],
) -> dict[Any, BlockReport]:
    """Polls, because `as_completed` keeps several coroutines alive for each future."""
    reports: dict[Any, BlockReport] = {}
    pending = list(futures)
    updated = time.monotonic()
    while pending:
        time.sleep(_POLL_SECONDS + _POLL_SECONDS_PER_BLOCK * len(pending))
        batch = [future for future in pending if future.done()]
        results = client.gather(batch) if batch else []
        for future, report in zip(batch, results, strict=True):
            reports[future.key] = report
            # Dask forgets a released task, so it does not run again if its worker is lost.
            future.release()
        pending = [future for future in pending if future.key not in reports] if batch else pending
        progress.add(results)
        # If the scheduler is lost, the next `gather` raises the error that says so.
        if client.status == "running" and time.monotonic() - updated >= _UPDATE_SECONDS:
            check_newcomers()
            updated = time.monotonic()
    return reports


def _stop(client: Client, futures: Sequence[Future[Any]], job_id: str) -> None:
    """Drop the remaining blocks and wait for the running ones, so that nothing is written later."""
    if client.status == "running":
        with suppress(OSError, ClosedClientError):  # The error that led here matters more.
            client.cancel(futures)
            client.run(_wait_for_tasks, job_id, on_error="ignore")


async def _wait_for_tasks(job_id: str, dask_worker: Any) -> None:
    state = dask_worker.state
    while any(job_id in str(task.key) for task in (*state.ready, *state.executing)):
        await asyncio.sleep(0.02)


@contextmanager
def _shown(client: Client, progress: Progress, span_id: str) -> Iterator[None]:
    """Keeps the page and the terminal up to date, from a thread, since the job's own may block."""
    ended = threading.Event()

    def publish(end: RunState | None = None, error: str = "") -> None:
        if client.status != "running":
            return
        with suppress(OSError, ClosedClientError, RuntimeError, CancelledError):  # It has closed.
            if end is None:
                progress.set_threads(sum(client.nthreads().values()))
                progress.draw_bar()
            now = progress.snapshot(at_end=end is not None)
            now = replace(now, client=client.id, span=span_id, state=end or now.state, error=error)
            client.log_event(TOPIC, asdict(now))

    def keep_publishing() -> None:
        while not ended.wait(_UPDATE_SECONDS):
            publish()

    def stop(end: RunState, error: str = "") -> None:
        ended.set()
        thread.join(_LAST_UPDATE_SECONDS)
        publish(end, error)

    publish()
    thread = threading.Thread(target=keep_publishing, name="distlin-progress", daemon=True)
    thread.start()
    try:
        yield
    except Exception as error:
        stop("failed", printable(_public_message(error)))
        raise
    except BaseException:
        stop("interrupted")
        raise
    stop("finished")


def _public_message(error: Exception) -> str:
    """The page has no login, and only distlin's own messages are sure to hold no credentials."""
    if isinstance(error, MatrixError):
        return error.cause
    return str(error) if isinstance(error, StoreError | ClusterError) else type(error).__name__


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
