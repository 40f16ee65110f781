"""The table of writers, and the move of a finished file into the target's place."""

import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, cast

import dask

from distlin._io.errors import RefusedError, reported
from distlin._io.exports.contents import Contents
from distlin._io.exports.geotiff import GeoTiffWriter
from distlin._io.exports.netcdf import NetcdfWriter
from distlin._io.exports.nifti import NiftiWriter
from distlin._io.exports.ome import OmeWriter
from distlin._io.fingerprint import digest, sample
from distlin._io.nodes import METADATA, find_node, require_node
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, WritableObjects
from distlin._io.places.remote import Remote
from distlin._io.places.web import Web
from distlin._io.target.lease import WriteLease, root_bytes, zarr_keys
from distlin._io.target.manifest import job_of


class Writer(Protocol):
    """Its constructor refuses contents that do not fit the format, and reads no values."""

    def write(self, path: Path) -> None:
        """It may put scratch files beside `path`. That folder is deleted afterwards."""


WRITERS: dict[str, Callable[[Contents], Writer]] = {
    **dict.fromkeys((".tif", ".tiff"), GeoTiffWriter),
    **dict.fromkeys((".nc", ".nc4"), NetcdfWriter),
    **dict.fromkeys((".nii", ".nii.gz"), NiftiWriter),
    ".ome.zarr": OmeWriter,
}
# GDAL would apply the statistics, overviews and mask of the old file to the new one.
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_HEAD_BYTES = 2**24


def suffix_of(target: Objects) -> str | None:
    return next(filter(target.name.lower().endswith, WRITERS), None)


def check_replaceable(target: WritableObjects, overwrite: bool) -> bool:
    """Whether the target exists. Raises if it does, and may not be replaced."""
    if isinstance(target, Web):
        raise RefusedError(f"cannot write {target.name}, as a web server can only be read")
    with reported(f"read {target.name}", RefusedError):
        is_file = os.path.isfile(target.path) if isinstance(target, Folder) else target.has("")
        keys = set() if is_file else {entry.key for entry in target.entries()}
        if keys and (find_node(target) is None or keys - set(zarr_keys(target))):
            raise RefusedError(
                f"{target.name} already exists and is a folder with files that are not of Zarr, so "
                "neither resume nor overwrite will touch it; write somewhere else"
            )
    if (is_file or keys) and not overwrite:
        raise RefusedError(f"{target.name} already exists; use overwrite to replace it")
    return bool(is_file or keys)


def has_mark(target: Objects, mark: str) -> bool:
    """Whether the file's header holds this text. Only a gzipped NIfTI's header is compressed."""
    key = _header_key(target)
    with reported(f"read {target.name}", RefusedError), suppress(zlib.error):
        head = target.size(key) and target.get(key, 0, _HEAD_BYTES)
        if head and suffix_of(target) == ".nii.gz":
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        return mark.encode() in (head or b"")
    return False


def version_of(target: Objects) -> str | None:
    """Text that changes if the file is written again. None if there is no file."""
    with reported(f"read {target.name}", RefusedError):
        stat = target.stat(key := _header_key(target))
        return stat and f"{stat.revision} {sample(target, [key])}"


def is_half_uploaded(target: Objects) -> bool:
    job = (root := find_node(target)) and job_of(root)
    return bool(job and job.state == "clearing")


def _header_key(target: Objects) -> str:
    return METADATA if suffix_of(target) == ".ome.zarr" else ""


def publish(writer: Writer, target: WritableObjects, overwrite: bool) -> None:
    real = Path(os.path.realpath(target.path)) if isinstance(target, Folder) else None
    prefix = f".distlin-{digest(target.name)[:12]}-"
    with reported(f"write {target.name}"):
        if real:
            real.parent.mkdir(parents=True, exist_ok=True)
        folder = real.parent if real else dask.config.get("temporary-directory", None)
        with tempfile.TemporaryDirectory(".partial", prefix, folder) as scratch:
            writer.write(path := Path(scratch, f"new{suffix_of(target)}"))
            is_there = check_replaceable(target, overwrite)
            if real:
                _move(path, real, is_there)
            else:
                _upload(path, target)
        for left in Path(scratch).parent.glob(f"{prefix}*.partial"):  # Killed exports leave these.
            shutil.rmtree(left, ignore_errors=True)


def _move(new: Path, target: Path, is_there: bool) -> None:
    Folder(str(new.parent)).flush(str(path) for path in (new, *new.rglob("*")))
    if target.is_dir() or (is_there and new.is_dir()):
        target.rename(new.with_name("old"))
    for suffix in _SIDECARS if is_there else ():
        Path(f"{target}{suffix}").unlink(missing_ok=True)
    os.replace(new, target)
    Folder(str(target.parent)).flush([target.name])


def _upload(new: Path, target: WritableObjects) -> None:
    """The root's metadata goes last, so that a half-uploaded OME-Zarr does not open."""
    lease = WriteLease(target, uuid.uuid4().hex)
    if new.is_file():
        remove_store(target)
        cast(Remote, target).upload(str(new))
        return
    lease.clear(root_bytes(target))
    for key in (entry.key for entry in Folder(str(new)).entries() if entry.key != METADATA):
        lease.put({key: [(new / key).read_bytes()]})
    lease.replace_root(require_node(Folder(str(new))).document)


def remove_store(place: WritableObjects) -> None:
    """It is first marked as being cleared, so a kill leaves nothing that passes for a store."""
    if find_node(place):
        (lease := WriteLease(place, uuid.uuid4().hex)).clear(root_bytes(place))
        lease.delete([METADATA])
        if isinstance(place, Folder):
            with suppress(OSError):  # It holds files of the user's.
                os.rmdir(place.path)
