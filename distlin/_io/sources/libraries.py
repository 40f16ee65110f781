"""Calls into the C libraries of HDF5 and NetCDF: one at a time, and for a modest piece each."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from distlin._io import grid
from distlin._io.grid import Region, Shape

LOCK = threading.RLock()

# The default `_FillValue` of NetCDF's floats, which an entry has until it is written.
UNWRITTEN = 9.969209968386869e36

# A piece of this many entries stays in the cache while a library copies it.
PIECE_ENTRIES = 2**18
# HDF5 takes some kilobytes for each chunk that one call touches.
_MOST_CHUNKS = 1024
# Reading fewer adjacent entries than this costs more for the call than for the bytes.
_SHORTEST_RUN = 1024


@contextmanager
def netcdf_alone() -> Iterator[None]:
    """The NetCDF library crashes if two threads call it. xarray's readers use their own lock."""
    locks = sys.modules.get("xarray.backends.locks")
    with LOCK, getattr(locks, "NETCDFC_LOCK", nullcontext()):
        yield


def grain_of(chunk: Shape | None, is_filtered: bool, rank: int) -> Shape:
    """With its chunk cache off, HDF5 reads just a part of a chunk that has no filter."""
    if chunk is None:
        return (1,) * rank
    return chunk if is_filtered else grid.grow(chunk, (1,) * rank, _SHORTEST_RUN)


def calls(region: Region, chunk: Shape | None) -> Iterator[tuple[Region, Region]]:
    """Pieces of a region that share no chunk, each as it lies in the array and in the region."""
    unit = chunk or (1,) * len(region)
    # How much of a chunk is read decides how many of them make a piece.
    used = math.prod(map(min, unit, grid.extent(region))) or 1
    most = min(PIECE_ENTRIES // used, _MOST_CHUNKS) if chunk else PIECE_ENTRIES
    first = [axis.start // size * size for axis, size in zip(region, unit, strict=True)]
    shifted = tuple(slice(a.start - at, a.stop - at) for a, at in zip(region, first, strict=True))
    counts = grid.grow(grid.counts([a.stop for a in shifted], unit), [1] * len(unit), most)
    piece = [count * size for count, size in zip(counts, unit, strict=True)]
    for _, _, inner in grid.pieces(shifted, piece):
        pairs = zip(region, inner, strict=True)
        yield tuple(slice(a.start + b.start, a.start + b.stop) for a, b in pairs), inner
