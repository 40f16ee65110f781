"""The entries that one mapping of a virtual dataset selects, and copying between two such sets."""

import math
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.sources.source import Source

UNLIMITED = 2**64 - 1
# An irregular selection is copied in batches of this many points, from boxes of at most this size.
_POINTS, _BOX_ENTRIES = 2**18, 2**21

_Axis = range | Array


class Hyperslab(NamedTuple):
    """All combinations of the ascending indices in `axes`, in C order.

    If it is not such a product, `kept` has the positions of its entries in the product.
    """

    axes: tuple[_Axis, ...]
    kept: Array | None = None

    @classmethod
    def of(cls, space: Any, shape: Shape) -> "Hyperslab":
        """What an HDF5 dataspace selects. An unlimited selection ends where `shape` does."""
        import h5py

        if space.get_select_type() == h5py.h5s.SEL_ALL:
            return cls(tuple(map(range, shape)))
        if space.is_regular_hyperslab():
            return cls(tuple(map(indices, *space.get_regular_hyperslab(), shape)))
        boxes = space.get_select_hyper_blocklist().astype(np.int64)
        axes = tuple(
            np.unique(np.concatenate([np.arange(first, last + 1) for first, last in ends]))
            for ends in boxes.transpose(2, 0, 1)
        )
        if math.prod(map(len, axes)) == space.get_select_npoints():
            return cls(axes)
        mask = np.zeros([len(axis) for axis in axes], bool)
        for first, last in boxes:
            mask[_positions(axes, tuple(map(slice, first, last + 1)))] = True
        return cls(axes, np.flatnonzero(mask))

    @property
    def lengths(self) -> Shape:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.lengths) if self.kept is None else len(self.kept)

    @property
    def ends(self) -> Shape:
        """The shape of the smallest array that holds it."""
        return tuple(int(axis[-1]) + 1 if len(axis) else 0 for axis in self.axes)

    def with_axes(self, shape: Shape) -> "Hyperslab":
        """The same selection with further axes of this shape, which it takes whole."""
        size, kept = math.prod(shape), self.kept
        kept = None if kept is None else np.add.outer(kept * size, np.arange(size)).ravel()
        return Hyperslab((*self.axes, *map(range, shape)), kept)


def indices(start: int, stride: int, count: int, block: int, length: int) -> _Axis:
    """One axis of a regular hyperslab. If it is unlimited, it ends before `length`."""
    is_unlimited = UNLIMITED in (count, block)
    stop = length if is_unlimited else start + (count - 1) * stride + block
    if count == 1 or stride == block:
        return range(start, stop)
    if block == 1:
        return range(start, stop, stride)
    found = np.add.outer(np.arange(start, stop, stride), np.arange(block)).ravel()
    return found[: np.searchsorted(found, stop)]


def copy(source: Source, taken: Hyperslab, placed: Hyperslab, region: Region, out: Array) -> None:
    """Copies the nth entry of `taken` to the nth of `placed`. `out` holds only `region`."""
    spans = _positions(placed.axes, region)
    if 0 in grid.extent(spans):
        return
    long_axes = [[n for n in one.lengths if n > 1] for one in (taken, placed)]
    is_regular = all(isinstance(axis, range) for axis in (*taken.axes, *placed.axes))
    if is_regular and long_axes[0] == long_axes[1] and all(map(_is_run, taken.axes)):
        moving = (span for span, n in zip(spans, placed.lengths, strict=True) if n > 1)
        box = (axis[next(moving)] if len(axis) > 1 else axis for axis in taken.axes)
        values = source.read(tuple(map(_as_slice, box, [0] * len(taken.axes))))
        parts = (axis[span] for axis, span in zip(placed.axes, spans, strict=True))
        in_out = tuple(map(_as_slice, parts, [axis.start for axis in region]))
        out[in_out] = _converted(values, out).reshape(grid.extent(spans))
        return
    piece = grid.grow(extent := grid.extent(spans), [1] * len(extent), _POINTS)
    for _, _, inner in grid.pieces(grid.whole(extent), piece):
        at = (np.arange(i.start, i.stop) + s.start for i, s in zip(inner, spans, strict=True))
        positions = np.ravel_multi_index(np.ix_(*at), placed.lengths).ravel()
        numbers = positions
        if placed.kept is not None:
            positions = positions[np.isin(positions, placed.kept)]
            numbers = np.searchsorted(placed.kept, positions)
        if len(numbers):
            wanted = _points(taken, numbers if taken.kept is None else taken.kept[numbers])
            points = _points(placed, positions) - [[axis.start] for axis in region]
            out[tuple(points)] = _converted(_gather(source, wanted), out)


def _positions(axes: tuple[_Axis, ...], region: Region) -> Region:
    """Which of the indices on each axis lie in the region."""
    pairs = zip(axes, region, strict=True)
    return tuple(slice(bisect_left(a, part.start), bisect_left(a, part.stop)) for a, part in pairs)


def _is_run(axis: _Axis) -> bool:
    return bool(axis[-1] - axis[0] < len(axis))


def _as_slice(axis: Any, origin: int) -> slice:
    return slice(axis[0] - origin, axis[-1] - origin + 1, None if _is_run(axis) else axis.step)


def _points(selection: Hyperslab, positions: Array) -> Array:
    """The indices of these positions in the product, with a row for each axis."""
    pairs = zip(selection.axes, np.unravel_index(positions, selection.lengths), strict=True)
    return np.array([a.start + a.step * at if isinstance(a, range) else a[at] for a, at in pairs])


def _gather(source: Source, points: Array) -> Array:
    """The values at these points. They are in C order, so each half lies in a smaller box."""
    starts, stops = points.min(axis=1), points.max(axis=1) + 1
    if math.prod((stops - starts).tolist()) > _BOX_ENTRIES:
        return np.concatenate([_gather(source, half) for half in np.array_split(points, 2, axis=1)])
    box = source.read(tuple(map(slice, starts.tolist(), stops.tolist())))
    return np.asarray(box[tuple(points - starts[:, None])])


def _converted(values: Array, out: Array) -> Array:
    """As HDF5 converts, an integer saturates, where NumPy's would wrap round."""
    if out.dtype.kind not in "iu" or np.can_cast(values.dtype, out.dtype):
        return values
    limits = np.iinfo(out.dtype)
    with np.errstate(invalid="ignore"):
        converted = values.astype(out.dtype)
    converted[values >= limits.max], converted[values <= limits.min] = limits.max, limits.min
    return converted
