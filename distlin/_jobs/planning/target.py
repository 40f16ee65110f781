"""What a job may do with its target: create it, replace it, or carry on in it."""

import os
import tempfile
import unicodedata
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distlin._io.errors import RefusedError
from distlin._io.exports.formats import WRITERS
from distlin._io.nodes import METADATA
from distlin._io.opened import OpenedArray
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, WritableObjects, is_partial
from distlin._io.places.remote import Remote
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.zarr.array import ZarrArray
from distlin._io.target.lease import already_exists
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.identifying import Identity

Action = Literal["create", "replace", "resume"]
Resume = bool | Literal["unchecked"]

_BUCKETS = ("s3", "s3a", "gs", "gcs", "abfs", "az")
_FILE_SUFFIXES = tuple({".zip", ".npy", ".h5", ".hdf5", *WRITERS} - {".ome.zarr"})


@dataclass(frozen=True, kw_only=True)
class WriteMode:
    """What the caller allows if the target exists, as in `store`."""

    resume: Resume = False
    overwrite: bool = False
    update: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.resume, str) and self.resume != "unchecked":
            raise ValueError(
                f"store: resume is {self.resume!r}, but needs to be True, False or 'unchecked'"
            )
        if self.overwrite and self.carries_on:
            other = "resume" if self.resume else "update"
            raise ValueError(f"store: {other} and overwrite are both set, but exclude each other")

    @property
    def carries_on(self) -> bool:
        return bool(self.resume or self.update)


def check_apart(target: WritableObjects, inputs: Iterable[Objects]) -> None:
    if place := next(filter(target.overlaps, inputs), None):
        raise RefusedError(
            f"the target {target.name} is, holds or lies inside the input {place.name}; "
            "write somewhere else"
        )


def may_read_anything(graph: JobGraph, identity: Identity) -> bool:
    """Whether the job could reach its target in a way that its inputs' places do not show."""
    sources = [source for source, _ in identity.fingerprints.values()]
    return bool(graph.opaque_steps) or not all(
        isinstance(source, OpenedArray)
        and not isinstance(source.stored, Sliced)
        and not (
            isinstance(source.stored, ZarrArray) and _may_lead_elsewhere(source.stored.objects)
        )
        for source in sources
    )


def _may_lead_elsewhere(place: Objects) -> bool:
    if isinstance(place, Folder):
        return place.has_links()
    # A server, or a file system on top of others, decides for itself where each object comes from.
    is_bucket = isinstance(place, Remote) and place.name.partition(":")[0] in _BUCKETS
    return not is_bucket


def choose_action(target: WritableObjects, mode: WriteMode) -> Action:
    if any(target.stats([METADATA, ".zarray", ".zgroup"])):
        if mode.carries_on or mode.overwrite:
            return "resume" if mode.carries_on else "replace"
        raise already_exists(target)
    if target.name.lower().endswith(_FILE_SUFFIXES):
        raise RefusedError(f"the target {target.name} needs to be a Zarr folder, not a file")
    is_file = isinstance(target, Folder) and os.path.lexists(target.path)
    is_file = is_file and not os.path.isdir(target.name)
    # A job that was killed at its very start leaves at most a temporary file.
    if is_file or not all(is_partial(entry.key) for entry in target.entries()):
        raise RefusedError(
            f"{target.name} already exists and is not a Zarr store, so neither resume nor "
            "overwrite will touch it; write somewhere else"
        )
    return "create"


def check_case_of_names(target: WritableObjects, names: Iterable[str]) -> None:
    """macOS and Windows would put two arrays whose names differ only in case in one folder."""
    folded: dict[str, str] = {}
    for name in (METADATA, *names):
        other = folded.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
        if other != name and isinstance(target, Folder) and _ignores_case(Path(target.path)):
            raise RefusedError(
                f"the names {other!r} and {name!r} differ only in case or in how an accent is "
                f"spelled, which the file system of {target.name} ignores; rename one of them"
            )


def _ignores_case(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    with tempfile.NamedTemporaryFile(suffix=f"{uuid.uuid4().hex}.partial", dir=existing) as file:
        return os.path.exists(file.name.removesuffix("partial") + "PARTIAL")
