"""Reads the arrays that label another."""

import math

import numpy as np

from distlin._io import grid
from distlin._io.coordinates import Coordinate, plain_attributes
from distlin._io.limits import check_fits
from distlin._io.nodes import Node
from distlin._io.packing import Packing
from distlin._io.sources.source import Source
from distlin._io.sources.zarr import array_at


def read_coordinates(group: Node) -> dict[str, Coordinate]:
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
