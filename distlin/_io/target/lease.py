"""The right to write a target. Only the run that the job record names has it."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from distlin._core.errors import StoreError
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported, retried
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.nodes import METADATA, METADATA_NAMES, encode_json, find_node
from distlin._io.places.objects import Objects, Parts, WritableObjects, is_partial
from distlin._io.target.manifest import ATTRIBUTE, JobManifest

# Matches just before the key of a chunk, or of what distlin keeps beside the chunks.
_ARRAY_OBJECT = re.compile(
    r"(?:^|/)(?=(c([./]\d+)*|\d+([./]\d+)*|(failed|digests)/(block|region)[-.\da-fox]*)$)"
)
_DELETES_PER_CHECK = 1000


@dataclass(frozen=True)
class WriteLease:
    """`run` and `job` are as in the record."""

    objects: WritableObjects
    run: str
    job: str | None = None

    def check(self) -> None:
        """Raises unless this process sees the very store that this run took."""
        root = self.objects.get(METADATA)
        if root is None or self.run.encode() not in root:
            seen = "no store" if root is None else "a store that another run has"
            raise StoreError(
                f"this process sees {seen} at {self.objects.name}; either another job took the "
                "target over, or it is not on storage that the client and all workers share"
            )

    def put(self, objects: Mapping[str, Parts]) -> None:
        """Writes whole objects. It is safe to repeat."""
        if objects:
            action = f"write {list(objects)[-1]} in {self.objects.name}"
            retried(partial(self._put_once, objects), action)

    def _put_once(self, objects: Mapping[str, Parts]) -> None:
        self.objects.put(objects, self.check)
        # Another job may have replaced the store during the write, and would take these chunks for
        # its own, so they are removed. A later run of the same job can use them.
        if self.job and self.job.encode() not in (self.objects.get(METADATA) or b""):
            self.objects.delete(objects)
            self.check()

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETES_PER_CHECK):
            self.check()
            self.objects.delete(keys[start : start + _DELETES_PER_CHECK])

    def create(self, root: Json) -> None:
        with reported(f"create {self.objects.name}", RefusedError):
            try:
                self.objects.create(METADATA, encode_json(root))
            except FileExistsError as error:
                raise already_exists(self.objects) from error

    def replace_root(self, root: Json) -> None:
        with reported(f"write {METADATA} in {self.objects.name}"):
            self.objects.put({METADATA: [_encode_root(root)]}, self.check, durable=True)

    def take_over(self, root: Json, seen: bytes | None) -> None:
        """Replaces the root's metadata, provided that it is still what was `seen`."""
        with reported(f"write {METADATA} in {self.objects.name}", RefusedError):
            write_if_unchanged(self.objects, root, seen)

    def clear(self, seen: bytes | None) -> None:
        """Deletes the store, but for a root in the state "clearing" and files not of Zarr."""
        group = {"zarr_format": 3, "node_type": "group"}
        self.take_over(with_manifest(group, JobManifest("clearing", self.run)), seen)
        with reported(f"clear {self.objects.name}"):
            self.objects.remove_links()
            # A write that another run began may land after a listing.
            while keys := [key for key in zarr_keys(self.objects) if key != METADATA]:
                self.delete(keys)
            self.objects.remove_empty_folders()


def write_if_unchanged(objects: WritableObjects, root: Json, seen: bytes | None) -> None:
    def check_unchanged() -> None:
        if root_bytes(objects) != seen:
            raise RefusedError(f"another job has just changed {objects.name}; try again")

    objects.put({METADATA: [_encode_root(root)]}, check_unchanged, durable=True)


def with_manifest(root: Json, manifest: JobManifest) -> Json:
    attributes = {**root.get("attributes", {}), ATTRIBUTE: manifest.to_attribute()}
    return {**root, "attributes": attributes}


def root_bytes(objects: Objects) -> bytes | None:
    """The root's metadata as it is stored, to tell later whether another job has changed it."""
    size = objects.size(METADATA)
    return b"" if size and size > MOST_METADATA_BYTES else objects.get(METADATA)


def already_exists(objects: WritableObjects) -> RefusedError:
    return RefusedError(
        f"{objects.name} already exists; use resume to carry its job on, or overwrite to replace it"
    )


def zarr_keys(objects: WritableObjects) -> list[str]:
    """The keys that belong to Zarr nodes here. Metadata comes last, to be deleted last."""
    keys = [entry.key for entry in objects.entries()]
    metadata = [key for key in keys if posixpath.basename(key) in METADATA_NAMES]
    folders = {posixpath.dirname(key) for key in metadata} - {""}
    arrays = {"", *(folder for folder in folders if _may_be_array(objects, folder))}

    def is_data(key: str) -> bool:
        return any(key[: match.start()] in arrays for match in _ARRAY_OBJECT.finditer(key))

    return [*filter(is_partial, keys), *filter(is_data, keys), *metadata]


def _may_be_array(objects: WritableObjects, folder: str) -> bool:
    try:
        node = find_node(objects.child(folder))
    except RefusedError:
        return True
    return node is not None and node.is_array


def _encode_root(root: Json) -> bytes:
    # Other tools may have added attributes that hold NaN, which `encode_json` would refuse.
    return json.dumps(root, indent=2).encode()
