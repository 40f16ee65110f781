"""From a path, a URL or a `zarr.Array` to the objects that are there."""

import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import zarr
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from distlin._io.errors import RefusedError
from distlin._io.places.containers import InZarrStore, ZipFile, Zipped
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, WritableObjects
from distlin._io.places.remote import Remote

Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

_URL = re.compile(r"[a-z][a-z0-9+.-]+://")


def locate(location: Location, options: Options, argument: str) -> WritableObjects:
    if not isinstance(location, str | os.PathLike):
        kind = type(location).__name__
        raise TypeError(f"{argument} is of type {kind}, but needs to be a path or a URL")
    text = os.fsdecode(location)
    if not text or "\0" in text:
        raise ValueError(f"{argument} is {text!r}, but needs to be a path or a URL")
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    elif _URL.match(text):
        return Remote.at(text, options or {})
    text = os.path.expanduser(text) if text.startswith("~/") else text
    # Dropping ".." by its text would be wrong after a link.
    return Folder(os.path.realpath(text) if ".." in text.split(os.sep) else os.path.abspath(text))


def unzipped(place: Objects) -> Objects:
    """The store inside the place if that is a zip file, and otherwise the place itself."""
    if not isinstance(place, Folder) or not os.path.isfile(place.path):
        return place
    archive = Zipped(ZipFile(place.path))
    try:
        tops = {entry.key.split("/")[0] for entry in archive.entries()}
    except zipfile.BadZipFile as error:
        raise RefusedError(
            f"{place.name} is a file, but needs to be a Zarr folder, a whole zip file of one, or "
            "a .npy file"
        ) from error
    # `zip -r` puts the store's own folder at the top.
    return archive.child(*tops) if len(tops) == 1 and archive.size(*tops) is None else archive


def objects_of(array: zarr.Array[Any]) -> Objects:
    store = array.store
    if isinstance(store, LocalStore):
        return Folder(os.path.abspath(store.root / array.path))
    if isinstance(store, ZipStore) and store.read_only:
        return Zipped(ZipFile(os.path.abspath(store.path)), array.path)
    if isinstance(store, FsspecStore):
        filesystem = getattr(store.fs, "sync_fs", store.fs)
        if "file" in filesystem.protocol:
            return Folder(os.path.abspath(os.path.join(store.path, array.path)))
        options = {**filesystem.storage_options, "asynchronous": False}
        return Remote.at(filesystem.unstrip_protocol(store.path), options).child(array.path)
    return InZarrStore(store, array.path)


def footprint(objects: Objects) -> Objects:
    """The place that a write must stay clear of, to leave these objects alone."""
    if isinstance(objects, Zipped):
        return Folder(objects.file.path)
    if isinstance(objects, InZarrStore) and isinstance(objects.store, WrapperStore):
        inner = zarr.open_array(objects.store._store, path=objects.prefix, mode="r")
        return footprint(objects_of(inner))
    return objects
