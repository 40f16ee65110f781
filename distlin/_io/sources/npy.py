"""Reads regions of a .npy file, without loading or mapping all of it."""

import math
import os
import tokenize
from collections.abc import Iterable
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json, as_bytes, read_exactly
from distlin._io.errors import DamagedError, RefusedError, reported, retried
from distlin._io.fingerprint import Fingerprint, file_fingerprint, sample
from distlin._io.grid import Region, Shape
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, Stat
from distlin._io.sources.source import (
    Membership,
    Opener,
    Source,
    checked_afterwards,
    description,
    gone,
    replaced,
)

# A region with gaps is read along with them, in spans of at most this size.
_SPAN_BYTES = 2**16


class NpyArray:
    """A `Source`."""

    dims: tuple[str, ...] | None = None
    membership: Membership | None = None

    def __init__(self, path: str) -> None:
        self.name = path
        self._folder = Folder(os.path.dirname(path))
        self.attributes: Json = {}
        self._stat = self._look()
        self._header = self._read_header()
        self.shape, self._fortran, stored, self._start = self._header
        self._swaps_bytes = not stored.isnative
        self.dtype = stored.newbyteorder() if self._swaps_bytes else stored
        self.grain: Shape = (1,) * len(self.shape)

    def read(self, region: Region) -> Array:
        step = -1 if self._fortran else 1
        out = np.empty(grid.extent(region)[::step], self.dtype)
        if out.size:
            with checked_afterwards(self):
                retried(partial(self._fill, region[::step], out), f"read {self.name}")
        if self._swaps_bytes:
            out.byteswap(inplace=True)
        return np.asarray(out.T, order="C") if self._fortran else out

    def scratch_bytes(self, entries: int) -> int:
        return entries * self.dtype.itemsize if self._fortran else 0

    def check_metadata(self) -> None:
        if self._look() is None:
            raise gone(self.name)
        if self._read_header() != self._header:
            raise replaced(self.name)

    def check_not_replaced(self) -> None:
        now = self._look()
        if self._stat and now and self._stat.was_rewritten(now):
            raise replaced(self.name)
        self.check_metadata()  # Times may be too coarse to show it.

    def coordinates(self) -> dict[str, Source]:
        return {}

    def footprints(self) -> list[Objects]:
        return [Folder(self.name)]

    @property
    def slab(self) -> Shape:
        return self.grain

    def sample(self, keys: Iterable[str]) -> str:
        return sample(self._folder, keys)

    def fingerprint(self) -> Fingerprint:
        header = [self.shape, self._fortran, self.dtype.str]
        return file_fingerprint(self._folder, os.path.basename(self.name), header)

    def _look(self) -> Stat | None:
        with reported(f"read {self.name}", RefusedError):
            return self._folder.stat(os.path.basename(self.name))

    def _fill(self, region: Region, out: Array) -> None:
        shape = self.shape[::-1] if self._fortran else self.shape
        strides = tuple(math.prod(shape[i + 1 :]) * out.itemsize for i in range(len(shape)))
        offset = sum(axis.start * stride for axis, stride in zip(region, strides, strict=True))
        with open(self.name, "rb") as file:
            try:
                _read_strided(file, self._start + offset, strides, out)
            except ValueError as error:
                raise DamagedError(f"{self.name} is damaged: {error}") from error

    def _read_header(self) -> tuple[Shape, bool, DType, int]:
        with reported(f"read {self.name}", RefusedError), open(self.name, "rb") as file:
            try:
                version = npy.read_magic(file)
                if version not in ((1, 0), (2, 0), (3, 0)):
                    raise ValueError(f"its version is {version}")
                if version > (1, 0):  # NumPy would read a huge header before refusing it.
                    if int.from_bytes(file.read(4), "little") > _SPAN_BYTES:
                        raise ValueError("its header is too long")
                    file.seek(npy.MAGIC_LEN)
                read = npy.read_array_header_2_0 if version > (1, 0) else npy.read_array_header_1_0
                shape, fortran, dtype = read(file)
            except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
                raise RefusedError(
                    f"{self.name} is not a usable .npy file: {error!s:.200}; save it again"
                ) from error
            start, size = file.tell(), os.fstat(file.fileno()).st_size
        if dtype.hasobject:
            raise RefusedError(f"{self.name} holds pickled objects, but needs to hold numbers")
        if min(shape, default=0) < 0 or start + math.prod(shape) * dtype.itemsize > size:
            raise RefusedError(
                f"{self.name} has {size:,} bytes, too few for its shape {shape}; save it again"
            )
        return shape, fortran, dtype, start


def _read_strided(file: BinaryIO, offset: int, strides: Shape, out: Array) -> None:
    span = out.itemsize + sum((n - 1) * s for n, s in zip(out.shape, strides, strict=True))
    if span == out.nbytes:
        file.seek(offset)
        read_exactly(file, as_bytes(out))
    elif span <= _SPAN_BYTES:
        file.seek(offset)
        read_exactly(file, scratch := np.empty(span, np.uint8))
        out[...] = np.ndarray(out.shape, out.dtype, scratch, strides=strides)
    elif (rows := _SPAN_BYTES // strides[0]) > 1:
        for row in range(0, len(out), rows):
            _read_strided(file, offset + row * strides[0], strides, out[row : row + rows])
    else:
        for row in range(len(out)):
            _read_strided(file, offset + row * strides[0], strides[1:], out[row, ...])


def _accepts(given: Any) -> bool:
    return isinstance(given, Objects) and given.name.lower().endswith(".npy")


def _open(place: Objects, name: str | None = None, allow_incomplete: bool = False) -> NpyArray:
    if not isinstance(place, Folder) or name is not None:
        raise RefusedError(f"{place.name} needs to be a local file, and opened without a name")
    return NpyArray(place.path)


def _describe(place: Objects) -> dict[str, Json]:
    array = _open(place)
    return {"": description(array, array.shape)}


OPENER = Opener(_accepts, _open, _describe)
