"""Inputs that Dask or xarray reads: their arrays, and the stores and files behind those."""

import functools
import gc
import os
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import zarr
from dask.array.core import getter, getter_inline, getter_nofancy, load_store_chunk
from dask.blockwise import Blockwise
from dask.highlevelgraph import Layer
from dask.layers import ArraySliceDep
from dask.task_spec import DataNode, TaskRef
from fsspec.spec import AbstractFileSystem
from zarr.storage import MemoryStore

from distlin._arrays.layers import Operand
from distlin._core.dtypes import DType
from distlin._core.errors import StoreError
from distlin._io.fingerprint import Fingerprint, file_fingerprint
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._io.places.containers import InZarrStore
from distlin._io.places.folder import Folder
from distlin._io.places.locate import footprint, locate, objects_of
from distlin._io.places.objects import Objects
from distlin._io.sources.openers import open_source

_CONTAINERS = (dict, list, tuple, set, frozenset, functools.partial, types.MethodType)


@dataclass(frozen=True, eq=False)
class ForeignStore:
    """A Zarr array or a file that Dask or xarray reads."""

    place: Objects
    is_file: bool

    @property
    def name(self) -> str:
        return self.place.name

    @property
    def key(self) -> tuple[str, int]:
        """Equal for two that are the same input. All stores in memory have one name."""
        return self.name, id(self.place.store) if isinstance(self.place, InZarrStore) else 0

    def fingerprint(self) -> Fingerprint | None:
        """None if it cannot be had, or only by fetching all the data."""
        place = self.place
        if type(place) is InZarrStore and not isinstance(place.store, MemoryStore):
            return None
        with suppress(StoreError):  # The other library may read what distlin cannot.
            if self.is_file:
                return file_fingerprint(place)
            return open_source(place, allow_incomplete=True).fingerprint()
        return None


@dataclass(frozen=True, eq=False)
class ForeignArray:
    """What `da.from_array`, `da.from_zarr` or xarray slices. A block's task can slice it too.

    Attributes:
        read_unit: The largest of its blocks, which stands in for its stored chunks.
        stores: Those that it is seen to hold.
    """

    read: Callable[[Region], Any]
    shape: Shape
    dtype: DType
    read_unit: Shape
    name: str
    stores: tuple[ForeignStore, ...]
    is_plain_zarr: bool
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def scratch_bytes(self, region: Region) -> int:
        return 0

    def fingerprint(self) -> Fingerprint:
        """A wrapper may select and decode, so its store's chunks prove nothing of its values."""
        taken = (self.stores and self.stores[0].fingerprint()) or Fingerprint("", "", (), "")
        return taken if self.is_plain_zarr else replace(taken, chunks=None)


def as_foreign_array(
    layer: Layer, own: Operand, layers: Mapping[Any, Layer]
) -> ForeignArray | None:
    task: Any = getattr(layer, "task", None)
    if not (
        isinstance(layer, Blockwise)
        and task.func in (getter, getter_inline, getter_nofancy)
        and [type(regions) for regions in layer.io_deps.values()] == [ArraySliceDep]
        and [axes is None for _, axes in layer.indices] == [True, False]
        and own.dtype.kind in "biufcmM"
    ):
        return None
    array: Any = layer.indices[0][0]
    if isinstance(array, TaskRef | str):
        key = array.key if isinstance(array, TaskRef) else array
        array = layers[key].get(key) if key in layers else None
    array = array.value if isinstance(array, DataNode) else array
    if getattr(array, "shape", None) != own.shape:
        return None
    stores = tuple(stores_within([array])[1])
    name = stores[0].name if stores else f"<{type(array).__name__}>"
    read = functools.partial(task.func, array, **task.kwargs)
    read_unit = tuple(max(1, *sizes) for sizes in own.chunks)
    is_plain = type(array) is zarr.Array and not stores[0].is_file
    return ForeignArray(read, own.shape, own.dtype, read_unit, name, stores, is_plain)


def stores_in_layer(layer: Layer) -> tuple[list[OpenedArray], list[ForeignStore]]:
    if not isinstance(layer, Blockwise):
        return stores_within(layer.values())
    opened, foreign = stores_within([layer.task, layer.indices])
    is_target = getattr(layer.task, "func", None) is load_store_chunk  # as in `da.store`
    return opened, [] if is_target else foreign


def stores_within(roots: Iterable[Any]) -> tuple[list[OpenedArray], list[ForeignStore]]:
    """The arrays from `dl.open` that these objects refer to, and those of other libraries.

    Dask and xarray bury an array at varying depths in their wrappers, so this follows references
    through containers and through those two libraries' objects, and nothing else. It can miss a
    store, so it serves refusals and messages, and proves nothing.
    """
    opened, foreign = [], []
    managers = sys.modules.get("xarray.backends.file_manager")
    pending, seen = list(roots), {}
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | slice | da.Array) or id(item) in seen:
            continue
        seen[id(item)] = item  # Holding it keeps its id from being reused.
        if isinstance(item, OpenedArray):
            opened.append(item)
        elif isinstance(item, zarr.Array):
            place = footprint(objects_of(item))
            is_archive = isinstance(place, Folder) and os.path.isfile(place.path)
            foreign.append(ForeignStore(place, is_archive))
        elif managers and isinstance(item, managers.FileManager):
            # Not followed further, since it refers to a cache of every file that xarray has open.
            if file := _place_of_file(next(iter(getattr(item, "_args", ())), None)):
                foreign.append(ForeignStore(file, is_file=True))
        elif isinstance(item, _CONTAINERS) or _is_wrapper(item.__class__):
            pending.extend(gc.get_referents(item))
    return opened, foreign


def _place_of_file(file: Any) -> Objects | None:
    """From a path, or an open file of Python's or fsspec's. A URL may be a service, not a file."""
    if isinstance(filesystem := getattr(file, "fs", None), AbstractFileSystem):
        with suppress(StoreError):
            url = filesystem.unstrip_protocol(file.path)
            return locate(url, filesystem.storage_options, "a file")
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    if isinstance(path, str | os.PathLike) and os.path.isfile(path):
        return Folder(os.path.abspath(path))
    return None


@functools.cache
def _is_wrapper(kind: type) -> bool:
    """xarray's back ends in other packages count too, as they derive from its classes."""
    libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return not libraries.isdisjoint(("dask", "xarray")) and not issubclass(kind, type)
