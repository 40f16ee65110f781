"""`dask scheduler --preload distlin.dashboard` serves the page `/distlin` before any job runs."""

from distributed import Scheduler

from distlin._cluster.plugin import JobBoard


def dask_setup(scheduler: Scheduler) -> None:
    scheduler.add_plugin(JobBoard(), idempotent=True)
