"""One variable in many NetCDF files, joined along the dimension in which they differ."""

import bisect
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.fingerprint import ChunkStamps, Fingerprint, digest
from distlin._io.grid import Region, Shape
from distlin._io.packing import DECODING_ATTRIBUTES, Packing
from distlin._io.places.folder import Folder
from distlin._io.places.locate import locate
from distlin._io.sources.files import FileSource, InputFile, local_file, matching
from distlin._io.sources.netcdf.joining import Joint, join_parts, parts_of
from distlin._io.sources.netcdf.variable import OPENER as ONE_FILE
from distlin._io.sources.netcdf.variable import data_variables, open_variable
from distlin._io.sources.source import Opener, Source, description, unsupported

# Opening a file takes about as long as reading a megabyte. A block takes at least the first number
# of entries from each file, and `rechunk` the second.
_FEWEST_ENTRIES, _SLAB_ENTRIES = 2**13, 2**20


class NetcdfSeries(FileSource):
    """If the files differ in their packing, each is unpacked as it is read."""

    trusts_valid_range = True

    def __init__(self, name: str, joint: Joint) -> None:
        self._parts = [part.variable for part in joint.parts]
        self._axis, self._is_new_axis, self._labels = joint.axis, joint.is_new_axis, joint.labels
        first = self._parts[0]
        self.name, self.identity = name + first.identity, first.identity
        self.files = list(dict.fromkeys(file for part in self._parts for file in part.files))
        self.dims, self.membership = joint.dims, first.membership

        lengths = [1 if self._is_new_axis else part.shape[self._axis] for part in self._parts]
        self._edges = list(itertools.accumulate(lengths, initial=0))
        self.shape = self._with(first.shape, self._edges[-1])
        self._one_file = self._with(first.shape, lengths[0])
        self._unit = self._with(first.grain, 1 if self._is_new_axis else first.grain[self._axis])
        self.grain = self._piece(_FEWEST_ENTRIES)

        packings = list(map(Packing.of, self._parts))
        is_uniform = (
            len({(p, part.dtype) for p, part in zip(packings, self._parts, strict=True)}) == 1
        )
        self._packings = [Packing(first.dtype)] * len(packings) if is_uniform else packings
        self.dtype = np.result_type(*{packing.dtype for packing in self._packings})
        dropped = () if is_uniform else DECODING_ATTRIBUTES
        self.attributes = {k: v for k, v in first.attributes.items() if k not in dropped}
        for part in self._parts:  # They would travel with every task.
            part.attributes, part.membership = {}, None

    @property
    def slab(self) -> Shape:
        return self._piece(_SLAB_ENTRIES)

    def read(self, region: Region) -> Array:
        out = np.empty(grid.extent(region), self.dtype)
        before, along, after = region[: self._axis], region[self._axis], region[self._axis + 1 :]
        numbers = (
            bisect.bisect_right(self._edges, along.start) - 1,
            bisect.bisect_left(self._edges, along.stop),
        )
        for number in range(*numbers):
            edge = self._edges[number]
            start, stop = max(along.start, edge), min(along.stop, self._edges[number + 1])
            own = () if self._is_new_axis else (slice(start - edge, stop - edge),)
            values = self._packings[number].unpack(
                self._parts[number].read((*before, *own, *after))
            )
            out.swapaxes(0, self._axis)[start - along.start : stop - along.start] = (
                values if self._is_new_axis else values.swapaxes(0, self._axis)
            )
        return out

    def scratch_bytes(self, entries: int) -> int:
        own = min(entries, math.prod(self._one_file))
        return 2 * own * self.dtype.itemsize + self._parts[0].scratch_bytes(own)

    def coordinates(self) -> dict[str, Source]:
        first = self._parts[0].coordinates()
        return {name: label or first[name] for name, label in self._labels.items()}

    def fingerprint(self) -> Fingerprint:
        """Each file counts as one chunk, so an update computes only the blocks that read it."""
        whole, spans = super().fingerprint(), list(itertools.pairwise(self._edges))
        starts = np.zeros((len(spans), len(self.shape)), np.int64)
        stops = starts + self.shape
        starts[:, self._axis], stops[:, self._axis] = np.transpose(spans)
        looks = (
            [span, *(fact for f in part.files for fact in (f.stat.size, f.stat.stamp, f.ends))]
            for span, part in zip(spans, self._parts, strict=True)
        )
        numbers = np.array([int(digest(look)[:16], 16) for look in looks], np.uint64)
        return replace(whole, chunks=ChunkStamps(whole.metadata, starts, stops, numbers))

    def _with(self, shape: Shape, length: int) -> Shape:
        """A shape of one file's, with this length on the joined axis."""
        return (*shape[: self._axis], length, *shape[self._axis + (not self._is_new_axis) :])

    def _piece(self, entries: int) -> Shape:
        return grid.grow(self._one_file, self._unit, entries)


def _files(given: Any) -> tuple[str, Sequence[InputFile]]:
    if isinstance(given, Folder):
        if not (paths := matching(given.path)):
            raise RefusedError(f"no file matches {given.path}")
        return given.path, list(map(InputFile.at, paths))
    if not given:
        raise ValueError("open: source is an empty list, but needs to hold paths of NetCDF files")
    files = sorted(local_file(locate(path, None, "open: an item of source")) for path in given)
    folder = os.path.commonpath([os.path.dirname(file.path) for file in files])
    return os.path.join(folder, f"<{len(files)} files>"), files


def _accepts(given: Any) -> bool:
    is_pattern = isinstance(given, Folder) and matching(given.path) is not None
    return is_pattern or isinstance(given, list | tuple)


def _open(given: Any, name: str | None = None, allow_incomplete: bool = False) -> Source:
    title, files = _files(given)
    with _only_netcdf(files):
        return _joined(title, tuple(files), name)


@lru_cache(maxsize=1)  # The command line opens an input more than once. `files` has their times.
def _joined(title: str, files: tuple[InputFile, ...], name: str | None) -> Source:
    first = open_variable(files[0], name, with_coordinates=True)
    others = (open_variable(f, first[0].identity, with_coordinates=True) for f in files[1:])
    parts = parts_of(itertools.chain([first], others))
    return NetcdfSeries(title, join_parts(parts)) if len(parts) > 1 else parts[0].variable


@contextmanager
def _only_netcdf(files: Sequence[InputFile]) -> Iterator[None]:
    """Explains a failure by a file of another format. netCDF4 can join some plain HDF5 files."""
    try:
        yield
    except RefusedError as error:
        if other := next((f.path for f in files if not ONE_FILE.accepts(Folder(f.path))), None):
            raise RefusedError(
                f"only NetCDF files are joined, and {other} has another format; open such files "
                "one at a time"
            ) from error
        raise


def _describe(place: Any) -> dict[str, Json]:
    """The data variables of the first file, each joined over all if it can be."""
    with _only_netcdf(files := _files(place)[1]):
        names = data_variables(files[0])
    described, errors = {}, []
    for name in names:
        try:
            described[name] = description(array := _open(place, name), array.grain)
        except RefusedError as error:  # such as a land mask, which has no time
            one = open_variable(files[0], name)[0]
            described[name] = unsupported(list(one.shape), one.dtype.name, one.dims, error)
            errors.append(error)
    if errors and len(errors) == len(names):
        raise errors[0]
    return described


OPENER = Opener(_accepts, _open, _describe)
