"""The labels that locate an array in the world: a map's projection and transform, or an affine.

Each is in the attributes of a scalar coordinate, which slicing leaves as it was. So other
coordinates tell where the entries have gone: `x` and `y` on a map, and voxel numbers in an image
or on a rotated map.
"""

import itertools
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.coordinates import Coordinate

Labels = Mapping[Any, Coordinate]  # Values are read only if they are needed, so they may be lazy.
Sizes = Mapping[Any, int]

# In voxels or pixels. Headers hold the same grid with different rounding.
TOLERANCE = 0.01
_VOXELS = {"x": "voxel_x", "y": "voxel_y", "z": "voxel_z"}
_GRID_ATTRIBUTES = ("GeoTransform", "matrix", "first_voxel", "voxel_step")
_PROJECTION_ATTRIBUTES = ("crs_wkt", "spatial_ref", "grid_mapping_name")
# What the coordinates of a map are called, as a name, a `standard_name` or an `axis`.
_MAP_AXES = (
    ("x", "projection_x_coordinate", "X", "longitude", "lon"),
    ("y", "projection_y_coordinate", "Y", "latitude", "lat"),
)


@dataclass(frozen=True)
class Grid:
    """Where an array's entries lie in the grid that its label was written for.

    Attributes:
        matrix: From a position in that grid, followed by a 1, to the world.
        first: The position of the first entry. It is NaN on an axis that has lost its coordinate.
        moves: For each dimension, how far the entries along it are from the first.
        tolerance: How much of a position may be rounding error.
    """

    matrix: Array
    first: Array
    moves: Mapping[Hashable, Array]
    tolerance: float

    def as_slices(self) -> tuple[Array, Array] | None:
        """The start and the step on each axis, if the entries are evenly spaced."""
        steps = np.ones_like(self.first)
        for move in self.moves.values():
            for axis in (axes := np.flatnonzero(self.axes_along(move))):
                line = move[:, axis]
                if len(axes) > 1:  # A stacked dimension repeats each position.
                    _, places = np.unique(np.round(line / self.tolerance), return_index=True)
                    line = line[np.sort(places)]
                counts = np.arange(len(line))
                tried = np.round(step := line[-1] / max(1, counts[-1])), step
                fits = (s for s in tried if np.all(abs(line - s * counts) <= self.tolerance))
                steps[axis] = next(fits, np.nan)
        whole = np.round(self.first)
        starts = np.where(abs(self.first - whole) <= self.tolerance, whole, self.first)
        return (starts, steps) if np.isfinite(starts + steps).all() else None

    def differs_from(self, other: "Grid") -> bool:
        """Whether entries that an operation would pair lie apart."""
        shared = self.moves.keys() & other.moves.keys()
        pairs = [(self.moves[dim], other.moves[dim]) for dim in shared]
        ours, theirs = self.matrix[:, :-1], other.matrix[:, :-1]
        gaps = [a @ ours.T - b @ theirs.T for a, b in pairs if len(a) == len(b)]
        # One input may be repeated along an axis of the other, so a gap that way is no fault.
        free = np.hstack([grid.free_directions(shared) for grid in (self, other)])
        gap = self.origin - other.origin
        gaps.append(gap - free @ np.linalg.lstsq(free, gap, rcond=1e-4)[0])
        lengths = np.linalg.norm(ours, axis=0)
        limit = max(self.tolerance, other.tolerance) * lengths[lengths > 0].min(initial=np.inf)
        return any((abs(gap) > limit).any() for gap in gaps)

    def free_directions(self, shared: set[Hashable]) -> Array:
        own = [self.axes_along(move) for dim, move in self.moves.items() if dim not in shared]
        return self.matrix[:, :-1][:, np.any([np.isnan(self.first), *own], axis=0)]

    def axes_along(self, move: Array) -> Any:
        return ~(abs(move) <= self.tolerance).all(axis=0)

    @property
    def origin(self) -> Any:
        return self.matrix @ np.append(np.nan_to_num(self.first), 1)


@dataclass(frozen=True)
class Geometry:
    """What locates one array.

    Attributes:
        names: The coordinates whose only job is to locate it.
        dims: The dimensions that lie in the world.
    """

    names: list[Any]
    dims: set[Hashable]
    grids: list[Grid]
    projections: list[Json]

    @classmethod
    def of(cls, labels: Labels, sizes: Sizes) -> "Geometry | None":
        scalars = {name: label for name, label in labels.items() if is_geometry(name, label)}
        if not scalars:
            return None
        grids = [grid for name in scalars if (grid := _grid(name, labels, sizes))]
        axes = [axis.dims for axis in map_axes(labels) if axis] + [tuple(g.moves) for g in grids]
        attributes = [label.attributes for label in scalars.values()]
        return cls(
            [*scalars, *(name for name in _VOXELS.values() if name in labels)],
            set(itertools.chain(*axes) if axes else sizes),
            grids,
            [given for given in attributes if given.keys() & _PROJECTION_ATTRIBUTES],
        )

    def difference(self, other: "Geometry") -> str | None:
        """What keeps two arrays from being combined. A series from one point goes with any map."""
        if not self.dims & other.dims:
            return None
        pairs = list(itertools.product(self.projections, other.projections))
        if pairs and not any(itertools.starmap(_same_projection, pairs)):
            return "projection"
        for ours, theirs in itertools.product(self.grids, other.grids):
            if len(ours.first) == len(theirs.first) and ours.differs_from(theirs):
                return "affine" if len(ours.first) == len(_VOXELS) else "GeoTransform"
        return None


def is_geometry(name: Hashable, label: Any) -> bool:
    """Takes a coordinate or its source."""
    keys = ("GeoTransform", *_PROJECTION_ATTRIBUTES, *["matrix"] * (name == "affine"))
    return not label.dims and any(key in label.attributes for key in keys)


def with_voxel_numbers(labels: Labels, sizes: Sizes) -> dict[Any, Coordinate]:
    """The labels of a whole stored array, with what its affine needs to follow slices."""
    affine = labels.get("affine")
    if not (affine and is_geometry("affine", affine)) or "first_voxel" in affine.attributes:
        return dict(labels)
    numbers = {
        name: Coordinate((dim,), np.arange(sizes[dim]), {})
        if dim in sizes
        else Coordinate((), np.array(0), {})
        for dim, name in _VOXELS.items()
    }
    attributes = {**affine.attributes, "first_voxel": [0.0] * 3, "voxel_step": [1.0] * 3}
    return {**labels, **numbers, "affine": replace(affine, attributes=attributes)}


def moved_attributes(labels: Labels, sizes: Sizes) -> dict[Any, Json]:
    """New attributes for each transform that a slice has moved. An uneven slice drops it."""
    moved = {}
    for name, label in labels.items():
        if not (is_geometry(name, label) and (grid := _grid(name, labels, sizes))):
            continue
        old = label.attributes
        if (slices := grid.as_slices()) is None:
            moved[name] = {key: old[key] for key in old if key not in _GRID_ATTRIBUTES}
            continue
        starts, steps = slices
        linear, origin = grid.matrix[:, :-1] * steps, grid.matrix @ np.append(starts, 1)
        if not starts.any() and (steps == 1).all():
            continue
        if "GeoTransform" in old:  # It starts at a pixel's corner.
            numbers = np.column_stack([origin - linear.sum(axis=1) / 2, linear]) + 0.0
            moved[name] = {**old, "GeoTransform": " ".join(map(str, numbers.ravel().tolist()))}
        else:
            rows = np.column_stack([linear, origin]).ravel().tolist()
            moved[name] = {**old, "matrix": [*rows, 0.0, 0.0, 0.0, 1.0]}
        if "first_voxel" in old:
            moved[name] |= {
                "first_voxel": (old["first_voxel"] + starts * old["voxel_step"]).tolist(),
                "voxel_step": (steps * old["voxel_step"]).tolist(),
            }
    return moved


def _grid(name: Hashable, labels: Labels, sizes: Sizes) -> Grid | None:
    """None if the label has no transform, or one that cannot be read."""
    given = labels[name].attributes
    with suppress(ValueError, KeyError):
        if "GeoTransform" in given:
            text = given["GeoTransform"]
            rows = np.array(text.split() if isinstance(text, str) else text, float).reshape(2, 3)
            linear = rows[:, 1:]
            matrix = np.column_stack([linear, rows[:, 0] + linear.sum(axis=1) / 2])
            is_rotated = linear[0, 1] or linear[1, 0]
            axes = [labels.get("xc"), labels.get("yc")] if is_rotated else map_axes(labels)
            to_axes = matrix
        else:
            matrix = np.array(given["matrix"], float).reshape(4, 4)[:3]
            axes = []
        if "first_voxel" in given:
            to_axes = np.column_stack([np.diag(given["voxel_step"]), given["first_voxel"]])
            return _followed(matrix, to_axes, [*map(labels.get, _VOXELS.values())][: len(matrix)])
        if any(axes):
            return _followed(matrix, to_axes, axes)
        # No coordinate could show a slice, so the transform is taken as it is.
        dims = list(_VOXELS)[: len(matrix)]
        counted = [Coordinate((d,), np.arange(sizes[d]), {}) if d in sizes else None for d in dims]
        return _followed(matrix, np.eye(*matrix.shape), counted)
    return None


def _followed(matrix: Array, to_axes: Array, axes: list[Coordinate | None]) -> Grid:
    """The grid that the coordinates `axes` show. `to_axes` maps (position, 1) to their values."""
    if not np.isfinite(matrix).all():
        raise ValueError
    inverse, first, noise = np.linalg.inv(to_axes[:, :-1]), to_axes[:, -1].astype(float), 0.0
    moves: dict[Hashable, Array] = {}
    is_known = [axis is not None and 0 not in axis.values.shape for axis in axes]
    for k, axis in enumerate(axes):
        if axis is None or not is_known[k]:
            continue
        for dim in axis.dims or [None]:
            line = np.ravel(axis.values[tuple(slice(None) if d == dim else 0 for d in axis.dims)])
            first[k] = line[0]
            if line.dtype.kind == "f":
                noise = max(noise, float(np.spacing(abs(line).max()) * abs(inverse).max()))
            if dim is not None:
                moves.setdefault(dim, np.zeros((len(line), len(axes))))[:, k] = line - first[k]
    start = np.where(is_known, inverse @ (first - to_axes[:, -1]), np.nan)
    return Grid(matrix, start, {d: m @ inverse.T for d, m in moves.items()}, TOLERANCE + noise)


def map_axes(labels: Labels) -> list[Coordinate | None]:
    known = {
        str(word): label
        for name, label in labels.items()
        for word in (name, label.attributes.get("standard_name"), label.attributes.get("axis"))
        if len(label.dims) <= 1 and label.values.dtype.kind in "iuf"
    }
    return [next((known[word] for word in words if word in known), None) for words in _MAP_AXES]


def _same_projection(first: Json, second: Json) -> bool:
    """Programs spell one projection in different ways. If the spellings differ, pyproj decides."""
    words = {key for key in first if key.endswith("_name") and key not in _PROJECTION_ATTRIBUTES}
    shared = (first.keys() & second.keys()) - {*_GRID_ATTRIBUTES, *words, "comment"}
    if shared & set(_PROJECTION_ATTRIBUTES) and all(_agree(first[k], second[k]) for k in shared):
        return True
    with suppress(ImportError, RuntimeError, KeyError):
        from pyproj import CRS

        return CRS.from_cf(dict(first)).equals(CRS.from_cf(dict(second)), ignore_axis_order=True)
    return False


def _agree(first: Any, second: Any) -> bool:
    """One file may hold in single precision what another holds in double."""
    a, b = np.ravel(first), np.ravel(second)
    are_numbers = a.dtype.kind in "iuf" and b.dtype.kind in "iuf" and a.shape == b.shape
    return np.allclose(a, b, 1e-7, 0) if are_numbers else np.array_equal(a, b)
