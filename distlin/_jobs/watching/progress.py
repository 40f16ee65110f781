"""Adds up the reports of a run's tasks, for the terminal's bar and the dashboard's page."""

import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from tqdm import tqdm

from distlin._io.target.ledger import Ledger
from distlin._jobs.blocks.report import Report
from distlin._jobs.planning.plan import JobPlan
from distlin._jobs.watching.events import WAITING, Phase, Snapshot
from distlin._jobs.watching.overview import Overview
from distlin._jobs.watching.pace import Pace, Totals

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} blocks [{elapsed}{postfix}]"
_UPDATE_SECONDS = 0.5
_LAST_UPDATE_SECONDS = 5.0  # the wait for an update, which a lost scheduler never answers


class Progress:
    """One run, through all its phases. It shows as finished only if the `with` ends well.

    `show` is True, False, or None for a bar only on a terminal. Updates come from a thread of their
    own, since the job's thread may block.

    Attributes:
        error: What has ended the run, if anything.
    """

    def __init__(self, plan: JobPlan, show: bool | None) -> None:
        self.id = uuid.uuid4().hex
        self.error: BaseException | None = None
        self._show, self._started = show, time.perf_counter()
        names = dict.fromkeys(printable(source.name) for source, _ in plan.request.identity.opened)
        total = plan.ledger.blocks_total
        self._now = Snapshot(self.id, plan.operations, [*names], printable(plan.name), total, 0)
        self._now.started = time.time()
        self._overview = Overview(plan, self._now)
        self._written = Report()
        self._pace, self._phase, self._tasks, self._blocks = Pace(), Report(), 0, 0
        self._bar: Any = None
        self._listener: Callable[[], None] | None = None
        # Two locks, because an update may list the store, and must not hold up the reports.
        self._adding, self._showing = threading.Lock(), threading.RLock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_updating, name="progress", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ended.set()
        if self._thread.ident is None:  # Nobody has watched.
            return
        self._thread.join(_LAST_UPDATE_SECONDS)
        self.error, self._now.state = error, "finished"
        if error:
            self._now.state = "failed" if isinstance(error, Exception) else "interrupted"
        with self._showing:
            if self._overview.is_changing:  # Some blocks may have ended without a report.
                self._overview.read_store()
            self._close_bar()
        if self._listener:
            self._listener()

    def begin(self, phase: Phase, blocks: int) -> Report:
        """Starts a phase, and returns the running total of its tasks' reports."""
        with self._showing, self._adding:
            if self._bar:
                self._bar.close()
            self._pace, self._phase, self._tasks = Pace(), Report(), 0
            self._now.state, self._blocks = phase, blocks
            if phase == "checking":
                self._now.blocks_to_check += blocks
                title, total = "compare", blocks
            else:
                self._written, self._overview.is_changing = self._phase, True
                title, total = ", ".join(self._now.operations) or "copy", self._now.blocks_total
            bar = tqdm(
                desc=title,
                total=total,
                initial=total - blocks,
                bar_format=_BAR,
                dynamic_ncols=True,
                miniters=0,  # An update without new blocks still moves the clock.
                file=sys.stderr,
                disable=None if self._show is None else not self._show,
            )
            self._bar = None if bar.disable else bar
        if self._bar and self._thread.ident is None:
            self._thread.start()
        return self._phase

    def end_phase(self) -> None:
        with self._showing:
            if self._now.state == "checking":
                self._close_bar()
            self._now.state = "finishing" if self._written.blocks else "running"

    def listen(self, listener: Callable[[], None]) -> None:
        """Calls it now, with each update, and once the run has ended."""
        self._listener = listener
        listener()
        if self._thread.ident is None:
            self._thread.start()

    def add(self, report: Report) -> None:
        with self._adding:
            self._phase.add(report)
            self._phase.numbers, self._phase.notes = [], []  # There may be many millions.
            self._tasks += 1
            self._pace.mark(self._so_far(self._phase))
            if self._now.state == "checking":
                self._now.blocks_checked += report.blocks
            else:
                self._overview.add(report)

    def take_findings(self) -> list[Any]:
        with self._adding:
            found, self._phase.findings = self._phase.findings, []
        return found

    def set_ledger(self, found: Ledger) -> None:
        """Tells what the store holds, at a time when no task writes to it."""
        with self._showing:
            self._overview.set_ledger(found)
            if self._thread.ident is not None:  # The store may be about to move.
                self._overview.refresh(with_map=False)

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def has_workers(self) -> bool:
        """Only a run on a cluster has a listener."""
        return bool(self._listener and self.threads)

    @property
    def threads(self) -> int:
        return self._pace.threads

    def set_threads(self, threads: int) -> None:
        """How many tasks can run at once. Without any, the run waits."""
        with self._adding:
            if self._pace.threads and not threads and not self._bar and self._show is None:
                announce(f"{WAITING}.")
            self._pace.set_threads(threads)

    def snapshot(self, with_map: bool = True) -> Snapshot:
        """Its rates are the recent ones, or at the end those of the whole run."""
        with self._showing:
            self._overview.refresh(with_map)
            with self._adding:
                now, written = replace(self._now), replace(self._written)
                so_far = self._so_far(written)
                rates = self._pace.rates(so_far.seconds)
                left = self._blocks - self._phase.blocks
        now.seconds, now.matrices, now.bytes = so_far.seconds, written.matrices, int(so_far.bytes)
        now.task_seconds = dict(written.task_seconds)
        if now.has_ended:
            rates = so_far.rates_since(Totals()) if written.blocks else None
        elif not left:
            rates = None
        elif not self.threads:
            now.state = WAITING
        elif rates and rates.blocks:
            now.seconds_left = left / rates.blocks
        if rates:
            now.matrices_per_second, now.bytes_per_second = rates.matrices, rates.bytes
        return now

    def _keep_updating(self) -> None:
        while not self._ended.wait(_UPDATE_SECONDS):
            if self._listener:
                self._listener()
            with self._showing:
                self._draw_bar()

    def _draw_bar(self) -> None:
        if not self._bar:
            return
        now = self.snapshot(with_map=False)
        parts = [WAITING] if now.state == WAITING else []
        if now.seconds_left is not None:
            parts.append(f"{tqdm.format_interval(now.seconds_left)} left")
        if now.matrices_per_second is not None:
            parts.append(f"{tqdm.format_sizeof(now.matrices_per_second)} matrices/s")
        if now.failures:
            parts.append(f"{sum(now.failures.values()):,} failed")
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        done = now.blocks_done if self._phase is self._written else self._phase.blocks
        self._bar.update(done - self._bar.n)

    def _close_bar(self) -> None:
        if self._bar:
            self._draw_bar()
            self._bar.close()
            self._bar = None

    def _so_far(self, total: Report) -> Totals:
        seconds, size = time.perf_counter() - self._started, total.bytes_read + total.bytes_written
        return Totals(seconds, self._tasks, total.blocks, total.matrices, size)


def announce(text: str) -> None:
    print(printable(f"distlin: {text}"), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """The text without the surrogates that stand for a file name's bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
