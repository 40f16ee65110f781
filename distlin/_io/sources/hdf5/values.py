"""Reads regions of a dataset in an HDF5 file, which may be a variable of NetCDF 4."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import DamagedError
from distlin._io.grid import Region
from distlin._io.sources.files import library, unusable
from distlin._io.sources.libraries import LOCK, Chunking
from distlin._io.sources.strided import Strided, native, to_native

_ERRORS = (OSError, RuntimeError, KeyError)


class Hdf5Values:
    def __init__(self, dataset: Any, chunking: Chunking) -> None:
        self._name, self._stored, self._chunking = dataset.name, dataset.dtype, chunking

    def read(self, path: str, region: Region) -> Array:
        # A dataset may be set never to write its fill value, and HDF5 then skips its gaps.
        out = np.zeros(grid.extent(region), native(self._stored))
        try:
            with _file(path, self._chunking.cache_bytes(region)) as file:
                dataset, raw = file[self._name], out.view(self._stored)
                for piece, in_out in self._chunking.calls(region):
                    if (part := grid.view(raw, in_out)).flags.c_contiguous:
                        dataset.read_direct(part, piece)
                    else:
                        part[...] = dataset[piece]
        except _ERRORS as error:
            raise DamagedError(f"{path}{self._name} is damaged: {error}") from error
        to_native(out, self._stored)
        return out


def values_of(dataset: Any, chunking: Chunking) -> Strided | Hdf5Values:
    """A contiguous dataset needs no library, if it is written and has the bytes of NumPy's type."""
    import h5py

    start, stored = dataset.id.get_offset(), np.dtype(dataset.dtype.str)
    # A file with one time step often has it in one chunk. Versions of HDF5 differ on whether a
    # chunk's address counts the user block.
    is_one_chunk = chunking.chunk == chunking.shape and not chunking.is_filtered
    if is_one_chunk and dataset.id.get_num_chunks() and not dataset.file.userblock_size:
        start = dataset.id.get_chunk_info(0).byte_offset
    is_written = start is not None and 0 < dataset.id.get_storage_size() == dataset.nbytes
    if is_written and not stored.hasobject and dataset.id.get_type() == h5py.h5t.py_create(stored):
        return Strided.dense(start, dataset.shape, stored)
    return Hdf5Values(dataset, chunking)


def filters_of(dataset: Any) -> dict[str, bool]:
    """Whether each of its filters is installed."""
    import h5py

    settings = dataset.id.get_create_plist()
    filters = map(settings.get_filter, range(settings.get_nfilters()))
    return {
        f"{code} {title.decode(errors='replace')!r:.60}": h5py.h5z.filter_avail(code)
        for code, *_, title in filters
    }


@contextmanager
def opened_hdf5(path: str) -> Iterator[Any]:
    try:
        with _file(path) as file:
            yield file
    except _ERRORS as error:
        raise unusable(path, "HDF5", error) from error


@contextmanager
def _file(path: str, cache_bytes: int = 0) -> Iterator[Any]:
    with LOCK, library("h5py", "hdf5", path).File(path, "r", rdcc_nbytes=cache_bytes) as file:
        yield file
