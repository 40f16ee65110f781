"""A program's value inside the kernel: a buffer of vectors, and where each entry lies in it.

A value never changes once it is written. So a slice or a transpose costs no instruction: it is the
same buffer with another table of offsets. A value that the whole batch shares is stored for one
lane only, and is copied to the others as it is read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._engines.lanes.language.control import Index, Position, loop
from distlin._engines.lanes.language.tables import read_table
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Buffer, Tile, tile_shape
from distlin._engines.lanes.language.writer import I64, current
from distlin._trace.program import View

Vector = Any  # an LLVM value with one number for each lane, or a pair of them if complex
Key: TypeAlias = "Position | tuple[Position, ...]"


@dataclass(frozen=True, eq=False)
class Entries:
    """`places` has the value's shape, and holds offsets into the buffer."""

    buffer: Any
    places: Array

    @classmethod
    def new(cls, shape: Sequence[int], dtype: DType) -> "Entries":
        size = math.prod(shape)
        return cls(Buffer(size, dtype), np.arange(size).reshape(shape))

    @classmethod
    def of_tile(cls, tile: Tile, shape: Sequence[int]) -> "Entries":
        tile = tile.copy() if tile.is_conjugated else tile
        rows, columns = np.ogrid[: tile.rows, : tile.columns]
        return cls(tile.buffer, (rows * tile.strides[0] + columns * tile.strides[1]).reshape(shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def is_packed(self) -> bool:
        """Whether it starts its buffer, has its entries in order, and is stored for every lane."""
        is_wide = getattr(self.buffer.vector, "count", None) == current().lanes
        return is_wide and np.array_equal(self.places.reshape(-1), np.arange(self.places.size))

    def at(self, places: Array) -> "Entries":
        """A view of these offsets in the buffer."""
        return Entries(self.buffer, np.asarray(places))

    def take(self, positions: Array) -> "Entries":
        """A view of these positions in the flattened value."""
        return self.at(self.places.reshape(-1)[positions])

    def reshape(self, *shape: int) -> "Entries":
        return self.at(self.places.reshape(shape))

    def __getitem__(self, key: Key) -> Vector:
        return by_parts(current().spread, self.buffer.load(look_up(self.places, key)))

    def __setitem__(self, key: Key, vector: Vector) -> None:
        self.buffer.store(look_up(self.places, key), vector)

    def fill(self, entry: Callable[..., Vector], *operands: "Entries") -> "Entries":
        """Sets each entry from the same entry of every operand."""
        target, *sources = as_matrices(self, *operands)
        for i in loop(0, target.shape[0]):
            for j in loop(0, target.shape[1]):
                target[i, j] = entry(*(source[i, j] for source in sources))
        return self

    def assign(self, source: "Entries") -> "Entries":
        return self.fill(lambda vector: vector, source)

    def copy(self) -> "Entries":
        return Entries.new(self.shape, self.dtype).assign(self)

    def row(self, i: Position) -> "Entries":
        """One item along the first axis."""
        if isinstance(i, int):
            return self.at(self.places[i])
        result = Entries.new(self.shape[1:], self.dtype)
        rows, flat = self.reshape(self.shape[0], result.places.size), result.reshape(-1)
        for j in loop(0, result.places.size):
            flat[j] = rows[i, j]
        return result

    def set_row(self, i: Position, row: "Entries") -> None:
        rows, flat = self.reshape(self.shape[0], row.places.size), row.reshape(-1)
        for j in loop(0, row.places.size):
            rows[i, j] = flat[j]

    def to_tile(self) -> Tile:
        """A copy, for an algorithm to overwrite."""
        tile = Tile(*tile_shape(self.shape), self.dtype)
        Entries.of_tile(tile, self.shape).assign(self)
        return tile


def as_matrices(*arrays: Entries) -> list[Entries]:
    """Views arrays of equal size as matrices of one shape, so that two nested loops serve all."""
    shape, width = arrays[0].shape, 1
    if math.prod(shape) > FITS_REGISTERS and len(shape) == 2:
        # Flattened, a broadcast operand would have uneven offsets, and so need a table of them.
        width = min(shape)
    tables = (array.places.reshape(shape) for array in arrays)
    tables = ((a.T if width > 1 and len(a) == width else a).reshape(-1, width) for a in tables)
    return list(map(Entries.at, arrays, tables))


def by_parts(function: Callable[..., Any], *vectors: Vector) -> Vector:
    """Applies a function of real vectors. Complex ones get it for each of their two parts."""
    return tuple(map(function, *vectors)) if isinstance(vectors[0], tuple) else function(*vectors)


@dataclass(frozen=True)
class Computed:
    """In place of a buffer, a function that makes each entry as it is loaded."""

    load: Callable[[Position], Vector]
    dtype: DType

    @property
    def vector(self) -> Any:
        return current().vector


@dataclass(frozen=True)
class _Table:
    """In place of a buffer, numbers that are compiled in."""

    numbers: Array
    dtype: DType
    vector = None

    def load(self, offset: Position) -> Vector:
        parts = (self.numbers.real, self.numbers.imag)[: 1 + (self.dtype.kind == "c")]
        vectors = tuple(current().splat(read_table(part, offset)) for part in parts)
        return vectors if self.dtype.kind == "c" else vectors[0]


def constant(array: Array) -> Entries:
    """An array that is compiled into the kernel, with each distinct number stored once."""
    bits, places = np.unique(array.flatten().view(f"V{array.itemsize}"), return_inverse=True)
    return Entries(_Table(bits.view(array.dtype), array.dtype), places.reshape(array.shape))


def look_up(table: Array, key: Key) -> Position:
    """`table[key]` for a table of integers. Parts of the key may be known only at run time."""
    key = key if isinstance(key, tuple) else (key,)
    unknown = [part for part in key if isinstance(part, Index)]
    rest: Array = table[tuple(slice(None) if isinstance(part, Index) else part for part in key)]
    if not unknown:
        return int(rest)
    if view := View.of(rest):  # Arithmetic is quicker than a load.
        steps = zip(unknown, view.strides, strict=True)
        return sum((part * step for part, step in steps if step), view.start)
    flat: Position = 0
    for part, length in zip(unknown, rest.shape, strict=True):
        flat = flat * length + part
    return Index(current().builder.sext(read_table(rest.astype(np.int32).reshape(-1), flat), I64))
