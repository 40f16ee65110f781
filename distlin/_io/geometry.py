"""The labels that locate an array: a projection with a transform or control points, or an affine.

Each is in the attributes of a scalar coordinate, which slicing leaves as it was. So other
coordinates tell where the entries have gone: `x` and `y` on an upright map, and otherwise voxel
numbers. Without those, a transform may be stale, so no result or file gets it.
"""

import itertools
import json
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
# The coordinate with the time of each volume of a NIfTI image. Were it named `t`, xarray would
# align on it, and so turn the difference of two shifted series into zeros.
VOLUME_TIME = "volume_time"
_GRID_ATTRIBUTES = ("GeoTransform", "gcps", "matrix", "first_voxel", "voxel_step")
_PROJECTION_ATTRIBUTES = ("crs_wkt", "spatial_ref", "grid_mapping_name")
# What the coordinates of a map are called. A `standard_name` or an `axis` outranks a name.
_MAP_AXES = (
    ("projection_x_coordinate", "X", "x", "easting", "longitude", "lon"),
    ("projection_y_coordinate", "Y", "y", "northing", "latitude", "lat"),
)
# What the columns and the rows of a map are called if they have no coordinates.
_MAP_DIMS = (*zip(*_MAP_AXES, strict=True), ("col", "row"), ("column", "row"))


@dataclass(frozen=True)
class Grid:
    """Where an array's entries lie in the grid that its label was written for.

    Attributes:
        matrix: From a position in that grid, followed by a 1, to the world.
        first: The position of the first entry. It is NaN on an axis that has lost its coordinate.
        moves: For each dimension, how far the entries along it are from the first.
        tolerance: How much of a position may be rounding error.
        is_assumed: Whether no coordinate shows the positions, so that a crop would go unnoticed.
    """

    matrix: Array
    first: Array
    moves: Mapping[Hashable, Array]
    tolerance: float
    is_assumed: bool = False

    def as_slices(self) -> tuple[Array, Array] | None:
        """The start and the step on each axis, if the entries are evenly spaced."""
        if self.is_assumed:
            return None
        steps = np.ones_like(self.first)
        for move in self.moves.values():
            # Entries that seem to coincide were repeated, or have coordinates in other units.
            if len(move) > 1 and abs(np.diff(move, axis=0)).max() <= TOLERANCE:
                return None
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
        """The world's directions in which it is unlocated, or extends by a dimension of its own."""
        own = [self.axes_along(move) for dim, move in self.moves.items() if dim not in shared]
        return self.matrix[:, :-1][:, np.any([np.isnan(self.first), *own], axis=0)]

    def axes_along(self, move: Array) -> Any:
        """For each axis, whether the position on it changes along the dimension with `move`."""
        return ~(abs(move) <= self.tolerance).all(axis=0)

    @property
    def dims(self) -> list[Any]:
        """The dimension that runs along each axis. None where all entries have one position."""
        along = {dim: self.axes_along(move) for dim, move in self.moves.items()}
        return [next((d for d in along if along[d][axis]), None) for axis in range(len(self.first))]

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
    has_points: bool

    @classmethod
    def of(cls, labels: Labels, sizes: Sizes) -> "Geometry | None":
        scalars = {name: label for name, label in labels.items() if is_geometry(name, label)}
        if not scalars:
            return None
        grids = list(_grids(labels, sizes).values())
        axes = [axis.dims for axis in map_axes(labels) if axis] + [tuple(g.moves) for g in grids]
        attributes = [label.attributes for label in scalars.values()]
        return cls(
            [*scalars, *(name for name in _VOXELS.values() if name in labels)],
            set(itertools.chain(*axes) if axes else sizes),
            grids,
            [given for given in attributes if given.keys() & _PROJECTION_ATTRIBUTES],
            any("gcps" in given for given in attributes),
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
                on_a_map = "set of control points" if self.has_points else "GeoTransform"
                return "affine" if len(ours.first) == len(_VOXELS) else on_a_map
        return None


def is_geometry(name: Hashable, label: Any) -> bool:
    """Whether a coordinate, or its source, holds a projection or a transform."""
    keys = ("GeoTransform", "gcps", *_PROJECTION_ATTRIBUTES, *["matrix"] * (name == "affine"))
    return not label.dims and any(key in label.attributes for key in keys)


def with_voxel_numbers(labels: Labels, sizes: Sizes) -> dict[Any, Coordinate]:
    """The labels of a whole stored array, with voxel numbers if nothing else would show a crop."""
    found = dict(labels)
    for name, grid in _grids(labels, sizes).items():
        rank = len(grid.first)
        map_dims = next((pair for pair in _MAP_DIMS if sizes.keys() >= {*pair}), None)
        if not (grid.is_assumed and (dims := map_dims if rank == 2 else _VOXELS)):
            continue
        for dim, voxel in zip(dims, _VOXELS.values(), strict=False):
            found[voxel] = _numbers(dim, sizes) or Coordinate((), np.array(0), {})
        numbered = {"first_voxel": [0.0] * rank, "voxel_step": [1.0] * rank}
        found[name] = replace(labels[name], attributes=labels[name].attributes | numbered)
    return found


def with_moved_transforms(labels: Labels, sizes: Sizes) -> dict[Any, Coordinate]:
    moved = moved_attributes(labels, sizes).items()
    return {**labels, **{name: replace(labels[name], attributes=new) for name, new in moved}}


def moved_attributes(labels: Labels, sizes: Sizes) -> dict[Any, Json]:
    """New attributes for each transform that a slice has moved, or has made unknown."""
    moved = {}
    for name, grid in _grids(labels, sizes).items():
        old = labels[name].attributes
        if (slices := grid.as_slices()) is None:
            moved[name] = {key: old[key] for key in old if key not in _GRID_ATTRIBUTES}
            continue
        starts, steps = slices
        linear, origin = grid.matrix[:, :-1] * steps, grid.matrix @ np.append(starts, 1)
        if not starts.any() and (steps == 1).all():
            continue
        if "gcps" in old:
            moved[name] = {**old, "gcps": _moved_points(old["gcps"], starts, steps)}
        elif "GeoTransform" in old:  # It starts at a pixel's corner.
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


def control_points(text: str) -> Array:
    """A row of (column, row, x, y, z) for each. The text is GeoJSON, as rioxarray writes it."""
    rows = []
    for point in json.loads(text)["features"]:
        x, y, z = [*point["geometry"]["coordinates"], 0][:3]  # The height may be left out.
        rows.append((point["properties"]["col"], point["properties"]["row"], x, y, z))
    return np.array(rows, float).reshape(-1, 5)


def spell_control_points(points: Array) -> str:
    features = [
        {
            "type": "Feature",
            "properties": {"id": str(number), "info": "", "row": row, "col": column},
            "geometry": {"type": "Point", "coordinates": place},
        }
        for number, (column, row, *place) in enumerate(points.tolist(), 1)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def _moved_points(text: str, starts: Array, steps: Array) -> str:
    points = control_points(text)  # They count from a pixel's corner.
    points[:, :2] = (points[:, :2] - 0.5 - starts) / steps + 0.5
    return spell_control_points(points)


def _grids(labels: Labels, sizes: Sizes) -> dict[Any, Grid]:
    """The grid of each label that has a transform. One that cannot be parsed is left out."""
    found = {}
    for name, label in labels.items():
        with suppress(ValueError, KeyError, TypeError):
            if is_geometry(name, label):
                found[name] = _grid(label.attributes, labels, sizes)
    return found


def _grid(given: Json, labels: Labels, sizes: Sizes) -> Grid:
    axes: list[Coordinate | None] = []
    if "gcps" in given:  # The transform that fits them best is enough to tell two places apart.
        points = control_points(given["gcps"])
        positions = np.column_stack([points[:, :2] - 0.5, np.ones(len(points))])
        matrix = np.linalg.lstsq(positions, points[:, 2:4], rcond=None)[0].T
    elif "GeoTransform" in given:
        rows = geotransform(given).reshape(2, 3)
        linear = rows[:, 1:]
        matrix = np.column_stack([linear, rows[:, 0] + linear.sum(axis=1) / 2])
        is_rotated = linear[0, 1] or linear[1, 0]
        axes = [labels.get("xc"), labels.get("yc")] if is_rotated else map_axes(labels)
    else:
        matrix = np.array(given["matrix"], float).reshape(4, 4)[:3]
    if "first_voxel" in given:
        to_axes = np.column_stack([np.diag(given["voxel_step"]), given["first_voxel"]])
        return _followed(matrix, to_axes, [*map(labels.get, _VOXELS.values())][: len(matrix)])
    if any(axes):
        return _followed(matrix, matrix, axes)
    counted = [_numbers(dim, sizes) for dim in list(_VOXELS)[: len(matrix)]]
    return replace(_followed(matrix, np.eye(*matrix.shape), counted), is_assumed=True)


def _numbers(dim: str, sizes: Sizes) -> Coordinate | None:
    return Coordinate((dim,), np.arange(sizes[dim]), {}) if dim in sizes else None


def geotransform(attributes: Json) -> Array:
    """The six numbers of a `GeoTransform`, in GDAL's order."""
    given = attributes["GeoTransform"]
    return np.array(given.split() if isinstance(given, str) else given, float)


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
            line = replace(axis, values=line).unpacked().values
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
