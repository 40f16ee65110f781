"""Regions of an array that is cut into chunks of one shape."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from distlin._core.operation import Array

Shape = tuple[int, ...]
Region = tuple[slice, ...]


def counts(shape: Sequence[int], chunk: Sequence[int]) -> Shape:
    """How many chunks there are on each axis."""
    return tuple(-(-length // size) for length, size in zip(shape, chunk, strict=True))


def grow(shape: Sequence[int], unit: Sequence[int], most: int, haloed: Sequence[int] = ()) -> Shape:
    """A block of whole units, grown from the last axis first, of at most `most` items.

    It is one unit if even that is larger. The `haloed` axes grow first, and in turns, since a
    square has the fewest units around it.
    """
    block = [max(1, min(size, length)) for size, length in zip(unit, shape, strict=True)]
    for axis in sorted(haloed, reverse=True) * most.bit_length():
        doubled = max(1, min(shape[axis], 2 * block[axis]))
        if math.prod(block) // block[axis] * doubled <= most:
            block[axis] = doubled
    for axis in reversed(range(len(block))):
        block[axis] = max(1, min(shape[axis], block[axis] * max(1, most // math.prod(block))))
    return tuple(block)


def spread(counts: Sequence[int], most: int) -> list[Shape]:
    """The indices of all chunks, or of `most` that lie evenly from the first to the last."""
    total = math.prod(counts)
    taken = min(total, most)
    numbers = (n * (total - 1) // max(1, taken - 1) for n in range(taken))
    return [unravel(number, counts) for number in numbers]


def unravel(number: int, counts: Sequence[int]) -> Shape:
    """The index of the chunk that has this number in C order."""
    index = []
    for count in reversed(counts):
        number, position = divmod(number, count)
        index.append(position)
    return tuple(reversed(index))


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def extent(region: Region) -> Shape:
    return tuple(axis.stop - axis.start for axis in region)


def view(array: Array, region: Region) -> Array:
    """A view even of an array without axes, where plain indexing gives a scalar."""
    index: Any = (*region, ...)
    return array[index]  # type: ignore[no-any-return]


def within(region: Region, outer: Region) -> Region:
    """Where a region lies in an array that holds just `outer`."""
    pairs = zip(region, outer, strict=True)
    return tuple(
        slice(axis.start - around.start, axis.stop - around.start) for axis, around in pairs
    )


def region_of(index: Sequence[int], chunk: Sequence[int], shape: Sequence[int]) -> Region:
    return tuple(
        slice(i * size, min((i + 1) * size, length))
        for i, size, length in zip(index, chunk, shape, strict=True)
    )


def pieces(region: Region, chunk: Sequence[int]) -> Iterator[tuple[Shape, Region, Region]]:
    """Each chunk that a region touches: its index, and the overlap in it and in the region."""
    if 0 in extent(region):
        return
    axes = []
    for axis, size in zip(region, chunk, strict=True):
        overlaps = []
        for i in range(axis.start // size, -(-axis.stop // size)):
            start, stop = max(axis.start, i * size), min(axis.stop, (i + 1) * size)
            in_chunk = slice(start - i * size, stop - i * size)
            overlaps.append((i, in_chunk, slice(start - axis.start, stop - axis.start)))
        axes.append(overlaps)
    for piece in itertools.product(*axes):
        yield tuple(zip(*piece, strict=True)) or ((), (), ())


def spans(part: slice, edges: Sequence[int]) -> list[tuple[int, slice]]:
    """Each block that a part of one axis touches: its number, and the overlap in it.

    The blocks begin and end at `edges`. A part that passes either end of the axis wraps around.
    """
    found, position = [], part.start
    while position < part.stop:
        number = bisect.bisect(edges, place := position % edges[-1]) - 1
        count = min(edges[number + 1] - place, part.stop - position)
        found.append((number, slice(place - edges[number], place - edges[number] + count)))
        position += count
    return found


def contiguous_offset(region: Region, shape: Sequence[int]) -> int | None:
    """Where a region starts in a C-ordered array, in entries, or None if it has gaps."""
    offset, spread = 0, False
    for axis, length in zip(region, shape, strict=True):
        if spread and axis.stop - axis.start != length:
            return None
        spread = spread or axis.stop - axis.start > 1
        offset = offset * length + axis.start
    return offset
