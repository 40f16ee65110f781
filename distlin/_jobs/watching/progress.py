"""Adds up the reports of a run's blocks, for the terminal's bar and the dashboard's page."""

import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from distlin._jobs.watching.events import WAITING, BlockReport, JobSummary, Snapshot
from distlin._jobs.watching.overview import Overview
from distlin._jobs.watching.pace import Pace, Totals

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} blocks [{elapsed}{postfix}]"


class Progress:
    """One run so far. `show` is True, False, or None for a bar only on a terminal.

    One thread may add reports while another calls the other methods.
    """

    def __init__(self, summary: JobSummary, show: bool | None, overview: Overview | None) -> None:
        self._started, self._show, self._overview = time.perf_counter(), show, overview
        self._lock, self._pace, self._done_before = threading.RLock(), Pace(), summary.blocks_done
        self._totals = Snapshot(
            id=summary.id,
            operations=summary.operations,
            sources=[printable(source) for source in summary.sources],
            target=printable(summary.target),
            blocks_total=summary.blocks_total,
            blocks_done=summary.blocks_done,
            started=time.time(),
        )
        self._bar = tqdm(
            desc=", ".join(summary.operations) or "copy",
            total=summary.blocks_total,
            initial=summary.blocks_done,
            bar_format=_BAR,
            dynamic_ncols=True,
            miniters=0,  # An update without new blocks still moves the clock.
            file=sys.stderr,
            disable=not summary.blocks_total or (None if show is None else not show),
        )

    @property
    def id(self) -> str:
        return self._totals.id

    def add(self, reports: Sequence[BlockReport]) -> None:
        totals = self._totals
        with self._lock:
            for report in reports:
                totals.blocks_done += 1
                totals.matrices += int(report.matrices)
                totals.bytes += int(report.bytes_read + report.bytes_written)
                totals.seconds_reading += report.seconds_reading
                totals.seconds_computing += report.seconds_computing
                totals.seconds_writing += report.seconds_writing
                if self._overview:
                    self._overview.add(report)
            if reports:
                self._pace.mark(self._so_far())

    def set_threads(self, threads: int) -> None:
        """How many tasks can run at once. Without any, the run waits."""
        with self._lock:
            if self._pace.threads and not threads and self._bar.disable and self._show is None:
                print(f"distlin: {WAITING}.", file=sys.stderr, flush=True)
            self._pace.set_threads(threads)

    def draw_bar(self, at_end: bool = False) -> None:
        if self._bar.disable:
            return
        now = self.snapshot(at_end, with_map=False)
        parts = [WAITING] if now.state == WAITING else []
        if now.seconds_left is not None:
            parts.append(f"{tqdm.format_interval(now.seconds_left)} left")
        if now.matrices_per_second is not None:
            parts.append(f"{tqdm.format_sizeof(now.matrices_per_second)} matrices/s")
        if now.failures:
            parts.append(f"{sum(now.failures.values()):,} failed")
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update(now.blocks_done - self._bar.n)

    def snapshot(self, at_end: bool = False, with_map: bool = True) -> Snapshot:
        """Its rates are the recent ones, or at the end those of the whole run."""
        if overview := self._overview:
            overview.look(at_once=at_end)
        with self._lock:
            so_far = self._so_far()
            now = replace(self._totals, seconds=so_far.seconds)
            rates = so_far.rates_since(Totals()) if at_end else self._pace.rates(so_far.seconds)
            if not at_end and not self._pace.threads:
                now.state = WAITING
        if rates:
            now.matrices_per_second, now.bytes_per_second = rates.matrices, rates.bytes
            if not at_end:
                now.seconds_left = (now.blocks_total - now.blocks_done) / rates.blocks
        if overview:
            now.failures, now.first_failures = overview.counts, overview.first
            now.failed_in = overview.by_operation
            now.map = overview.draw() if with_map else None
        return now

    def close(self) -> None:
        self.draw_bar(at_end=True)
        self._bar.close()

    def _so_far(self) -> Totals:
        totals, seconds = self._totals, time.perf_counter() - self._started
        return Totals(
            seconds, totals.blocks_done - self._done_before, totals.matrices, totals.bytes
        )


def printable(text: str) -> str:
    """The text without the surrogates that stand for a file name's bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
