"""Zarr arrays of format 2 or 3, in a folder, a zip file, behind a URL or in a `zarr.Array`."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import MemoryStore, StorePath

from distlin._core.dtypes import DType, native
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.chunks import Chunks, Shards, layout_of
from distlin._io.codecs import Chain, Json
from distlin._io.errors import (
    DamagedError,
    RefusedError,
    UnlistableError,
    UnsupportedError,
    reported,
    retried,
)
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
    broken,
    coordinate_names,
    find_node,
    find_visible_node,
    grid_mappings,
    pick_array,
    require_node,
)
from distlin._io.places.bridge import ObjectsStore
from distlin._io.places.containers import InZarrStore
from distlin._io.places.locate import footprint, objects_of, unzipped
from distlin._io.places.objects import OBJECTS_PER_TASK, Entry, Objects, OnWorkers, is_partial
from distlin._io.sources.ome import find_level, image_levels
from distlin._io.sources.source import (
    Membership,
    Opener,
    Source,
    checked_afterwards,
    description,
    gone,
    replaced,
    unsupported,
)
from distlin._io.sources.spacing import Spacing, spaced_coordinates
from distlin._io.sources.zarr_support import check_supported, extension_name
from distlin._io.sources.zarr_watch import ArrayWatch, encoding_of
from distlin._io.target.manifest import manifest_of, state_of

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
            self._general = zarr.Array.from_dict(
                StorePath(ObjectsStore(self.objects)), {**document}
            )
            self.shape: Shape = tuple(self._general.shape)
            self.read_unit: Shape = tuple(self._general.chunks)
            self.stored_chunk: Shape = tuple(self._general.shards or self.read_unit)
            stored = np.dtype(self._general.dtype)
            self._layout = self._find_layout(stored)
        except Warning:
            raise
        except Exception as error:  # zarr-python has no one exception for bad metadata.
            raise broken(self.objects, f"{type(error).__name__}: {error}") from error
        self.dtype = native(stored)
        self.attributes = self._cf_attributes()
        self._check_sizes()
        self._watch = ArrayWatch.begin(node, self.key((0,) * len(self.shape)), complete)

    @property
    def fill_value(self) -> Any:
        return 0 if self._general.fill_value is None else self._general.fill_value

    def key(self, index: Shape) -> str:
        return self._general.metadata.encode_chunk_key(index)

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
        key = self.key(index)
        if self._layout:
            fill = None if self.complete else self.fill_value
            read = partial(self._layout.read, self.objects, key, part, out, fill)
        else:
            read = partial(self._read_with_zarr, index, key, part, out)
        try:
            found = retried(read, f"read chunk {key} of {self.name}")
        except ValueError as error:
            raise DamagedError(f"{self.name}: chunk {key} is damaged: {error}") from error
        if not found and self.complete:
            raise DamagedError(f"{self.name}: chunk {key} is missing")
        return found

    def scratch_bytes(self, entries: int) -> int:
        chunk = math.prod(self.read_unit)
        if self._layout is None:
            return 2 * max(chunk, min(entries, math.prod(self.stored_chunk))) * self.dtype.itemsize
        chain = (self._layout.chunks if isinstance(self._layout, Shards) else self._layout).chain
        copies = bool(chain.compressor) + (chunk > entries and not chain.is_seekable)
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

    def _find_layout(self, stored: DType) -> Chunks | Shards | None:
        """None if the chunks are left to zarr-python."""
        document = self.node.document
        if stored.kind not in "biufc" or 0 in self.read_unit:
            return None
        if document["zarr_format"] == 3:
            return layout_of(document["codecs"], self.stored_chunk)
        chain = Chain.from_v2(document, stored)
        return Chunks(self.stored_chunk, chain) if chain else None

    def _read_with_zarr(self, index: Shape, key: str, part: Region, out: Array) -> bool:
        if not self.objects.has(key):
            return False
        region = tuple(
            slice(i * size + axis.start, i * size + axis.stop)
            for i, size, axis in zip(index, self.stored_chunk, part, strict=True)
        )
        try:
            out[...] = self._general[region]
        except (OSError, MemoryError, StoreError):
            raise
        except Exception as error:  # Each codec has its own exceptions.
            raise ValueError(str(error)) from error
        return True

    def _check_sizes(self) -> None:
        if len(self.shape) > _MOST_AXES or math.prod(max(1, n) for n in self.shape) >= 2**60:
            raise broken(self.objects, f"its shape {self.shape} is too large")
        if 0 in self.read_unit + self.stored_chunk:  # Old writers gave an empty array empty chunks.
            self.read_unit = self.stored_chunk = (1,) * len(self.shape)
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


def root_of(place: Objects) -> ZarrNode:
    return require_node(unzipped(place))


def array_at(node: ZarrNode) -> ZarrArray:
    return ZarrArray(node, complete=state_of(node) == "finished")


def _accepts(given: Any) -> bool:
    return isinstance(given, Objects | zarr.Array | zarr.Group | Store)


def _open(given: Any, name: str | None, allow_incomplete: bool) -> ZarrArray:
    root = root_of(given if isinstance(given, Objects) else objects_of(given))
    # The root comes first, because a job that has only just begun has no arrays yet.
    if manifest := manifest_of(root):
        _check_finished(root, manifest.state, allow_incomplete)
    if level := find_level(root, name):
        # The group's attributes describe all the levels, so they do not fit a copy of one.
        image = ZarrArray(level.node, complete=False, membership=Membership("image", {}))
        image.dims, image.spacing = level.dims or image.dims, level.spacing
        return image
    node = pick_array(root, name)
    state = state_of(node)
    _check_finished(node, state, allow_incomplete)
    membership = Membership(node.objects.own_key, root.attributes)
    return ZarrArray(node, state == "finished", None if root.is_array else membership)


def _check_finished(node: ZarrNode, state: str | None, allow_incomplete: bool) -> None:
    if state == "replacing":
        raise RefusedError(
            f"{node.objects.name} is being replaced; if that was cut short, `distlin verify "
            "--repair` completes it"
        )
    if state == "clearing" or (state == "unfinished" and not allow_incomplete):
        raise RefusedError(
            f"{node.objects.name} is unfinished; run its job again with resume, or open it with "
            "allow_incomplete=True"
        )


def _describe(place: Objects) -> dict[str, Json]:
    arrays = (root := root_of(place)).arrays() | image_levels(root)
    return {name: _description(node) for name, node in arrays.items()}


def _description(node: ZarrNode) -> Json:
    try:
        array = ZarrArray(node, complete=False)
    except UnsupportedError as error:
        document = node.document
        dtype = str(extension_name(document.get("data_type", document.get("dtype"))))
        return unsupported(document.get("shape"), dtype, node.dims, error)
    return description(array, array.read_unit)


OPENER = Opener(_accepts, _open, _describe)
