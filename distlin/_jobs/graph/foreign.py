"""Finds the stores and files that other libraries' arrays read, and takes their fingerprints."""

import functools
import gc
import os
import sys
import types
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import zarr
from fsspec.spec import AbstractFileSystem
from zarr.storage import MemoryStore

from distlin._core.errors import StoreError
from distlin._io.fingerprint import Fingerprint, file_fingerprint
from distlin._io.opened import OpenedArray
from distlin._io.places.containers import InZarrStore
from distlin._io.places.folder import Folder
from distlin._io.places.locate import footprint, locate, objects_of
from distlin._io.places.objects import Objects
from distlin._io.sources.openers import open_source

_CONTAINERS = (dict, list, tuple, set, frozenset, functools.partial, types.MethodType)


@dataclass(frozen=True, eq=False)
class ForeignInput:
    """A Zarr array or a file that Dask or xarray reads."""

    place: Objects
    is_file: bool

    @property
    def name(self) -> str:
        return self.place.name

    @property
    def key(self) -> tuple[str, int]:
        """Equal for two that are the same input. All stores in memory have one name."""
        return self.name, id(self.place.store) if isinstance(self.place, InZarrStore) else 0

    def fingerprint(self) -> Fingerprint | None:
        """None if it cannot be had, or only by fetching all the data."""
        place = self.place
        if type(place) is InZarrStore and not isinstance(place.store, MemoryStore):
            return None
        with suppress(StoreError):  # The other library may read what distlin cannot.
            if not self.is_file:
                return open_source(place, allow_incomplete=True).fingerprint()
            if folder := place.parent():
                return file_fingerprint(folder, os.path.basename(self.name))
        return None


def stores_within(roots: Iterable[Any]) -> tuple[list[OpenedArray], list[ForeignInput]]:
    """The arrays from `dl.open` that these objects refer to, and those of other libraries.

    Dask and xarray bury an array at varying depths in their wrappers, so this follows references
    through containers and through those two libraries' objects, and nothing else.
    """
    opened, foreign = [], []
    managers = sys.modules.get("xarray.backends.file_manager")
    pending, seen = list(roots), {}
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | slice | da.Array) or id(item) in seen:
            continue
        seen[id(item)] = item  # Holding it keeps its id from being reused.
        if isinstance(item, OpenedArray):
            opened.append(item)
        elif isinstance(item, zarr.Array):
            place = footprint(objects_of(item))
            is_archive = isinstance(place, Folder) and os.path.isfile(place.path)
            foreign.append(ForeignInput(place, is_archive))
        elif managers and isinstance(item, managers.FileManager):
            # Not followed further, since it refers to a cache of every file that xarray has open.
            if file := _place_of_file(next(iter(getattr(item, "_args", ())), None)):
                foreign.append(ForeignInput(file, is_file=True))
        elif isinstance(item, _CONTAINERS) or _is_wrapper(item.__class__):
            pending.extend(gc.get_referents(item))
    return opened, foreign


def file_stamp(item: Any) -> str | None:
    """The size and time of the file behind a memory map, or behind an array of h5py or netCDF4.

    Such a file may be open for writing, which alone changes its time. So this is no ground for a
    refusal, as a fingerprint is.
    """
    h5py, netcdf = sys.modules.get("h5py"), sys.modules.get("netCDF4")
    with suppress(OSError, ValueError, RuntimeError):
        if isinstance(item, np.memmap) and item.filename:
            path = item.filename
        elif h5py and isinstance(item, h5py.Dataset):
            path = item.file.filename
        elif netcdf and isinstance(item, netcdf.Variable):
            path = item.group().filepath()
        else:
            return None
        found = os.stat(path)
        return f"{found.st_size} {found.st_mtime_ns}"
    return None


def _place_of_file(file: Any) -> Objects | None:
    """From a path, or an open file of Python's or fsspec's. A URL may be a service, not a file."""
    if isinstance(filesystem := getattr(file, "fs", None), AbstractFileSystem):
        with suppress(StoreError):
            url = filesystem.unstrip_protocol(file.path)
            return locate(url, filesystem.storage_options, "a file")
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    if isinstance(path, str | os.PathLike) and os.path.isfile(path):
        return Folder(os.path.abspath(path))
    return None


@functools.cache
def _is_wrapper(kind: type) -> bool:
    """xarray's back ends in other packages count too, as they derive from its classes."""
    libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return not libraries.isdisjoint(("dask", "xarray")) and not issubclass(kind, type)
