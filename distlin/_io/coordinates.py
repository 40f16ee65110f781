"""The coordinates of a group, as xarray lays them out, read and written without xarray."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.fingerprint import digest
from distlin._io.target.manifest import ATTRIBUTE
from distlin._io.target.output import blank


@dataclass(frozen=True)
class Coordinate:
    """Values as they are stored: times are numbers, with their units among the attributes."""

    dims: tuple[str, ...]
    values: Array
    attributes: Json

    @property
    def digest(self) -> str:
        text = self.values.dtype.kind == "T"
        data = digest(self.values.tolist()).encode() if text else self.values.tobytes()
        units = self.attributes.get("units")
        return digest([self.dims, self.values.shape, units, hashlib.sha256(data).hexdigest()])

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
