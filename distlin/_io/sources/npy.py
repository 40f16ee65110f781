"""Reads regions of a .npy file, without loading or mapping all of it."""

import tokenize

from numpy.lib import format as npy

from distlin._core.dtypes import DType, native
from distlin._core.operation import Array
from distlin._io.errors import RefusedError, reported
from distlin._io.grid import Region, Shape
from distlin._io.sources.files import FileSource, InputFile, one_array_opener
from distlin._io.sources.source import checked_afterwards
from distlin._io.sources.strided import Strided

_MOST_HEADER_BYTES = 2**16


class NpyArray(FileSource):
    is_mappable = True

    def __init__(self, file: InputFile) -> None:
        self.name, self.files, self.attributes = file.path, [file], {}
        self.shape, is_fortran, stored, start = _read_header(file)
        self.dtype, self.read_unit = native(stored), (1,) * len(self.shape)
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


OPENER = one_array_opener(NpyArray, (".npy",))
