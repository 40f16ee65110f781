"""Finds an input that lies in the target under another name, such as a bucket's web address."""

import posixpath
import uuid
from collections.abc import Iterable
from functools import cache

from distlin._io.errors import RefusedError, reported, unless_forbidden
from distlin._io.nodes import METADATA
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, WritableObjects


def check_holds_no_input(target: WritableObjects, inputs: Iterable[Objects]) -> None:
    """Raises if deleting the target's arrays would delete one of these inputs."""
    # Two folders have been compared as files, which settles it.
    is_local = isinstance(target, Folder)
    others = [place for place in inputs if not (is_local and isinstance(place, Folder))]
    if not others:
        return

    @cache
    def metadata(number: int, name: str) -> bytes | None:
        return unless_forbidden(others[number].get, name)

    with reported(f"compare {target.name} with the job's inputs", RefusedError):
        for entry in list(target.entries()):
            path, name = posixpath.split(entry.key)
            if name not in (METADATA, ".zarray"):
                continue
            for number, place in enumerate(others):
                found = metadata(number, name)
                is_alike = found and len(found) == entry.size and found == target.get(entry.key)
                if is_alike and _is_same(target.child(path), place):
                    raise RefusedError(
                        f"the target {target.name} is, holds or lies inside the input "
                        f"{place.name}, under another name; write somewhere else"
                    )


def _is_same(place: WritableObjects, other: Objects) -> bool:
    """Writes a temporary file in one place, and looks for it in the other."""
    key = f"{uuid.uuid4().hex}.partial"
    place.put({key: [key.encode()]}, guard=lambda: None)
    try:
        return unless_forbidden(other.get, key) == key.encode()
    finally:
        place.delete([key], guard=lambda: None)
