"""The levels, axis names and voxel sizes of an OME-Zarr image, in version 0.4 or 0.5."""

from typing import NamedTuple

import numpy as np

from distlin._io.codecs import Json
from distlin._io.errors import bad_metadata
from distlin._io.nodes import ZarrNode, find_node, pick_array
from distlin._io.sources.spacing import Spacing


class Level(NamedTuple):
    node: ZarrNode
    dims: tuple[str, ...] | None
    spacing: dict[str, Spacing]


def find_level(root: ZarrNode, name: str | None) -> Level | None:
    """`name` is the path of a level, or of an image, whose finest level is then taken."""
    parts = [part for part in (name or "").split("/") if part]
    if root.is_array or ".." in parts:
        return None
    levels, axes = _multiscale(root)
    if levels and (path := "/".join(parts) or next(iter(levels))) in levels:
        level = pick_array(root, path)
        if len(axes) != len(level.document.get("shape", ())):
            return Level(level, None, {})
        return Level(level, axes, levels[path])
    if not parts and len(images := _images(root)) == 1:
        parts = list(images)
    member = find_node(root.objects.child(parts[0])) if parts else None
    return find_level(member, "/".join(parts[1:])) if member else None


def image_levels(root: ZarrNode) -> dict[str, ZarrNode]:
    """The arrays of the images at a root that bioformats2raw wrote, by their paths."""
    arrays = ((name, image.arrays().items()) for name, image in _images(root).items())
    return {f"{name}/{key}": level for name, levels in arrays for key, level in levels}


def _images(root: ZarrNode) -> dict[str, ZarrNode]:
    """bioformats2raw puts the images of a file in groups named 0, 1 and so on."""
    if root.is_array or "bioformats2raw.layout" not in _ome_attributes(root):
        return {}
    members = root.members(expected=["0", "1"])
    return {name: member for name, member in members.items() if _multiscale(member)[0]}


def _ome_attributes(group: ZarrNode) -> Json:
    attributes = group.attributes.get("ome", group.attributes)
    return attributes if isinstance(attributes, dict) else {}


def _multiscale(group: ZarrNode) -> tuple[dict[str, dict[str, Spacing]], tuple[str, ...]]:
    """The levels, which the specification orders from the finest, and the axes."""
    images = _ome_attributes(group).get("multiscales")
    # Other conventions use the same attribute for pyramids of groups.
    if not (
        isinstance(images, list) and images and isinstance(images[0], dict) and "axes" in images[0]
    ):
        return {}, ()
    try:
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in images[0]["axes"]]
        levels = {str(one["path"]): _spacing(axes, one, images[0]) for one in images[0]["datasets"]}
        return levels, tuple(str(axis["name"]) for axis in axes)
    except (KeyError, TypeError, ValueError) as error:
        raise bad_metadata(
            group.objects.name, f"its multiscales are not OME's ({error!r})"
        ) from error


def _spacing(axes: list[Json], *holders: Json) -> dict[str, Spacing]:
    """Applies a level's transformations, then the image's. A bare step of 1 means unknown."""
    steps, starts = np.ones(len(axes)), np.zeros(len(axes))
    for change in (
        one for holder in holders for one in holder.get("coordinateTransformations", ())
    ):
        scale = np.asarray(change.get("scale", 1), float)
        steps, starts = steps * scale, starts * scale + change.get("translation", 0)
    return {
        axis["name"]: Spacing(step, start, axis.get("unit"))
        for axis, step, start in zip(axes, steps.tolist(), starts.tolist(), strict=True)
        if axis.get("type") != "channel" and (axis.get("unit") or (step, start) != (1, 0))
    }
