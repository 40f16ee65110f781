"""Brings whatever the caller gives to `store` into one form."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.core import normalize_chunks

from distlin._arrays import settings
from distlin._arrays.blocks import reblock
from distlin._arrays.located import in_one_place
from distlin._arrays.open import open as open_store
from distlin._arrays.window_layer import window_layer
from distlin._core.devices import to_host
from distlin._io.codecs import Json
from distlin._io.coordinates import Coordinate, plain_attributes
from distlin._io.exports.contents import ByOutput, by_output
from distlin._io.grid import grow
from distlin._io.nodes import METADATA, grid_mappings
from distlin._io.places.objects import is_partial

SINGLE = "result"  # the name of an output that was given none


@dataclass(frozen=True)
class Results:
    """Lazy arrays by name, and their labels.

    Attributes:
        is_group: False if the target is to be the one array itself.
        dims: The dimension names of those arrays that have them.
        originals: xarray objects as they came. They may refer to stores outside any graph.
    """

    arrays: Mapping[str, da.Array]
    is_group: bool = True
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    attributes: Mapping[str, Json] = field(default_factory=dict)
    group_attributes: Json = field(default_factory=dict)
    originals: tuple[Any, ...] = ()


def as_results(given: Any, attributes: ByOutput = None) -> Results:
    results = _with_own_labels(given)
    if not attributes:
        return results
    added = by_output(attributes, results.arrays).items()
    merged = {name: {**results.attributes.get(name, {}), **own} for name, own in added}
    return replace(results, attributes=merged)


def _with_own_labels(given: Any) -> Results:
    if isinstance(given, Results):
        return given
    xarray = sys.modules.get("xarray")  # There is no DataArray unless the caller imported it.
    if xarray and isinstance(given, xarray.DataArray):
        given = {SINGLE if given.name in (None, *given.coords) else given.name: given}
    elif isinstance(given, tuple) and hasattr(given, "_asdict"):
        given = given._asdict()
    if not isinstance(given, Mapping):
        return Results({SINGLE: _as_lazy("results", given)}, is_group=False)

    values = {name: value for name, value in given.items() if value is not None}
    if not values:
        raise ValueError("store: results is empty, but needs at least one array")
    labelled = {k: v for k, v in values.items() if xarray and isinstance(v, xarray.DataArray)}
    results = _labels_of(xarray, given, labelled) if labelled else Results({})
    for name in (*values, *results.coordinates):
        _check_name(name)
    if shared := values.keys() & results.coordinates.keys():
        raise ValueError(f"store: {min(shared)!r} names both an output and a coordinate")
    arrays = {
        name: _as_lazy(repr(name), value.data if name in labelled else value)
        for name, value in values.items()
    }
    return replace(results, arrays=arrays)


def _check_name(name: Any) -> None:
    if (
        not isinstance(name, str)
        or name in ("", METADATA)
        or name.startswith((".", "__"))
        or not set(name).isdisjoint("/\\\0")
        or len(name.encode(errors="replace")) > 255
        or is_partial(name)
    ):
        raise ValueError(
            f"store: an array is named {name!r}, but needs a short text without slashes that does "
            "not start with '.' or '__'"
        )


def _as_lazy(label: str, value: Any) -> da.Array:
    if isinstance(value, zarr.Array):
        value = open_store(value)
    if not isinstance(value, da.Array | np.ndarray | np.generic):
        raise TypeError(
            f"store: {label} is of type {type(value).__name__}, but needs to be an array, or a "
            "mapping, named tuple or Dataset of arrays"
        )
    if value.dtype.kind not in "biufcmM" or value.dtype.char in "gG":
        raise TypeError(
            f"store: {label} has dtype {value.dtype}, but needs numbers or dates that Zarr holds"
        )
    if isinstance(value, da.Array):
        if np.isnan(value.shape).any():
            raise ValueError(
                f"store: {label} has shape {value.shape}, but needs known chunk sizes; call "
                "compute_chunk_sizes() on it"
            )
        if not window_layer(value):  # Windows become far larger than their blocks once stored.
            return value
        room = [max(sizes) for sizes in value.chunks]
    else:
        room, value = list(value.shape), unmasked(label, value)
    block = grow(room, (1,) * value.ndim, max(1, settings.block_size() // value.itemsize))
    return reblock(value, normalize_chunks(block, value.shape))


def unmasked(label: str, value: Any) -> Any:
    if not np.ma.is_masked(value):
        return np.asarray(to_host(value))
    if value.dtype.kind not in "fc":
        raise TypeError(
            f"store: {label} has masked entries and dtype {value.dtype}, but needs a float dtype "
            "to hold them as NaN"
        )
    return np.asarray(value.filled(np.nan))


def _labels_of(xarray: Any, given: Any, labelled: Mapping[str, Any]) -> Results:
    from distlin._arrays.stored_labels import encode_coordinates

    dataset = given
    if not isinstance(given, xarray.Dataset):
        *values, _ = in_one_place("store", labelled.items(), None)
        parts = [value.to_dataset(name=name) for name, value in zip(labelled, values, strict=True)]
        dataset = xarray.merge(parts, join="exact", compat="no_conflicts", combine_attrs="override")
    return Results(
        {},
        dims={name: tuple(map(str, value.dims)) for name, value in labelled.items()},
        coordinates=encode_coordinates(dataset),
        attributes={name: _attributes_of(value) for name, value in labelled.items()},
        group_attributes=plain_attributes(dataset.attrs),
        originals=(dataset,),
    )


def _attributes_of(value: Any) -> Json:
    attributes = plain_attributes(value.attrs)
    if (names := grid_mappings(value.encoding)) and set(names) <= set(value.coords):
        attributes.setdefault("grid_mapping", value.encoding["grid_mapping"])
    if "_FillValue" in attributes:  # Each Zarr format encodes it otherwise, unlike `missing_value`.
        attributes.setdefault("missing_value", attributes.pop("_FillValue"))
    return attributes
