"""The scheduler's list of jobs. Clients update it twice a second, so tasks cost it nothing."""

from dataclasses import replace
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from distlin._cluster.history import JobHistory
from distlin._jobs.watching.events import RunState, Snapshot

TOPIC = "distlin"
MOST_ENDED_JOBS = 50
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


class JobBoard(SchedulerPlugin):
    """Keeps the snapshots that are logged under TOPIC, and adds the page that shows them."""

    name = "distlin"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        from distlin._cluster.page import Page  # Only the scheduler pays for Bokeh.

        self.jobs: dict[str, JobHistory] = {}
        self._scheduler = scheduler
        self.page = Page(scheduler, self.jobs, self.plotted)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == TOPIC:
            self._update(Snapshot.from_message(msg))
        elif topic == "all" and isinstance(msg, dict) and msg.get("action") == "remove-worker":
            for job in self.jobs.values():
                if not job.latest.has_ended:
                    job.workers = len(self._scheduler.workers)
                    job.workers_lost += not msg["expected"]

    def plotted(self) -> list[JobHistory]:
        """Every job that runs, and as many of the last to end as there are colours left."""
        ended = [job for job in self.jobs.values() if job.latest.has_ended]
        ended.sort(key=lambda job: job.latest.started + job.latest.seconds, reverse=True)
        older = ended[max(0, len(COLOURS) - len(self.jobs) + len(ended)) :]
        return [job for job in self.jobs.values() if job not in older]

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._end([job for job in self.jobs.values() if job.latest.client == client], "client lost")

    async def before_close(self) -> None:
        """A cluster that was started for one job closes before the page's next refresh."""
        self._end(list(self.jobs.values()), "scheduler stopped")
        await self.page.flush()

    def _update(self, snapshot: Snapshot) -> None:
        if snapshot.id not in self.jobs:
            self._add(snapshot)
        elif self.jobs[snapshot.id].latest.has_ended:
            return  # It was on its way when the job ended.
        job = self.jobs[snapshot.id]
        job.update(snapshot)
        job.workers = len(self._scheduler.workers)
        if span := self._scheduler.extensions["spans"].spans.get(snapshot.span):
            others = (group for group in span.groups if snapshot.tasks not in group.name)
            job.seconds_in_dask = sum(group.all_durations.get("compute", 0) for group in others)

    def _add(self, first: Snapshot) -> None:
        ended = [key for key, job in self.jobs.items() if job.latest.has_ended]
        for key in ended[:-MOST_ENDED_JOBS]:
            del self.jobs[key]
        self.jobs[first.id] = job = JobHistory(first, "")
        taken = [other.colour for other in self.plotted()]
        job.colour = min(COLOURS, key=taken.count)

    def _end(self, jobs: list[JobHistory], state: RunState) -> None:
        for job in jobs:
            if not job.latest.has_ended:
                job.latest = replace(job.latest, state=state, seconds_left=None)


def page_location(dask_scheduler: Scheduler) -> tuple[str, int, str] | None:
    """The host, port and path on which the page is served, if the scheduler has a dashboard."""
    board = dask_scheduler.plugins[JobBoard.name]
    assert isinstance(board, JobBoard)
    server: Any = dask_scheduler.http_server
    return (server.address, server.port, board.page.path) if board.page.path else None
