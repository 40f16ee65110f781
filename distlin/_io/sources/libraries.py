"""Calls into the C libraries of HDF5 and NetCDF: one at a time, and for a modest piece each."""

import math
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.grid import Region, Shape

LOCK = threading.RLock()
_DESCRIPTORS = Path("/proc/self/fd")  # Only Linux has this list.

# The libraries copy what one call reads, so a call takes at most this many entries.
_PIECE_ENTRIES = 2**20
# HDF5 takes some kilobytes for each chunk that one call touches.
_MOST_CHUNKS = 1024
# HDF5 copies each run of adjacent entries by itself, so a shorter one costs more than its bytes.
_SHORTEST_RUN = 1024
# A chunk that would be scattered in this many runs is read alone, and NumPy then scatters it.
_MOST_RUNS = 4096
_SMALLEST_CACHE_BYTES = 2**20


@contextmanager
def netcdf_alone() -> Iterator[None]:
    """The NetCDF library crashes if two threads call it. xarray's readers use their own lock."""
    locks = sys.modules.get("xarray.backends.locks")
    with LOCK, getattr(locks, "NETCDFC_LOCK", nullcontext()):
        yield


def check_not_being_written(path: str) -> None:
    """A library that has the file open for writing may hold its newest values in memory."""
    if any(mode & stat.S_IWUSR for mode in _open_modes(path)):
        raise RefusedError(
            f"{path} is open for writing in this process, so it may lack what was just written; "
            "close it first, or give dl.open the open variable"
        )


def may_be_open(path: str) -> bool:
    """False only if this process is known not to have the file open."""
    return not _DESCRIPTORS.is_dir() or any(_open_modes(path))


def _open_modes(path: str) -> Iterator[int]:
    for link in _DESCRIPTORS.glob("*"):
        with suppress(OSError):  # It was closed meanwhile.
            if os.path.samefile(link, path):
                yield link.lstat().st_mode


@dataclass(frozen=True)
class Chunking:
    """How HDF5 stores an array. `chunk` is None if it is contiguous."""

    shape: Shape
    itemsize: int
    chunk: Shape | None
    is_filtered: bool

    @property
    def read_unit(self) -> Shape:
        """A compressed chunk is read whole. An uncompressed one can be read in long runs."""
        ones = (1,) * len(self.shape)
        if self.chunk is None or self.is_filtered:
            return self.chunk or ones
        is_one_run = _run(self.chunk, self.shape) >= _SHORTEST_RUN
        return grid.grow(self.chunk, ones, _SHORTEST_RUN) if is_one_run else self.chunk

    def scratch_bytes(self, entries: int) -> int:
        chunks = (1 + 2 * self.is_filtered) * math.prod(self.chunk or [0])
        return (chunks + 2 * min(entries, _PIECE_ENTRIES)) * self.itemsize

    def cache_bytes(self, region: Region) -> int:
        """With a cache HDF5 reads whole chunks. Without one, it reads each run by itself."""
        if self.chunk is None:
            return 0
        used = tuple(map(min, self.chunk, extent := grid.extent(region)))
        in_memory = math.prod(used) if _is_scattered(used, extent) else _run(used, extent)
        if min(in_memory, _run(used, self.chunk)) >= _SHORTEST_RUN // 2:
            return 0
        return max(_SMALLEST_CACHE_BYTES, math.prod(self.chunk) * self.itemsize)

    def calls(self, region: Region) -> Iterator[tuple[Region, Region]]:
        """Pieces of a region that share no chunk, as they lie in the array and in the region."""
        unit, extent = self.chunk or (1,) * len(region), grid.extent(region)
        used = tuple(map(min, unit, extent))
        most = _PIECE_ENTRIES // max(1, math.prod(used))
        if self.chunk:
            most = 1 if _is_scattered(used, extent) else min(most, _MOST_CHUNKS)
        starts = [axis.start % size for axis, size in zip(region, unit, strict=True)]
        shifted = tuple(slice(at, at + n) for at, n in zip(starts, extent, strict=True))
        counts = grid.grow(grid.counts([a.stop for a in shifted], unit), [1] * len(unit), most)
        piece = [count * size for count, size in zip(counts, unit, strict=True)]
        for _, _, inner in grid.pieces(shifted, piece):
            pairs = zip(region, inner, strict=True)
            yield tuple(slice(a.start + b.start, a.start + b.stop) for a, b in pairs), inner


def _is_scattered(used: Shape, extent: Shape) -> bool:
    return math.prod(used) >= _MOST_RUNS * _run(used, extent)


def _run(part: Shape, whole: Shape) -> int:
    """How many entries of a part lie side by side in the whole."""
    run = 1
    for used, length in zip(reversed(part), reversed(whole), strict=True):
        run *= used
        if used < length:
            break
    return run
