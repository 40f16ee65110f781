"""What the page knows of a job: its latest snapshot, and a short history for the rates."""

import itertools
from typing import NamedTuple

from distlin._jobs.events import Snapshot

# A long job's history is thinned to this, so the scheduler's memory does not grow with time.
MOST_SAMPLES = 400
# A running job's rates look this far back, so they follow workers that come and go.
_RECENT_SECONDS = 30.0
# Blocks finish in bursts. Each point of the plot averages over this many samples.
_SMOOTHING = 4


class Sample(NamedTuple):
    seconds: float
    blocks: int
    matrices: int
    bytes: int


class Rates(NamedTuple):
    """Amounts for each second, up to the moment `seconds`."""

    seconds: float
    blocks: float
    matrices: float
    bytes: float


class JobHistory:
    """One run on the page."""

    def __init__(self, number: int, first: Snapshot) -> None:
        self.number = number
        self.latest = first
        self.samples = [_sample(first)]
        self._spacing = 0.0

    def update(self, snapshot: Snapshot) -> None:
        self.latest = snapshot
        if snapshot.seconds - self.samples[-1].seconds >= self._spacing:
            self.samples.append(_sample(snapshot))
        if len(self.samples) > MOST_SAMPLES:
            self.samples = self.samples[::2]
            self._spacing = snapshot.seconds / len(self.samples)

    @property
    def rates(self) -> Rates:
        """The recent rates while the job runs, and its average once it has ended."""
        now, start = _sample(self.latest), self.samples[0]
        if self.latest.state == "running":
            # Going back by blocks as well keeps a rate in sight when each takes minutes.
            earlier = itertools.takewhile(
                lambda old: (
                    old.seconds <= now.seconds - _RECENT_SECONDS and old.blocks < now.blocks
                ),
                self.samples,
            )
            start = max(earlier, default=start)
        return _between(start, now)

    @property
    def seconds_left(self) -> float | None:
        pace = self.rates.blocks
        if self.latest.state != "running" or not pace:
            return None
        return (self.latest.blocks_total - self.latest.blocks_done) / pace

    @property
    def history(self) -> list[Rates]:
        samples = self.samples
        later = enumerate(samples[1:], start=1)
        return [_between(samples[max(0, i - _SMOOTHING)], now) for i, now in later]


def _sample(snapshot: Snapshot) -> Sample:
    return Sample(snapshot.seconds, snapshot.blocks_done, snapshot.matrices, snapshot.bytes)


def _between(start: Sample, end: Sample) -> Rates:
    seconds, *amounts = (after - before for before, after in zip(start, end, strict=True))
    return Rates(end.seconds, *(amount / seconds if seconds else 0.0 for amount in amounts))
