"""Keeps the consolidated metadata of the groups above a target up to date."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported
from distlin._io.nodes import METADATA, ZarrNode, copies_in, find_node
from distlin._io.places.objects import WritableObjects, join
from distlin._io.target.lease import write_if_unchanged
from distlin._io.target.ledger import REPLACEMENT

_FORMAT_2_COPY = ".zmetadata"
_MOST_ATTEMPTS = 20


def consolidated(copies: dict[str, Json]) -> Json:
    """The field `consolidated_metadata` of a group, from its members' metadata by path."""
    return {"kind": "inline", "must_understand": False, "metadata": copies}


def refresh_groups_above(target: WritableObjects) -> None:
    """xarray trusts a group's copy, so a stale one would hide the target or misread it."""
    path, place = "", target
    if (above := target.parent()) and above.own_key == REPLACEMENT:
        return
    while (above := place.parent()) and above != place and (group := _group_at(above)):
        path, place = join(os.path.basename(place.name), path), above
        with reported(f"update the consolidated metadata of {place.name}"):
            if group.document["zarr_format"] == 2:
                _forget_member(place, path)
            elif isinstance(group.document.get("consolidated_metadata"), dict):
                _refresh(place)


def _group_at(place: WritableObjects) -> ZarrNode | None:
    with suppress(RefusedError):  # Credentials may reach the target but not the folder above it.
        if (node := find_node(place)) and not node.is_array:
            return node
    return None


def _refresh(place: WritableObjects) -> None:
    """Other jobs may be doing the same, so this looks again after each write."""
    for _ in range(_MOST_ATTEMPTS):
        seen = place.get(METADATA)
        if (group := _group_at(place)) is None:
            return
        copies = dict(_members(group, ""))
        if json.dumps(copies, sort_keys=True) == json.dumps(
            copies_in(group.document), sort_keys=True
        ):
            return
        with suppress(RefusedError):
            document = {**group.document, "consolidated_metadata": consolidated(copies)}
            write_if_unchanged(place, document, seen)
    raise OSError("other jobs keep changing it")


def _members(group: ZarrNode, path: str) -> Iterator[tuple[str, Json]]:
    """Each member at any depth. One that cannot be read is left out, as no reader could use it."""
    for name in group.objects.folders():
        with suppress(RefusedError):
            member = find_node(group.objects.child(name))
            if member is None or name == REPLACEMENT or member.document["zarr_format"] != 3:
                continue
            if member.is_array:
                yield join(path, name), member.document
            else:
                nested = {**member.document, "consolidated_metadata": consolidated({})}
                yield join(path, name), nested
                yield from _members(member, join(path, name))


def _forget_member(place: WritableObjects, path: str) -> None:
    """A group of format 2 cannot hold the target, but may still list what that replaced."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        document = json.loads(place.get(_FORMAT_2_COPY) or b"")
        copies = document["metadata"]
        kept = {key: copy for key, copy in copies.items() if not key.startswith(f"{path}/")}
        if len(kept) < len(copies):
            content = json.dumps({**document, "metadata": kept}, indent=2).encode()
            place.put({_FORMAT_2_COPY: [content]}, lambda: None, "now")
