"""Reads regions of a dataset that is not virtual. It may be a variable of NetCDF 4."""

import io
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from distlin._core.dtypes import DType, native
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import DamagedError, UnsupportedError, reported
from distlin._io.grid import Region
from distlin._io.sources.files import FileSource, InputFile
from distlin._io.sources.hdf5.opening import ERRORS, Found, named_file, open_file
from distlin._io.sources.libraries import LOCK, Chunking
from distlin._io.sources.source import checked_afterwards
from distlin._io.sources.strided import Strided, to_native

_FILL_TIME_NEVER = 1
_COMPLEX_FIELDS = (("r", "i"), ("re", "im"), ("real", "imag"), ("real", "imaginary"))


class StoredDataset(FileSource):
    """The axes of an array type follow the dataset's own.

    Attributes:
        blank: The value of unwritten entries, if the file was made without fill values.
    """

    blank: Any = 0

    def __init__(self, found: Found) -> None:
        dataset, self._flags, self._file = found.item, found.flags, found.files[-1]
        self.name, self.identity = self._file.path + dataset.name, dataset.name
        self.attributes = {}
        element = np.empty((), dataset.dtype)
        self.shape = (0,) if dataset.shape is None else (*dataset.shape, *element.shape)
        self.dtype = as_numbers(element).dtype
        self._is_converted = bool(element.shape or element.dtype.names)
        self._stored = self.dtype if self._is_converted else dataset.dtype
        chunk = dataset.chunks and (*dataset.chunks, *element.shape)
        if absent := absent_filter(dataset):
            raise UnsupportedError(
                f"{self.name} needs the HDF5 filter {absent}, which is not installed; point "
                "HDF5_PLUGIN_PATH to its plugin"
            )
        settings = dataset.id.get_create_plist()
        is_filtered = bool(settings.get_nfilters())
        self._is_never_filled = settings.get_fill_time() == _FILL_TIME_NEVER
        self.chunking = Chunking(self.shape, self.dtype.itemsize, chunk, is_filtered)
        self.read_unit = self.chunking.read_unit

        self._segments = _raw_segments(dataset, self._file)
        self.files = list(dict.fromkeys([*found.files, *(part.file for part in self._segments)]))
        start, stored = _start(dataset, self.chunking), _type_on_disk(dataset)
        self._layout = None
        if start is not None and stored is not None:
            self._layout = Strided.dense(start, self.shape, stored)
        elif self._segments:
            raise UnsupportedError(f"{self.name} has raw files of a type that NumPy lacks")

    def read(self, region: Region) -> Array:
        with checked_afterwards(self):
            if self._layout is None:
                return self._read_with_h5py(region)
            if not self._segments:
                return self._layout.read(self._file, region)
            try:
                with reported(f"read {self.name}"):
                    return self._layout.read_from(cast(BinaryIO, _Joined(self._segments)), region)
            except ValueError as error:
                raise DamagedError(f"{self.name} is damaged: {error}") from error

    def scratch_bytes(self, entries: int) -> int:
        return 0 if self._layout else self.chunking.scratch_bytes(entries)

    def _read_with_h5py(self, region: Region) -> Array:
        out = np.zeros(grid.extent(region), self.dtype)
        raw, cache_bytes = out.view(self._stored), self.chunking.cache_bytes(region)
        if self._is_never_filled:
            raw[...] = self.blank
        try:
            with LOCK, open_file(self._file, self._flags, cache_bytes) as (file, _):
                dataset = file[self.identity]
                for piece, in_out in self.chunking.calls(region):
                    part = grid.view(raw, in_out)
                    if self._is_converted:
                        elements = dataset[piece[: dataset.ndim]]
                        part[...] = as_numbers(np.asarray(elements[..., *piece[dataset.ndim :]]))
                    elif part.flags.c_contiguous:
                        dataset.read_direct(part, piece)
                    else:
                        part[...] = dataset[piece]
        except ERRORS as error:
            raise DamagedError(f"{self.name} is damaged: {error}") from error
        to_native(out, self._stored)
        return out


def as_numbers(elements: Array) -> Array:
    """Converts to this machine's byte order, and a real and an imaginary field to complex."""
    if elements.dtype.kind != "V":
        return elements.astype(np.dtype(native(elements.dtype).str), copy=False)
    if not (fields := _complex_fields(elements.dtype)):
        return elements
    real, imaginary = (elements[field] for field in fields)
    numbers = np.empty(elements.shape, np.result_type(real, imaginary, np.complex64))
    numbers.real, numbers.imag = real, imaginary
    return numbers


def _complex_fields(dtype: DType) -> list[str]:
    """The names of its real and its imaginary part, if it has those and nothing else."""
    names = {name.lower(): name for name in dtype.names or ()}
    pair = next((pair for pair in _COMPLEX_FIELDS if {*pair} == names.keys()), ())
    fields = [names[name] for name in pair]
    return fields if all(dtype[field].kind in "iuf" for field in fields) else []


def _type_on_disk(dataset: Any) -> DType | None:
    """The dtype of NumPy whose bytes the file holds, if there is one."""
    import h5py

    dtype = np.empty((), dataset.dtype).dtype
    if dtype.hasobject or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return None
    if not (fields := _complex_fields(dtype)):
        return np.dtype(str(dtype.str))
    part = dtype[fields[0]]
    is_as_numpy = part.char in "fd" and dtype == np.dtype([(name, part) for name in fields])
    return np.dtype(f"{part.str[0]}c{dtype.itemsize}") if is_as_numpy else None


def _start(dataset: Any, chunking: Chunking) -> int | None:
    """Where its values begin, if they are written and lie in one piece."""
    if dataset.external:
        return 0
    start: int | None = dataset.id.get_offset()
    # A file with one time step often has it in one chunk. Versions of HDF5 differ on whether a
    # chunk's address counts the user block.
    is_one_chunk = chunking.chunk == chunking.shape and not chunking.is_filtered
    if is_one_chunk and dataset.id.get_num_chunks() and not dataset.file.userblock_size:
        start = dataset.id.get_chunk_info(0).byte_offset
    return start if start and 0 < dataset.id.get_storage_size() == dataset.nbytes else None


def absent_filter(dataset: Any) -> str | None:
    """The first of its filters that is not installed."""
    import h5py

    settings = dataset.id.get_create_plist()
    for code, *_, title in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"{code} {title.decode(errors='replace')!r:.60}"
    return None


class _Segment(NamedTuple):
    file: InputFile
    start: int
    size: int


def _raw_segments(dataset: Any, holder: InputFile) -> list[_Segment]:
    """The pieces of raw files that hold its bytes, in order."""
    segments, left = [], dataset.nbytes if dataset.external else 0
    for name, start, reserved in dataset.external or ():
        if size := min(reserved, left):
            file = named_file(name, holder, "HDF5_EXTFILE_PREFIX", is_raw=True)
            file.check_reaches(start + size)
            segments.append(_Segment(file, start, size))
            left -= size
    return segments


class _Joined(io.RawIOBase):
    """Segments as one file."""

    def __init__(self, segments: list[_Segment]) -> None:
        self._segments, self._position = segments, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        done, begin = 0, 0
        for file, start, size in self._segments:
            if 0 <= (skipped := self._position + done - begin) < size and done < len(buffer):
                with file.open() as stream:
                    stream.seek(start + skipped)
                    done += cast(Any, stream).readinto(buffer[done : done + size - skipped])
            begin += size
        self._position += done
        return done
