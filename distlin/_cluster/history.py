"""What the page knows of a job: its latest snapshot, and a short history for the plots."""

from distlin._jobs.watching.events import Snapshot
from distlin._jobs.watching.pace import Totals

# A long job's history is thinned to this, so the scheduler's memory does not grow with time.
MOST_SAMPLES = 400
# Blocks finish in bursts. Each point of the plot averages over this many samples.
_SMOOTHING = 4


class JobHistory:
    """One run on the page. `seconds_in_dask` is the time of the tasks that feed its blocks."""

    def __init__(self, first: Snapshot, colour: str) -> None:
        self.latest, self.colour, self.seconds_in_dask = first, colour, 0.0
        self._samples = [_totals(first)]
        self._spacing = 0.0

    def update(self, snapshot: Snapshot) -> None:
        """A sample without new blocks would give a rate of 0, which a log scale cannot show."""
        self.latest, last = snapshot, self._samples[-1]
        if snapshot.blocks_done > last.blocks and snapshot.seconds - last.seconds >= self._spacing:
            self._samples.append(_totals(snapshot))
        if len(self._samples) > MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._spacing = snapshot.seconds / len(self._samples)

    @property
    def rates(self) -> list[Totals]:
        """The first holds from the start, so that even one block makes a line."""
        samples = self._samples
        later = enumerate(samples[1:], start=1)
        rates = [now.rates_since(samples[max(0, i - _SMOOTHING)]) for i, now in later]
        return [*(first._replace(seconds=0.0) for first in rates[:1]), *rates]


def _totals(snapshot: Snapshot) -> Totals:
    return Totals(snapshot.seconds, 0, snapshot.blocks_done, snapshot.matrices, snapshot.bytes)
