"""The metadata of Zarr arrays and groups, in either format."""

import json
from dataclasses import dataclass
from typing import Any

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, bad_metadata, reported
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.places.objects import Objects

METADATA = "zarr.json"
METADATA_NAMES = frozenset({METADATA, ".zarray", ".zattrs", ".zgroup", ".zmetadata"})


@dataclass(frozen=True)
class Node:
    """An array or a group. Format 2's attributes are in `document` too, as in format 3."""

    objects: Objects
    document: Json
    is_array: bool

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

    def members(self) -> dict[str, "Node"]:
        """A group's members as they are now: consolidated metadata may be stale."""
        with reported(f"list {self.objects.name}", RefusedError):
            folders = self.objects.folders()
        found = {name: find_node(self.objects.child(name)) for name in folders}
        return {name: node for name, node in found.items() if node}

    def arrays(self) -> dict[str, "Node"]:
        """A group's arrays, or an array itself under an empty name."""
        if self.is_array:
            return {"": self}
        return {name: node for name, node in self.members().items() if node.is_array}


def find_node(objects: Objects) -> Node | None:
    """The array or group at this place, if there is one."""
    if (document := _read_json(objects, METADATA)) is not None:
        _check_format(objects, document, 3)
        if document.get("node_type") not in ("array", "group"):
            raise broken(objects, "it is neither an array nor a group")
        node = Node(objects, document, document["node_type"] == "array")
    else:
        array = _read_json(objects, ".zarray")
        if (document := _read_json(objects, ".zgroup") if array is None else array) is None:
            return None
        _check_format(objects, document, 2)
        attributes = _read_json(objects, ".zattrs")
        node = Node(objects, {**document, "attributes": attributes or {}}, array is not None)
    if not isinstance(node.attributes, dict):
        raise broken(objects, "its attributes are not a JSON object")
    return node


def require_node(objects: Objects) -> Node:
    if node := find_node(objects):
        return node
    raise RefusedError(f"there is no Zarr array or group at {objects.name}")


def is_status(name: str) -> bool:
    return name == "status" or name.endswith("_status")


def coordinate_names(group: Node, arrays: dict[str, Node]) -> set[str]:
    """The arrays that label others, by the conventions of xarray and CF."""
    names = {name for name, node in arrays.items() if node.dims == (name,)}
    for node in (group, *arrays.values()):
        for attribute in ("coordinates", "bounds", "grid_mapping"):
            names.update(str(node.attributes.get(attribute, "")).split())
    return names & arrays.keys()


def pick_array(node: Node, name: str | None) -> Node:
    """The array that the user means by a store and perhaps a name."""
    where = node.objects.name
    if node.is_array:
        if name is not None:
            raise RefusedError(
                f"{where} is one array, so it has no member {name!r}; leave name out"
            )
        return node
    if name is not None and ".." not in name.split("/"):
        member = find_node(node.objects.child(name.strip("/")))
        if member and member.is_array:
            return member
    members = node.members()
    arrays = {key: member for key, member in members.items() if member.is_array}
    labels = coordinate_names(node, arrays)
    data = [key for key in arrays if key not in labels and not is_status(key)]
    if name is None and len(data) == 1:
        return arrays[data[0]]
    listed = ", ".join(key if key in arrays else f"{key}/" for key in members) or "nothing"
    problem = "is a group, so name an array" if name is None else f"has no array {name!r}"
    raise RefusedError(f"{where} {problem}; it holds {listed}")


def broken(objects: Objects, reason: Any) -> RefusedError:
    return bad_metadata(objects.name, reason)


def encode_json(document: Json) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode()


def _read_json(objects: Objects, key: str) -> Json | None:
    with reported(f"read {objects.name}", RefusedError):
        size = objects.size(key)
        if size is not None and size > MOST_METADATA_BYTES:
            raise broken(objects, f"{key} has {size:,} bytes, over {MOST_METADATA_BYTES:,}")
        if size is None or (data := objects.get(key)) is None:
            return None
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise broken(objects, f"{key} is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise broken(objects, f"{key} is not a JSON object")
    return document


def _check_format(objects: Objects, document: Json, expected: int) -> None:
    if (found := document.get("zarr_format")) != expected:
        raise RefusedError(
            f"{objects.name} has zarr_format {found!r:.40}, but distlin reads formats 2 and 3; "
            "upgrade distlin, or convert the store"
        )
