"""Arrays within tuples and dicts, which is what loops carry."""

from collections.abc import Iterable
from typing import Any


def leaves_of(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | dict):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [leaf for part in parts for leaf in leaves_of(part)]
    return [] if tree is None else [tree]


def rebuilt(tree: Any, leaves: Iterable[Any]) -> Any:
    """The tuples and dicts of `tree`, around other leaves."""
    leaves = iter(leaves)
    if isinstance(tree, dict):
        return {key: rebuilt(part, leaves) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([rebuilt(part, leaves) for part in tree])
    return None if tree is None else next(leaves)


def matched(like: Any, tree: Any) -> list[Any] | None:
    """The leaves of `tree` in the order of those of `like`, or None if it is built otherwise."""
    if isinstance(like, dict) and isinstance(tree, dict) and like.keys() == tree.keys():
        parts = [matched(like[key], tree[key]) for key in like]
    elif isinstance(like, tuple) and isinstance(tree, tuple | list) and len(like) == len(tree):
        parts = list(map(matched, like, tree))
    elif any(one is None or isinstance(one, tuple | dict) for one in (like, tree)):
        return [] if like is tree else None
    else:
        return [tree]
    is_whole = all(part is not None for part in parts)
    return [leaf for part in parts for leaf in part or ()] if is_whole else None
