"""Finds the dimension along which files continue one another, and their order along it."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.nodes import grid_mappings
from distlin._io.packing import Packing
from distlin._io.sources.files import library
from distlin._io.sources.netcdf.times import converted
from distlin._io.sources.netcdf.variable import NetcdfVariable
from distlin._io.sources.sliced import Sliced

_DURATION = re.compile("(day|hour|minute|(milli|micro|nano)?second)s?|d|hr?|min|s")
_PRESSURE = re.compile("[hk]?Pa|mb|(m|milli|d|deci)?bars?|atm")


class Label(NamedTuple):
    """A coordinate, unpacked and in the units of the first file."""

    dims: tuple[str, ...]
    values: Array
    attributes: Json

    @property
    def is_time(self) -> bool:
        return " since " in str(self.attributes.get("units"))

    @property
    def is_duration(self) -> bool:
        return bool(_DURATION.fullmatch(str(self.attributes.get("units"))))

    @property
    def is_level(self) -> bool:
        """CF marks a vertical coordinate by its direction, its axis or units of pressure."""
        units, axis = (str(self.attributes.get(key)) for key in ("units", "axis"))
        return "positive" in self.attributes or axis == "Z" or bool(_PRESSURE.fullmatch(units))


class Part(NamedTuple):
    """One file. A label that equals the first file's is that very object."""

    variable: NetcdfVariable
    labels: dict[str, Label]

    @property
    def path(self) -> str:
        return self.variable.files[0].path


class Joint(NamedTuple):
    """The parts in order. A label is None if all parts have it alike."""

    parts: list[Part]
    dims: tuple[str, ...]
    axis: int
    is_new_axis: bool
    labels: dict[str, Sliced | None]


def parts_of(opened: Iterable[tuple[NetcdfVariable, Mapping[str, Sliced]]]) -> list[Part]:
    parts: list[Part] = []
    for variable, coordinates in opened:
        part = Part(variable, {name: _unpacked(label) for name, label in coordinates.items()})
        if parts:
            _check_alike(parts[0], part)
            for name in part.labels.keys() & parts[0].labels.keys():
                part.labels[name] = _like_first(name, parts[0], part)
        parts.append(part)
    return [part for part in parts if all(part.variable.shape)] or parts[:1]


def join_parts(parts: list[Part]) -> Joint:
    first = parts[0]
    shared = [name for name in first.labels if all(name in part.labels for part in parts)]
    differing = {
        name: other
        for name in shared
        if (other := next((p for p in parts if p.labels[name] is not first.labels[name]), None))
    }
    key = _key(parts, differing)
    dims, own = first.variable.dims or (), first.labels[key].dims
    dim = own[0] if own else key
    for name, other in differing.items():
        if name != key and not _may_vary(first.labels[name], dim, is_new_axis=not own):
            raise _refusal(
                first, other, f"have unequal grids: they differ in {name} as well as {key}"
            )
    for other in parts:
        for name, one, two in zip(dims, first.variable.shape, other.variable.shape, strict=True):
            if name != dim and one != two:
                raise _refusal(
                    first, other, f"have unequal grids: {name} has {one} and {two} entries"
                )

    parts = _in_order(parts, key)
    labels: dict[str, Sliced | None] = {}
    for name in shared:
        label = first.labels[name]
        values = [part.labels[name].values for part in parts]
        if dim in label.dims:
            joined = np.concatenate(values, label.dims.index(dim))
            labels[name] = Sliced(joined, name, label.dims, label.attributes)
        elif name not in differing:
            labels[name] = None
        else:
            lengths = [part.labels[key].values.size for part in parts]
            labels[name] = Sliced(np.repeat(values, lengths), name, (dim,), label.attributes)
    dims = dims if own else (dim, *dims)
    return Joint(parts, dims, dims.index(dim), not own, labels)


def _may_vary(label: Label, dim: str, is_new_axis: bool) -> bool:
    """Whether files that differ in this coordinate can still be one series along `dim`."""
    if label.dims:
        return dim in label.dims
    # A forecast has its own start, and a single profile its own position.
    return label.is_time or label.is_duration or (is_new_axis and not label.is_level)


def _key(parts: list[Part], differing: Mapping[str, Part]) -> str:
    """The coordinate that orders the files. Times come first, then a dimension's own coordinate."""
    labels = parts[0].labels

    def may_order(name: str) -> bool:
        dims = labels[name].dims
        # Some models leave a counter without units at 0 in every file, and give the time beside it.
        has_own = any(
            dim != name and dim in labels and "units" in labels[dim].attributes for dim in dims
        )
        return len(dims) < 2 and labels[name].values.dtype.kind in "iuf" and not has_own

    def claim(name: str) -> tuple[bool, ...]:
        label = labels[name]
        is_the_time = "time" in (name, label.attributes.get("standard_name"))
        return label.is_time, label.dims == (name,), bool(label.dims), is_the_time

    if not (candidates := list(filter(may_order, differing))):
        problem = f"overlap, or have no coordinate that orders {parts[0].variable.identity[1:]}"
        raise _refusal(parts[0], parts[1], f"{problem}; open it from one file")
    return max(candidates, key=claim)


def _in_order(parts: list[Part], key: str) -> list[Part]:
    """Ascending, unless the coordinate descends inside the files."""

    def values(part: Part) -> Array:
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


def _unpacked(label: Sliced) -> Label:
    packing = Packing.of(label).without_range()
    if label.dtype.kind in "iu" and not packing.is_scaled:
        packing = Packing(packing.stored)  # A marker would turn exact times into floats.
    attributes = {k: v for k, v in label.attributes.items() if k not in packing.spent_attributes}
    return Label(label.dims or (), packing.unpack(label.read(grid.whole(label.shape))), attributes)


def _check_alike(first: Part, part: Part) -> None:
    def facts(one: Part) -> dict[str, object]:
        attributes, dims = one.variable.attributes, one.variable.dims or ()
        mappings = [one.labels[name] for name in grid_mappings(attributes) if name in one.labels]
        return {
            "dimensions": dims,
            "coordinates": [dim for dim in dims if dim in one.labels],
            "units": str(attributes.get("units")),
            "grid mapping": [{k: str(v) for k, v in m.attributes.items()} for m in mappings],
        }

    for (what, one), two in zip(facts(first).items(), facts(part).values(), strict=True):
        if one != two:
            raise _refusal(first, part, f"differ in their {what}: {one!s:.200} and {two!s:.200}")


def _like_first(name: str, first: Part, part: Part) -> Label:
    model, label = first.labels[name], part.labels[name]
    units, wanted = (str(one.attributes.get("units")) for one in (label, model))
    if label.dims != model.dims:
        raise _refusal(first, part, f"have unequal grids: {name} has other dimensions")
    if model.is_time and label.is_time:
        cftime = library("cftime", "netcdf", part.path)
        try:
            named = (str(one.attributes.get("calendar", "standard")) for one in (label, model))
            calendar, other = (cftime.datetime(2000, 1, 1, calendar=c).calendar for c in named)
            if calendar != other:
                raise ValueError(f"the calendars are {other} and {calendar}")
            if units != wanted and label.values.size:
                times = converted(cftime, label.values, units, wanted, calendar)
                label = label._replace(values=times)
        except (ValueError, OverflowError, TypeError) as error:
            raise _refusal(first, part, f"have times that cannot be compared: {error}") from error
    elif units != wanted:
        raise _refusal(first, part, f"have {name} in other units: {wanted} and {units}")
    are_floats = label.values.dtype.kind == model.values.dtype.kind == "f"
    if np.array_equal(label.values, model.values, equal_nan=are_floats):
        return model
    return label._replace(attributes=model.attributes)


def _refusal(one: Part, other: Part, problem: str) -> RefusedError:
    return RefusedError(f"cannot join {one.path} and {other.path}, which {problem}")
