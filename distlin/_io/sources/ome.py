"""The levels and the axis names of an OME-Zarr image, in version 0.4 or 0.5."""

from distlin._io.codecs import Json
from distlin._io.nodes import Node, broken, find_node, pick_array


def find_level(root: Node, name: str | None) -> tuple[Node, tuple[str, ...] | None] | None:
    """A level and its axes. `name` may lead to a level, or to an image, which means its finest."""
    parts = [part for part in (name or "").split("/") if part]
    if root.is_array or ".." in parts:
        return None
    levels, axes = _multiscale(root)
    if levels and (not parts or "/".join(parts) in levels):
        level = pick_array(root, name or levels[0])
        return level, axes if len(axes) == len(level.document.get("shape", ())) else None
    if not parts and len(images := _images(root)) == 1:
        parts = list(images)
    member = find_node(root.objects.child(parts[0])) if parts else None
    return find_level(member, "/".join(parts[1:])) if member else None


def image_levels(root: Node) -> dict[str, Node]:
    """The arrays of the images at a root that bioformats2raw wrote, by their paths."""
    arrays = ((name, image.arrays().items()) for name, image in _images(root).items())
    return {f"{name}/{key}": level for name, levels in arrays for key, level in levels}


def _images(root: Node) -> dict[str, Node]:
    """bioformats2raw puts the images of a file in groups named 0, 1 and so on."""
    if root.is_array or "bioformats2raw.layout" not in _ome_attributes(root):
        return {}
    members = root.members(expected=["0", "1"])
    return {name: member for name, member in members.items() if _multiscale(member)[0]}


def _ome_attributes(group: Node) -> Json:
    attributes = group.attributes.get("ome", group.attributes)
    return attributes if isinstance(attributes, dict) else {}


def _multiscale(group: Node) -> tuple[list[str], tuple[str, ...]]:
    """The levels, which the specification orders from the finest, and the axes."""
    images = _ome_attributes(group).get("multiscales")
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
