"""What the page knows of a job: its latest snapshot, and a short history for the plots."""

import itertools
import statistics
import time

from distlin._jobs.watching.events import Snapshot
from distlin._jobs.watching.pace import Totals

# A long job's history is thinned to this, so the scheduler's memory does not grow with time.
MOST_SAMPLES = 400
# Blocks finish in bursts. Each point of the plot averages over this many samples.
_SMOOTHING = 4
# A stall is a wait for blocks that lasts some seconds, and several times as long as those near it.
_STALL_SECONDS, _STALL_FACTOR = 3.0, 4
_SILENT_SECONDS = 5.0  # A client reports twice a second.


class JobHistory:
    """One run on the page.

    Attributes:
        seconds_in_dask: The time of the tasks that feed its blocks.
        workers, workers_lost: Those of the cluster, until the run has ended.
    """

    def __init__(self, first: Snapshot, colour: str) -> None:
        self.latest, self.colour, self.seconds_in_dask = first, colour, 0.0
        self.workers = self.workers_lost = 0
        self._samples = [_totals(first)]
        self._spacing, self._heard = 0.0, time.monotonic()

    def update(self, snapshot: Snapshot) -> None:
        self.latest, last, self._heard = snapshot, self._samples[-1], time.monotonic()
        if snapshot.state != "running" and not snapshot.matrices:  # No block has begun yet.
            self._samples = [_totals(snapshot)]
        elif snapshot.matrices > last.matrices and snapshot.seconds - last.seconds >= self._spacing:
            self._samples.append(_totals(snapshot))
        if len(self._samples) > MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._spacing = snapshot.seconds / len(self._samples)

    @property
    def silence(self) -> float | None:
        """The seconds since its client last reported, if that is overdue."""
        seconds = time.monotonic() - self._heard
        return seconds if seconds > _SILENT_SECONDS and not self.latest.has_ended else None

    @property
    def lines(self) -> list[list[Totals]]:
        """The rates between its stalls. A log scale could not show the rate of 0 during one."""
        waits = [now.seconds - before.seconds for before, now in itertools.pairwise(self._samples)]
        stretches = [self._samples[:1]]
        for i, wait in enumerate(waits):
            near = waits[max(0, i - _SMOOTHING) : i] + waits[i + 1 : i + 1 + _SMOOTHING]
            if near and wait > max(_STALL_SECONDS, _STALL_FACTOR * statistics.median_low(near)):
                stretches.append([])
            stretches[-1].append(self._samples[i + 1])
        return [_rates(samples) for samples in stretches if len(samples) > 1]


def _rates(samples: list[Totals]) -> list[Totals]:
    """The first rate is also drawn at the start, so that even one block makes a line."""
    later = enumerate(samples[1:], start=1)
    rates = [now.rates_since(samples[max(0, i - _SMOOTHING)]) for i, now in later]
    return [rates[0]._replace(seconds=samples[0].seconds), *rates]


def _totals(snapshot: Snapshot) -> Totals:
    return Totals(snapshot.seconds, matrices=snapshot.matrices, bytes=snapshot.bytes)
