"""Variables of a NetCDF file.

netCDF4 reads the metadata. It copies values twice and serves one thread at a time, so they are read
from their place in a classic file, or as the HDF5 dataset that a variable of NetCDF 4 is.
"""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError
from distlin._io.grid import Region
from distlin._io.limits import check_fits
from distlin._io.nodes import label_names
from distlin._io.places.objects import Objects
from distlin._io.sources.files import (
    FileSource,
    InputFile,
    is_file_of,
    library,
    local_file,
    only_array,
    unusable,
)
from distlin._io.sources.hdf5.values import Hdf5Values, filters_of, opened_hdf5, values_of
from distlin._io.sources.libraries import UNWRITTEN, Chunking, netcdf_alone
from distlin._io.sources.netcdf.classic import MAGIC, classic_layouts
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Membership, Opener, Source, checked_afterwards, description
from distlin._io.sources.strided import Strided, native

_ERRORS = (OSError, RuntimeError, UnicodeError)


class NetcdfVariable(FileSource):
    def __init__(self, file: InputFile, variable: Any, layout: Strided | None) -> None:
        self.identity = posixpath.join(variable.group().path, variable.name)
        self.name, self.files = file.path + self.identity, [file]
        self._values: Strided | Hdf5Values | None = layout
        self.shape, self.dims = tuple(variable.shape), tuple(variable.dimensions)
        is_ragged = type(variable.datatype).__name__ == "VLType"
        self.dtype = np.dtype(object) if is_ragged else native(variable.dtype)
        chunk = tuple(stored) if isinstance(stored := variable.chunking(), list) else None
        is_filtered = any((variable.filters() or {}).values())
        self.chunking = Chunking(self.shape, self.dtype.itemsize, chunk, is_filtered)
        self.grain = self.chunking.grain
        self.attributes = _attributes(variable)
        self.membership = Membership(variable.name, _attributes(variable.group()))

    def find_in_hdf5(self) -> None:
        """Leaves it to netCDF4 if that alone has its filter, or has to pad it to its dimensions."""
        group, name = posixpath.split(self.identity)
        library("h5py", "netcdf", self.files[0].path)
        with opened_hdf5(self.files[0].path) as file:
            # A variable that only shares its name with a dimension is stored under another.
            dataset = file[group].get(f"_nc4_non_coord_{name}") or file[group][name]
            if dataset.shape == self.shape and all(filters_of(dataset).values()):
                self._values = values_of(dataset, self.chunking)

    def read(self, region: Region) -> Array:
        path = self.files[0].path
        with checked_afterwards(self):
            if self._values:
                return self._values.read(path, region).view(self.dtype)
            out = np.empty(grid.extent(region), self.dtype)
            try:
                with _dataset(path) as dataset:
                    variable = _undecoded(dataset[self.identity])
                    for piece, in_out in self.chunking.calls(region):
                        out[in_out] = variable[piece or ...]
            except (*_ERRORS, LookupError, ValueError) as error:
                raise DamagedError(f"{self.name} is damaged: {error}") from error
            return out

    def scratch_bytes(self, entries: int) -> int:
        return 0 if isinstance(self._values, Strided) else self.chunking.scratch_bytes(entries)

    def coordinates(self) -> dict[str, Source]:
        with checked_afterwards(self), _opened(self.files[0].path) as dataset:
            return {**_coordinates(dataset[self.identity], self.name)}


def open_variable(
    file: InputFile, name: str | None, with_coordinates: bool = False
) -> tuple[NetcdfVariable, dict[str, Sliced]]:
    """Opening a file is slow, so its coordinates can be had in the same go."""
    layouts = classic_layouts(file)
    with _opened(file.path) as dataset:
        variable = _pick(dataset, name, file.path)
        source = _source(file, variable, layouts)
        coordinates = _coordinates(variable, source.name) if with_coordinates else {}
        is_hdf5 = dataset.disk_format == "HDF5"
    if is_hdf5 and source.dtype.kind in "iuf":
        source.find_in_hdf5()
    return source, coordinates


def _source(file: InputFile, variable: Any, layouts: list[Strided] | None) -> NetcdfVariable:
    layout = layouts[list(variable.group().variables).index(variable.name)] if layouts else None
    return NetcdfVariable(file, variable, layout)


def _pick(dataset: Any, name: str | None, path: str) -> Any:
    with suppress(LookupError):
        if name and hasattr(type(variable := dataset[name.strip("/")]), "dtype"):
            return variable
    variables = dict(_variables(dataset))
    return variables[only_array(path, name, variables, _data_names(dataset))]


def data_names(file: InputFile) -> list[str]:
    with _opened(file.path) as dataset:
        return _data_names(dataset)


def _data_names(group: Any) -> list[str]:
    labels = _labels(group)
    own = [
        name for name, variable in group.variables.items() if variable.ndim and name not in labels
    ]
    inner = (f"{name}/{key}" for name, one in group.groups.items() for key in _data_names(one))
    return [*own, *inner]


def _variables(group: Any) -> Iterator[tuple[str, Any]]:
    yield from group.variables.items()
    for name, inner in group.groups.items():
        yield from ((f"{name}/{key}", variable) for key, variable in _variables(inner))


def _labels(group: Any) -> set[str]:
    dims = {name: _dims(variable) for name, variable in group.variables.items()}
    return label_names(dims, map(_attributes, (group, *group.variables.values())))


def _coordinates(variable: Any, subject: str) -> dict[str, Sliced]:
    """From its group and those above it, of which the nearest counts."""
    found: dict[str, Sliced] = {}
    lengths = dict(zip(variable.dimensions, variable.shape, strict=True))
    group = variable.group()
    while group is not None:
        named = label_names(dict.fromkeys(group.variables), [_attributes(variable)])
        for name in sorted((_labels(group) | named) - found.keys()):
            label = group.variables[name]
            if tuple(map(lengths.get, dims := _dims(label))) == label.shape[: len(dims)]:
                size = math.prod(label.shape) * np.dtype(label.dtype).itemsize
                check_fits(size, f"the coordinate {name} of {subject}", "open it without labels")
                found[name] = Sliced(
                    _values(label), f"{name} of {subject}", dims, _attributes(label)
                )
        group = group.parent
    return found


def _dims(variable: Any) -> tuple[str, ...]:
    """The last axis of characters is the length of a text."""
    return tuple(variable.dimensions[:-1] if variable.dtype == "S1" else variable.dimensions)


def _values(label: Any) -> Array:
    values = np.asarray(_undecoded(label)[...])
    if label.dtype != "S1":
        return values.astype(str) if label.dtype is str else values
    if not label.ndim:  # Such a variable only holds attributes, as a grid mapping does.
        return np.zeros((), np.int32)
    texts = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    return np.asarray(np.char.decode(texts, errors="replace"))


def _undecoded(variable: Any) -> Any:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable


def _attributes(holder: Any) -> Json:
    found = {key: holder.getncattr(key) for key in holder.ncattrs()}
    dtype = holder.dtype if hasattr(type(holder), "dtype") else None
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        found.setdefault("_FillValue", UNWRITTEN)
    elif dtype is str or dtype == "S1":
        found = {
            key: value for key, value in found.items() if key not in ("_FillValue", "_Encoding")
        }
    return found


@contextmanager
def _dataset(path: str) -> Iterator[Any]:
    netcdf = library("netCDF4", "netcdf", path)
    with netcdf_alone(), netcdf.Dataset(path) as dataset:
        yield dataset


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with _dataset(path) as dataset:
            yield dataset
    except _ERRORS as error:
        raise unusable(path, "NetCDF", error) from error


def _open(place: Objects, name: str | None, allow_incomplete: bool) -> NetcdfVariable:
    return open_variable(local_file(place), name)[0]


def _describe(place: Objects) -> dict[str, Json]:
    layouts = classic_layouts(file := local_file(place))
    with _opened(file.path) as dataset:
        arrays = {name: _source(file, variable, layouts) for name, variable in _variables(dataset)}
    return {name: description(a, a.chunking.chunk or a.shape) for name, a in arrays.items()}


_accepts = partial(is_file_of, suffixes=(".nc", ".nc3", ".nc4", ".netcdf"), magic=MAGIC)
OPENER = Opener(_accepts, _open, _describe)
