"""The scheduler's list of jobs. It hears from clients on a timer, and never from a task."""

import itertools
from dataclasses import replace
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from distlin._cluster.history import JobHistory
from distlin._jobs.events import Snapshot

TOPIC = "distlin"
MOST_ENDED_JOBS = 50


class JobBoard(SchedulerPlugin):
    """Keeps the snapshots that are logged under TOPIC, and adds the page that shows them."""

    name = "distlin"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        from distlin._cluster.page import add_page  # Only the scheduler pays for Bokeh.

        self.jobs: dict[str, JobHistory] = {}
        self._numbers = itertools.count(1)
        self.page = add_page(scheduler, self.jobs)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        snapshot = Snapshot(**msg)
        if snapshot.id in self.jobs:
            self.jobs[snapshot.id].update(snapshot)
            return
        ended = [key for key, job in self.jobs.items() if job.latest.state != "running"]
        for key in ended[:-MOST_ENDED_JOBS]:
            del self.jobs[key]
        self.jobs[snapshot.id] = JobHistory(next(self._numbers), snapshot)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for job in self.jobs.values():
            if job.latest.client == client and job.latest.state == "running":
                job.latest = replace(job.latest, state="client lost")


def page_location(dask_scheduler: Scheduler) -> tuple[str, int, str] | None:
    """The host, port and path on which the page is served, if the scheduler has a dashboard."""
    board = dask_scheduler.plugins[JobBoard.name]
    assert isinstance(board, JobBoard)
    server: Any = dask_scheduler.http_server
    return (server.address, server.port, board.page) if board.page else None
