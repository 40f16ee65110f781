"""How fast a run is going now, for an estimate of the time left."""

from collections import deque
from typing import NamedTuple

_RECENT_SECONDS = 30.0
_SHORTEST_SECONDS = 2.0


class Totals(NamedTuple):
    """What a run had done after `seconds`."""

    seconds: float = 0.0
    tasks: float = 0
    blocks: float = 0
    matrices: float = 0
    bytes: float = 0

    def rates_since(self, start: "Totals") -> "Totals":
        """The amounts for each second."""
        seconds, *amounts = (now - before for before, now in zip(start, self, strict=True))
        return Totals(self.seconds, *(amount / seconds if seconds else 0.0 for amount in amounts))


class Pace:
    """Each thread's first task also pays for imports and compiling, so those do not count.

    Tasks end in waves, one for each thread, so a pace is measured over whole waves.
    """

    def __init__(self) -> None:
        self.threads = 1
        self._marks: deque[Totals] = deque()
        self._tasks = self._cold_until = 0.0

    def set_threads(self, threads: int) -> None:
        if not threads:
            self._marks.clear()
            self._cold_until = self._tasks
        self.threads = threads

    def mark(self, now: Totals) -> None:
        """Call it when a task has ended."""
        self._tasks, marks = now.tasks, self._marks
        if now.tasks < self._cold_until + self.threads:
            return
        marks.append(now)
        # Early on, only the later half of the run counts, since a slow start may last.
        recent = min(_RECENT_SECONDS, max(_SHORTEST_SECONDS, now.seconds / 2))
        while (
            len(marks) > 2
            and now.seconds - marks[1].seconds >= recent
            and now.tasks - marks[1].tasks >= 2 * self.threads
        ):
            marks.popleft()

    def rates(self, seconds: float) -> Totals | None:
        """None until enough tasks have ended to measure them."""
        if not self._marks or not self.threads:
            return None
        waves, extra = divmod(len(self._marks) - 1, self.threads)
        start, last = self._marks[extra], self._marks[-1]
        if last.seconds - start.seconds < _SHORTEST_SECONDS / 2:
            return None
        overdue = max(0.0, seconds - last.seconds - (last.seconds - start.seconds) / waves)
        return last._replace(seconds=last.seconds + overdue).rates_since(start)
