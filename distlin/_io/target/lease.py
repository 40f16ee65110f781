"""The right to write a target. Only the run that the job record names has it."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from distlin._core.errors import StoreError
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported, retried
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.nodes import METADATA, METADATA_NAMES, encode_json, find_node
from distlin._io.places.objects import Flush, Objects, Parts, WritableObjects, is_partial
from distlin._io.target.ledger import REPLACEMENT
from distlin._io.target.manifest import JobManifest, State, with_manifest
from distlin._io.target.old_formats import OLD_KEY

# Matches just before the key of a chunk, or of what distlin keeps beside the chunks.
_ARRAY_OBJECT = re.compile(
    r"(?:^|/)(?=(c([./]\d+)*|\d+([./]\d+)*"
    rf"|ledger/(table|source|stamps|(block|failed)\.[-.\w]+)|{OLD_KEY})$)"
)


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

    def put(self, objects: Mapping[str, Parts], flush: Flush = "never") -> None:
        """Writes whole objects. It is safe to repeat."""
        if objects:
            action = f"write {list(objects)[-1]} in {self.objects.name}"
            retried(partial(self._put_once, objects, flush), action)

    def _put_once(self, objects: Mapping[str, Parts], flush: Flush) -> None:
        self.objects.put(objects, self.check, flush)
        # Another job may have replaced the store during the write, and would take these chunks for
        # its own, so they are removed. A later run of the same job can use them.
        if self.job and self.job.encode() not in (self.objects.get(METADATA) or b""):
            self.objects.delete(list(objects), lambda: None)
            self.check()

    def delete(self, keys: Iterable[str]) -> None:
        with reported(f"delete from {self.objects.name}"):
            self.objects.delete(list(keys), self.check)

    def flush(self, keys: Iterable[str]) -> None:
        with reported(f"flush {self.objects.name} to disk"):
            self.objects.flush(keys)

    def create(self, root: Json) -> None:
        with reported(f"create {self.objects.name}", RefusedError):
            try:
                self.objects.create(METADATA, encode_json(root))
            except FileExistsError as error:
                raise already_exists(self.objects) from error

    def replace_root(self, root: Json) -> None:
        with reported(f"write {METADATA} in {self.objects.name}"):
            self.objects.put({METADATA: [_encode_root(root)]}, self.check, "now")

    def take_over(self, root: Json, seen: bytes | None) -> None:
        """Replaces the root's metadata, provided that it is still what was `seen`."""
        with reported(f"write {METADATA} in {self.objects.name}", RefusedError):
            write_if_unchanged(self.objects, root, seen)
            self.objects.stop_other_writers(self.check)

    def clear(self, seen: bytes | None, state: State = "clearing") -> None:
        """Deletes the store. It leaves files that are not Zarr's, and a root with this state."""
        group = {"zarr_format": 3, "node_type": "group"}
        self.take_over(with_manifest(group, JobManifest(state, self.run)), seen)
        kept = (REPLACEMENT,) if state == "replacing" else ()
        with reported(f"clear {self.objects.name}"):
            self.objects.remove_links()
            # A write that another run began may land after a listing.
            while keys := [
                key
                for key in zarr_keys(self.objects)
                if key != METADATA and not key.startswith(kept)
            ]:
                self.delete(keys)
                self.flush(keys)  # After a power cut, an old chunk could pass for a new one.
            self.objects.remove_empty_folders()


def write_if_unchanged(objects: WritableObjects, root: Json, seen: bytes | None) -> None:
    def check_unchanged() -> None:
        if root_bytes(objects) != seen:
            raise RefusedError(f"another job has just changed {objects.name}; try again")

    objects.put({METADATA: [_encode_root(root)]}, check_unchanged, "now")


def root_bytes(objects: Objects) -> bytes | None:
    """The root's metadata as it is stored, to tell later whether another job has changed it."""
    if (size := objects.size(METADATA)) is None:
        return None
    return b"" if size > MOST_METADATA_BYTES else objects.get(METADATA)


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
