"""From a path, a URL or a `zarr.Array` to the objects that are there."""

import os
import re
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import fsspec
import zarr
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import make_path_posix
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

from distlin._core.errors import to_install
from distlin._io.errors import RefusedError
from distlin._io.places.containers import InObstore, InZarrStore, ZipFile, Zipped
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, WritableObjects
from distlin._io.places.remote import Remote
from distlin._io.places.requests import public, request_once
from distlin._io.places.web import Web

Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

_S3_CONNECTIONS = 256  # All threads of a process share them, and the default is 10.
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)(://|::|:/)", re.IGNORECASE)
_FILE_URL = re.compile(r"(^|::)file:(?://(?:localhost(?=/))?|(?=/))(.*)", re.IGNORECASE | re.DOTALL)


def locate(location: Location, options: Options, argument: str) -> WritableObjects:
    """`argument` names the location in the message about a bad one."""
    if not isinstance(location, str | os.PathLike):
        kind = type(location).__name__
        raise TypeError(f"{argument} is of type {kind}, but needs to be a path or a URL")
    text = os.fsdecode(location)
    if not text or "\0" in text:
        raise ValueError(f"{argument} is {public(text, text)!r}, but needs to be a path or a URL")
    # fsspec neither decodes a file URL, nor knows that its host may be "localhost".
    if local := _FILE_URL.match(text):
        return _folder(make_path_posix(unquote(local[2])))  # On Windows, /C:/a means C:/a.
    scheme = _SCHEME.match(text)
    if scheme and (scheme[2] == "://" or scheme[1] in fsspec.available_protocols()):
        url = scheme[0].lower() + text[scheme.end() :]
        return _at_url(_FILE_URL.sub(lambda found: f"::file://{unquote(found[2])}", url), options)
    return _folder(text)


def unzipped(place: Objects) -> Objects:
    """The store inside the place if that is a zip file, and otherwise the place itself."""
    if not isinstance(place, Folder) or not os.path.isfile(place.path):
        return place
    archive = Zipped(ZipFile(place.path))
    try:
        tops = {entry.key.split("/")[0] for entry in archive.entries()}
    except zipfile.BadZipFile as error:
        raise RefusedError(
            f"{place.name} is a file, but needs to be a Zarr folder or a whole zip file of one; "
            "only an input may also be a NetCDF, HDF5, TIFF, NIfTI or .npy file"
        ) from error
    # `zip -r` puts the store's own folder at the top.
    return archive.child(*tops) if len(tops) == 1 and archive.size(*tops) is None else archive


def objects_of(given: zarr.Array[Any] | zarr.Group | Store) -> Objects:
    return _in_store(given, "") if isinstance(given, Store) else _in_store(given.store, given.path)


def footprint(objects: Objects) -> Objects:
    """The place that a write must stay clear of, to leave these objects alone."""
    if isinstance(objects, Zipped):
        return Folder(objects.file.path)
    if isinstance(objects, Remote):
        options = objects.filesystem.storage_options
        if isinstance(archive := options.get("fo"), str):  # as in zip://inner::s3://bucket/a.zip
            if (protocol := options.get("target_protocol")) and "://" not in archive:
                archive = f"{protocol}://{archive}"
            return footprint(locate(archive, options.get("target_options"), "an archive"))
    if not isinstance(objects, InZarrStore):
        return objects
    store = objects.store
    if isinstance(store, ZipStore):
        return Folder(os.path.abspath(store.path))
    if isinstance(store, ObjectStore):
        return _obstore_folder(store.store, objects.prefix) or objects
    # Reads still go through a wrapper, since it may change the bytes.
    held = (getattr(store, "_store", None), *vars(store).values())
    wrapped = next((value for value in held if isinstance(value, Store)), None)
    return objects if wrapped is None else footprint(_in_store(wrapped, objects.prefix))


def _folder(path: str) -> Folder:
    path = os.path.expanduser(path) if path.startswith("~/") else path
    # Dropping ".." by its text would be wrong after a link.
    return Folder(os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path))


def _at_url(url: str, options: Options) -> WritableObjects:
    try:
        return _in_filesystem(*request_once(partial(fsspec.url_to_fs, url, **options or {}), url))
    except OSError as error:
        extra = re.search(r"\b(s3|http)[as]?://", url) if "ImportError" in str(error) else None
        advice = f"; {to_install(extra[1])}" if extra else ""
        raise RefusedError(f"cannot reach {public(url, url)}: {error}{advice}") from error


def _in_filesystem(filesystem: Any, path: str) -> WritableObjects:
    """Unwraps fsspec's file system, as a cache around it would hide later changes."""
    while True:
        if isinstance(filesystem, CachingFileSystem):
            filesystem = filesystem.fs
        elif isinstance(filesystem, DirFileSystem):
            filesystem, path = filesystem.fs, filesystem._join(path.lstrip("/"))
        elif hasattr(filesystem, "sync_fs"):
            filesystem = filesystem.sync_fs
        else:
            break
    path = filesystem._strip_protocol(path)
    protocols = filesystem.protocol
    if {"file", "local"} & ({protocols} if isinstance(protocols, str) else set(protocols)):
        return _folder(path)
    if filesystem.async_impl:  # zarr-python's instance belongs to its own event loop.
        options = {**filesystem.storage_options, "asynchronous": False, "use_listings_cache": False}
        if "s3" in protocols:
            settings = {"max_pool_connections": _S3_CONNECTIONS, **filesystem.config_kwargs}
            # With more concurrency, s3fs asks for an object's size before each read.
            options = {"max_concurrency": 1, **options, "config_kwargs": settings}
        filesystem = type(filesystem)(*filesystem.storage_args, **options)
    filesystem.dircache.use_listings_cache = False
    if path.startswith(("http://", "https://")):
        path, mark, query = path.partition("?")
        return Web(filesystem, path.rstrip("/"), mark + query)
    return Remote(filesystem, path.rstrip("/"))


def _in_store(store: Store, path: str) -> Objects:
    if isinstance(store, LocalStore):
        return _folder(str(store.root / path))
    if isinstance(store, ZipStore) and store.read_only:
        return Zipped(ZipFile(os.path.abspath(store.path)), path)
    if isinstance(store, FsspecStore):
        return _in_filesystem(store.fs, store.path).child(path)
    return InObstore(store, path) if isinstance(store, ObjectStore) else InZarrStore(store, path)


def _obstore_folder(store: Any, path: str) -> Folder | None:
    """Tells obstore's class by its name, because that package need not be installed."""
    if type(store).__name__ != "LocalStore":
        return None
    return _folder(os.path.join(store.prefix or os.sep, path))
