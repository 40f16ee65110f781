"""Compares where inputs lie in the world, and keeps those labels true for slices."""

import itertools
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import dask.array as da

from distlin._arrays.layers import source_of
from distlin._arrays.window_layer import window_layer
from distlin._io.coordinates import Coordinate
from distlin._io.geometry import VOLUME_TIME, Geometry, Labels, is_geometry, moved_attributes
from distlin._io.opened import OpenedArray

Xarray = TypeVar("Xarray", bound=Any)


def is_labelled(value: Any) -> bool:
    xarray = sys.modules.get("xarray")  # There is no DataArray unless the caller imported it.
    return bool(xarray and isinstance(value, xarray.DataArray))


def in_one_place(op: str, inputs: Iterable[tuple[str, Any]], where: Any) -> list[Any]:
    """Checks that the inputs and the mask lie in one place.

    Returns them, with the labels of that place left only on the one that spans most dimensions.

    Raises:
        ValueError: Two are in different places. Only DataArrays and opened stores can tell.
    """
    names, values = zip(*inputs, ("where", where), strict=True)
    known = [i for i, value in enumerate(values) if is_labelled(value) or opened_source(value)]
    found = {i: geometry for i in known if len(known) > 1 and (geometry := _geometry(values[i]))}
    for first, second in itertools.combinations(found, 2):
        if label := found[first].difference(found[second]):
            raise ValueError(
                f"{op}: {names[second]} lies elsewhere than {names[first]}, as its {label} "
                "differs; crop, flip or resample it to the same grid, or correct a wrong label"
            )
    labelled = [i for i in found if is_labelled(values[i])]
    others = sorted(labelled, key=lambda i: -len(found[i].dims))[1:]
    kept = [v.drop_vars(found[i].names) if i in others else v for i, v in enumerate(values)]
    return _without_differing_times(kept)


def _without_differing_times(values: list[Any]) -> list[Any]:
    """Volumes of different times may be combined, as for a lag. The result then has no time."""
    timed = [i for i, v in enumerate(values) if is_labelled(v) and VOLUME_TIME in v.coords]
    times = [values[i].coords.variables[VOLUME_TIME] for i in timed]
    if all(time.equals(times[0]) for time in times):
        return values
    return [v.drop_vars(VOLUME_TIME) if i in timed else v for i, v in enumerate(values)]


def relocated(array: Xarray) -> Xarray:
    """A DataArray or a Dataset, with an affine or a GeoTransform that follows its slices."""
    for name, attributes in moved_attributes(_labels(array), array.sizes).items():
        scalar = array.coords.variables[name].copy(deep=False)
        scalar.attrs = attributes
        array = array.assign_coords({name: scalar})
    return array


def _labels(array: Any) -> Labels:
    return {name: Coordinate(v.dims, v, v.attrs) for name, v in array.coords.variables.items()}


def opened_source(value: Any) -> OpenedArray | None:
    """What a Dask array reads, if it comes straight from `dl.open` and names its dimensions."""
    source = source_of(value) if isinstance(value, da.Array) else None
    if (layer := window_layer(value)) and all(
        slide.positions == slide.length for slide in layer.windows.slides.values()
    ):
        source = layer.source  # Such windows lie where their array does.
    return source if source and source.dims else None


def _geometry(value: Any) -> Geometry | None:
    if (opened := opened_source(value)) is None:
        return Geometry.of(_labels(value), value.sizes)
    if not any(itertools.starmap(is_geometry, opened.stored.coordinates().items())):
        return None
    sizes = dict(zip(opened.dims or (), opened.shape, strict=True))
    return Geometry.of(opened.coordinates(), sizes)
