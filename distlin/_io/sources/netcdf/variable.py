"""Variables of a NetCDF file.

netCDF4 reads the metadata. It copies values twice and serves one thread at a time, so they are read
from their place in a classic file, or as the HDF5 dataset that a variable of NetCDF 4 is.
"""

import ctypes
import itertools
import math
import mmap
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError, only_array
from distlin._io.grid import Region
from distlin._io.limits import check_fits
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects
from distlin._io.sources.conventions import DEFAULT_FILLS, with_default_fill, without_paths
from distlin._io.sources.files import FileSource, InputFile, is_file_of, library, unusable
from distlin._io.sources.hdf5.dataset import SUFFIXES as HDF5_SUFFIXES
from distlin._io.sources.hdf5.opening import found_in, is_hdf5, stream_for_h5py
from distlin._io.sources.hdf5.stored import StoredDataset, absent_filter, as_numbers
from distlin._io.sources.hdf5.virtual import VirtualDataset, values_of
from distlin._io.sources.libraries import (
    LOCK,
    Chunking,
    check_not_being_written,
    may_be_open,
    netcdf_alone,
)
from distlin._io.sources.netcdf import groups, remote
from distlin._io.sources.netcdf.classic import MAGIC, classic_layouts
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Membership, Opener, Source, checked_afterwards, description
from distlin._io.sources.strided import Strided

_ERRORS = (OSError, RuntimeError, UnicodeError)
_MOST_MEMBERS_ASKED = 100  # when looking for NetCDF's marks in an HDF5 file without a suffix


class NetcdfVariable(FileSource):
    """A variable may end before an unlimited dimension does.

    The NetCDF library pads it wrongly unless that dimension is its first, so it is padded here.
    """

    trusts_valid_range = True

    def __init__(self, file: InputFile, variable: Any, layouts: list[Strided] | None) -> None:
        self.identity = groups.path_of(variable)
        self.name, self.files = file.path + self.identity, [file]
        self.shape, self.dims = tuple(variable.shape), tuple(variable.dimensions)
        self._written = self.shape
        self._is_unlimited = [dim.isunlimited() for dim in variable.get_dims()]
        number = list(variable.group().variables).index(variable.name)
        self._values: Strided | StoredDataset | VirtualDataset | None
        self._values = layouts[number] if layouts else None
        is_ragged = type(variable.datatype).__name__ == "VLType"
        self.dtype = as_numbers(np.empty(0, object if is_ragged else variable.dtype)).dtype
        chunk = tuple(stored) if isinstance(stored := variable.chunking(), list | tuple) else None
        is_filtered = any((variable.filters() or {}).values())
        self.chunking = Chunking(self.shape, self.dtype.itemsize, chunk, is_filtered)
        self.read_unit = self.chunking.read_unit
        self.attributes = without_paths(groups.attributes_of(variable))
        default = DEFAULT_FILLS.get(self.dtype, 0 if self.dtype.kind == "c" else "")
        self._fill = np.ravel(self.attributes.get("_FillValue", default))[0]
        self.attributes = with_default_fill(self.attributes, self.dtype)
        self.membership = Membership(variable.name, groups.attributes_of(variable.group()))

    def find_in_hdf5(self) -> None:
        """Finds the HDF5 dataset that holds it. Text and unknown filters are left to netCDF4."""
        file, (group, name) = self.files[0], posixpath.split(self.identity)
        library("h5py", "netcdf", file.path)
        with found_in(file, group) as (members, *_):
            # A variable that only shares its name with a dimension is stored under another.
            name = other if (other := f"_nc4_non_coord_{name}") in members else name
            with found_in(file, posixpath.join(group, name)) as found:
                if self.dtype.kind in "iufc" and not absent_filter(found.item):
                    self._values = values_of(found)
                    self.files = list(dict.fromkeys([*self.files, *self._values.files]))
                self._written = found.item.shape
                has_gaps = self.dtype.kind in "iu" and _lacks_storage(found.item)
        # netCDF4 finds a dimension by its name, and so may take a group's own for the root's.
        lengths = zip(self._written, self.shape, self._is_unlimited, strict=True)
        self.shape = tuple(max(own, dim) if may_grow else own for own, dim, may_grow in lengths)
        if isinstance(self._values, StoredDataset):
            self._values.blank = self._fill
        if has_gaps or self._written != self.shape:
            self.attributes = with_default_fill(self.attributes, self.dtype, has_gaps=True)

    def read(self, region: Region) -> Array:
        ends = zip(region, self._written, strict=True)
        inside = tuple(slice(min(axis.start, end), min(axis.stop, end)) for axis, end in ends)
        if inside == region:
            return self._read_written(region)
        out = np.full(grid.extent(region), self._fill, self.dtype)
        out[grid.whole(grid.extent(inside))] = self._read_written(inside)
        return out

    def scratch_bytes(self, entries: int) -> int:
        padded = entries * self.dtype.itemsize if self._written != self.shape else 0
        reader = self._values or self.chunking
        return 0 if isinstance(reader, Strided) else padded + reader.scratch_bytes(entries)

    def coordinates(self) -> dict[str, Source]:
        with checked_afterwards(self):
            return {**open_variable(self.files[0], self.identity, with_coordinates=True)[1]}

    def _read_written(self, region: Region) -> Array:
        if isinstance(self._values, FileSource):
            return self._values.read(region)
        with checked_afterwards(self):
            if self._values:
                return self._values.read(self.files[0], region)
            out = np.empty(grid.extent(region), self.dtype)
            try:
                with _dataset(self.files[0]) as dataset:
                    variable = groups.variable_at(dataset, self.identity)
                    for piece, in_out in self.chunking.calls(region):
                        out[in_out] = as_numbers(_undecoded(variable, piece))
            except (*_ERRORS, LookupError, ValueError) as error:
                raise DamagedError(f"{self.name} is damaged: {error}") from error
            return out


def open_variable(
    file: InputFile, name: str | None, with_coordinates: bool = False
) -> tuple[NetcdfVariable, dict[str, Sliced]]:
    """Opening a file is slow, so a series asks for the coordinates in the same call."""
    with _opened(file) as (dataset, layouts):
        variable = groups.variable_at(dataset, name.rstrip("/")) if name else None
        if variable is None:
            variables = groups.variables_in(dataset)
            variable = variables[only_array(file.path, name, variables, groups.data_names(dataset))]
        source, in_hdf5 = NetcdfVariable(file, variable, layouts), dataset.disk_format == "HDF5"
        labels = {}
        for key, label in groups.labels_of(variable).items() if with_coordinates else ():
            title = f"the coordinate {key} of {source.name}"
            size = math.prod(label.shape) * np.dtype(label.dtype).itemsize
            check_fits(size, title, "open it without labels")
            may_be_padded = any(dim.isunlimited() for dim in label.get_dims()[1:])
            # netCDF4 pads wrongly, and has only the header of a classic file at a URL.
            is_unfit = may_be_padded or (layouts and file.remote)
            values = NetcdfVariable(file, label, layouts) if is_unfit else _undecoded(label, ())
            labels[key] = values, title, groups.label_dims(label), groups.attributes_of(label)
    if in_hdf5:
        source.find_in_hdf5()
        for values, *_ in labels.values():
            if isinstance(values, NetcdfVariable):
                values.find_in_hdf5()
    return source, {key: _coordinate(*facts) for key, facts in labels.items()}


def data_variables(file: InputFile) -> list[str]:
    with _opened(file) as (dataset, _):
        return groups.data_names(dataset)


def _coordinate(
    values: Array | NetcdfVariable, title: str, dims: tuple[str, ...], attributes: Json
) -> Sliced:
    if isinstance(values, NetcdfVariable):
        values = values.read(grid.whole(values.shape))
    if values.dtype.kind == "f":
        attributes = with_default_fill(attributes, as_numbers(values).dtype)
    elif values.dtype.kind in "OSU":
        attributes = {k: v for k, v in attributes.items() if k not in ("_FillValue", "_Encoding")}
        values = _texts(values) if values.dtype == "S1" else values.astype(str)
    return Sliced(values, title, dims, attributes)


def _texts(characters: Array) -> Array:
    if not characters.ndim:  # Such a variable only holds attributes, as a grid mapping does.
        return np.zeros((), np.int32)
    texts = np.ascontiguousarray(characters).view(f"S{characters.shape[-1]}")[..., 0]
    return np.asarray(np.char.decode(texts, errors="replace"))


def _undecoded(variable: Any, region: Region) -> Array:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return np.asarray(variable[region or ...])


def _lacks_storage(dataset: Any) -> bool:
    """Whether some entries were never written, so that HDF5 has no storage for them."""
    if dataset.chunks:
        counts = grid.counts(dataset.shape, dataset.chunks)
        return bool(dataset.id.get_num_chunks() < math.prod(counts))
    return bool(dataset.size and not dataset.is_virtual and not dataset.id.get_storage_size())


@contextmanager
def _dataset(file: InputFile, header_bytes: int = 0) -> Iterator[Any]:
    """The open file. A classic file at a URL is opened from its header alone, without values."""
    if file.remote and not header_bytes:
        reader = library("h5netcdf.legacyapi", "netcdf", file.path).Dataset
        with LOCK, stream_for_h5py(file) as stream, reader(stream, "r", phony_dims="sort") as root:
            yield remote.Group(root)
        return
    netcdf, path = library("netCDF4", "netcdf", file.path), file.path
    with ExitStack() as stack:
        memory: Any = None
        if file.remote:  # The library reads ahead of what it parses.
            path = "header"
            memory = file.remote.get(0, header_bytes).ljust(2 * header_bytes + 2**16)
        stack.enter_context(netcdf_alone())
        if file.stat.size and not header_bytes and may_be_open(path):
            # By its path, HDF5 would share the file with the handle that xarray has. Closing ours
            # would then crash the process if the file holds text (HDF5's issue 5359). A map is
            # used only here, as reading one crashes if another program truncates the file.
            memory = stack.enter_context(_mapped(file))
        with netcdf.Dataset(path, memory=memory) as dataset:
            yield dataset


@contextmanager
def _mapped(file: InputFile) -> Iterator[Any]:
    """The file's bytes. The view does not own the map, as netCDF4 keeps it if opening fails."""
    with file.open() as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        address = np.frombuffer(mapped, np.uint8).ctypes.data
        yield (ctypes.c_char * len(mapped)).from_address(address)


@contextmanager
def _opened(file: InputFile) -> Iterator[tuple[Any, list[Strided] | None]]:
    """The dataset, and where its variables lie if it is a classic file."""
    check_not_being_written(file.path)
    layouts, header_bytes = classic_layouts(file)
    try:
        with _dataset(file, header_bytes) as dataset:
            yield dataset, layouts
    except _ERRORS as error:
        raise unusable(file.path, "NetCDF", error) from error


def _has_signature(path: str) -> bool:
    """NetCDF 4 is HDF5 with a mark on its root or, in older files, on each dimension."""
    if Folder(path).get("", 0, 4) in MAGIC:
        return True
    if path.lower().endswith(HDF5_SUFFIXES) or not is_hdf5(path):
        return False
    with found_in(InputFile.at(path)) as (root, *_):
        members = map(root.get, itertools.islice(root, _MOST_MEMBERS_ASKED))
        marks = ("_NCProperties", "_Netcdf4Dimid", "_nc3_strict")
        return any(mark in one.attrs for one in filter(None, [root, *members]) for mark in marks)


def _accepts(given: Any) -> bool:
    return is_file_of(given, (".nc", ".nc3", ".nc4", ".netcdf"), _has_signature)


def _open(place: Objects, name: str | None, allow_incomplete: bool) -> NetcdfVariable:
    return open_variable(InputFile.at(place), name)[0]


def _describe(place: Objects) -> dict[str, Json]:
    with _opened(file := InputFile.at(place)) as (dataset, layouts):
        variables = groups.variables_in(dataset).items()
        arrays = {name: NetcdfVariable(file, variable, layouts) for name, variable in variables}
    return {name: description(a, a.chunking.chunk or a.shape) for name, a in arrays.items()}


OPENER = Opener(_accepts, _open, _describe)
