"""Decodes a DataArray whose attributes say that it is still packed, as rioxarray's do."""

from typing import Any

import dask.array as da
import numpy as np

from distlin._io.packing import Packing

_FACTORS = ("scale_factor", "add_offset")
_BAND_FACTORS = ("scales", "offsets")  # rioxarray has these if the bands differ.


def packing_of(subject: str, array: Any) -> Packing:
    """How to decode a DataArray.

    Raises:
        ValueError: Its attributes do not tell.
    """
    attributes, dtype = array.attrs, array.dtype
    packing = Packing.parse(attributes, dtype, subject)
    is_scaled = packing.scale not in (None, 1) or packing.offset not in (None, 0)
    unclear = [key for key in _FACTORS if key in attributes and is_scaled and dtype.kind in "fc"]
    if dtype.kind != "b" and "band" in array.coords:
        unclear += [key for key in _BAND_FACTORS if key in attributes]
    if unclear:
        raise ValueError(
            f"{subject} holds {dtype} and has the attribute {unclear[0]}, which arithmetic and "
            "slicing leave unchanged, so it may not fit the values. If they are still packed, open "
            "the file with mask_and_scale=True; if they are not, call .drop_attrs(deep=False)"
        )
    if dtype.kind in "fc":  # Arithmetic may have taken the values out of a valid range too.
        return Packing(dtype, packing.missing)
    packing = packing if packing.is_scaled else packing.without_range()
    # rioxarray gives every raster a scale, even one of bit flags.
    return packing if is_scaled or packing.missing or packing.valid else Packing(packing.stored)


def unpacked(subject: str, array: Any, data: Any) -> Any:
    """The real values of `data`, which is that of the DataArray `array`, in any order."""
    packing = packing_of(subject, array)
    if packing == Packing(array.dtype):
        return data
    if isinstance(data, da.Array):
        meta = np.empty_like(data._meta, packing.dtype)
        return data.map_blocks(unpack_block, packing=packing, meta=meta, token="unpack")
    return unpack_block(data, packing)


def unpack_block(block: Any, packing: Packing) -> Any:
    return packing.unpack(block[...].copy())
