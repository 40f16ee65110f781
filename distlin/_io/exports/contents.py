"""What goes into a file: arrays, their labels, and the encoding of their values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from distlin._core.dtypes import DType, blank, is_time
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.coordinates import Coordinate, plain_attributes
from distlin._io.errors import RefusedError
from distlin._io.geometry import with_moved_transforms
from distlin._io.grid import Region
from distlin._io.nodes import is_status
from distlin._io.packing import DECODING_ATTRIBUTES, Packing
from distlin._io.sources.source import Source

# Settings for every output but a status. A mapping under an output's name is for that one alone.
ByOutput = Mapping[str, Any] | None

_ENCODING_KEYS = ("dtype", "scale_factor", "add_offset", "_FillValue")
_WIDER = {"bool": "uint8", "float16": "float32"}
_IN_DAYS = {
    "M": {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"},
    "m": {"units": "days"},
}
_PIECE_ENTRIES = 2**21


@dataclass(frozen=True)
class Encoding:
    """How values are written.

    Attributes:
        fill: Stands for a blank. Integers have none unless it is asked for or needed.
        may_hold_fill: Whether a value may equal `fill`, as black does on a black background.
    """

    dtype: DType
    scale: float = 1
    offset: float = 0
    fill: Any = None
    may_hold_fill: bool = False

    @classmethod
    def of(cls, dtype: DType, given: Mapping[str, Any]) -> "Encoding":
        """The encoding that `given` asks for. Nothing is taken from how an input was packed."""
        if unknown := given.keys() - set(_ENCODING_KEYS):
            raise ValueError(
                f"encoding has {min(unknown)!r}, but takes {', '.join(_ENCODING_KEYS)}"
            )
        scale, offset = float(given.get("scale_factor", 1)), float(given.get("add_offset", 0))
        is_scaled, fill = (scale, offset) != (1, 0), given.get("_FillValue")
        own = np.dtype(given.get("dtype", "int16" if is_scaled else _WIDER.get(dtype.name, dtype)))
        if own.kind not in ("c" if dtype.kind == "c" else "iuf") or own.name[-1] not in "2468":
            raise ValueError(f"encoding has dtype {own}, which cannot hold values of {dtype}")
        if own == np.float16 or not (scale and math.isfinite(scale + offset)):
            raise ValueError(f"encoding is {given}, but needs a finite scale, and no float16")
        if own.kind in "fc":
            return cls(own, scale, offset, np.nan if fill is None else float(fill), True)
        limits = np.iinfo(own)
        if fill is None:
            fill = (limits.min or limits.max) if dtype.kind == "f" or is_scaled else None
            return cls(own, scale, offset, fill)
        if not (limits.min <= float(fill) <= limits.max and float(fill) % 1 == 0):
            raise ValueError(f"encoding has _FillValue {fill}, but needs a value of {own}")
        return cls(own, scale, offset, int(Decimal(str(fill))), not is_scaled)

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def encode(self, values: Array, is_blank: Any, name: str) -> Array:
        packed = (values.astype(float) - self.offset) / self.scale if self.is_scaled else values
        if self.dtype.kind in "iu" and packed.dtype.kind == "f":
            packed = np.rint(packed)
        with np.errstate(invalid="ignore", over="ignore"):
            out = packed.astype(self.dtype)
        if self.dtype.kind in "iu":
            is_lost = (out != packed) | (not self.may_hold_fill and out == self.fill)
        else:
            is_lost = self.dtype != packed.dtype and np.isinf(out) & np.isfinite(packed)
        if np.any(is_lost := is_lost & ~is_blank):
            raise StoreError(
                f"{name} holds {values[is_lost][0]}, which does not fit {self.dtype} with the "
                f"scale {self.scale:g} and the offset {self.offset:g}; choose another encoding"
            )
        if self.fill is not None:
            np.copyto(out, self.fill, "unsafe", is_blank)
        return out


@dataclass(frozen=True)
class Variable:
    """One array. `status` says which of its integers are blanks, and `encoding` is as given."""

    name: str
    source: Source
    attributes: Json
    encoding: Mapping[str, Any]
    status: Source | None

    @property
    def dims(self) -> tuple[str, ...]:
        return self.source.dims or tuple(f"dim_{axis}" for axis in range(len(self.source.shape)))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.source.shape, strict=True))

    @property
    def dtype(self) -> DType:
        return np.dtype(float) if is_time(self.source.dtype) else Packing.of(self.source).dtype

    @property
    def piece(self) -> dict[str, int]:
        """What is read at once: whole chunks, so that each is decoded once."""
        shape = grid.grow(self.source.shape, self.source.read_unit, _PIECE_ENTRIES)
        return dict(zip(self.dims, shape, strict=True))

    def pieces(self, dims: list[str], encoding: Encoding) -> Iterator[tuple[Region, Array]]:
        """Each region and its encoded values, with the axes in the order of `dims`."""
        order, packing = [*map(self.dims.index, dims)], Packing.of(self.source)
        for *_, region in grid.pieces(grid.whole(self.source.shape), [*self.piece.values()]):
            values = packing.unpack(self.source.read(region))
            values = _in_days(values) if is_time(values.dtype) else values
            is_blank = values != values
            if self.status and values.dtype.kind in "biu":
                status = self.status.read(region[: len(self.status.shape)])
                is_blank = ((values == blank(values.dtype)).T & (status.T != 0)).T
            encoded = encoding.encode(values, is_blank, self.name)
            yield tuple(region[axis] for axis in order), encoded.transpose(order)


@dataclass(frozen=True)
class Contents:
    """`mark` is text by which a job knows the file that it wrote."""

    target: str
    variables: list[Variable]
    coordinates: Mapping[str, Coordinate]
    attributes: Json
    mark: str = ""

    @classmethod
    def of(
        cls,
        target: str,
        arrays: Mapping[str, Source],
        coordinates: Mapping[str, Coordinate],
        group_attributes: Json,
        attributes: ByOutput,
        encoding: ByOutput,
        status: Source | None = None,
    ) -> "Contents":
        added, encodings = by_output(attributes, arrays), _spread(encoding, arrays, "encoding")
        variables, sizes = [], dict[str, int]()
        for name, array in arrays.items():
            if array.dtype.kind not in "biufcmM":
                raise RefusedError(f"{array.name} has dtype {array.dtype}, but needs numbers")
            own = {k: v for k, v in array.attributes.items() if k not in DECODING_ATTRIBUTES}
            leads = status and array.shape[: len(status.shape)] == status.shape
            own_status = status if leads and not is_status(name) else None
            own = plain_attributes(own) | _IN_DAYS.get(array.dtype.kind, {}) | added[name]
            variables.append(Variable(name, array, own, encodings[name], own_status))
            sizes |= variables[-1].sizes
        # Another tool may have cut the store, and left its transform as it was.
        labels = with_moved_transforms(coordinates, sizes)
        return cls(target, variables, labels, plain_attributes(group_attributes))

    @property
    def sizes(self) -> dict[str, int]:
        return {dim: n for variable in self.variables for dim, n in variable.sizes.items()}

    def refusal(self, problem: str) -> RefusedError:
        return RefusedError(f"cannot write {self.target}: {problem}")


def _in_days(times: Array) -> Array:
    """No format has a type for dates or durations."""
    durations = times - np.datetime64(0, "D") if times.dtype.kind == "M" else times
    return np.asarray(durations / np.timedelta64(1, "D"))


def by_output(attributes: ByOutput, names: Any) -> dict[str, Json]:
    """The attributes that the user gave to each output."""
    found = _spread(attributes, names, "attributes")
    if packing := {key for one in found.values() for key in one} & set(DECODING_ATTRIBUTES):
        raise ValueError(f"attributes has {min(packing)!r}, which would change the values")
    return {name: plain_attributes(one) for name, one in found.items()}


def _spread(given: ByOutput, names: Any, argument: str) -> dict[str, Json]:
    if not isinstance(given := given or {}, Mapping):
        raise TypeError(f"{argument} is {given!r}, but needs to be a mapping")
    own = {key: value for key, value in given.items() if isinstance(value, Mapping)}
    if unknown := own.keys() - set(names):
        raise ValueError(f"{argument} names {min(unknown)!r}, but there is only {', '.join(names)}")
    shared = {key: value for key, value in given.items() if key not in own}
    return {name: {**({} if is_status(name) else shared), **own.get(name, {})} for name in names}
