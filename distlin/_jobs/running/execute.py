"""Runs a job's tasks on Dask's current scheduler."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from distlin._core.threads import InterruptiblePool
from distlin._jobs.blocks.tasks import Tasks
from distlin._jobs.watching.events import BlockReport, JobSummary
from distlin._jobs.watching.overview import Overview
from distlin._jobs.watching.progress import Progress

Running = AbstractContextManager[list[BlockReport]]
Runner = Callable[[Tasks, Progress, Callable[[], None]], Running | None]

# Other ways to run a job add themselves here. Each gives None unless its scheduler is in use.
RUNNERS: list[Runner] = []


@contextmanager
def execute(
    tasks: Tasks,
    summary: JobSummary,
    progress: bool | None,
    check_visibility: Callable[[], None],
    overview: Overview | None = None,
) -> Iterator[list[BlockReport]]:
    """The reports of the block tasks. The job shows as finished only if the `with` ends well.

    `check_visibility` raises StoreError in a process that does not see this run's stores.
    """
    with closing(Progress(summary, progress, overview)) as totals:
        offers = (runner(tasks, totals, check_visibility) for runner in RUNNERS)
        if running := next(filter(None, offers), None):
            with running as reports:
                yield reports
        else:
            yield _run_here(tasks, totals)


def _run_here(tasks: Tasks, progress: Progress) -> list[BlockReport]:
    def after_task(key: Any, result: Any, *context: Any) -> None:
        if isinstance(result, BlockReport):
            progress.add([result])
            progress.draw_bar()

    threads = dask.config.get("num_workers", None) or CPU_COUNT
    progress.set_threads(threads)
    get: Callable[..., Any] = get_scheduler() or dask.threaded.get
    # A callback that is passed, rather than entered, does not hear of other threads' jobs.
    callbacks = [*Callback.active, (None, None, None, after_task, None)]
    if get is not dask.threaded.get or dask.config.get("pool", None):
        return list(get(tasks.graph, tasks.keys, callbacks=callbacks))
    # Leaving the pool waits for running tasks, so nothing is written after an error is raised.
    with InterruptiblePool(threads) as pool:
        return list(get(tasks.graph, tasks.keys, callbacks=callbacks, pool=pool))
