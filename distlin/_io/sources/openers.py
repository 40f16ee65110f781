"""The table of formats, which turns what the user gave into a source."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.nodes import ZarrNode, find_node
from distlin._io.places.folder import Folder
from distlin._io.places.locate import Options, locate
from distlin._io.places.objects import Objects
from distlin._io.sources import nifti, npy, sliced
from distlin._io.sources.files import matching
from distlin._io.sources.hdf5 import dataset as hdf5
from distlin._io.sources.netcdf import variable as netcdf
from distlin._io.sources.series.dates import Time
from distlin._io.sources.series.opening import describe_series, is_series, open_series
from distlin._io.sources.source import Opener, Source
from distlin._io.sources.tiff import opening as tiff
from distlin._io.sources.zarr import opening as zarr

_WEB = re.compile("https?://", re.IGNORECASE)

# The first that accepts is used. Zarr accepts any place, since a store needs no suffix.
OPENERS = (
    npy.OPENER,
    tiff.OPENER,
    netcdf.OPENER,
    nifti.OPENER,
    hdf5.OPENER,
    zarr.OPENER,
    sliced.OPENER,
)


def open_source(
    given: Any,
    name: str | None = None,
    options: Options = None,
    allow_incomplete: bool = False,
    time: Time = None,
) -> Source:
    """The array in a path, a URL, a place, a list of files, or an object."""
    if isinstance(given, Source):
        return given
    if name is not None and not isinstance(name, str):
        raise TypeError(f"open: name is {name!r}, but needs to be the name of an array")
    if isinstance(given, str | os.PathLike):
        given = locate(given, options, "open: source")
    elif isinstance(given, list | tuple):
        given = [locate(path, options, "open: an item of source") for path in given]
    elif time is not None:
        raise TypeError("open: time reads dates from the names of files, but source is no path")
    if time is not None or is_series(given):
        source = open_series(given, name, time, _opener)
    else:
        source = _opener(given).open(given, name, allow_incomplete)
    if source.dtype.kind not in "biufcmMSU":
        raise RefusedError(f"{source.name} has dtype {source.dtype}, but needs to hold numbers")
    return source


def describe_arrays(place: Objects) -> dict[str, Json]:
    return describe_series(place, _opener) if is_series(place) else _opener(place).describe(place)


def job_root(place: Objects) -> ZarrNode | None:
    """The node that may hold a job's manifest. None for a format that jobs do not write."""
    return zarr.root_of(place) if not is_series(place) and _opener(place) is zarr.OPENER else None


def split_member(path: str, options: Options) -> tuple[str, str | None]:
    """FILE/NAME, PATTERN/NAME or GROUP/NAME as its two parts, and any other path with None."""
    if file := next((parent for parent in Path(path).parents if os.path.isfile(parent)), None):
        return str(file), Path(path).relative_to(file).as_posix()
    if "://" not in path and not os.path.lexists(path) and not matching(Folder(path)):
        # A pattern, or a file that is absent, for which its own format has the better message.
        for start in Path(path).parents:
            is_file = start.suffix and _opener(Folder(str(start))) is not zarr.OPENER
            if is_file or matching(Folder(str(start))):
                return str(start), Path(path).relative_to(start).as_posix()
    address, mark, query = path.partition("?") if _WEB.search(path) else (path, "", "")
    for end in re.finditer(r"\.\w+(?=/.)", address) if "://" in path else ():
        file_url = address[: end.end()]
        if "/" in file_url.partition("://")[2]:  # A host or a bucket is no file.
            place = locate(file_url + mark + query, options, "a file")
            if _opener(place) is not zarr.OPENER:
                return file_url + mark + query, address[end.end() + 1 :]
    group, _, name = address.rstrip("/").rpartition("/")
    if group.endswith("/") or not group or name in (".", ".."):  # Nothing is above a bucket.
        return path, None
    # Credentials may reach the array but not the folder above it.
    with suppress(RefusedError):
        group += mark + query
        above = locate(group, options, "a store")
        if (parent := find_node(above)) and not parent.is_array:
            member = find_node(above.child(name))
            if member.is_array if member else not os.path.isfile(path):
                return group, name
    return path, None


def _opener(given: Any) -> Opener:
    if found := next((opener for opener in OPENERS if opener.accepts(given)), None):
        return found
    raise TypeError(
        f"open: source is of type {type(given).__name__}, but needs to be a path, a URL, a list of "
        "files, a Zarr store, or an array that is not lazy already"
    )
