"""An image in a TIFF stack or an OME-TIFF."""

import itertools
import math
import struct
from typing import Any
from xml.etree import ElementTree

import numpy as np

from distlin._core.dtypes import native
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import RefusedError, UnsupportedError, only_array
from distlin._io.grid import Region
from distlin._io.sources.files import FileSource, InputFile
from distlin._io.sources.source import Membership, Source, checked_afterwards
from distlin._io.sources.spacing import Spacing, spaced_coordinates
from distlin._io.sources.strided import Strided
from distlin._io.sources.tiff.pages import page_at, read_part, segment_shape, tiff_file


class TiffStack(FileSource):
    def __init__(self, file: InputFile, name: str | None) -> None:
        with tiff_file(file) as tiff:
            _check_whole(file, tiff)
            names = _names(tiff)
            number = names.index(
                name if name in names else only_array(file.path, name, names, names)
            )
            series = tiff.series[number]
            self.name, self.identity = file.path + f"/{name}" * bool(name), ["tiff", number]
            self.shape, self.dtype = tuple(series.shape), native(series.dtype)
            self.dims, self.attributes = _dims(series.axes.lower()), {}
            self.membership, self.files = Membership("image", {}), [file]
            self._spacing = _spacing(tiff, series, number)
            self._layout, self.read_unit = None, (1,) * len(self.shape)
            if series.dataoffset is None or series.is_multifile:
                self._find_segments(tiff, series)
            else:
                stored = self.dtype.newbyteorder(tiff.byteorder)
                self._layout = Strided.dense(series.dataoffset, self.shape, stored)
                self.is_mappable = True
                file.check_reaches(self._layout.end(self.shape))

    def _find_segments(self, tiff: Any, series: Any) -> None:
        pages, model, file = list(series), series.keyframe, self.files[0]
        if any(page is None for page in pages):  # tifffile would give zeros.
            raise RefusedError(
                f"{self.name} lacks {sum(page is None for page in pages):,} of its planes; those "
                "in other files need these files beside it, on a disk"
            )
        paths = [None if page.parent is tiff else page.parent.filehandle.path for page in pages]
        files = {path: InputFile.at(path) if path else file for path in dict.fromkeys(paths)}
        self.files = list(dict.fromkeys([file, *files.values()]))
        # For each page: its file, where the tags that describe it are, and its segments.
        self._pages = [
            (files[path], page.keyframe.offset, page.dataoffsets, page.databytecounts)
            for path, page in zip(paths, pages, strict=True)
        ]
        for own, _, starts, sizes in self._pages:
            own.check_reaches(int(np.add(starts, sizes).max()))

        # Of the image's axes longer than 1, the first count the pages, and the rest lie in a page.
        long = [axis for axis, length in enumerate(self.shape) if length > 1]
        in_page = [axis for axis, length in enumerate(model.shaped) if length > 1]
        outer = long[: len(long) - len(in_page)]
        self._axes = dict(zip(in_page, long[len(outer) :], strict=False))
        self._outer = outer
        if math.prod(self.shape[axis] for axis in outer) != len(pages) or any(
            self.shape[ours] != model.shaped[its] for its, ours in self._axes.items()
        ):
            raise UnsupportedError(f"the pages of {self.name} do not form its shape {self.shape}")
        sizes = {ours: segment_shape(model)[its] for its, ours in self._axes.items()}
        self.read_unit = tuple(sizes.get(axis, 1) for axis in range(len(self.shape)))

    def read(self, region: Region) -> Array:
        with checked_afterwards(self):
            if self._layout:
                return self._layout.read(self.files[0], region)
            out = np.empty(grid.extent(region), self.dtype)
            if out.size:
                self._read_pages(region, out)
            return out

    def _read_pages(self, region: Region, out: Array) -> None:
        part = tuple(region[self._axes[a]] if a in self._axes else slice(0, 1) for a in range(5))
        numbers = np.arange(len(self._pages)).reshape([self.shape[a] for a in self._outer])
        chosen = (self._pages[n] for n in np.ravel(numbers[tuple(region[a] for a in self._outer)]))
        planes = zip(chosen, out.reshape(-1, *grid.extent(part)), strict=True)
        for (file, tags_at), group in itertools.groupby(planes, key=lambda pair: pair[0][:2]):
            with page_at(file, tags_at) as page:
                for (*_, starts, sizes), plane in group:
                    read_part(page, starts, sizes, part, plane)

    def scratch_bytes(self, entries: int) -> int:
        return 3 * math.prod(self.read_unit) * self.dtype.itemsize

    def coordinates(self) -> dict[str, Source]:
        return spaced_coordinates(self, self._spacing)


def image_names(file: InputFile) -> list[str]:
    with tiff_file(file) as tiff:
        return _names(tiff)


def _names(tiff: Any) -> list[str]:
    """Images go by their numbers, unless each has a name of its own."""
    names = [series.name for series in tiff.series]
    return names if all(names) and len({*names}) == len(names) else [*map(str, range(len(names)))]


def _check_whole(file: InputFile, tiff: Any) -> None:
    """tifffile gives the pages that a truncated file still has, and only logs the loss."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    following = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0]
    file.check_reaches(following and following + tiff.tiff.tagnosize + tiff.tiff.tagsize)
    # A large file of ImageJ has one page, which the other images follow.
    if len(tiff.pages) == 1 and (first := tiff.pages.first).is_final:
        images = (tiff.imagej_metadata or {}).get("images", 1)
        file.check_reaches(first.dataoffsets[0] + images * first.nbytes)


def _dims(letters: str) -> tuple[str, ...]:
    repeats = [letters[:i].count(letter) for i, letter in enumerate(letters)]
    return tuple(f"{a}_{n + 1}" if n else a for a, n in zip(letters, repeats, strict=True))


def _spacing(tiff: Any, series: Any, number: int) -> dict[str, Spacing]:
    """The voxel sizes of OME or ImageJ. A plain TIFF's resolution is mostly a printer's 72 dpi."""
    found = {}
    if series.kind == "ome":
        pixels = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")[number]
        keys = {**{dim: f"PhysicalSize{dim.upper()}" for dim in "xyz"}, "t": "TimeIncrement"}
        for dim, key in keys.items():
            unit = pixels.get(f"{key}Unit", "s" if dim == "t" else "µm")
            found[dim] = Spacing(float(pixels.get(key, 0)), 0, unit)
    elif series.kind == "imagej":
        given = tiff.imagej_metadata
        found["t"] = Spacing(given.get("finterval", 0), 0, given.get("tunit", "s"))
        if (unit := given.get("unit", "pixel")) not in ("pixel", "pixels"):
            steps = (
                *(1 / n if n else 0 for n in series.keyframe.resolution),
                given.get("spacing", 1),
            )
            for dim, step in zip("xyz", steps, strict=True):
                found[dim] = Spacing(step, 0, given.get(f"{dim}unit", unit))
    return found
