"""Reads regions of a .npy file, without loading or mapping all of it."""

import tokenize
from functools import partial

from numpy.lib import format as npy

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects
from distlin._io.sources.files import FileSource, InputFile, is_file_of
from distlin._io.sources.source import Opener, check_no_name, checked_afterwards, description
from distlin._io.sources.strided import Strided, native

_MOST_HEADER_BYTES = 2**16


class NpyArray(FileSource):
    is_mappable = True

    def __init__(self, file: InputFile) -> None:
        self.name, self.files, self.attributes = file.path, [file], {}
        self.shape, is_fortran, stored, start = _read_header(file)
        self.dtype, self.grain = native(stored), (1,) * len(self.shape)
        self.identity = [self.shape, is_fortran, self.dtype.str]
        self._layout = Strided.dense(start, self.shape, stored, is_fortran)
        file.check_reaches(self._layout.end(self.shape))

    def read(self, region: Region) -> Array:
        with checked_afterwards(self):
            return self._layout.read(self.files[0], region)

    def scratch_bytes(self, entries: int) -> int:
        return entries * self.dtype.itemsize if self._layout.is_fortran else 0


def _read_header(given: InputFile) -> tuple[Shape, bool, DType, int]:
    with reported(f"read {(path := given.path)}", RefusedError), given.open() as file:
        try:
            version = npy.read_magic(file)
            if version not in ((1, 0), (2, 0), (3, 0)):
                raise ValueError(f"its version is {version}")
            if version > (1, 0):  # NumPy would read a huge header before refusing it.
                if int.from_bytes(file.read(4), "little") > _MOST_HEADER_BYTES:
                    raise ValueError("its header is too long")
                file.seek(npy.MAGIC_LEN)
            read = npy.read_array_header_2_0 if version > (1, 0) else npy.read_array_header_1_0
            shape, is_fortran, dtype = read(file)
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise RefusedError(
                f"{path} is not a usable .npy file: {error!s:.200}; save it again"
            ) from error
        if dtype.hasobject:
            raise RefusedError(f"{path} holds pickled objects, but needs to hold numbers")
        return shape, is_fortran, dtype, file.tell()


def _open(place: Objects, name: str | None = None, allow_incomplete: bool = False) -> NpyArray:
    check_no_name(place.name, name)
    return NpyArray(InputFile.at(place))


def _describe(place: Objects) -> dict[str, Json]:
    array = _open(place)
    return {"": description(array, array.shape)}


OPENER = Opener(partial(is_file_of, suffixes=(".npy",)), _open, _describe)
