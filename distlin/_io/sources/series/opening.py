"""Opens each file of a list or a pattern, and chooses how to put them together."""

import itertools
import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.geometry import VOLUME_TIME
from distlin._io.places.objects import Objects
from distlin._io.sources import nifti
from distlin._io.sources.files import InputFile, matching
from distlin._io.sources.hdf5 import dataset as hdf5
from distlin._io.sources.netcdf import variable as netcdf
from distlin._io.sources.series.dates import Time, by_date
from distlin._io.sources.series.joined import Series
from distlin._io.sources.series.joining import Joint, SeriesFile, join_parts, parts_of, stack_parts
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Opener, Source, description, unsupported
from distlin._io.sources.spacing import spaced
from distlin._io.sources.zarr import opening as zarr

OpenerOf = Callable[[Objects], Opener]


def is_series(given: Any) -> bool:
    is_pattern = isinstance(given, Objects) and matching(given) is not None
    return is_pattern or isinstance(given, list | tuple)


def open_series(given: Any, name: str | None, time: Time, opener_of: OpenerOf) -> Source:
    """Takes a pattern, a list of places or, with `time`, one place."""
    title, files, opener = _files(given, opener_of)
    if time is not None:
        dated, label = by_date(files, time)
        return Series(title, stack_parts(_parts(opener, dated, name), "time", label))
    parts = _parts(opener, files, name)
    if opener in (netcdf.OPENER, hdf5.OPENER):
        if len(parts) == 1:
            return parts[0].source
        if joint := join_parts(parts):
            return Series(title, joint)
    listed = [place.name for place in given] if isinstance(given, list) else []
    if listed != sorted(listed, key=_natural):
        warnings.warn(
            "open: the files are stacked in the natural order of their names, and not in that "
            "of the list; for another order, open each and use dask.array.stack",
            stacklevel=4,
        )
    parts.sort(key=lambda part: _natural(part.path))
    if opener is nifti.OPENER:
        return Series(title, _stack_volumes(parts))
    folder = _shared_folder([part.path for part in parts])
    names = np.array([part.path.removeprefix(folder) for part in parts])
    return Series(title, stack_parts(parts, "file", Sliced(names, "file", ("file",), {})))


def _stack_volumes(parts: list[SeriesFile]) -> Joint:
    """NIfTI images that share their repetition time keep it, and their clock runs on."""
    joint = stack_parts(parts, "t", None, is_last=True)
    images = [cast(nifti.NiftiImage, part.source) for part in parts]
    share_a_clock = len({(image.clock.step, image.clock.unit) for image in images}) == 1
    if share_a_clock and (joint.dims or ())[3:4] == ("t",):
        count = sum(math.prod(image.shape[3:4]) for image in images)
        if times := spaced(parts[0].path, "t", count, images[0].clock):
            joint.labels[VOLUME_TIME] = times
    return joint


def _parts(opener: Opener, files: Sequence[InputFile], name: str | None) -> list[SeriesFile]:
    def opened(file: InputFile, name: str | None) -> tuple[Any, Any]:
        if opener is netcdf.OPENER:
            return netcdf.open_variable(file, name, with_coordinates=True)
        labels = (source := opener.open(file.place, name, False)).coordinates()
        # Each NIfTI image starts its own clock, in its own unit.
        return source, {key: label for key, label in labels.items() if key != VOLUME_TIME}

    first = opened(files[0], name)
    name = first[0].identity if opener in (netcdf.OPENER, hdf5.OPENER) else name
    return parts_of(itertools.chain([first], (opened(file, name) for file in files[1:])))


def _files(given: Any, opener_of: OpenerOf) -> tuple[str, tuple[InputFile, ...], Opener]:
    if isinstance(given, Objects):
        title, places = given.name, found if (found := matching(given)) is not None else [given]
        if not places:
            raise RefusedError(f"no file matches {title}")
    elif places := sorted(given, key=lambda place: place.name):
        title = _shared_folder([place.name for place in places]) + f"<{len(places)} files>"
    else:
        raise ValueError("open: source is an empty list, but needs to hold paths of files")
    opener = opener_of(places[0])
    for place in places:
        if (own := opener_of(place)) is zarr.OPENER:
            raise RefusedError(
                f"{place.name} is not a NetCDF, HDF5, TIFF, NIfTI or .npy file, and only those are "
                "joined or dated"
            )
        if own is not opener:
            raise RefusedError(f"cannot join {places[0].name} and {place.name}, of two formats")
    return title, tuple(map(InputFile.at, places)), opener


def _shared_folder(paths: list[str]) -> str:
    """The folder that holds them all, ending in a slash. `commonpath` would spoil a URL."""
    return re.sub(r"[^/\\]*$", "", os.path.commonprefix(paths))  # noqa: RUF071


def _natural(path: str) -> list[Any]:
    """A key that sorts numbers by their value, so that echo-2 comes before echo-10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", path))]


def describe_series(place: Objects, opener_of: OpenerOf) -> dict[str, Json]:
    """The data arrays of the first file, each joined over all if it can be."""
    _, files, opener = _files(place, opener_of)
    alone = opener.describe(files[0].place)
    described, errors = {}, []
    for name in netcdf.data_variables(files[0]) if opener is netcdf.OPENER else alone:
        try:
            array = open_series(place, name or None, None, opener_of)
            described[name] = description(array, array.read_unit)
        except RefusedError as error:
            facts = {key: alone[name][key] for key in ("shape", "dtype", "dims")}
            described[name] = unsupported(**facts, reason=error)
            errors.append(error)
    if errors and len(errors) == len(described):
        raise errors[0]
    return described
