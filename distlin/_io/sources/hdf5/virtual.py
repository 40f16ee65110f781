"""Assembles a virtual dataset from its sources, with one of them open at a time."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.grid import Region
from distlin._io.sources.files import FileSource, InputFile
from distlin._io.sources.hdf5.opening import (
    MOST_LINKS,
    AbsentError,
    Found,
    found_in,
    is_dataset,
    named_file,
)
from distlin._io.sources.hdf5.selections import UNLIMITED, Hyperslab, copy, indices
from distlin._io.sources.hdf5.stored import StoredDataset, as_numbers
from distlin._io.sources.libraries import Chunking

# Numbered sources end at the first that is absent. This many more are sought, to notice a gap.
_LOOKED_AHEAD = 16


class _Mapping(NamedTuple):
    source: "StoredDataset | VirtualDataset"
    taken: Hyperslab
    placed: Hyperslab


class VirtualDataset(FileSource):
    """Every source has to be there, and to hold all that is taken from it."""

    def __init__(self, found: Found, depth: int) -> None:
        dataset, own = found.item, found.files[-1]
        self.name, self.identity = own.path + dataset.name, dataset.name
        self.attributes, self._own_files = {}, found.files
        if depth > MOST_LINKS:
            raise RefusedError(f"the virtual dataset {self.name} is among its own sources")
        element = np.empty((), dataset.dtype)
        self.dtype, self._element_shape = as_numbers(element).dtype, element.shape
        self._fill = 0 if element.shape else as_numbers(np.asarray(dataset.fillvalue))
        opened: dict[tuple[str, str], StoredDataset | VirtualDataset] = {}

        def source_at(file: str, name: str) -> StoredDataset | VirtualDataset:
            if (file, name) not in opened:
                where = own if file == "." else named_file(file, own, "HDF5_VDS_PREFIX")
                opened[file, name] = values_at(where, name, depth + 1)
            return opened[file, name]

        settings = dataset.id.get_create_plist()
        numbers = range(settings.get_virtual_count())
        self._mappings = [m for n in numbers for m in self._mappings_of(settings, n, source_at)]
        # h5py's `shape` would open all sources of an unlimited dataset at once, and skip some.
        declared = settings.get_virtual_vspace(0).shape if numbers else dataset.shape
        shape = (*declared, *element.shape)
        rows = (len(self._mappings), len(shape))
        self._starts = np.reshape([[a[0] for a in m.placed.axes] for m in self._mappings], rows)
        self._stops = np.reshape([m.placed.ends for m in self._mappings], rows)
        self.shape = tuple(map(int, np.vstack([self._stops, shape]).max(axis=0)))
        self.chunking = Chunking(self.shape, self.dtype.itemsize, None, is_filtered=False)
        self.read_unit = self.chunking.read_unit
        others = (file for source in opened.values() for file in source.files)
        self.files = list(dict.fromkeys([*found.files, *others]))

    def read(self, region: Region) -> Array:
        out = np.full(grid.extent(region), self._fill, self.dtype)
        starts, stops = [axis.start for axis in region], [axis.stop for axis in region]
        for number in np.flatnonzero(((self._starts < stops) & (self._stops > starts)).all(axis=1)):
            copy(*self._mappings[number], region, out)  # Each source checks its own files.
        for file in self._own_files:
            file.check_not_replaced()
        return out

    def scratch_bytes(self, entries: int) -> int:
        sources = (mapping.source for mapping in self._mappings[:1])
        return sum(entries * one.dtype.itemsize + one.scratch_bytes(entries) for one in sources)

    def _mappings_of(
        self, settings: Any, number: int, source_at: Callable[[str, str], Any]
    ) -> Iterator[_Mapping]:
        import h5py

        space = settings.get_virtual_vspace(number)
        if space.get_select_type() == h5py.h5s.SEL_NONE:
            return
        names = settings.get_virtual_filename(number), settings.get_virtual_dsetname(number)
        placed, axis = Hyperslab.of(space, space.shape), _unlimited_axis(space)
        is_numbered = any("%b" in name.replace("%%", "") for name in names)
        sources = _numbered(source_at, names) if is_numbered else [source_at(*_filled_in(names, 0))]
        for position, source in enumerate(sources):
            rank = len(source.shape) - len(self._element_shape)
            taken = Hyperslab.of(settings.get_virtual_srcspace(number), source.shape[:rank])
            if axis is not None:  # It takes the next blocks, as many as the source fills.
                start, stride, _, block = (one[axis] for one in space.get_regular_hyperslab())
                before, after = placed.axes[:axis], placed.axes[axis + 1 :]
                length = taken.size // Hyperslab((*before, *after)).size
                stride, block = (1, 1) if block == UNLIMITED else (stride, block)
                along = indices(start + position * stride, stride, -(-length // block), block, 0)
                placed = Hyperslab((*before, along[:length], *after))
            taken, whole = (one.with_axes(self._element_shape) for one in (taken, placed))
            is_inside = len(taken.axes) == len(source.shape) and all(
                end <= length for end, length in zip(taken.ends, source.shape, strict=True)
            )
            kinds = {source.dtype.kind, self.dtype.kind}
            is_convertible = len(kinds) == 1 or kinds <= set("biuf")
            if not (is_inside and is_convertible and taken.size == whole.size):
                raise RefusedError(
                    f"{source.name} has the shape {source.shape} and the dtype {source.dtype}, "
                    f"which do not fit what the virtual dataset {self.name} takes from it"
                )
            if whole.size:
                yield _Mapping(source, taken, whole)


def values_at(file: InputFile, name: str, depth: int = 0) -> StoredDataset | VirtualDataset:
    with found_in(file, name) as found:
        if not is_dataset(found.item):
            raise AbsentError(f"{found.files[-1].path} has no dataset {name!r}, which is needed")
        return values_of(found, depth)


def values_of(found: Found, depth: int = 0) -> StoredDataset | VirtualDataset:
    return VirtualDataset(found, depth) if found.item.is_virtual else StoredDataset(found)


def _unlimited_axis(space: Any) -> int | None:
    import h5py

    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    axes = enumerate(zip(*space.get_regular_hyperslab(), strict=True))
    return next((axis for axis, numbers in axes if UNLIMITED in numbers), None)


def _numbered(source_at: Callable[[str, str], Any], names: tuple[str, str]) -> Iterator[Any]:
    """The sources whose names have 0, 1, 2 and so on in the place of `%b`."""
    first_absent, end = None, -1
    for number in itertools.count():
        if number == end:
            return
        try:
            source = source_at(*_filled_in(names, number))
        except AbsentError as error:
            if not first_absent:
                first_absent, end = error, number + _LOOKED_AHEAD
            continue
        if first_absent:
            raise first_absent
        yield source


def _filled_in(names: tuple[str, str], number: int) -> list[str]:
    return [re.sub("%[b%]", lambda at: "%" if at[0] == "%%" else str(number), n) for n in names]
