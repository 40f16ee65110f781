"""Runs a job's graph on Dask's current scheduler."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from distributed import Client

from distlin._cluster.running import run_on_cluster
from distlin._core.threads import InterruptiblePool
from distlin._jobs.events import BlockReport, JobSummary
from distlin._jobs.progress import Progress


@contextmanager
def execute(
    graph: Mapping[Any, Any],
    keys: Sequence[Any],
    summary: JobSummary,
    progress: bool | None,
    visibility_probe: Callable[[], None],
) -> Iterator[list[BlockReport]]:
    """The reports of the block tasks `keys`, from a plain and already culled task graph.

    The job shows as finished only if the `with` block ends well. `visibility_probe` raises
    StoreError in a process that does not see this run's stores.
    """
    with closing(Progress(summary, progress)) as totals:
        if client := active_client():
            with run_on_cluster(client, graph, keys, totals, visibility_probe) as reports:
                yield reports
        else:
            yield _run_here(get_scheduler() or dask.threaded.get, graph, keys, totals)


def active_client() -> Client | None:
    """The client on whose cluster Dask would compute now."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def _run_here(
    get: Callable[..., Any], graph: Mapping[Any, Any], keys: Sequence[Any], progress: Progress
) -> list[BlockReport]:
    def after_task(key: Any, result: Any, *context: Any) -> None:
        if isinstance(result, BlockReport):
            progress.add([result])

    # As an argument, unlike in a `with`, the callback does not see other threads' jobs.
    callbacks = [*Callback.active, (None, None, None, after_task, None)]
    if get is not dask.threaded.get or dask.config.get("pool", None):
        return list(get(graph, list(keys), callbacks=callbacks))
    # Leaving the pool waits for running tasks, so nothing is written after an error is raised.
    with InterruptiblePool(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return list(get(graph, list(keys), callbacks=callbacks, pool=pool))
