"""Which region of an array a region of another one needs.

Each edge of the job graph holds one such need. Composed along a path, they say what a block reads,
which input objects lie behind it, and how much memory it takes.
"""

from operator import add
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._engines.windows import Windows
from distlin._io.grid import Region, Shape, extent


class Span(NamedTuple):
    """Entry i on the result's `axis` needs the input's `step * i + low : step * i + high`.

    With a step of 0, every entry needs the same, and `axis` means nothing.

    Attributes:
        limits: For a halo that is cut off at the ends: the bounds of the start, and of the stop.
        period: For a halo that wraps round: the array's length. The start may then be
            negative, and the stop past the end.
    """

    axis: int
    step: int
    low: int
    high: int
    limits: tuple[tuple[int, int], ...] = ()
    period: int = 0

    def over(self, first: Any, last: Any) -> tuple[Any, Any]:
        """The start and the stop of what the entries from `first` to `last` need."""
        lowest, highest = (first, last) if self.step >= 0 else (last, first)
        start, stop = self.step * lowest + self.low, self.step * highest + self.high
        if self.limits:
            start, stop = np.clip(start, *self.limits[0]), np.clip(stop, *self.limits[1])
        return start, np.minimum(stop, start + self.period) if self.period else stop

    @property
    def has_halo(self) -> bool:
        return bool(self.limits or self.period)

    def over_blocks(self, batch: Shape, block: Shape) -> tuple[Array, Array]:
        """The same for each block along its axis of the batch, or once if it has a step of 0."""
        total, size = (batch[self.axis], block[self.axis]) if self.step else (1, 1)
        firsts = np.arange(0, total, size)
        return self.over(firsts, np.minimum(firsts + size, total) - 1)


Need = tuple[Span, ...]  # A span for each axis of the array that is needed.


def fixed(start: int, stop: int) -> Span:
    return Span(0, 0, start, stop)


def along(axis: int, length: int) -> Span:
    """Each entry needs the input's entry at its own index, or at 0 if the input is broadcast."""
    return fixed(0, 1) if length == 1 else Span(axis, 1, 0, 1)


def on_batch(shape: Shape, core_rank: int, batch_rank: int) -> Need:
    """What a batch needs of an array that is broadcast against it, with its core whole."""
    rank = len(shape) - core_rank
    return tuple(
        along(batch_rank - rank + axis, length) if axis < rank else fixed(0, length)
        for axis, length in enumerate(shape)
    )


def of_windows(windows: Windows) -> Need:
    """What windows need of their array."""
    spans = [along(windows.order.index(axis), n) for axis, n in enumerate(windows.shape)]
    first = windows.needed(tuple(slice(0, 1) for _ in windows.whole))
    last = windows.needed(tuple(slice(part.stop - 1, part.stop) for part in windows.whole))
    for axis, slide in windows.slides.items():
        span = Span(windows.order.index(axis), slide.step, -slide.back, slide.size - slide.back)
        limits = (first[axis].start, last[axis].start), (first[axis].stop, last[axis].stop)
        wraps = windows.mode == "wrap"
        spans[axis] = span._replace(period=slide.length) if wraps else span._replace(limits=limits)
    return tuple(spans)


def through(edge: Need, need: Need) -> Need:
    """What is needed of an input, if `need` is needed of the result that `edge` belongs to."""
    return tuple(_through(span, need[span.axis]) if span.step else span for span in edge)


def _through(span: Span, user: Span) -> Span:
    if span == Span(span.axis, 1, 0, 1):
        return user
    if user.period:  # Its two parts need two parts of the input, which one span cannot say.
        user = fixed(0, user.period)
    if not user.step:
        return fixed(*map(int, span.over(user.low, user.high - 1)))._replace(period=span.period)
    limits = span.limits
    if user.limits:
        ends = span._replace(period=0).over(np.array(user.limits[0]), np.array(user.limits[1]) - 1)
        limits = tuple((int(end.min()), int(end.max())) for end in ends)
    low, high = Span(*span[:4]).over(user.low, user.high - 1)
    return Span(user.axis, span.step * user.step, low, high, limits, span.period)


def holds(outer: Need, inner: Need, batch: Shape, block: Shape) -> bool:
    """Whether `outer` is `inner`, perhaps with a wider halo, in every block."""

    def is_around(wide: Span, span: Span) -> bool:
        if wide[:2] != span[:2] or not wide.limits or span.period:
            return wide == span
        starts, stops = np.subtract(wide.over_blocks(batch, block), span.over_blocks(batch, block))
        return bool(starts.max() <= 0 <= stops.min())

    return all(map(is_around, outer, inner))


def without_ends(need: Need) -> tuple[tuple[int, ...], ...]:
    """What stays the same as the arrays grow, and so may go into a digest."""
    return tuple(span[:4] for span in need)


def region_for(need: Need, block: Region) -> Region:
    return tuple(
        slice(*map(int, span.over(block[span.axis].start, block[span.axis].stop - 1)))
        if span.step
        else slice(span.low, span.high)
        for span in need
    )


def inner_extent(need: Need, batch: Shape, block: Shape) -> Shape:
    """The lengths of what a block needs if it has neighbours on all sides."""
    starts = [max(0, length - size) // 2 for length, size in zip(batch, block, strict=True)]
    return extent(region_for(need, tuple(map(slice, starts, map(add, starts, block)))))
