"""Reads regions of an array that lies uncompressed in a file, without a library or a lock."""

import math
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from distlin._core.dtypes import DType, native
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import as_bytes, read_exactly
from distlin._io.errors import DamagedError, retried
from distlin._io.grid import Region, Shape
from distlin._io.sources.files import InputFile

# A region with gaps is read along with them, in spans of at most this size.
_SPAN_BYTES = 2**16
# Bytes in the other order are swapped in pieces of this size, while they are still in the cache.
_SWAPPED_BYTES = 2**19


@dataclass(frozen=True)
class Strided:
    """Where the entries are, in bytes. With `is_fortran`, `strides` are of the reversed axes."""

    start: int
    strides: Shape
    stored: DType
    is_fortran: bool = False

    @classmethod
    def dense(cls, start: int, shape: Shape, stored: DType, is_fortran: bool = False) -> "Strided":
        shape = shape[::-1] if is_fortran else shape
        strides = tuple(math.prod(shape[i + 1 :]) * stored.itemsize for i in range(len(shape)))
        return cls(start, strides, stored, is_fortran)

    def end(self, shape: Shape) -> int:
        """The size of the shortest file that holds an array of this shape."""
        shape = shape[::-1] if self.is_fortran else shape
        return self.start + _span(shape, self.strides, self.stored.itemsize) if all(shape) else 0

    def read(self, file: InputFile, region: Region) -> Array:
        def attempt() -> Array:
            with file.open() as stream:
                return self.read_from(stream, region)

        try:
            return retried(attempt, f"read {file.path}")
        except ValueError as error:
            raise DamagedError(f"{file.path} is damaged: {error}") from error

    def read_from(self, file: BinaryIO, region: Region) -> Array:
        region = region[::-1] if self.is_fortran else region
        out = np.empty(grid.extent(region), native(self.stored))
        if out.size:
            steps = zip(region, self.strides, strict=True)
            offset = self.start + sum(axis.start * step for axis, step in steps)
            _fill(file, offset, self.strides, self.stored, out)
        return np.asarray(out.T, order="C") if self.is_fortran else out


def to_native(values: Array, stored: DType) -> None:
    """Swaps bytes in place if `stored` is not native. A cast is faster than `byteswap`."""
    if not stored.isnative:
        flat = values.reshape(-1)
        flat[...] = flat.view(stored)


def _span(shape: Shape, strides: Shape, itemsize: int) -> int:
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def _fill(file: BinaryIO, offset: int, strides: Shape, stored: DType, out: Array) -> None:
    span = _span(out.shape, strides, out.itemsize)
    if span == out.nbytes:
        file.seek(offset)
        flat = out.reshape(-1)
        length = len(flat) if stored.isnative else _SWAPPED_BYTES // out.itemsize
        for start in range(0, len(flat), length):
            read_exactly(file, as_bytes(piece := flat[start : start + length]))
            to_native(piece, stored)
    elif span <= _SPAN_BYTES:
        file.seek(offset)
        read_exactly(file, scratch := np.empty(span, np.uint8))
        out[...] = np.ndarray(out.shape, stored, scratch, strides=strides)
    elif (rows := _SPAN_BYTES // strides[0]) > 1:
        for row in range(0, len(out), rows):
            _fill(file, offset + row * strides[0], strides, stored, out[row : row + rows])
    else:
        for row in range(len(out)):
            _fill(file, offset + row * strides[0], strides[1:], stored, out[row, ...])
