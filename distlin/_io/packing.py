"""Packed and missing values, by the CF conventions and with the results that xarray gives."""

import base64
import struct
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import bad_metadata


class Packed(Protocol):
    """As much of a source as says how it is packed."""

    name: str
    dtype: DType
    attributes: Json


@dataclass(frozen=True)
class Packing:
    """How stored values become real ones. `stored` is their dtype once `_Unsigned` is applied."""

    stored: DType
    missing: tuple[Any, ...] = ()
    scale: float | None = None
    offset: float | None = None
    has_marker: bool = False  # whether any missing value is declared, even NaN
    is_single: bool = False  # whether the types of the scale and the offset ask for float32

    @classmethod
    def of(cls, array: Packed) -> "Packing":
        if array.dtype.kind not in "iufc":
            return cls(array.dtype)
        try:
            return cls._parse(array)
        except (TypeError, ValueError, OverflowError, struct.error) as error:
            raise bad_metadata(
                array.name, f"its packing attributes are not numbers ({error})"
            ) from error

    @classmethod
    def _parse(cls, array: Packed) -> "Packing":
        attributes, stored = array.attributes, array.dtype
        scale, offset = (
            None if attributes.get(key) is None else float(np.asarray(attributes[key]).item())
            for key in ("scale_factor", "add_offset")
        )
        fill = attributes.get("_FillValue")
        if stored.kind == "c" and isinstance(fill, list):
            fill = complex(*map(_number, fill))
        fills = _numbers(fill)
        kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")))
        if kind and stored.kind in "iu":
            stored = np.dtype(f"{kind}{stored.itemsize}")
            fills = [np.array(int(value)).astype(stored).item() for value in fills]
        missing = dict.fromkeys([*fills, *_numbers(attributes.get("missing_value"))])
        has_marker = fill is not None or "missing_value" in attributes
        factors = [attributes[key] for key in ("scale_factor", "add_offset") if key in attributes]
        is_single = (
            scale is not None
            and all(isinstance(factor, np.float32) for factor in factors)
            and not (offset is not None and stored.kind in "iu" and stored.itemsize == 4)
        )
        return cls(stored, tuple(missing), scale, offset, has_marker, is_single)

    @property
    def dtype(self) -> DType:
        if self.stored.kind == "f" and self.has_marker and not self.missing:
            return self.stored  # xarray keeps the dtype of floats whose gaps are already NaN.
        if self.scale is not None or self.offset is not None:
            is_single = self.is_single and self.stored.kind != "c"
            return np.dtype(np.float32) if is_single else np.result_type(self.stored, np.float64)
        if self.missing and self.stored.kind in "iu":
            return np.dtype(np.float32 if self.stored.itemsize <= 2 else np.float64)
        return self.stored

    def unpack(self, raw: Array) -> Array:
        """The real values. They may reuse, and so change, the memory of `raw`."""
        raw = raw.view(self.stored)
        values = raw.astype(self.dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            for marker in self.missing:
                if (is_missing := raw == marker).any():
                    np.copyto(values, np.nan, where=is_missing)
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values

    def for_copy(self, attributes: Json) -> tuple["Packing", Json]:
        """How to read values for a copy that has another fill value, and the copy's attributes.

        Integers stay packed, since that keeps them small.
        """
        dropped = ["_FillValue", "_Unsigned", "missing_value"]
        if self.stored.kind in "fc":
            dropped += ["scale_factor", "add_offset"]
        kept = {key: value for key, value in attributes.items() if key not in dropped}
        if self.stored.kind in "fc":
            return self, kept
        if self.missing:
            kept["missing_value"] = list(self.missing) if self.missing[1:] else self.missing[0]
        return Packing(self.stored), kept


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
