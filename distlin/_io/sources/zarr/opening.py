"""Opens the array that the user means in a Zarr store, unless its job is unfinished."""

from typing import Any

import zarr
from zarr.abc.store import Store

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, UnsupportedError
from distlin._io.nodes import ZarrNode, pick_array, require_node
from distlin._io.places.locate import objects_of, unzipped
from distlin._io.places.objects import Objects
from distlin._io.sources.source import Membership, Opener, description, unsupported
from distlin._io.sources.zarr.array import ZarrArray
from distlin._io.sources.zarr.ome import find_level, image_levels
from distlin._io.sources.zarr.support import extension_name
from distlin._io.target.manifest import manifest_of, state_of


def root_of(place: Objects) -> ZarrNode:
    return require_node(unzipped(place))


def _accepts(given: Any) -> bool:
    return isinstance(given, Objects | zarr.Array | zarr.Group | Store)


def _open(given: Any, name: str | None, allow_incomplete: bool) -> ZarrArray:
    root = root_of(given if isinstance(given, Objects) else objects_of(given))
    # The root comes first, because a job that has only just begun has no arrays yet.
    if manifest := manifest_of(root):
        _check_finished(root, manifest.state, allow_incomplete)
    if level := find_level(root, name):
        # The group's attributes describe all the levels, so they do not fit a copy of one.
        image = ZarrArray(level.node, complete=False, membership=Membership("image", {}))
        image.dims, image.spacing = level.dims or image.dims, level.spacing
        return image
    node = pick_array(root, name)
    state = state_of(node)
    _check_finished(node, state, allow_incomplete)
    membership = Membership(node.objects.own_key, root.attributes)
    return ZarrArray(node, state == "finished", None if root.is_array else membership)


def _check_finished(node: ZarrNode, state: str | None, allow_incomplete: bool) -> None:
    if state == "replacing":
        raise RefusedError(
            f"{node.objects.name} is being replaced; if that was cut short, `distlin verify "
            "--repair` completes it"
        )
    if state == "clearing" or (state == "unfinished" and not allow_incomplete):
        raise RefusedError(
            f"{node.objects.name} is unfinished; run its job again with resume, or open it with "
            "allow_incomplete=True"
        )


def _describe(place: Objects) -> dict[str, Json]:
    arrays = (root := root_of(place)).arrays() | image_levels(root)
    return {name: _description(node) for name, node in arrays.items()}


def _description(node: ZarrNode) -> Json:
    try:
        array = ZarrArray(node, complete=False)
    except UnsupportedError as error:
        document = node.document
        dtype = str(extension_name(document.get("data_type", document.get("dtype"))))
        return unsupported(document.get("shape"), dtype, node.dims, error)
    return description(array, array.read_unit)


OPENER = Opener(_accepts, _open, _describe)
