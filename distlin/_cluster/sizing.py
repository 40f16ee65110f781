"""Cuts a grid's blocks into ranges, from the size of the cluster and the pace of its tasks."""

import math
from collections import deque

from distlin._jobs.blocks.report import Report

# A task costs the scheduler and the client about 2 ms. So it must last longer the more threads
# there are, or they could not keep up.
_SECONDS_PER_THREAD = 0.01
# A task reports only as it ends, and starts anew if its worker is lost. So it takes only a share
# of the time for which the job has run, within these limits.
_SHARE_OF_RUN, _SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 0.5, 10.0
# A task has nothing to compute while it reads its first block and writes its last.
_SHORTEST_OVER_A_NETWORK = 10.0
_SHARE_OF_LAST_TASKS = 0.2  # of the usual time
_ASSUMED_PACE = 0.05  # seconds for a block, until a task has reported
_WEIGHT_OF_EARLIER_TASKS = 0.9


class RangeCutter:
    """Ranges are of positions among the `count` blocks that are to be run."""

    def __init__(self, count: int, is_over_a_network: bool = False) -> None:
        self.left = self._count = count
        self.is_measured = False
        self._ranges = deque([range(count)])
        self._seconds = self._blocks = 0.0
        self._is_over_a_network = is_over_a_network

    @property
    def pace(self) -> float:
        """The seconds that a thread has lately taken for a block."""
        return max(1e-6, self._seconds / self._blocks) if self.is_measured else _ASSUMED_PACE

    def cut(self, threads: int) -> tuple[range, float]:
        """The next range, and the seconds after which its task should give the rest back.

        Without that limit, a range that was sized on masked blocks could take hours.
        """
        so_far = (self._count - self.left) * self.pace / threads
        usual = min(_LONGEST_SECONDS, _SHARE_OF_RUN * so_far)
        shortest = _SHORTEST_OVER_A_NETWORK if self._is_over_a_network else _SHORTEST_SECONDS
        usual = max(usual, shortest, _SECONDS_PER_THREAD * threads)
        # Ranges shrink towards the end, so that all threads finish together.
        fewest = _SHARE_OF_LAST_TASKS * usual / self.pace if self.is_measured else 0
        size = max(fewest, self.left / (2 * threads))
        size = math.ceil(min(size, usual / self.pace, self._count / (2 * threads)))
        whole = self._ranges.popleft()
        if rest := whole[size:]:
            self._ranges.appendleft(rest)
        self.left -= len(taken := whole[:size])
        return taken, min(2 * usual, max(shortest, 2 * size * self.pace))

    def finish(self, taken: range, report: Report) -> None:
        self._seconds = _WEIGHT_OF_EARLIER_TASKS * self._seconds + report.seconds
        self._blocks = _WEIGHT_OF_EARLIER_TASKS * self._blocks + report.blocks
        self.is_measured = True
        self._is_over_a_network |= report.is_over_a_network
        if given_back := taken[report.blocks :]:
            self._ranges.appendleft(given_back)
            self.left += len(given_back)
