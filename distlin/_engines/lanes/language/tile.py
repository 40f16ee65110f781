"""A group's matrices, interleaved: each entry of a tile holds that entry of every matrix."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.complexes import (
    Complex,
    from_vectors,
    variable,
    vectors_of,
    zero_of,
)
from distlin._engines.lanes.language.control import (
    Loop,
    Position,
    blocks,
    either,
    integer,
    loop,
    smaller,
)
from distlin._engines.lanes.language.numbers import Lanes, Number, Variable, lanes, maximum
from distlin._engines.lanes.language.scratch import Reservation
from distlin._engines.lanes.language.writer import current, element_type, part_dtype

Key: TypeAlias = "Position | tuple[Position, Position]"
Length: TypeAlias = Any  # an int, or an Index in a kernel that serves every size

# A long sum is added up in parts of this length, which keeps its rounding error from growing.
_PARTIAL_SUM = 128
# A buffer of up to this many vectors goes on the stack, from where LLVM moves it into registers.
FITS_REGISTERS = 36
# So does a larger one while there is room, since LLVM then knows that it overlaps no other.
_MOST_ON_STACK = 100
_STACK_BYTES = 1 << 17


class Buffer:
    """Room for `count` entries: vectors, or pairs of them if the dtype is complex."""

    _reserved: Reservation | None = None  # if it is not on the stack

    def __init__(self, count: int, dtype: DType) -> None:
        writer = current()
        self.dtype, self.vector = dtype, ir.VectorType(element_type(dtype), writer.lanes)
        size, scratch = count * writer.lanes * dtype.itemsize, writer.scratch
        count *= 2 if dtype.kind == "c" else 1
        has_room = count <= _MOST_ON_STACK and scratch.stack_bytes + size <= _STACK_BYTES
        if count <= FITS_REGISTERS or has_room:
            scratch.stack_bytes += size * (count > FITS_REGISTERS)
            start = writer.on_stack(ir.ArrayType(self.vector, count))
        else:
            self._reserved = scratch.reserve(size)
            start = writer.builder.gep(writer.scratch_start, [self._reserved.offset])
        self._start = writer.builder.bitcast(start, self.vector.as_pointer())

    def load(self, offset: Position) -> Any:
        if self.dtype.kind == "c":
            return self.parts().load(2 * offset), self.parts().load(2 * offset + 1)
        return current().builder.load(self._slot(offset))

    def store(self, offset: Position, vector: Any) -> None:
        if self.dtype.kind == "c":
            self.parts().store(2 * offset, vector[0])
            self.parts().store(2 * offset + 1, vector[1])
            return
        is_chosen = isinstance(vector, ir.SelectInstr) and self.dtype.kind == "f"
        if is_chosen and self.vector.count > 1 and not isinstance(offset, int):
            # Otherwise LLVM may make it a masked store, which takes AMD's processors 12 cycles.
            vector = current().call("arithmetic.fence", vector.type, vector)
        current().builder.store(vector, self._slot(offset))

    def parts(self) -> "Buffer":
        """A view in which real and imaginary parts alternate, as they do in NumPy's memory."""
        view = copy(self)
        view.dtype = part_dtype(self.dtype)
        return view

    def _slot(self, offset: Position) -> Any:
        if self._reserved:
            current().scratch.use(self._reserved)
        return current().builder.gep(self._start, [integer(offset)], inbounds=True)


class Tile:
    """A matrix of lanes. A vector is a tile of one column, and takes a single index.

    It holds real floats unless it is given another dtype.
    """

    is_conjugated = False

    def __init__(self, rows: Length, columns: Length = 1, dtype: DType | None = None) -> None:
        self.rows, self.columns = rows, columns
        # Rows a power of two apart would all compete for the same few sets of the cache.
        is_round = columns & 15 == 0
        padded = columns + (is_round if isinstance(columns, int) else either(is_round, 8, 0))
        self.strides = padded, 1
        self.buffer: Any = (current().allocate or Buffer)(rows * padded, dtype or current().dtype)

    @classmethod
    def over(cls, buffer: Any, rows: Length, columns: Length) -> "Tile":
        """A view of a buffer that holds the rows one after another."""
        tile = cls.__new__(cls)
        tile.rows, tile.columns, tile.strides, tile.buffer = rows, columns, (columns, 1), buffer
        return tile

    @property
    def T(self) -> "Tile":
        view = self.corner(self.columns, self.rows)
        view.strides = self.strides[::-1]
        return view

    @property
    def H(self) -> "Tile":
        return self.T.conj()

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype  # type: ignore[no-any-return]

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_vector(self) -> bool:
        return isinstance(self.columns, int) and self.columns == 1

    @property
    def zero(self) -> Lanes:
        """A real or complex zero, from which to add up its entries."""
        return zero_of(self.dtype)

    def conj(self) -> "Tile":
        """A view that conjugates what is read from it and written to it."""
        view = copy(self)
        view.is_conjugated = self.is_complex and not self.is_conjugated
        return view

    def corner(self, rows: Length, columns: Length) -> "Tile":
        """A view of the first rows and columns."""
        view = copy(self)
        view.rows, view.columns = rows, columns
        return view

    def copy(self) -> "Tile":
        """A new tile, in the order of NumPy's rows."""
        return filled(self.rows, self.columns, lambda i, j: self[i, j], self.dtype)

    def _offset(self, key: Key) -> Position:
        row, column = key if isinstance(key, tuple) else (key, 0)
        offset: Position = row * self.strides[0] + column * self.strides[1]
        return offset

    def __getitem__(self, key: Key) -> Lanes:
        number = from_vectors(self.buffer.load(self._offset(key)))
        return number.conj() if self.is_conjugated else number

    def __setitem__(self, key: Key, number: Number) -> None:
        number = lanes(number).conj() if self.is_conjugated else lanes(number)
        vectors = vectors_of(Complex(number.real, number.imag)) if self.is_complex else number.value
        self.buffer.store(self._offset(key), vectors)

    def entries(self) -> Iterator[tuple[Position, Position]]:
        if self.is_vector:
            return ((i, 0) for rows in blocks(0, self.rows) for i in rows)
        return (
            (i, j) for i in loop(0, self.rows) for some in blocks(0, self.columns) for j in some
        )

    def lower_entries(self) -> Iterator[tuple[Position, Position]]:
        """The lower triangle of a square tile, with its diagonal."""
        return ((i, j) for i in loop(0, self.rows) for j in loop(0, i + 1))

    def scale(self, factor: Lanes) -> None:
        for key in self.entries():
            self[key] *= factor

    def largest(self) -> Lanes:
        """The largest `peak` of an entry."""
        by_rows = self if self.columns >= self.rows else self.T
        best = Variable(0)
        for i in loop(0, by_rows.rows):
            best.set(maximum(largest(0, by_rows.columns, lambda j: by_rows[i, j]), best))
        return best.get()


def tile_shape(core: Sequence[int]) -> tuple[int, int]:
    """The rows and columns of the tile that holds an array of this shape."""
    return (math.prod(core[:-1]), core[-1]) if len(core) > 1 else (math.prod(core), 1)


def as_tiles(results: Tile | Lanes | Sequence[Tile | Lanes]) -> list[Tile]:
    """What an algorithm returned, as one tile for each output."""
    if isinstance(results, Lanes):
        dtype = np.result_type(current().dtype, 1j if results.is_complex else 1)
        return [filled(1, 1, lambda i, j: results, dtype)]
    return [results] if isinstance(results, Tile) else [as_tiles(one)[0] for one in results]


def filled(
    rows: Length,
    columns: Length,
    entry: Callable[[Position, Position], Number],
    dtype: DType | None = None,
) -> Tile:
    tile = Tile(rows, columns, dtype)
    for i, j in tile.entries():
        tile[i, j] = entry(i, j)
    return tile


def identity(rows: int, columns: int, dtype: DType) -> Tile:
    tile = filled(rows, columns, lambda i, j: 0, dtype)
    for i in loop(0, min(rows, columns)):
        tile[i, i] = 1
    return tile


def largest(start: Position, stop: Position, term: Callable[[Position], Lanes]) -> Lanes:
    """The largest `peak` of a term, or 0 if there is none."""
    best = Variable(0)
    long = current().longest > 16
    for some in blocks(start, stop) if long else ([k] for k in loop(start, stop)):
        size = term(some[0]).peak()
        for k in some[1:]:
            size = maximum(term(k).peak(), size)
        best.set(maximum(size, best))
    return best.get()


def sums(
    start: Position,
    stop: Position,
    terms: Callable[[Position], Sequence[Lanes]],
    initial: Sequence[Number],
) -> list[Lanes]:
    """Several sums at once: each initial value plus its term at every position.

    A sum of complex terms needs a complex initial value.
    """
    totals = [variable(value) for value in initial]

    def add(values: Sequence[Lanes]) -> None:
        for total, value in zip(totals, values, strict=True):
            total += value

    def add_range(start: Position, stop: Position) -> None:
        if len(totals) > 1 or current().longest < 32:
            for k in loop(start, stop):
                add(terms(k))
            return
        for first, *rest in blocks(start, stop):
            add([sum((terms(k)[0] for k in rest), terms(first)[0])])

    if current().longest <= 2 * _PARTIAL_SUM:
        add_range(start, stop)
        return [total.get() for total in totals]
    for first in Loop(start, stop, _PARTIAL_SUM):
        before = [total.get() for total in totals]
        for total in totals:
            total.set(0)
        add_range(first, smaller(first + _PARTIAL_SUM, stop))
        add(before)
    return [total.get() for total in totals]


def total(
    start: Position, stop: Position, term: Callable[[Position], Lanes], initial: Number = -0.0
) -> Lanes:
    """One sum. It starts from -0.0 because the compiler knows that adding it changes nothing."""
    return sums(start, stop, lambda k: [term(k)], [initial])[0]


def product(left: Tile, right: Tile) -> Tile:
    result = Tile(left.rows, right.columns, left.dtype)
    a, b, out = (left, right, result) if right.columns > 1 else (right.T, left.T, result.T)
    for i in loop(0, out.rows):
        for some in blocks(0, out.columns):
            dots = sums(
                0, a.columns, lambda k: [a[i, k] * b[k, j] for j in some], [-out.zero] * len(some)
            )
            for j, dot in zip(some, dots, strict=True):
                out[i, j] = dot
    return result
