"""Runs a job's graph on a `distributed` cluster, and tells the dashboard how it is going."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import ClosedClientError, FutureCancelledError

import distlin
from distlin._core.errors import MatrixError, StoreError
from distlin._dashboard.jobs import State
from distlin._dashboard.plugin import TOPIC, JobBoard
from distlin._run.cluster_checks import (
    Admission,
    ClusterError,
    check_scheduler,
    check_workers,
    guarded,
    watch_for_missing_distlin,
)
from distlin._run.events import BlockReport
from distlin._run.progress import Progress, printable

_GATHER_SECONDS = 0.1
_CHORE_SECONDS = 0.5
# Dask warns of a large graph in case it holds data. This much for each block is only its task.
_TASK_BYTES = 2000
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"


def add_job_board(client: Client) -> None:
    """Give the scheduler its list of jobs and their page, unless it has them."""
    check_scheduler(client)
    client.register_plugin(JobBoard())


def run_on_cluster(
    client: Client,
    graph: Mapping[Any, Any],
    keys: Sequence[Any],
    progress: Progress,
    visibility_probe: Callable[[], None],
) -> list[BlockReport]:
    """The reports of the block tasks `keys`, in that order."""
    admission = Admission(progress.snapshot().id, distlin.__version__, visibility_probe)
    add_job_board(client)
    with _shown_on_page(client, progress) as publish, _explaining_losses():
        check_newcomers = watch_for_missing_distlin(client)
        check_workers(client, admission)
        tasks = guarded(graph, keys, admission)
        allowed = parse_bytes(dask.config.get(_GRAPH_WARNING)) + _TASK_BYTES * len(keys)
        with dask.config.set({_GRAPH_WARNING: allowed}):
            futures = client.get(tasks, list(keys), sync=False)
        try:
            reports = _gather(client, futures, progress, [publish, check_newcomers])
        except BaseException:
            _stop(client, futures, admission.job_id)
            raise
    return [reports[key] for key in keys]


def _gather(
    client: Client,
    futures: Sequence[Future[Any]],
    progress: Progress,
    chores: Sequence[Callable[[], None]],
) -> dict[Any, BlockReport]:
    reports: dict[Any, BlockReport] = {}
    finished = as_completed(futures, loop=client.loop)
    chores_done = time.monotonic()
    while len(reports) < len(futures):
        time.sleep(_GATHER_SECONDS)
        batch = finished.next_batch(block=False)
        results = client.gather(batch) if batch else []
        for future, report in zip(batch, results, strict=True):
            reports[future.key] = report
            # Dask forgets a released task, so it does not run again if its worker is lost.
            future.release()
        progress.add(results)
        # Without a scheduler, the cancelled futures say what happened.
        if client.status == "running" and time.monotonic() - chores_done >= _CHORE_SECONDS:
            for chore in chores:
                chore()
            chores_done = time.monotonic()
    return reports


def _stop(client: Client, futures: Sequence[Future[Any]], job_id: str) -> None:
    """Drop the remaining blocks and wait for the running ones, so that nothing is written later."""
    if client.status == "running":
        client.cancel(futures)
        client.run(_wait_for_tasks, job_id, on_error="ignore")


async def _wait_for_tasks(job_id: str, dask_worker: Any) -> None:
    state = dask_worker.state
    while any(job_id in str(task.key) for task in (*state.ready, *state.executing)):
        await asyncio.sleep(0.02)


@contextmanager
def _shown_on_page(client: Client, progress: Progress) -> Iterator[Callable[[], None]]:
    def publish(state: State = "running", error: str = "") -> None:
        if client.status == "running":
            snapshot = replace(progress.snapshot(), client=client.id, state=state, error=error)
            client.log_event(TOPIC, asdict(snapshot))

    publish()
    try:
        yield publish
    except KeyboardInterrupt:
        publish("interrupted")
        raise
    except Exception as error:
        publish("failed", printable(_public_message(error)))
        raise
    publish("finished")


def _public_message(error: Exception) -> str:
    """The page has no login, and only distlin's own messages are sure to hold no credentials."""
    if isinstance(error, MatrixError):
        return error.cause
    return str(error) if isinstance(error, StoreError | ClusterError) else type(error).__name__


@contextmanager
def _explaining_losses() -> Iterator[None]:
    kept = "Finished blocks are kept, and resuming the job computes the rest."
    try:
        yield
    except FutureCancelledError as error:
        lost = error.reason == "scheduler-connection-lost"
        what = "the connection to the scheduler was lost" if lost else "the job was cancelled"
        raise ClusterError(f"{what}. {kept}") from None
    except (ClosedClientError, ConnectionError) as error:
        raise ClusterError(f"a connection was lost: {error}. {kept}") from error
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died on one task, most likely for lack of "
            f"memory; the log of {error.last_worker.address} may say more. {kept}"
        ) from error
