"""Reads part of a TIFF page. tifffile finds its strips or tiles, the segments, and decodes them.

A page has five axes: samples that lie apart, depth, rows, columns, and samples that lie together.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import DamagedError
from distlin._io.grid import Region, Shape
from distlin._io.sources.files import InputFile, library, unusable

# tifffile passes on the errors of its codecs, and those of parsing a damaged header.
_ERRORS = (OSError, ValueError, RuntimeError, LookupError, struct.error, ZeroDivisionError)


@contextmanager
def tiff_file(file: InputFile) -> Iterator[Any]:
    tifffile = library("tifffile", "tiff", file.path)
    try:
        with ExitStack() as stack:
            given = stack.enter_context(file.open()) if file.remote else file.path
            yield stack.enter_context(tifffile.TiffFile(given))
    except _ERRORS as error:
        raise unusable(file.path, "TIFF", error) from error


@contextmanager
def page_at(file: InputFile, offset: int) -> Iterator[Any]:
    """The page whose tags are there. Unlike `tiff_file`, this reads no other page or file."""
    tifffile = library("tifffile", "tiff", file.path)
    try:
        with file.open() as stream, tifffile.TiffFile(stream, name="") as tiff:
            tiff.filehandle.seek(offset)
            first = tiff.pages.first
            yield first if first.offset == offset else tifffile.TiffPage(tiff, index=0)
    except _ERRORS as error:
        if "imagecodecs" in str(error):
            library("imagecodecs", "tiff", file.path)
        raise DamagedError(f"{file.path} is damaged: {error}") from error


def segment_shape(page: Any) -> Shape:
    tile = page.tiledepth, page.tilelength, page.tilewidth
    return 1, *(tile if page.is_tiled else (1, page.rowsperstrip, page.imagewidth)), page.shaped[-1]


def read_part(
    page: Any, starts: Sequence[int], sizes: Sequence[int], part: Region, out: Array
) -> None:
    """Fills `out` from the segments at `starts`. `page` only needs to have the same tags."""
    stream, segment = page.parent.filehandle, segment_shape(page)
    counts = grid.counts(page.shaped, segment)
    for index, in_segment, in_out in grid.pieces(part, segment):
        number = int(np.ravel_multi_index(index, counts))
        if starts[number] and sizes[number]:
            stream.seek(starts[number])
            data = stream.read(sizes[number])
            values = page.decode(data, number, jpegtables=page.jpegtables)[0]
            out[in_out] = values[None][in_segment]
        else:  # It was never written.
            out[in_out] = 0
