"""Adds up the reports of a run's blocks, for the terminal's bar and the dashboard's page."""

import sys
import time
from collections import Counter
from collections.abc import Iterable

from tqdm import tqdm

from distlin._core.status import Status
from distlin._jobs.events import BlockReport, JobSummary, Snapshot

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} blocks [{elapsed}<{remaining}{postfix}]"


class Progress:
    """One run's totals so far. `show` is True, False, or None for a bar only on a terminal."""

    def __init__(self, summary: JobSummary, show: bool | None) -> None:
        self._started = time.perf_counter()
        self._failures: Counter[str] = Counter()
        self._totals = Snapshot(
            id=summary.id,
            operations=summary.operations,
            sources=[printable(source) for source in summary.sources],
            target=printable(summary.target),
            blocks_total=summary.blocks_total,
            blocks_done=summary.blocks_done,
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

    def add(self, reports: Iterable[BlockReport]) -> None:
        totals, before = self._totals, self._totals.blocks_done
        for report in reports:
            totals.blocks_done += 1
            totals.matrices += int(report.matrices)
            totals.bytes += int(report.bytes_read + report.bytes_written)
            totals.seconds_reading += report.seconds_reading
            totals.seconds_computing += report.seconds_computing
            totals.seconds_writing += report.seconds_writing
            for status, count in report.failures.items():
                self._failures[Status(status).name] += int(count)
        if not self._bar.disable:
            self._bar.set_postfix_str(self._pace(), refresh=False)
            self._bar.update(totals.blocks_done - before)

    def snapshot(self) -> Snapshot:
        self._totals.seconds = time.perf_counter() - self._started
        self._totals.failures = dict(self._failures)
        return self._totals

    def close(self) -> None:
        self._bar.close()

    def _pace(self) -> str:
        rate = self._totals.matrices / (time.perf_counter() - self._started)
        failed = f", {self._failures.total():,} failed" if self._failures else ""
        return f"{tqdm.format_sizeof(rate)} matrices/s{failed}"


def printable(text: str) -> str:
    """The text without the surrogates that stand for a file name's bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
