"""Packed and missing values, by the CF conventions.

The values and their dtype are those that xarray gives. What lies outside a valid range is masked
too, as netCDF4 does.
"""

import base64
import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import bad_metadata

_FACTORS = ("scale_factor", "add_offset")
_MARKERS = ("_FillValue", "missing_value", "_Unsigned")
_LIMITS = ("valid_range", "valid_min", "valid_max")
DECODING_ATTRIBUTES = (*_FACTORS, *_MARKERS, *_LIMITS)

_Interval = tuple[float, float]


class Packed(Protocol):
    """The fields of a source that say how it is packed."""

    name: str
    dtype: DType
    attributes: Json
    trusts_valid_range: bool


@dataclass(frozen=True)
class Packing:
    """How stored values become real ones. `stored` is their dtype once `_Unsigned` is applied."""

    stored: DType
    missing: tuple[Any, ...] = ()
    scale: float | None = None
    offset: float | None = None
    has_marker: bool = False  # whether any missing value is declared, even NaN
    is_single: bool = False  # whether the types of the scale and the offset ask for float32
    valid: tuple[_Interval, ...] = ()  # If there are any, a stored value outside all is missing.

    @classmethod
    def of(cls, array: Packed) -> "Packing":
        packing = cls.parse(array.attributes, array.dtype, array.name)
        # xarray copies a valid range onto results, where it is wrong. Those are not packed.
        is_still_packed = packing.is_scaled and array.dtype.kind in "iu"
        return packing if array.trusts_valid_range or is_still_packed else packing.without_range()

    @classmethod
    def parse(cls, attributes: Mapping[Any, Any], dtype: DType, name: str) -> "Packing":
        """The packing of stored values of this dtype. Errors call the array `name`."""
        if dtype.kind not in "iufc":
            return cls(dtype)
        try:
            return cls._parse(attributes, dtype)
        except (TypeError, ValueError, OverflowError, struct.error) as error:
            raise bad_metadata(name, f"its packing attributes are not numbers ({error})") from error

    @classmethod
    def _parse(cls, attributes: Mapping[Any, Any], dtype: DType) -> "Packing":
        scale, offset = (
            None if attributes.get(key) is None else float(np.asarray(attributes[key]).item())
            for key in _FACTORS
        )
        kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
        stored = np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype
        fill = attributes.get("_FillValue")
        if stored.kind == "c" and isinstance(fill, list):
            fill = complex(*map(_number, fill))
        markers = _numbers(fill)
        with suppress(ValueError, struct.error):  # Text such as "none" marks no number.
            markers += _numbers(attributes.get("missing_value"))
        missing = dict.fromkeys(_reinterpreted(marker, dtype, stored) for marker in markers)
        has_marker = fill is not None or "missing_value" in attributes
        is_single = (
            scale is not None
            and all(isinstance(attributes[k], np.float32) for k in _FACTORS if k in attributes)
            and not (offset is not None and stored.kind in "iu" and stored.itemsize == 4)
        )
        packing = cls(stored, tuple(missing), scale, offset, has_marker, is_single)
        return replace(packing, valid=_valid_intervals(attributes, dtype, packing))

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def dtype(self) -> DType:
        if self.stored.kind == "f" and self.has_marker and not self.missing:
            return self.stored  # xarray keeps the dtype of floats whose gaps are already NaN.
        if self.is_scaled:
            is_single = self.is_single and self.stored.kind != "c"
            return np.dtype(np.float32) if is_single else np.result_type(self.stored, np.float64)
        if (self.missing or self.valid) and self.stored.kind in "iu":
            return np.dtype(np.float32 if self.stored.itemsize <= 2 else np.float64)
        return self.stored

    @property
    def spent_attributes(self) -> tuple[str, ...]:
        """The attributes that describe the stored values, and no longer hold after unpacking."""
        changes_type = self.is_scaled or self.stored.kind in "iu"
        return (*_FACTORS, *_MARKERS, *(_LIMITS if self.valid and changes_type else ()))

    def without_range(self) -> "Packing":
        return replace(self, valid=())

    def unpack(self, raw: Array) -> Array:
        """The real values. They may reuse, and so change, the memory of `raw`."""
        raw = raw.view(self.stored)
        values = raw.astype(self.dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            for marker in self.missing:
                if (is_missing := raw == marker).any():
                    np.copyto(values, np.nan, where=is_missing)
            if self.valid:
                outside = [(raw < low) | (raw > high) for low, high in self.valid]
                np.copyto(values, np.nan, where=outside[0] & outside[-1])
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values

    def for_copy(self, attributes: Json, is_coordinate: bool = False) -> tuple["Packing", Json]:
        """How to read values for a copy that has another fill value, and the copy's attributes.

        Integers stay packed, which keeps them small, unless xarray would then read the copy
        differently. It ignores a valid range. And JSON cannot say that a scale is float32, so a
        coordinate would no longer align with the original.
        """
        if is_coordinate and self.valid:  # Many files have longitudes outside their own range.
            return self.without_range().for_copy(attributes, is_coordinate)
        if self.stored.kind in "fc" or self.valid or (is_coordinate and self.is_single):
            return self, {k: v for k, v in attributes.items() if k not in self.spent_attributes}
        kept = {key: value for key, value in attributes.items() if key not in _MARKERS}
        if self.missing:
            kept["missing_value"] = list(self.missing) if self.missing[1:] else self.missing[0]
        return Packing(self.stored), kept


def _valid_intervals(
    attributes: Mapping[Any, Any], dtype: DType, packing: Packing
) -> tuple[_Interval, ...]:
    """The valid range in stored units, once for each way in which it can be meant.

    CF gives it in the stored type and units. But some archives give floats in unpacked units, and
    others floats in stored units. Where both are possible, only what both rule out is masked.
    """
    given = {key: np.ravel(attributes.get(key, ())) for key in _LIMITS}
    given = {key: value for key, value in given.items() if value.dtype.kind in "iuf"}
    limits = [*given.get("valid_range", ())]
    if len(limits) != 2:
        limits = [next(iter(given.get(key, ())), np.float64("nan")) for key in _LIMITS[1:]]
    known, stored = [limit for limit in limits if not np.isnan(limit)], packing.stored
    if not known or stored.kind == "c":
        return ()
    low, high = (
        default if np.isnan(limit) else _reinterpreted(limit.item(), dtype, stored)
        for limit, default in zip(limits, (-math.inf, math.inf), strict=True)
    )
    if low > high:
        return ()
    could_be_stored = stored.kind == "f" or all(
        _fits(limit.item(), dtype) or _fits(limit.item(), stored) for limit in known
    )
    has_other_type = any(limit.dtype.kind == "f" and limit.dtype != dtype for limit in known)
    intervals = [(low, high)] if could_be_stored or not packing.is_scaled else []
    if packing.is_scaled and (has_other_type or not could_be_stored):
        ends = (float(limit) for limit in np.where(np.isnan(limits), (-np.inf, np.inf), limits))
        low, high = sorted((end - (packing.offset or 0)) / (packing.scale or 1) for end in ends)
        rounding = 0.5 if stored.kind in "iu" else 0  # Packing may have rounded a value outwards.
        intervals.append((low - rounding, high + rounding))
    if stored.kind in "iu":
        whole = np.iinfo(stored)
        if any(low <= whole.min and whole.max <= high for low, high in intervals):
            return ()
    return tuple(intervals)


def _fits(number: Any, integers: DType) -> bool:
    return bool(np.iinfo(integers).min <= number <= np.iinfo(integers).max and number % 1 == 0)


def _reinterpreted(number: Any, dtype: DType, stored: DType) -> Any:
    """`_Unsigned` applies to the attributes too, so a byte of -1 means 255."""
    if dtype == stored or not _fits(number, dtype):
        return number
    return np.array(int(number), dtype).view(stored).item()


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel().tolist()
    listed = [] if value is None else value if isinstance(value, list) else [value]
    return [number for number in map(_number, listed) if number == number]


def _number(value: Any) -> Any:
    if isinstance(value, int | float | complex):
        return value
    try:
        return float(value)
    except ValueError:  # In format 3, xarray writes a float as base64 text.
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]
