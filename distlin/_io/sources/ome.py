"""The levels and the axis names of an OME-Zarr image, in version 0.4 or 0.5."""

from typing import Any

from distlin._io.nodes import Node, broken, find_node, pick_array


def find_level(root: Node, name: str | None) -> tuple[Node, tuple[str, ...] | None] | None:
    """A level, by default the finest, and its axes, if `root` or its member `name` is an image."""
    if root.is_array:
        return None
    levels, axes = _multiscale(root)
    if name and name.strip("/") not in levels:
        member = None if ".." in name.split("/") else find_node(root.objects.child(name.strip("/")))
        return find_level(member, None) if member else None
    if not levels:
        return None
    level = pick_array(root, name or levels[0])
    return level, axes if len(axes) == len(level.document.get("shape", ())) else None


def _multiscale(group: Node) -> tuple[list[str], tuple[str, ...]]:
    """The levels, which the specification orders from the finest, and the axes."""
    attributes: Any = group.attributes.get("ome", group.attributes)
    images = attributes.get("multiscales") if isinstance(attributes, dict) else None
    # Other conventions use the same attribute for pyramids of groups.
    if not (
        isinstance(images, list) and images and isinstance(images[0], dict) and "axes" in images[0]
    ):
        return [], ()
    try:
        axes = (axis["name"] if isinstance(axis, dict) else axis for axis in images[0]["axes"])
        return [str(level["path"]) for level in images[0]["datasets"]], tuple(map(str, axes))
    except (KeyError, TypeError) as error:
        raise broken(group.objects, f"its multiscales are not OME's ({error!r})") from error
