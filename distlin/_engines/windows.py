"""The windows of an array as a view of it, and the array behind such a view."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distlin._core.devices import module_of
from distlin._core.dtypes import DType
from distlin._core.operation import Array

Region = tuple[slice, ...]


class Slide(NamedTuple):
    """Along an axis of `length`, window i has `size` entries from `step * i - back` on."""

    length: int
    size: int
    step: int
    back: int
    positions: int

    def covered(self, part: slice) -> slice:
        """What the windows at these positions cover, past the ends too."""
        start, last = (self.step * i - self.back for i in (part.start, part.stop - 1))
        return slice(start, last + self.size)


@dataclass(frozen=True)
class Windows:
    """How the windows of one array are made.

    Attributes:
        shape: That of the array.
        slides: By axis, in ascending order.
        order: The transpose that gives the result, from the array's axes followed by the window's.
        dtype: That of the result, which may need room for NaN.
    """

    shape: tuple[int, ...]
    slides: dict[int, Slide]
    order: tuple[int, ...]
    dtype: DType
    mode: Any = "edge"
    fill: Any = None

    def arranged(self, of_array: Sequence[Any], of_window: Sequence[Any]) -> tuple[Any, ...]:
        """Items for the array's axes and for the window's, in the order of the result's axes."""
        return tuple([*of_array, *of_window][place] for place in self.order)

    def parted(self, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The reverse of `arranged`."""
        placed = [items[self.order.index(place)] for place in range(len(items))]
        return placed[: len(self.shape)], placed[len(self.shape) :]

    @property
    def whole(self) -> Region:
        lengths = [
            self.slides[i].positions if i in self.slides else n for i, n in enumerate(self.shape)
        ]
        sizes = [slide.size for slide in self.slides.values()]
        return tuple(slice(0, length) for length in self.arranged(lengths, sizes))

    def needed(self, region: Region) -> Region:
        """What a region of the result needs of the array. Only `wrap` leads past the ends."""
        parts = self.parted(region)[0]
        for axis, slide in self.slides.items():
            covered = slide.covered(parts[axis])
            if self.mode == "wrap":
                parts[axis] = slice(covered.start, min(covered.stop, covered.start + slide.length))
            else:  # An even window reaches further back than on, and `reflect` turns that around.
                stop = max(covered.stop, slide.back + 1) if self.mode == "reflect" else covered.stop
                parts[axis] = slice(max(covered.start, 0), min(stop, slide.length))
        return tuple(parts)

    def covered(self, region: Region) -> Region:
        parts = enumerate(self.parted(region)[0])
        return tuple(
            self.slides[i].covered(part) if i in self.slides else part for i, part in parts
        )

    def nbytes(self, region: Region) -> int:
        """The memory behind a region of the result."""
        return math.prod(p.stop - p.start for p in self.covered(region)) * self.dtype.itemsize

    def __call__(self, blocks: Sequence[Any], region: Region) -> Any:
        """A region of the result, from the one block that is `needed` for it."""
        return self.view(blocks[0], self.needed(region), region)

    def view(self, block: Any, held: Region, region: Region) -> Any:
        """A region of the result, from a block that is the region `held` of the array."""
        xp, block = module_of(block), block.astype(self.dtype, copy=False)
        if np.ma.isMaskedArray(block):
            block = block.filled(np.nan) if np.ma.is_masked(block) else block.data
        pairs = list(zip(held, self.covered(region), strict=True))
        widths = [(has.start - wants.start, max(0, wants.stop - has.stop)) for has, wants in pairs]
        if any(map(any, widths)):
            options = {"constant_values": self.fill} if self.mode == "constant" else {}
            block = xp.pad(block, widths, self.mode, **options)
        sizes = [slide.size for slide in self.slides.values()]
        view = xp.lib.stride_tricks.sliding_window_view(block, sizes, tuple(self.slides))
        steps = (self.slides[i].step if i in self.slides else 1 for i in range(block.ndim))
        parts, of_window = self.parted(region)
        kept = (slice(0, (p.stop - p.start) * n, n) for p, n in zip(parts, steps, strict=True))
        return view[(*kept, *of_window)].transpose(self.order)


def step_between(array: Array, axis: int, window_axis: int) -> int:
    """How far apart the windows along `axis` are, if they overlap in memory. Otherwise 0."""
    stride, unit = array.strides[axis], array.strides[window_axis]
    step = stride // unit if unit and not stride % unit and array.shape[axis] > 1 else 0
    return step if 0 < step < array.shape[window_axis] else 0


def underlying_array(view: Array) -> tuple[Array, Windows] | None:
    """The array of which a view holds overlapping windows, and how they are made of it."""
    pairs: dict[int, int] = {}
    for axis, other in itertools.combinations(range(view.ndim), 2):
        if {axis, other}.isdisjoint([*pairs, *pairs.values()]) and step_between(view, axis, other):
            pairs[axis] = other
    if not (pairs and view.size):
        return None
    own = [axis for axis in range(view.ndim) if axis not in pairs.values()]
    shape, slides = [view.shape[axis] for axis in own], {}
    for axis, other in pairs.items():
        step, size, positions = step_between(view, axis, other), view.shape[other], view.shape[axis]
        shape[own.index(axis)] = length = (positions - 1) * step + size
        slides[own.index(axis)] = Slide(length, size, step, 0, positions)
    strides = [view.strides[pairs.get(axis, axis)] for axis in own]
    array = module_of(view).lib.stride_tricks.as_strided(view, shape, strides)
    order = tuple(map([*own, *pairs.values()].index, range(view.ndim)))
    return array, Windows(array.shape, slides, order, view.dtype)
