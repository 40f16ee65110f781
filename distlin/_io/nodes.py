"""The metadata of Zarr arrays and groups, in either format."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from distlin._io.codecs import Json
from distlin._io.errors import (
    RefusedError,
    UnlistableError,
    UnsupportedError,
    bad_metadata,
    check_no_name,
    is_forbidden,
    only_array,
    reported,
    unless_forbidden,
)
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.places.objects import Objects, Stat

METADATA = "zarr.json"
METADATA_NAMES = frozenset({METADATA, ".zarray", ".zattrs", ".zgroup", ".zmetadata"})


@dataclass(frozen=True)
class ZarrNode:
    """An array or a group.

    Attributes:
        document: Its metadata. Format 2's attributes are in it too, as in format 3.
        stats: How the objects that hold the metadata looked, just before they were read.
    """

    objects: Objects
    document: Json
    is_array: bool
    stats: dict[str, Stat | None] = field(default_factory=dict)

    @property
    def attributes(self) -> Json:
        return self.document.get("attributes") or {}

    @property
    def dims(self) -> tuple[str, ...] | None:
        """An array's dimension names, if it has one for each axis."""
        names = self.document.get("dimension_names") or self.attributes.get("_ARRAY_DIMENSIONS", [])
        shape = self.document.get("shape")
        if isinstance(names, list) and isinstance(shape, list) and len(names) == len(shape):
            return tuple(names) if all(isinstance(name, str) and name for name in names) else None
        return None

    def members(self, expected: Sequence[str] = ()) -> dict[str, "ZarrNode"]:
        """A group's members, from a listing, since consolidated metadata may be stale.

        Where there is no listing, they are sought by the names in that and in `expected`.
        """
        guesses: set[str] = set()
        with reported(f"list {self.objects.name}", RefusedError):
            try:
                names = self.objects.folders()
            except UnlistableError as error:
                names = self._consolidated_names()
                guesses = {name for name in expected if _is_plain_name(name)} - set(names)
                if not names and not expected:
                    raise UnlistableError(f"{error}, and it has no consolidated metadata") from None
        found = {name: find_node(self.objects.child(name)) for name in names}
        found |= {name: find_visible_node(self.objects.child(name)) for name in sorted(guesses)}
        return {name: node for name, node in found.items() if node}

    def arrays(self, expected: Sequence[str] = ()) -> dict[str, "ZarrNode"]:
        """A group's arrays, or an array itself under an empty name."""
        if self.is_array:
            return {"": self}
        return {name: node for name, node in self.members(expected).items() if node.is_array}

    def _consolidated_names(self) -> list[str]:
        if self.document["zarr_format"] == 3:
            copy = self.document.get("consolidated_metadata")
        else:
            copy = _read_json(self.objects, ".zmetadata")[0]
        paths = copy.get("metadata", ()) if isinstance(copy, dict) else ()
        return sorted(filter(_is_plain_name, {str(path).split("/")[0] for path in paths}))


def find_node(objects: Objects) -> ZarrNode | None:
    """The array or group at this place, if there is one."""
    forbidden = None
    for key in (METADATA, ".zarray", ".zgroup"):
        try:
            document, stat = _read_json(objects, key)
        except RefusedError as error:
            if not is_forbidden(error):  # That may only mean that the store has another format.
                raise
            forbidden = forbidden or error
            continue
        if document is not None:
            return _node(objects, key, document, stat)
    if forbidden:
        raise forbidden
    return None


def find_visible_node(objects: Objects) -> ZarrNode | None:
    return unless_forbidden(find_node, objects)


def require_node(objects: Objects) -> ZarrNode:
    if node := find_node(objects):
        return node
    raise RefusedError(f"there is no Zarr array or group at {objects.name}")


def copies_in(group: Json) -> dict[str, Json]:
    """The members' metadata by path, as a group of format 3 has consolidated it."""
    entry = group.get("consolidated_metadata")
    copies = entry.get("metadata") if isinstance(entry, dict) else None
    return copies if isinstance(copies, dict) else {}


def is_status(name: str) -> bool:
    return name == "status" or name.endswith("_status")


def coordinate_names(group: ZarrNode, arrays: dict[str, ZarrNode]) -> set[str]:
    dims = {name: node.dims for name, node in arrays.items()}
    return label_names(dims, (node.attributes for node in (group, *arrays.values())))


def label_names(dims: Mapping[str, Any], attributes: Iterable[Json]) -> set[str]:
    """The names in `dims` that are coordinates, bounds or grid mappings by the rules of CF."""
    names = {name for name, own in dims.items() if own == (name,)}
    for holder in attributes:
        names.update(grid_mappings(holder))
        for key in ("coordinates", "bounds", "climatology"):
            names.update(str(holder.get(key, "")).split())
    return names & dims.keys()


def grid_mappings(attributes: Mapping[Any, Any]) -> list[str]:
    """The names in `grid_mapping`, which is "crs" or has the form "crs: x y other: lat lon"."""
    words = str(attributes.get("grid_mapping", "")).split()
    return [word[:-1] for word in words if word.endswith(":")] or words


def pick_array(node: ZarrNode, name: str | None) -> ZarrNode:
    """The array that the user means by a store and perhaps a name."""
    if node.is_array:
        check_no_name(node.objects.name, name)
        return node
    if name is not None and ".." not in name.split("/"):
        member = find_node(node.objects.child(name.strip("/")))
        if member and member.is_array:
            return member
    members = node.members()
    arrays = {key: member for key, member in members.items() if member.is_array}
    labels = coordinate_names(node, arrays)
    data = [key for key in arrays if key not in labels and not is_status(key)]
    listed = [key if key in arrays else f"{key}/" for key in members]
    return arrays[only_array(node.objects.name, name, listed, data)]


def encode_json(document: Json) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode()


def _is_plain_name(name: str) -> bool:
    return bool(name) and not name.startswith(".") and "/" not in name


def _node(objects: Objects, key: str, document: Json, stat: Stat | None) -> ZarrNode:
    _check_format(objects, document, 3 if key == METADATA else 2)
    stats = {key: stat}
    if key != METADATA:
        attributes, stats[".zattrs"] = _read_json(objects, ".zattrs")
        document = {**document, "attributes": attributes or {}}
    elif document.get("node_type") not in ("array", "group"):
        raise bad_metadata(objects.name, "it is neither an array nor a group")
    is_array = document["node_type"] == "array" if key == METADATA else key == ".zarray"
    node = ZarrNode(objects, document, is_array, stats)
    if not isinstance(node.attributes, dict):
        raise bad_metadata(objects.name, "its attributes are not a JSON object")
    return node


def _read_json(objects: Objects, key: str) -> tuple[Json | None, Stat | None]:
    with reported(f"read {key} of {objects.name}", RefusedError):
        stat = objects.stat(key)
        if stat and stat.size > MOST_METADATA_BYTES:
            raise bad_metadata(
                objects.name, f"{key} has {stat.size:,} bytes, over {MOST_METADATA_BYTES:,}"
            )
        if stat is None or (data := objects.get(key)) is None:
            return None, None
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise bad_metadata(objects.name, f"{key} is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise bad_metadata(objects.name, f"{key} is not a JSON object")
    return document, stat


def _check_format(objects: Objects, document: Json, expected: int) -> None:
    if (found := document.get("zarr_format")) != expected:
        raise UnsupportedError(
            f"{objects.name} has zarr_format {found!r:.40}, but distlin reads formats 2 and 3; "
            "upgrade distlin, or convert the store"
        )
