"""Finds the stores that other libraries' graph layers and arrays read from."""

import functools
import gc
import types
from collections.abc import Iterable
from typing import Any

import zarr

from distlin._io.opened import OpenedArray
from distlin._io.places.locate import footprint, objects_of
from distlin._io.places.objects import Objects

_CONTAINERS = (dict, list, tuple, set, frozenset, functools.partial, types.MethodType)


def stores_within(roots: Iterable[Any]) -> tuple[list[OpenedArray], list[Objects]]:
    """The arrays from `dl.open` that these objects refer to, and the places of other arrays.

    Dask and xarray bury an array at varying depths in their wrappers, so this follows references
    through containers and through those two libraries' objects, and nothing else.
    """
    opened, places = [], []
    pending, seen = list(roots), {}
    while pending:
        item = pending.pop()
        if isinstance(item, str | int | slice) or id(item) in seen:
            continue
        seen[id(item)] = item  # Holding it keeps its id from being reused.
        if isinstance(item, OpenedArray):
            opened.append(item)
        elif isinstance(item, zarr.Array):
            places.append(footprint(objects_of(item)))
        elif isinstance(item, _CONTAINERS) or _is_wrapper(item):
            pending.extend(gc.get_referents(item))
    return opened, places


def _is_wrapper(item: Any) -> bool:
    library = str(type(item).__module__).partition(".")[0]
    return library in ("dask", "xarray") and not isinstance(item, type)
