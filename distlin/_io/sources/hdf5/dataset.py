"""Datasets of an HDF5 file as sources, with their attributes and dimension scales."""

import os
import posixpath
import re
from contextlib import suppress
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, check_no_name, only_array
from distlin._io.grid import Region
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects
from distlin._io.sources.conventions import (
    DEFAULT_FILLS,
    label_references,
    with_default_fill,
    without_paths,
)
from distlin._io.sources.files import FileSource, InputFile, is_file_of
from distlin._io.sources.hdf5.opening import found_in, is_dataset, is_hdf5
from distlin._io.sources.hdf5.virtual import values_at
from distlin._io.sources.source import (
    Membership,
    Opener,
    Source,
    checked_afterwards,
    description,
    unsupported,
)

SUFFIXES = (".h5", ".hdf5", ".he5")
# The bookkeeping of dimension scales, which is no attribute of the data.
_HIDDEN = re.compile("CLASS|NAME|DIMENSION_(LIST|LABELS)|REFERENCE_LIST|_(Netcdf4|NCProp|nc3_).*")
# NetCDF keeps a dimension without a coordinate as an empty scale with this name.
_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"


class Hdf5Dataset(FileSource):
    trusts_valid_range = True

    def __init__(self, file: InputFile, name: str) -> None:
        self._file, self.identity = file, posixpath.normpath("/" + name.lstrip("/"))
        self._values = values = values_at(file, self.identity)
        self.name, self.files = file.path + self.identity, values.files
        self.chunking = values.chunking
        self.shape, self.dtype, self.read_unit = values.shape, values.dtype, values.read_unit
        with found_in(file, self.identity) as (dataset, *_):
            dims, self.attributes = _dims(dataset), without_paths(_attributes(dataset))
            self.dims = dims if len(dims or ()) == len(self.shape) else None
            default = DEFAULT_FILLS.get(self.dtype)
            if default and not dataset.dtype.shape and dataset.fillvalue == default:
                self.attributes = with_default_fill(self.attributes, self.dtype)
            own_name = posixpath.basename(self.identity)
            self.membership = Membership(own_name, _attributes(dataset.parent))

    def read(self, region: Region) -> Array:
        return self._values.read(region)

    def scratch_bytes(self, entries: int) -> int:
        return self._values.scratch_bytes(entries)

    def coordinates(self) -> dict[str, Source]:
        """Its dimension scales, and the arrays that its attributes name by the rules of CF."""
        lengths, labels = dict(zip(self.dims or (), self.shape, strict=False)), {}
        with checked_afterwards(self), found_in(self._file, self.identity) as (dataset, files, _):
            for reference in label_references(_attributes(dataset)):
                name = posixpath.normpath(posixpath.join(dataset.parent.name, reference))
                if is_dataset(label := dataset.file.get(name)):
                    labels[posixpath.basename(name)] = name, label.shape, _dims(label)
            for dim, scales in zip(self.dims or (), dataset.dims, strict=False):
                if scales and scales[0].dtype.kind in "biufS" and not _is_placeholder(scales[0]):
                    labels[dim] = scales[0].name, scales[0].shape, (dim,)
        found = {}
        for key, (name, shape, dims) in labels.items():
            if dims is not None and tuple(map(lengths.get, dims)) == shape:
                found[key] = Hdf5Dataset(files[-1], name)
                found[key].dims = dims
        return {key: label for key, label in found.items() if label.dtype.kind in "biufcS"}


def _dims(dataset: Any) -> tuple[str, ...] | None:
    if dataset.shape is None:  # an empty dataspace
        return None
    if dataset.is_scale and dataset.ndim == 1:
        return (_base_name(dataset),)
    names = tuple(axis.label or (_base_name(axis[0]) if axis else "") for axis in dataset.dims)
    return names if all(names) else None


def _base_name(dataset: Any) -> str:
    return str(dataset.name).rpartition("/")[2]


def _is_placeholder(dataset: Any) -> bool:
    return _PLACEHOLDER in str(dataset.attrs.get("NAME"))


def _attributes(holder: Any) -> Json:
    """The attributes that are numbers or text. As in NetCDF, an array of one is a scalar."""
    found = {}
    for key in holder.attrs:
        with suppress(OSError, TypeError):  # h5py cannot read every type.
            value = np.squeeze(holder.attrs[key])
            if value.dtype.kind == "S":
                value = np.char.decode(value, errors="replace")
            if _HIDDEN.fullmatch(key):
                continue
            if value.dtype.kind in "biufc":
                found[key] = value[()]
            elif all(isinstance(item, str) for item in value.flat):
                found[key] = value.tolist()
    return found


def _datasets(file: InputFile) -> dict[str, tuple[Json, bool]]:
    """For each dataset, what h5py says of it, and whether it is a data array."""
    found = {}

    def add(name: str, item: Any) -> None:
        if is_dataset(item) and not name.startswith("#"):  # MATLAB's own groups begin with #.
            facts = {"shape": list(item.shape or ()), "dtype": item.dtype.name, "dims": _dims(item)}
            found[name] = facts, bool(item.ndim) and not item.is_scale

    with found_in(file) as (root, *_):
        root.visititems(add)
    return found


def is_file_backed(given: Any) -> bool:
    """Whether it is an h5py dataset that we read from its file, and not by slicing it.

    A writable dataset is sliced, to get its newest values. But HDF5 gives zeros for a missing
    source, so a virtual or external dataset is always read from its file.
    """
    return bool(
        is_dataset(given)
        and given.name
        and (given.file.mode == "r" or given.is_virtual or given.external)
        and given.file.driver in ("sec2", "windows")
        and os.path.isfile(given.file.filename)
        and os.path.samestat(os.stat(given.file.filename), os.fstat(given.file.id.get_vfd_handle()))
    )


def _accepts(given: Any) -> bool:
    return is_file_backed(given) or is_file_of(given, SUFFIXES, is_hdf5)


def _open(given: Any, name: str | None, allow_incomplete: bool) -> Hdf5Dataset:
    if not isinstance(given, Objects):
        check_no_name(given.name, name)
        given, name = Folder(os.path.abspath(given.file.filename)), given.name
    file = InputFile.at(given)
    with found_in(file, name or "/") as (item, *_):
        is_named = is_dataset(item)
    if not (name and is_named):
        found = _datasets(file)
        name = only_array(file.path, name, found, [key for key, (_, data) in found.items() if data])
    return Hdf5Dataset(file, str(name))


def _describe(place: Objects) -> dict[str, Json]:
    file, described = InputFile.at(place), {}
    for name, (facts, _) in _datasets(file).items():
        try:
            array = Hdf5Dataset(file, name)
            described[name] = description(array, array.chunking.chunk or array.shape)
        except RefusedError as error:
            described[name] = unsupported(**facts, reason=error)
    return described


OPENER = Opener(_accepts, _open, _describe)
