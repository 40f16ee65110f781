"""The coordinates of a group, as xarray lays them out, read and written without xarray."""

import hashlib
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from distlin._core.dtypes import blank
from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.fingerprint import digest
from distlin._io.packing import Packing
from distlin._io.target.manifest import ATTRIBUTE

_NUMPY_UNITS = {"day": "D", "hour": "h", "minute": "m", "second": "s"}
_NUMPY_UNITS |= {"millisecond": "ms", "microsecond": "us", "nanosecond": "ns"}
_TIME_UNITS = re.compile(rf"({'|'.join(_NUMPY_UNITS)})s? since (.+)")
_USUAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


@dataclass(frozen=True)
class Coordinate:
    """Values as they are stored: times are numbers, with their units among the attributes."""

    dims: tuple[str, ...]
    values: Array
    attributes: Json

    @property
    def is_time(self) -> bool:
        return " since " in str(self.attributes.get("units"))

    @property
    def digest(self) -> str:
        text = self.values.dtype.kind == "T"
        data = digest(self.values.tolist()).encode() if text else self.values.tobytes()
        units = self.attributes.get("units")
        return digest([self.dims, self.values.shape, units, hashlib.sha256(data).hexdigest()])

    def unpacked(self, name: str = "a coordinate") -> "Coordinate":
        """A copy with its real values, even those outside a valid range. Errors call it `name`."""
        packing = Packing.parse(self.attributes, self.values.dtype, name).without_range()
        if packing.stored.kind in "iu" and not packing.is_scaled:
            packing = Packing(packing.stored)  # A marker would turn exact times into floats.
        kept = {k: v for k, v in self.attributes.items() if k not in packing.spent_attributes}
        return Coordinate(self.dims, packing.unpack(self.values.copy()), kept)

    def encode(self) -> dict[str, bytes]:
        """The objects of a Zarr array with these values."""
        objects: dict[str, Any] = {}
        array = zarr.create_array(
            MemoryStore(objects),
            shape=self.values.shape,
            dtype=str if self.values.dtype.kind == "T" else self.values.dtype,
            chunks=tuple(max(1, length) for length in self.values.shape),
            fill_value=blank(self.values.dtype) if self.values.dtype.kind in "iufc" else None,
            compressors=[ZstdCodec(), Crc32cCodec()],
            dimension_names=self.dims,
            attributes=self.attributes,
        )
        if self.values.size:
            array.with_config({"write_empty_chunks": True})[...] = self.values
        return {key: data.to_bytes() for key, data in objects.items()}


def plain_attributes(attributes: Any) -> Json:
    """Attributes as strict JSON, which has no NaN. Another job's record is left out."""
    kept = {str(key): _plain(value) for key, value in attributes.items()}
    return {key: value for key, value in kept.items() if key != ATTRIBUTE}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_json = value is None or isinstance(value, str | int)
    return value if is_json or (isinstance(value, float) and math.isfinite(value)) else str(value)


def spell_values(coordinate: Coordinate, values: Array) -> list[Any]:
    """Its `values` as JSON. Times in a calendar that NumPy lacks are numbers with their unit."""
    attributes, values = coordinate.attributes, replace(coordinate, values=values).unpacked().values
    if values.dtype == np.float32:  # Its shortest digits, without the noise of a conversion.
        values = values.astype(str).astype(float)
    units = str(attributes.get("units"))
    if values.dtype.kind not in "iuf" or not (match := _TIME_UNITS.fullmatch(units)):
        return list(_plain(values))
    if attributes.get("calendar", "standard") in _USUAL_CALENDARS and (values % 1 == 0).all():
        with suppress(ValueError):
            epoch = np.datetime64(match[2].removesuffix("+00:00"))
            times = epoch + values.astype(np.int64).astype(f"m8[{_NUMPY_UNITS[match[1]]}]")
            return list(map(str, np.datetime_as_string(times, unit="auto")))
    return [f"{value} {units}" for value in values.tolist()]
