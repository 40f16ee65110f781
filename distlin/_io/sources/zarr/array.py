"""Zarr arrays of format 2 or 3 as sources."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from zarr.storage import MemoryStore

from distlin._core.dtypes import native
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.chunks import Shards
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError, UnlistableError, bad_metadata, reported, retried
from distlin._io.fingerprint import (
    ChunkKeys,
    Fingerprint,
    digest,
    fingerprint,
    sample,
    sum_of_proofs,
    unlisted_fingerprint,
)
from distlin._io.grid import Region, Shape
from distlin._io.limits import check_fits
from distlin._io.nodes import (
    ZarrNode,
    coordinate_names,
    find_node,
    find_visible_node,
    grid_mappings,
)
from distlin._io.places.containers import InZarrStore
from distlin._io.places.locate import footprint
from distlin._io.places.objects import OBJECTS_PER_TASK, Entry, Objects, OnWorkers, is_partial
from distlin._io.sources.source import Membership, Source, checked_afterwards, gone, replaced
from distlin._io.sources.spacing import Spacing, spaced_coordinates
from distlin._io.sources.zarr.layout import ChunksByZarr, find_layout, parsed
from distlin._io.sources.zarr.support import check_supported
from distlin._io.sources.zarr.watch import ArrayWatch, encoding_of
from distlin._io.target.manifest import state_of

_MOST_AXES = 32  # as in many of NumPy's functions
_SHARD_INDEX_ENTRY_BYTES = 16


class ZarrArray(Source):
    """An array of either format.

    Attributes:
        read_unit: A chunk, which lies inside a shard if there are shards.
        stored_chunk: The piece that one object holds.
        complete: Whether every chunk was written, so that a missing one is damage.
    """

    def __init__(
        self, node: ZarrNode, complete: bool, membership: Membership | None = None
    ) -> None:
        self.node, self.objects, self.complete = node, node.objects, complete
        self.name, self.dims, self.membership = node.objects.name, node.dims, membership
        self.spacing: dict[str, Spacing] = {}
        document = node.document
        check_supported(node)
        try:
            _check_chunk_shape(document)
            array = parsed(document)
            self._metadata, stored = array.metadata, np.dtype(array.dtype)
            self.fill_value: Any = 0 if array.fill_value is None else array.fill_value
            self.shape, self.read_unit = tuple(array.shape), tuple(array.chunks)
            self.stored_chunk: Shape = tuple(array.shards or self.read_unit)
            if 0 in self.read_unit + self.stored_chunk:  # Old writers gave an empty array these.
                self.read_unit = self.stored_chunk = (1,) * len(self.shape)
            self._layout = find_layout(document, self.stored_chunk, stored)
        except Warning:
            raise
        except Exception as error:  # zarr-python has no one exception for bad metadata.
            raise bad_metadata(self.name, f"{type(error).__name__}: {error}") from error
        self.dtype = native(stored)
        self.attributes = self._cf_attributes()
        self._check_sizes()
        self._watch = ArrayWatch.begin(node, self.key((0,) * len(self.shape)), complete)

    def key(self, index: Shape) -> str:
        return str(self._metadata.encode_chunk_key(index))

    def read(self, region: Region) -> Array:
        out = np.empty(grid.extent(region), self.dtype)
        with checked_afterwards(self):
            for index, in_chunk, in_out in grid.pieces(region, self.stored_chunk):
                piece = grid.view(out, in_out)
                if not self.read_chunk(index, in_chunk, piece):
                    piece[...] = self.fill_value
        return out

    def read_chunk(self, index: Shape, part: Region, out: Array) -> bool:
        """Fills `out` with part of a stored chunk. False if the chunk was never written."""
        key, fill = self.key(index), None if self.complete else self.fill_value
        read = partial(self._layout.read, self.objects, key, part, out, fill)
        try:
            found = retried(read, f"read chunk {key} of {self.name}")
        except ValueError as error:
            raise DamagedError(f"{self.name}: chunk {key} is damaged: {error}") from error
        if not found and self.complete:
            raise DamagedError(f"{self.name}: chunk {key} is missing")
        return found

    def scratch_bytes(self, entries: int) -> int:
        chunk = math.prod(self.read_unit)
        chunks = self._layout.chunks if isinstance(self._layout, Shards) else self._layout
        copies = bool(chunks.chain.compressor) + (chunk > entries and not chunks.chain.is_seekable)
        copies += isinstance(chunks, ChunksByZarr)
        return copies * chunk * self.dtype.itemsize

    def check_metadata(self) -> None:
        node = find_node(self.objects)
        if node is None:
            raise gone(self.name)
        if digest(node.document) != digest(self.node.document):
            raise replaced(self.name)

    def check_not_replaced(self) -> None:
        self._watch.check()

    def fingerprint(self) -> Fingerprint:
        objects, document, chunk = self.objects, self.node.document, self.stored_chunk
        counts = grid.counts(self.shape, chunk)
        keys = ChunkKeys(digest(encoding_of(self.node)), chunk, counts, self.key)
        with reported(f"list {objects.name}"):
            try:
                if isinstance(objects, InZarrStore) and not isinstance(objects.store, MemoryStore):
                    return _fingerprint_in_store(objects, document, keys)
                return fingerprint(objects, document, _chunks_in(objects), keys)
            except UnlistableError:
                return unlisted_fingerprint(objects, document, keys)

    def has_same_proofs(self, taken: Fingerprint, on_workers: OnWorkers | None) -> bool:
        """Whether a listing proves that no chunk has changed. It is quicker than a fingerprint."""
        counts = grid.counts(self.shape, self.stored_chunk)
        cuts = map(self.key, grid.spread(counts, math.prod(counts) // OBJECTS_PER_TASK))
        with suppress(OSError):  # The next fingerprint reports it.
            if taken.chunks is not None:
                return sum(self.objects.survey(_proofs_of_chunks, on_workers, cuts)) == taken.proofs
        return False

    def sample(self, keys: Iterable[str]) -> str:
        return sample(self.objects, keys)

    def footprints(self) -> list[Objects]:
        return [footprint(self.objects)]

    def coordinates(self) -> dict[str, Source]:
        if self.spacing:
            return spaced_coordinates(self, self.spacing)
        above = self.objects.parent()
        group = find_visible_node(above) if self.node.dims and above else None
        if group is None or group.is_array:
            return {}
        named = " ".join(str(node.attributes.get("coordinates", "")) for node in (group, self.node))
        arrays = group.arrays([*(self.dims or ()), *named.split(), *grid_mappings(self.attributes)])
        return {
            name: array_at(arrays[name])
            for name in sorted(coordinate_names(group, arrays))
            if (dims := arrays[name].dims) is not None and set(dims) <= set(self.dims or ())
        }

    def _cf_attributes(self) -> Json:
        """In format 2, xarray keeps `_FillValue` as the array's fill value."""
        attributes, document = dict(self.node.attributes), self.node.document
        from_xarray = attributes.pop("_ARRAY_DIMENSIONS", None) is not None
        if from_xarray and document["zarr_format"] == 2 and self.dtype.kind in "iufc":
            # Zero is Zarr's default, and seldom means "missing" outside packed data.
            packed = any(attributes.get(key) is not None for key in ("scale_factor", "add_offset"))
            if document.get("fill_value") is not None and (packed or self.fill_value):
                attributes["_FillValue"] = self.fill_value.item()
        return attributes

    def _check_sizes(self) -> None:
        if len(self.shape) > _MOST_AXES or math.prod(max(1, n) for n in self.shape) >= 2**60:
            raise bad_metadata(self.name, f"its shape {self.shape} is too large")
        index = _SHARD_INDEX_ENTRY_BYTES * math.prod(grid.counts(self.stored_chunk, self.read_unit))
        check_fits(
            max(index, math.prod(self.read_unit) * self.dtype.itemsize),
            f"one stored chunk of {self.name}",
            "write the store again with smaller chunks",
        )


def _check_chunk_shape(document: Json) -> None:
    """Versions of zarr-python differ on chunks of length zero, so they are checked here."""
    shape = document["shape"]
    is_v2 = document["zarr_format"] == 2
    chunks = document["chunks"] if is_v2 else document["chunk_grid"]["configuration"]["chunk_shape"]
    if len(chunks) != len(shape) or (0 in chunks and 0 not in shape):
        raise ValueError(f"chunks of {chunks} do not fit the shape {shape}")


def _fingerprint_in_store(objects: InZarrStore, document: Json, keys: ChunkKeys) -> Fingerprint:
    """A wrapper may alter what it reads. So behind one, unchanged objects prove nothing."""
    behind = footprint(objects)
    try:
        chunks = list(_chunks_in(behind)) or list(_chunks_in(objects))
    except UnlistableError:
        if type(behind) is not InZarrStore:
            taken = unlisted_fingerprint(behind, document, keys)
            return replace(taken, sample=sample(objects, taken.sampled), chunks=None)
        chunks = []  # It could tell only sizes, and only by fetching every chunk.
    taken = fingerprint(objects, document, chunks, keys)
    return taken if chunks and behind == objects else replace(taken, chunks=None)


def _chunks_in(objects: Objects) -> Iterator[Entry]:
    return filter(_is_chunk, objects.entries())


def _proofs_of_chunks(entries: Iterator[Entry]) -> int:
    return sum_of_proofs(filter(_is_chunk, entries))


def _is_chunk(entry: Entry) -> bool:
    return entry.key[:1] in "c0123456789" and not is_partial(entry.key)


def array_at(node: ZarrNode) -> ZarrArray:
    return ZarrArray(node, complete=state_of(node) == "finished")
