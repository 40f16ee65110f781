"""Finds the dimension along which files continue one another, or stacks them along a new one."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.coordinates import Coordinate
from distlin._io.errors import RefusedError
from distlin._io.geometry import Geometry, is_geometry
from distlin._io.nodes import grid_mappings
from distlin._io.sources.files import FileSource
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Source
from distlin._io.sources.times import in_units_of

_DURATION = re.compile("(day|hour|minute|(milli|micro|nano)?second)s?|d|hr?|min|s")
_PRESSURE = re.compile("[hk]?Pa|mb|(m|milli|d|deci)?bars?|atm")


class SeriesFile(NamedTuple):
    """One file of a series.

    Its labels are unpacked, and in the units of the first file that has them. Equal labels are
    one object, so `is` compares them.
    """

    source: FileSource
    labels: dict[str, Coordinate]

    @property
    def path(self) -> str:
        return self.source.files[0].path


class Joint(NamedTuple):
    """How the files join. A label is None if it is the same in all of them."""

    parts: list[SeriesFile]
    dims: tuple[str, ...] | None
    axis: int
    is_new_axis: bool
    labels: dict[str, Sliced | None]


def parts_of(opened: Iterable[tuple[FileSource, Mapping[str, Source]]]) -> list[SeriesFile]:
    parts: list[SeriesFile] = []
    first_with: dict[str, SeriesFile] = {}
    for source, coordinates in opened:
        part = SeriesFile(source, {name: _read_label(one) for name, one in coordinates.items()})
        if parts:
            _check_alike(parts[0], part)
            _bring_to_one_grid(parts[0], part)
        for name in part.labels:
            if (first := first_with.setdefault(name, part)) is not part:
                part.labels[name] = _like_first(name, first, part)
        parts.append(part)
    return [part for part in parts if all(part.source.shape)] or parts[:1]


def join_parts(parts: list[SeriesFile]) -> Joint | None:
    """Joins them along the coordinate in which they differ. None if there is no such coordinate."""
    first = parts[0]
    if (key := _key(parts)) is None:
        if time := next((name for name, label in first.labels.items() if label.is_time), None):
            raise _refusal(first, parts[1], f"overlap in {time}")
        return None
    dim = (first.labels[key].dims or [key])[0]
    _check_grids(parts, dim, key)
    return _joint(_in_order(parts, key), dim, is_last=False)


def stack_parts(
    parts: list[SeriesFile], dim: str, label: Sliced | None, is_last: bool = False
) -> Joint:
    """Joins them in this order along `dim`, which may be new. `label` has an entry for each."""
    for part in parts:
        part.labels.pop(dim, None)
    _check_bands(parts)
    _check_grids(parts, dim, None)
    joint = _joint(parts, dim, is_last)
    if label is None:
        return joint
    for part in () if joint.is_new_axis else parts:
        if (length := part.source.shape[joint.axis]) != 1:
            raise RefusedError(f"{part.path} has {length} entries along {dim}, but needs one")
    if joint.dims is None and dim == "time":
        rank = len(parts[0].source.shape)
        joint = joint._replace(dims=(dim, *(f"dim_{axis + 1}" for axis in range(rank))))
    return joint._replace(labels={**joint.labels, dim: label}) if joint.dims else joint


def _check_bands(parts: list[SeriesFile]) -> None:
    """Refuses a band that changes its place. Names that just differ, as by a date, are dropped."""
    named = [part for part in parts if "band_name" in part.labels]
    seen: dict[str, tuple[list[int], SeriesFile]] = {}
    for part in named:
        names = part.labels["band_name"].values
        for name in names.tolist():
            places = np.flatnonzero(names == name).tolist()
            earlier, other = seen.setdefault(name, (places, part))
            if places != earlier:
                raise _refusal(other, part, f"differ in band_name: {name} is another band")
    if "band_name" in _differing(named):
        for part in named:
            del part.labels["band_name"]


def _differing(parts: list[SeriesFile]) -> dict[str, tuple[SeriesFile, SeriesFile]]:
    """The labels that differ between the parts that have them, each with two such parts."""
    first_with: dict[str, SeriesFile] = {}
    found: dict[str, tuple[SeriesFile, SeriesFile]] = {}
    for part in parts:
        for name, label in part.labels.items():
            if (first := first_with.setdefault(name, part)).labels[name] is not label:
                found.setdefault(name, (first, part))
    return found


def _check_grids(parts: list[SeriesFile], dim: str, key: str | None) -> None:
    first, dims = parts[0], parts[0].source.dims or ()
    for other in parts:
        shapes = first.source.shape, other.source.shape
        if len(shapes[0]) != len(shapes[1]) or (not dims and shapes[0] != shapes[1]):
            raise _refusal(first, other, "have unequal grids: the shapes {} and {}".format(*shapes))
        for name, one, two in zip(dims, *shapes, strict=False):
            if name != dim and one != two:
                raise _refusal(
                    first, other, f"have unequal grids: {name} has {one} and {two} entries"
                )
    for name, (first, other) in _differing(parts).items():
        if name != key and not _may_vary(first.labels[name], dim, is_new_axis=dim not in dims):
            problem = f"have unequal grids: they differ in {name}"
            raise _refusal(first, other, f"{problem} as well as {key}" if key else problem)


def _joint(parts: list[SeriesFile], dim: str, is_last: bool) -> Joint:
    first, differing = parts[0], _differing(parts)
    dims = first.source.dims
    if is_new_axis := dim not in (dims or ()):
        axis = len(first.source.shape) if is_last else 0
        dims = None if dims is None else (*dims[:axis], dim, *dims[axis:])
    else:
        axis = (dims or ()).index(dim)
    lengths = [1 if is_new_axis else part.source.shape[axis] for part in parts]
    labels: dict[str, Sliced | None] = {}
    for name, label in first.labels.items():
        values = [part.labels[name].values for part in parts if name in part.labels]
        if len(values) < len(parts):
            continue
        if dim in label.dims:
            joined = np.concatenate(values, label.dims.index(dim))
            labels[name] = Sliced(joined, name, label.dims, label.attributes)
        elif name in differing:
            labels[name] = Sliced(np.repeat(values, lengths), name, (dim,), label.attributes)
        else:
            labels[name] = None
    return Joint(parts, dims, axis, is_new_axis, labels)


def _may_vary(label: Coordinate, dim: str, is_new_axis: bool) -> bool:
    """Whether files that differ in this coordinate can still be one series along `dim`."""
    if label.dims:
        return dim in label.dims
    units, axis = (str(label.attributes.get(key)) for key in ("units", "axis"))
    # CF marks a vertical coordinate by its direction, its axis or units of pressure.
    is_level = "positive" in label.attributes or axis == "Z" or _PRESSURE.fullmatch(units)
    # A forecast has its own start and lead time, and a single profile its own position.
    return bool(label.is_time or _DURATION.fullmatch(units) or (is_new_axis and not is_level))


def _key(parts: list[SeriesFile]) -> str | None:
    """The coordinate that orders the files. Times come first, then a dimension's own coordinate."""
    labels = parts[0].labels

    def may_order(name: str) -> bool:
        dims = labels[name].dims
        # Some models leave a counter without units at 0 in every file, and give the time beside it.
        has_own = any(
            dim != name and dim in labels and "units" in labels[dim].attributes for dim in dims
        )
        return len(dims) < 2 and labels[name].values.dtype.kind in "iuf" and not has_own

    def priority(name: str) -> tuple[bool, ...]:
        label = labels[name]
        is_the_time = "time" in (name, label.attributes.get("standard_name"))
        return label.is_time, label.dims == (name,), bool(label.dims), is_the_time

    differing = _differing(parts)
    in_all = (n for n in labels if n in differing and all(n in part.labels for part in parts))
    return max(filter(may_order, in_all), key=priority, default=None)


def _in_order(parts: list[SeriesFile], key: str) -> list[SeriesFile]:
    """Ascending, unless the coordinate descends inside the files."""

    def values(part: SeriesFile) -> Array:
        return part.labels[key].values.reshape(-1)

    descends = any(values(part)[0] > values(part)[-1] for part in parts)
    follows = np.less if descends else np.greater
    for part in parts:
        if np.isnan(values(part)).any() or not follows(values(part)[1:], values(part)[:-1]).all():
            raise RefusedError(f"cannot join {part.path}: its {key} has gaps or is out of order")
    parts = sorted(parts, key=lambda part: values(part)[0].item(), reverse=descends)
    for before, after in itertools.pairwise(parts):
        if not follows(values(after)[0], values(before)[-1]):
            raise _refusal(before, after, f"overlap in {key}")
    return parts


def _read_label(label: Source) -> Coordinate:
    stored = Coordinate(label.dims or (), label.read(grid.whole(label.shape)), label.attributes)
    return stored.unpacked(label.name)


def _check_alike(first: SeriesFile, part: SeriesFile) -> None:
    def facts(one: SeriesFile) -> dict[str, object]:
        return {
            "dimensions": (dims := one.source.dims or ()),
            "coordinates": [dim for dim in dims if dim in one.labels],
            "units": str(one.source.attributes.get("units")),
        }

    for (what, one), two in zip(facts(first).items(), facts(part).values(), strict=True):
        if one != two:
            raise _refusal(first, part, f"differ in their {what}: {one!s:.200} and {two!s:.200}")


def _bring_to_one_grid(first: SeriesFile, part: SeriesFile) -> None:
    """Files may hold one grid with different rounding. Then the first one's labels serve both."""

    def mappings(one: SeriesFile) -> list[dict[str, str]]:
        names = grid_mappings(one.source.attributes)
        found = (label for n, label in one.labels.items() if n in names or is_geometry(n, label))
        return [{key: str(value) for key, value in label.attributes.items()} for label in found]

    def geometry(one: SeriesFile) -> Geometry | None:
        sizes = dict(zip(one.source.dims or (), one.source.shape, strict=False))
        return Geometry.of(one.labels, sizes)

    if (ours := mappings(first)) == (theirs := mappings(part)):
        return
    here, there = geometry(first), geometry(part)
    if not (here and there and here.grids and there.grids):
        raise _refusal(
            first, part, f"differ in their grid mapping: {ours!s:.200} and {theirs!s:.200}"
        )
    if label := here.difference(there) or (
        len(here.projections) != len(there.projections) and "projection"
    ):
        raise _refusal(first, part, f"lie on different grids: their {label} differs")
    for name, model in first.labels.items():
        if name in here.names or (model.dims == (name,) and name in here.dims):
            part.labels[name] = model


def _like_first(name: str, first: SeriesFile, part: SeriesFile) -> Coordinate:
    model, label = first.labels[name], part.labels[name]
    units, wanted = (str(one.attributes.get("units")) for one in (label, model))
    if label.dims != model.dims:
        raise _refusal(first, part, f"have unequal grids: {name} has other dimensions")
    if model.is_time and label.is_time:
        try:
            label = replace(label, values=in_units_of(model, label, part.path))
        except ValueError as error:
            raise _refusal(first, part, f"have times that cannot be compared: {error}") from error
    elif units != wanted:
        raise _refusal(first, part, f"have {name} in other units: {wanted} and {units}")
    are_floats = label.values.dtype.kind == model.values.dtype.kind == "f"
    if np.array_equal(label.values, model.values, equal_nan=are_floats):
        return model
    return replace(label, attributes=model.attributes)


def _refusal(one: SeriesFile, other: SeriesFile, problem: str) -> RefusedError:
    return RefusedError(f"cannot join {one.path} and {other.path}, which {problem}")
