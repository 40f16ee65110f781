"""From the labels in a store to those of xarray, and back."""

import warnings
from contextlib import suppress
from typing import Any

import dask.array as da
import xarray as xr
from zarr.storage import MemoryStore

from distlin._arrays.located import relocated
from distlin._io.coordinates import Coordinate, plain_attributes
from distlin._io.nodes import require_node
from distlin._io.opened import OpenedArray
from distlin._io.places.containers import InZarrStore
from distlin._io.sources.coordinates import read_coordinates
from distlin._io.target.manifest import ATTRIBUTE

_ENCODING = ("units", "calendar", "dtype", "scale_factor", "add_offset")


def with_labels(values: da.Array, opened: OpenedArray, decode: bool) -> xr.DataArray:
    stored = opened.stored
    spent = opened.packing.spent_attributes if decode else ()
    dropped = (ATTRIBUTE, "coordinates", "bounds", *spent)
    array = xr.DataArray(
        values,
        coords={name: _decoded(name, label) for name, label in opened.coordinates().items()},
        dims=opened.dims or [f"dim_{axis}" for axis in opened.axes],
        attrs={key: value for key, value in stored.attributes.items() if key not in dropped},
    )
    array.name = stored.membership and stored.membership.name  # The default would be Dask's token.
    return relocated(array)


def _decoded(name: str, label: Coordinate) -> xr.Variable:
    """Times that xarray cannot decode, such as months since a date, stay numbers with units."""
    values = label.values.astype(object) if label.values.dtype.kind == "T" else label.values
    variable = xr.Variable(label.dims, values, label.attributes)
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with suppress(ValueError):
        alone = xr.decode_cf(xr.Dataset({name: variable}), decode_timedelta=durations)
        return alone.variables[name].load()
    return variable


def encode_coordinates(dataset: xr.Dataset) -> dict[str, Coordinate]:
    """Has xarray write the coordinates, since it knows how to encode times and calendars."""
    given = relocated(dataset).coords.to_dataset().compute()
    labels = given.drop_encoding()
    labels.attrs = {}
    for name, variable in given.variables.items():
        if variable.dtype.kind in "SU":
            labels = labels.assign_coords({name: variable.astype(str).astype(object)})
        labels.variables[name].attrs = plain_attributes(variable.attrs)
        labels.variables[name].encoding = _faithful_encoding(variable)
    memory = MemoryStore()
    labels.to_zarr(memory, zarr_format=3, consolidated=False)
    return read_coordinates(require_node(InZarrStore(memory, "")))


def _faithful_encoding(variable: xr.Variable) -> dict[str, Any]:
    """Its units, calendar and packing, unless its values have been changed past what those hold."""
    encoding = {key: variable.encoding[key] for key in _ENCODING if key in variable.encoding}
    if variable.dtype.kind not in "fmMO" or not encoding.keys() - {"dtype"}:
        return {}
    trial = xr.Variable(variable.dims, variable.data, encoding=encoding)
    with warnings.catch_warnings(), suppress(Warning, ValueError, OverflowError):
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        stored = xr.conventions.encode_cf_variable(trial)
        stored.attrs = plain_attributes(stored.attrs)
        durations = variable.dtype.kind == "m"
        if xr.conventions.decode_cf_variable("", stored, decode_timedelta=durations).equals(trial):
            return encoding
    return {}
