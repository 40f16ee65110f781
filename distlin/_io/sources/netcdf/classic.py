"""Where the variables of a classic NetCDF file lie, from its header.

The NetCDF library does not tell, and reads the missing end of a truncated file as zeros. The
grammar is in the NetCDF User's Guide, "File Format Specifications", and covers CDF-1, 2 and 5.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from distlin._io.errors import RefusedError, reported
from distlin._io.grid import Shape
from distlin._io.sources.files import InputFile, unusable
from distlin._io.sources.strided import Strided

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_CODES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_TYPES = {number: np.dtype(f">{code}") for number, code in enumerate(_CODES, 1)}


def classic_layouts(file: InputFile) -> tuple[list[Strided] | None, int]:
    """The variables' layouts in the file's order, and the header's size. (None, 0) for NetCDF 4."""
    with reported(f"read {file.path}", RefusedError), file.open() as stream:
        if (magic := stream.read(4)) not in MAGIC:
            return None, 0
        try:
            variables = _Header(stream, file.stat.size, magic[3]).variables()
            size = stream.tell()
        except (ValueError, LookupError) as error:
            raise unusable(file.path, "NetCDF", error) from error
    file.check_reaches(max((layout.end(shape) for shape, layout in variables), default=0))
    return [layout for _, layout in variables], size


class _Header:
    def __init__(self, stream: BinaryIO, size: int, version: int) -> None:
        self._stream, self._size = stream, size
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def variables(self) -> list[tuple[Shape, Strided]]:
        records = self._count()
        lengths = [self._count() for _ in self._named_list()]
        self._skip_attributes()
        found = []
        for _ in self._named_list():
            shape = tuple(lengths[self._count()] for _ in range(self._length()))
            self._skip_attributes()
            stored, _ = _TYPES[self._integer(4)], self._count()
            found.append((shape, Strided.dense(self._integer(self._offset_bytes), shape, stored)))
        # A length of 0 means the unlimited dimension. Its variables are interleaved by step.
        pieces = [layout.strides[0] for shape, layout in found if shape[:1] == (0,)]
        step = sum(map(_padded, pieces) if len(pieces) > 1 else pieces)
        return [
            ((records, *shape[1:]), replace(layout, strides=(step, *layout.strides[1:])))
            if shape[:1] == (0,)
            else (shape, layout)
            for shape, layout in found
        ]

    def _named_list(self) -> Iterator[None]:
        """Goes through a list in the header. It skips each item's name, and the caller reads on."""
        self._integer(4)
        for _ in range(self._length()):
            self._stream.seek(_padded(self._length()), 1)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_list():
            self._stream.seek(_padded(_TYPES[self._integer(4)].itemsize * self._length()), 1)

    def _length(self) -> int:
        if (length := self._count()) > self._size:
            raise ValueError("its header describes more than the file holds")
        return length

    def _count(self) -> int:
        return self._integer(self._count_bytes)

    def _integer(self, size: int) -> int:
        if len(data := self._stream.read(size)) < size:
            raise ValueError("it ends inside its header")
        return int.from_bytes(data, "big")


def _padded(size: int) -> int:
    return -(-size // 4) * 4
