"""Opens a TIFF file as a map if it has the tags of one, and otherwise as a stack."""

import operator
from functools import partial

from distlin._io.codecs import Json
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects
from distlin._io.sources.files import InputFile, is_file_of
from distlin._io.sources.source import Opener, Source, description
from distlin._io.sources.tiff.maps import GeoTiff, sidecars
from distlin._io.sources.tiff.pages import tiff_file
from distlin._io.sources.tiff.stacks import TiffStack, image_names

_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Those of GeoTIFF's scale, tie points, matrix and keys, and of GDAL's metadata and nodata.
_MAP_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)


def _as_map(file: InputFile, name: str | None) -> GeoTiff | None:
    beside = sidecars(file)
    with tiff_file(file) as tiff:
        page = tiff.pages.first
        if not (any(code in page.tags for code in _MAP_TAGS) or (beside and not tiff.is_ome)):
            return None
        file.check_reaches(max(map(operator.add, page.dataoffsets, page.databytecounts)))
    return GeoTiff([file, *beside], page, name)


def _open(place: Objects, name: str | None, allow_incomplete: bool = False) -> Source:
    return _as_map(file := InputFile.at(place), name) or TiffStack(file, name)


def _describe(place: Objects) -> dict[str, Json]:
    file = InputFile.at(place)
    names = [] if _as_map(file, None) else image_names(file)
    if len(names) < 2:
        return {"": description(image := _open(place, None), image.read_unit)}
    return {name: description(image := TiffStack(file, name), image.read_unit) for name in names}


def _has_signature(path: str) -> bool:
    return Folder(path).get("", 0, 4) in _MAGIC


_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
OPENER = Opener(
    partial(is_file_of, suffixes=_SUFFIXES, has_signature=_has_signature), _open, _describe
)
