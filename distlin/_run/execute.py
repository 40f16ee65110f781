"""Runs a job's graph on Dask's current scheduler."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT

from distlin._run.events import BlockReport, JobSummary


def execute(
    graph: Mapping[Any, Any],
    keys: Sequence[Any],
    summary: JobSummary,
    progress: bool | None,
    visibility_probe: Callable[[], None],
) -> list[BlockReport]:
    """The reports of the block tasks `keys`, from a plain and already culled task graph.

    `visibility_probe` raises StoreError in a process that does not see this run's stores.
    """
    get = get_scheduler() or dask.threaded.get
    if get is not dask.threaded.get or dask.config.get("pool", None):
        return list(get(graph, list(keys)))
    # Leaving the pool waits for running tasks, so nothing is written after an error is raised.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return list(get(graph, list(keys), pool=pool))
