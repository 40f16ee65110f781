"""Reads and compares the arrays that label another."""

import math
from contextlib import suppress

import numpy as np

from distlin._io import grid
from distlin._io.coordinates import Coordinate, plain_attributes
from distlin._io.limits import check_fits
from distlin._io.nodes import ZarrNode
from distlin._io.packing import Packing
from distlin._io.sources.source import Source
from distlin._io.sources.times import as_seconds, in_units_of
from distlin._io.sources.zarr.array import array_at


def read_coordinates(group: ZarrNode) -> dict[str, Coordinate]:
    """Every array of a Zarr group that holds nothing but coordinates."""
    arrays = group.arrays().items()
    return {name: read_coordinate(array_at(node)) for name, node in arrays if node.dims is not None}


def read_coordinate(array: Source) -> Coordinate:
    size = math.prod(array.shape) * array.dtype.itemsize
    check_fits(size, f"the coordinate {array.name}", "leave it out of the store")
    attributes = plain_attributes(array.attributes)
    packing, attributes = Packing.of(array).for_copy(attributes, is_coordinate=True)
    values = array.read(grid.whole(array.shape))
    if values.dtype.kind in "OSUT":  # Only text of variable length has a specification in format 3.
        values = values.astype(np.dtypes.StringDType())
    else:
        values = packing.unpack(values)
    attributes.pop("bounds", None)  # They have a dimension of their own, and are not copied.
    return Coordinate(array.dims or (), values, attributes)


def have_same_values(first: Coordinate, second: Coordinate, name: str) -> bool:
    """Sees through packing, precision and units of time. Only unusual calendars need cftime."""
    if (first.dims, first.values.shape) != (second.dims, second.values.shape):
        return False
    first, second = first.unpacked(name), second.unpacked(name)
    a, b = first.values, second.values
    if first.is_time and second.is_time and first.attributes["units"] != second.attributes["units"]:
        ours, theirs = (as_seconds(one.values, one.attributes) for one in (first, second))
        if ours and theirs and ours[1] == theirs[1]:
            return np.array_equal(ours[0], theirs[0])
        with suppress(ValueError):
            return np.allclose(a, in_units_of(first, second, name), 1e-12, 0)
        return False
    if {a.dtype.name, b.dtype.name} == {"float32", "float64"}:
        return np.allclose(a, b, 0, 2**-22 * np.abs(a[a == a]).max(initial=0), equal_nan=True)
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
