"""How fast a run is going now, for an estimate of the time left."""

from collections import deque
from typing import NamedTuple

_RECENT_SECONDS = 30.0
_SHORTEST_SECONDS = 2.0


class Totals(NamedTuple):
    """What a run had done after `seconds`."""

    seconds: float = 0.0
    blocks: float = 0
    matrices: float = 0
    bytes: float = 0

    def rates_since(self, start: "Totals") -> "Totals":
        """The amounts for each second."""
        seconds, *amounts = (now - before for before, now in zip(start, self, strict=True))
        return Totals(self.seconds, *(amount / seconds if seconds else 0.0 for amount in amounts))


class Pace:
    """Each thread's first block also pays for imports and compiling, so those do not count.

    Blocks end in waves, one for each thread, so a pace is measured over whole waves.
    """

    def __init__(self) -> None:
        self.threads = 1
        self._marks: deque[Totals] = deque()
        self._blocks = self._cold_until = 0.0

    def set_threads(self, threads: int) -> None:
        if not threads:
            self._marks.clear()
            self._cold_until = self._blocks
        self.threads = threads

    def mark(self, now: Totals) -> None:
        """Call it when blocks have ended."""
        self._blocks, marks = now.blocks, self._marks
        if now.blocks < self._cold_until + self.threads:
            return
        marks.append(now)
        # Early on, only the later half of the run counts, since a slow start may last.
        recent = min(_RECENT_SECONDS, max(_SHORTEST_SECONDS, now.seconds / 2))
        while (
            len(marks) > 2
            and now.seconds - marks[1].seconds >= recent
            and now.blocks - marks[1].blocks >= 2 * self.threads
        ):
            marks.popleft()

    def rates(self, seconds: float) -> Totals | None:
        """None until they would be fair."""
        if not self._marks or not self.threads:
            return None
        oldest, last = self._marks[0], self._marks[-1]
        waves = (last.blocks - oldest.blocks) // self.threads
        blocks = waves * self.threads
        start = next(mark for mark in self._marks if mark.blocks >= last.blocks - blocks)
        taken = last.seconds - start.seconds
        if not taken or last.seconds - oldest.seconds < _SHORTEST_SECONDS:
            return None
        taken += max(0.0, seconds - last.seconds - taken / waves)  # The next wave is overdue.
        per_block = (
            (b - a) / (last.blocks - oldest.blocks) for a, b in zip(oldest, last, strict=True)
        )
        _, *amounts = (amount * blocks / taken for amount in per_block)
        return Totals(seconds, *amounts)
