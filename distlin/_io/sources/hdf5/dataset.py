"""Datasets of an HDF5 file, through h5py."""

import os
import re
from contextlib import suppress
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, UnsupportedError
from distlin._io.grid import Region
from distlin._io.nodes import grid_mappings
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects
from distlin._io.sources.files import (
    FileSource,
    InputFile,
    is_file_of,
    local_file,
    only_array,
)
from distlin._io.sources.hdf5.values import filters_of, opened_hdf5, values_of
from distlin._io.sources.libraries import UNWRITTEN, Chunking
from distlin._io.sources.source import (
    Membership,
    Opener,
    Source,
    check_no_name,
    checked_afterwards,
    description,
    unsupported,
)
from distlin._io.sources.strided import Strided, native

# The bookkeeping of dimension scales, which is no attribute of the data.
_HIDDEN = re.compile("CLASS|NAME|DIMENSION_(LIST|LABELS)|REFERENCE_LIST|_(Netcdf4|NCProp|nc3_).*")
# NetCDF keeps a dimension without a coordinate as an empty scale with this name.
_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"


class Hdf5Dataset(FileSource):
    def __init__(self, dataset: Any) -> None:
        path = os.path.abspath(dataset.file.filename)  # A link may have led to another file.
        self.name, self.identity = path + dataset.name, dataset.name
        self.files = [InputFile.at(file) for file in dict.fromkeys([path, *_others(dataset, path)])]
        self.shape = (0,) if dataset.shape is None else tuple(dataset.shape)
        self.dtype = np.dtype(native(dataset.dtype).str)
        filters = filters_of(dataset)
        if lacking := [title for title, is_installed in filters.items() if not is_installed]:
            raise UnsupportedError(
                f"{self.name} needs the HDF5 filter {lacking[0]}, which is not installed; point "
                "HDF5_PLUGIN_PATH to its plugin"
            )
        self.chunking = Chunking(self.shape, self.dtype.itemsize, dataset.chunks, bool(filters))
        self.grain = self.chunking.grain
        self.dims = _dims(dataset)
        self.attributes = _attributes(dataset)
        if self.dtype.kind == "f" and float(dataset.fillvalue) == UNWRITTEN:
            self.attributes.setdefault("_FillValue", UNWRITTEN)
        self.membership = Membership(_base_name(dataset), _attributes(dataset.parent))
        self._values = values_of(dataset, self.chunking)

    def read(self, region: Region) -> Array:
        with checked_afterwards(self):
            return self._values.read(self.files[0].path, region).view(self.dtype)

    def scratch_bytes(self, entries: int) -> int:
        return 0 if isinstance(self._values, Strided) else self.chunking.scratch_bytes(entries)

    def coordinates(self) -> dict[str, Source]:
        """Its dimension scales, and the scalars that its `grid_mapping` names."""
        with checked_afterwards(self), opened_hdf5(self.files[0].path) as file:
            dataset = file[self.identity]
            scales = {
                dim: axis[0]
                for dim, axis in zip(self.dims or (), dataset.dims, strict=False)
                if axis
            }
            found = {}
            for dim, scale in scales.items():
                fits = scale.shape == (self.shape[(self.dims or ()).index(dim)],)
                if fits and scale.dtype.kind in "biufS" and not _is_placeholder(scale):
                    found[dim] = Hdf5Dataset(scale)
                    found[dim].dims = (dim,)
            for name in grid_mappings(self.attributes):
                if getattr(mapping := dataset.parent.get(name), "shape", None) == ():
                    found[name] = Hdf5Dataset(mapping)
            return {**found}


def _others(dataset: Any, path: str) -> list[str]:
    """The other files that hold its values. HDF5 would read a missing one as the fill value."""
    names = [part.file_name for part in dataset.virtual_sources()] if dataset.is_virtual else []
    beside = [os.path.join(os.path.dirname(path), name) for name in names if name != "."]
    return list(map(os.path.abspath, [*beside, *(name for name, *_ in dataset.external or ())]))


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
    """Those that are numbers or text. As in NetCDF, one value is no array."""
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


def _datasets(file: Any) -> dict[str, Any]:
    members: dict[str, Any] = {}
    file.visititems(members.__setitem__)
    return {
        name: item
        for name, item in members.items()
        if hasattr(item, "dtype") and hasattr(item, "shape")
    }


def _is_read_only_dataset(given: Any) -> bool:
    """An h5py dataset that other processes can read too. An open writer may not have flushed."""
    is_dataset = type(given).__module__.startswith("h5py.") and type(given).__name__ == "Dataset"
    return bool(
        is_dataset
        and given.name
        and given.file.mode == "r"
        and given.file.driver in ("sec2", "windows")
        and os.path.isfile(given.file.filename)
        and os.path.samestat(os.stat(given.file.filename), os.fstat(given.file.id.get_vfd_handle()))
    )


def _accepts(given: Any) -> bool:
    suffixes = (".h5", ".hdf5", ".he5")
    return _is_read_only_dataset(given) or is_file_of(given, suffixes, (b"\x89HDF",))


def _open(given: Any, name: str | None, allow_incomplete: bool) -> Hdf5Dataset:
    if not isinstance(given, Objects):
        check_no_name(given.name, name)
        given, name = Folder(os.path.abspath(given.file.filename)), given.name
    path = local_file(given).path
    with opened_hdf5(path) as file:
        if not name or not hasattr(dataset := file.get(name), "shape"):
            found = _datasets(file)
            data = [key for key, item in found.items() if item.ndim and not item.is_scale]
            dataset = found[only_array(path, name, found, data)]
        return Hdf5Dataset(dataset)


def _describe(place: Objects) -> dict[str, Json]:
    with opened_hdf5(local_file(place).path) as file:
        return {name: _description(dataset) for name, dataset in _datasets(file).items()}


def _description(dataset: Any) -> Json:
    try:
        array = Hdf5Dataset(dataset)
    except RefusedError as error:
        return unsupported(list(dataset.shape), dataset.dtype.name, _dims(dataset), error)
    return description(array, array.chunking.chunk or array.shape)


OPENER = Opener(_accepts, _open, _describe)
