"""Zarr arrays of format 2 or 3, in a folder, a zip file, behind a URL or in a `zarr.Array`."""

import json
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import zarr

from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Chain, Json, as_bytes, read_exactly
from distlin._io.errors import DamagedError, RefusedError, reported, retried
from distlin._io.fingerprint import Fingerprint, digest, fingerprint, sample
from distlin._io.grid import Region, Shape
from distlin._io.limits import check_fits
from distlin._io.manifest import manifest_of, state_of
from distlin._io.nodes import (
    METADATA_NAMES,
    Node,
    broken,
    coordinate_names,
    find_node,
    pick_array,
    require_node,
)
from distlin._io.places.locate import footprint, objects_of, unzipped
from distlin._io.places.objects import Objects, is_partial
from distlin._io.sources.source import Membership, Opener, description, gone, replaced

_MOST_AXES = 32  # as in many of NumPy's functions
_SHARD_INDEX_ENTRY_BYTES = 16


class ZarrArray:
    """A `Source`.

    Attributes:
        grain: The smallest piece that can be decoded: a chunk, inside a shard if there are shards.
        stored_chunk: The piece that one object holds.
        complete: Whether every chunk was written, so that a missing one is damage.
    """

    def __init__(self, node: Node, complete: bool, membership: Membership | None = None) -> None:
        self.node, self.objects, self.complete = node, node.objects, complete
        self.name, self.dims, self.membership = node.objects.name, node.dims, membership
        document = node.document
        if "pickle" in json.dumps(
            [document.get(key) for key in ("codecs", "compressor", "filters")]
        ):
            raise RefusedError(f"{self.objects.name} uses the pickle codec, which could run code")
        try:
            _check_chunk_shape(document)
            self._general = zarr.Array.from_dict(self.objects.for_zarr(), dict(document))
            self.shape: Shape = tuple(self._general.shape)
            self.grain: Shape = tuple(self._general.chunks)
            self.stored_chunk: Shape = tuple(self._general.shards or self.grain)
            stored = np.dtype(self._general.dtype)
            self._chain = (
                Chain.from_v3(document["codecs"], len(self.shape))
                if document["zarr_format"] == 3
                else Chain.from_v2(document, stored)
            )
        except Warning:
            raise
        except Exception as error:  # zarr-python has no one exception for bad metadata.
            raise broken(self.objects, f"{type(error).__name__}: {error}") from error
        self.dtype = stored if stored.isnative else stored.newbyteorder()
        if self.dtype.kind not in "biufc":
            self._chain = None
        self.attributes = self._cf_attributes()
        self._check_sizes()

    @property
    def fill_value(self) -> Any:
        return self._general.fill_value

    def key(self, index: Shape) -> str:
        return self._general.metadata.encode_chunk_key(index)

    def read(self, region: Region) -> Array:
        out = np.empty(grid.extent(region), self.dtype)
        gaps = False
        for index, in_chunk, in_out in grid.pieces(region, self.stored_chunk):
            piece = grid.view(out, in_out)
            if not self.read_chunk(index, in_chunk, piece):
                piece[...] = 0 if self.fill_value is None else self.fill_value
                gaps = True
        if gaps:  # They also appear where the store is gone, or was never on this machine.
            self.check_metadata()
        return out

    def read_chunk(self, index: Shape, part: Region, out: Array) -> bool:
        """Fills `out` with part of a stored chunk. False if the chunk was never written."""
        key = self.key(index)
        read = self._read_directly if self._chain else partial(self._read_with_zarr, index)
        try:
            found = retried(partial(read, key, part, out), f"read chunk {key} of {self.name}")
        except ValueError as error:
            raise DamagedError(f"{self.name}: chunk {key} is damaged: {error}") from error
        if not found and self.complete:
            raise DamagedError(f"{self.name}: chunk {key} is missing")
        return found

    def scratch_bytes(self, entries: int) -> int:
        chunk = math.prod(self.grain)
        if self._chain is None:
            return 2 * max(chunk, min(entries, math.prod(self.stored_chunk))) * self.dtype.itemsize
        copies = bool(self._chain.compressor) + (chunk > entries and not self._chain.is_seekable)
        return copies * chunk * self.dtype.itemsize

    def check_metadata(self) -> None:
        node = find_node(self.objects)
        if node is None:
            raise gone(self.name)
        if digest(node.document) != digest(self.node.document):
            raise replaced(self.name)

    def fingerprint(self) -> Fingerprint:
        with reported(f"list {self.name}"):
            chunks = (
                entry
                for entry in self.objects.entries()
                if entry.key[:1] in "c0123456789"
                and entry.key not in METADATA_NAMES
                and not is_partial(entry.key)
            )
            return fingerprint(self.objects, self.node.document, chunks)

    def sample(self, keys: Iterable[str]) -> str:
        return sample(self.objects, keys)

    def footprint(self) -> Objects:
        return footprint(self.objects)

    def coordinates(self) -> "dict[str, ZarrArray]":
        above = self.objects.parent()
        group = find_node(above) if self.dims and above else None
        if group is None or group.is_array:
            return {}
        arrays = group.arrays()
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

    def _read_directly(self, key: str, part: Region, out: Array) -> bool:
        chain = self._chain
        assert chain is not None
        if (file := self.objects.open(key)) is None:
            return False
        # From here on, axes are in the stored order.
        shape = tuple(self.stored_chunk[axis] for axis in chain.order)
        part, out = tuple(part[axis] for axis in chain.order), out.transpose(chain.order)
        offset = grid.contiguous_offset(part, shape)
        with file:
            if out.flags.c_contiguous and out.shape == shape:
                chain.decode(file, as_bytes(out))
            elif out.flags.c_contiguous and chain.is_seekable and offset is not None:
                if file.seek(0, 2) != math.prod(shape) * out.itemsize:
                    raise ValueError("it has the wrong size")
                file.seek(offset * out.itemsize)
                read_exactly(file, as_bytes(out))
            else:
                chunk = np.empty(shape, self.dtype)
                chain.decode(file, as_bytes(chunk))
                out[...] = chunk[part]
        if chain.swaps_bytes:
            out.byteswap(inplace=True)
        return True

    def _read_with_zarr(self, index: Shape, key: str, part: Region, out: Array) -> bool:
        if self.objects.size(key) is None:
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
        if 0 in (*self.grain, *self.stored_chunk):  # Old writers gave an empty array empty chunks.
            self.grain = self.stored_chunk = (1,) * len(self.shape)
        index = _SHARD_INDEX_ENTRY_BYTES * math.prod(grid.counts(self.stored_chunk, self.grain))
        check_fits(
            max(index, math.prod(self.grain) * self.dtype.itemsize),
            f"one stored chunk of {self.name}",
            "write the store again with smaller chunks",
        )


def _check_chunk_shape(document: Json) -> None:
    """Some versions of zarr-python guess at an empty chunk, and others accept it."""
    shape = document["shape"]
    is_v2 = document["zarr_format"] == 2
    chunks = document["chunks"] if is_v2 else document["chunk_grid"]["configuration"]["chunk_shape"]
    if len(chunks) != len(shape) or (0 in chunks and 0 not in shape):
        raise ValueError(f"chunks of {chunks} do not fit the shape {shape}")


def root_of(place: Objects) -> Node:
    return require_node(unzipped(place))


def array_at(node: Node) -> ZarrArray:
    return ZarrArray(node, complete=state_of(node) == "finished")


def _accepts(given: Any) -> bool:
    return isinstance(given, Objects | zarr.Array)


def _open(given: Any, name: str | None, allow_incomplete: bool) -> ZarrArray:
    root = root_of(objects_of(given) if isinstance(given, zarr.Array) else given)
    # The root comes first, because a job that has only just begun has no arrays yet.
    if manifest := manifest_of(root):
        _check_finished(root, manifest.state, allow_incomplete)
    node = pick_array(root, name)
    state = state_of(node)
    _check_finished(node, state, allow_incomplete)
    membership = Membership(node.objects.name.rpartition("/")[2], root.attributes)
    return ZarrArray(node, state == "finished", None if root.is_array else membership)


def _check_finished(node: Node, state: str | None, allow_incomplete: bool) -> None:
    if state == "clearing" or (state == "unfinished" and not allow_incomplete):
        raise RefusedError(
            f"{node.objects.name} is unfinished; run its job again with resume, or open it with "
            "allow_incomplete=True"
        )


def _describe(place: Objects) -> dict[str, Json]:
    arrays = {name: ZarrArray(node, False) for name, node in root_of(place).arrays().items()}
    return {name: description(array, array.grain) for name, array in arrays.items()}


OPENER = Opener(_accepts, _open, _describe)
