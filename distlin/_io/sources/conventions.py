"""The conventions of NetCDF and CF that NetCDF and HDF5 files share."""

import re
from contextlib import suppress

import numpy as np

from distlin._core.dtypes import DType
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.nodes import grid_mappings
from distlin._io.packing import Packing

# What an entry holds until it is written, if its variable has no `_FillValue`.
DEFAULT_FILLS: dict[DType, float] = {
    **{np.dtype(f"f{size}"): 9.969209968386869e36 for size in (4, 8)},
    **{np.dtype(f"i{size}"): 1 - 2 ** (8 * size - 1) + (size == 8) for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): 2 ** (8 * size) - 1 - (size == 8) for size in (1, 2, 4, 8)},
}


def with_default_fill(attributes: Json, dtype: DType, has_gaps: bool = False) -> Json:
    """Adds NetCDF's default as `_FillValue`, if there is none and the values decode to floats.

    Plain integers get it only if they are known to have gaps, so that they stay integers. The same
    goes for bytes, which have no value to spare, and for `_Unsigned`, where it lies in mid-range.
    """
    if "_FillValue" in attributes or dtype not in DEFAULT_FILLS:
        return attributes
    with suppress(RefusedError):  # Bad attributes are reported when values are decoded.
        packing = Packing.parse(attributes, dtype, "")
        if has_gaps or (
            packing.dtype.kind == "f" and packing.stored == dtype and dtype.itemsize > 1
        ):
            return {**attributes, "_FillValue": DEFAULT_FILLS[dtype]}
    return attributes


def label_references(attributes: Json) -> list[str]:
    """The names or paths of a variable's auxiliary coordinates and grid mappings."""
    return [*str(attributes.get("coordinates", "")).split(), *grid_mappings(attributes)]


def without_paths(attributes: Json) -> Json:
    """Shortens "/nav/lat" to "lat", since labels and results have no groups."""
    keys = (key for key in ("coordinates", "grid_mapping") if isinstance(attributes.get(key), str))
    return attributes | {key: re.sub(r"\S*/", "", attributes[key]) for key in keys}
