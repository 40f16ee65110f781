"""Any object with a shape, a dtype and slicing, such as a variable of an open netCDF4 file."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from dask.base import is_dask_collection

from distlin._core.dtypes import native
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import check_no_name
from distlin._io.fingerprint import Fingerprint, digest
from distlin._io.grid import Region
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects
from distlin._io.sources.libraries import LOCK, netcdf_alone
from distlin._io.sources.source import Opener, Source, replaced


class Sliced(Source):
    """It gives what slicing gives, with NaN for masked entries. One thread slices at a time."""

    def __init__(
        self, array: Any, name: str, dims: tuple[str, ...] | None, attributes: Json
    ) -> None:
        self._array, self.name, self.dims, self.attributes = array, name, dims, attributes
        with self._alone():
            self.shape = tuple(map(int, array.shape))
            # A library that unpacks as it slices gives another dtype than it declares.
            corner = self._slice(tuple(slice(0, min(1, length)) for length in self.shape))
            chunk = array.chunking() if _is_netcdf(array) else getattr(array, "chunks", None)
        self.dtype = native(corner.dtype)
        may_have_gaps = not isinstance(array, np.ndarray) or np.ma.is_masked(array)
        if np.ma.isMaskedArray(corner) and may_have_gaps and self.dtype.kind in "biu":
            self.dtype = np.dtype(np.float64)
        is_chunked = isinstance(chunk, list | tuple) and len(chunk) == len(self.shape)
        is_regular = is_chunked and all(isinstance(n, int) and n > 0 for n in chunk or ())
        self.read_unit = tuple(chunk or ()) if is_regular else (1,) * len(self.shape)

    def read(self, region: Region) -> Array:
        with self._alone():
            self.check_not_replaced()
            values = self._slice(region)
        if values.shape != grid.extent(region):
            raise StoreError(
                f"slicing {self.name} gave the shape {values.shape}, but needs to give "
                f"{grid.extent(region)}"
            )
        out = np.asarray(values).astype(self.dtype, order="C", casting="safe")
        if np.ma.is_masked(values):
            out[np.ma.getmaskarray(values)] = np.nan
        return out

    def scratch_bytes(self, entries: int) -> int:
        return entries * self.dtype.itemsize

    def fingerprint(self) -> Fingerprint:
        metadata = digest([self.shape, self.dtype.str])
        return Fingerprint(metadata, "", (), self.sample(()))

    def sample(self, keys: Iterable[str]) -> str:
        last = tuple(slice(max(0, length - 1), length) for length in self.shape)
        return hashlib.sha256(repr(self.read(last).tolist()).encode()).hexdigest()[:32]

    def check_metadata(self) -> None:
        return

    def check_not_replaced(self) -> None:
        if any(now < then for now, then in zip(self._array.shape, self.shape, strict=True)):
            raise replaced(self.name)

    def footprints(self) -> list[Objects]:
        path = self._array.filename if isinstance(self._array, np.memmap) else None
        return [Folder(os.path.abspath(path))] if path else []

    def _slice(self, region: Region) -> Array:
        values: Array = np.asanyarray(self._array[region or ...])
        return values

    def _alone(self) -> AbstractContextManager[Any]:
        if isinstance(self._array, np.ndarray):
            return nullcontext()
        return netcdf_alone() if _is_netcdf(self._array) else LOCK


def is_sliceable(given: Any) -> bool:
    has_all = all(hasattr(given, name) for name in ("shape", "dtype", "__getitem__"))
    return has_all and not is_dask_collection(given)


def _is_netcdf(array: Any) -> bool:
    return type(array).__module__.startswith("netCDF4") and hasattr(array, "chunking")


def _open(given: Any, name: str | None, allow_incomplete: bool) -> Sliced:
    title = f"<{type(given).__name__}>"
    check_no_name(title, name)
    dims = getattr(given, "dimensions", None) or getattr(given, "dims", None)
    is_named = isinstance(dims, tuple) and all(isinstance(dim, str) for dim in dims)
    return Sliced(given, title, dims if is_named else None, {})


OPENER = Opener(is_sliceable, _open, lambda place: {})
