"""Which region of an array a region of another one needs.

Each edge of the job graph holds one such need. Composed along a path, they say what a block reads,
which input objects lie behind it, and how much memory it takes.
"""

from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io.grid import Region, Shape


class Span(NamedTuple):
    """On one axis, entry i of the user's `axis` needs from `step * i + low` up to `+ high`.

    With a step of 0, every entry needs the same, and `axis` means nothing.
    """

    axis: int
    step: int
    low: int
    high: int

    def over(self, first: Any, last: Any) -> tuple[Any, Any]:
        """The start and the stop of what the entries from `first` to `last` need."""
        lowest, highest = (first, last) if self.step >= 0 else (last, first)
        return self.step * lowest + self.low, self.step * highest + self.high

    def over_blocks(self, batch: Shape, block: Shape) -> tuple[Array, Array]:
        """The same for each block along its axis of the batch, or once if it has a step of 0."""
        total, size = (batch[self.axis], block[self.axis]) if self.step else (1, 1)
        firsts = np.arange(0, total, size)
        return self.over(firsts, np.minimum(firsts + size, total) - 1)


Need = tuple[Span, ...]  # A span for each axis of the array that is needed.


def fixed(start: int, stop: int) -> Span:
    return Span(0, 0, start, stop)


def along(axis: int, length: int) -> Span:
    """Entry for entry. An axis of length 1 may be broadcast."""
    return fixed(0, 1) if length == 1 else Span(axis, 1, 0, 1)


def on_batch(shape: Shape, core_rank: int, batch_rank: int) -> Need:
    """What a batch needs of an array that is broadcast against it, with its core whole."""
    rank = len(shape) - core_rank
    return tuple(
        along(batch_rank - rank + axis, length) if axis < rank else fixed(0, length)
        for axis, length in enumerate(shape)
    )


def through(edge: Need, need: Need) -> Need:
    """What is needed of an input, if `need` is needed of the result that `edge` belongs to."""
    spans = []
    for span in edge:
        user = need[span.axis] if span.step else fixed(0, 1)
        spans.append(Span(user.axis, span.step * user.step, *span.over(user.low, user.high - 1)))
    return tuple(spans)


def region_for(need: Need, block: Region) -> Region:
    return tuple(
        slice(*span.over(block[span.axis].start, block[span.axis].stop - 1))
        if span.step
        else slice(span.low, span.high)
        for span in need
    )
