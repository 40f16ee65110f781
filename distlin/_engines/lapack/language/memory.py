"""Tiles that hold one matrix in NumPy's layout, views of them, and the scratch memory of a call."""

import ctypes
from copy import copy
from typing import Any

import numpy as np
from llvmlite import binding, ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.cpu.interleave import joined
from distlin._engines.lanes.language.control import Counter, Index, Position, integer, when
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Tile
from distlin._engines.lanes.language.writer import I8, I32, I64, current, element_type, using

ADDRESS = I8.as_pointer()
# BLAS may sum in an order that depends on alignment, so scratch always starts on a cache line.
_ALIGNMENT = 64
# The heap's memory for one tile: its address, and how many bytes it holds.
_SLOT = ir.LiteralStructType([ADDRESS, I64])

for _name in ("PyMem_RawMalloc", "PyMem_RawFree"):  # They need no GIL, and tracemalloc sees them.
    _address = ctypes.cast(ctypes.pythonapi[_name], ctypes.c_void_p).value
    binding.add_symbol(f"distlin_{_name}", _address)


def external(name: str, result: Any, *arguments: Any) -> Any:
    """Calls a function by name, since its address differs between processes and code is cached."""
    return current().call_symbol(f"distlin_{name}", result, *arguments)


class VectorIndex(Index):
    """A position for each lane: this one, and then others that are `step` apart."""

    def __init__(self, first: Index, step: Position = 1) -> None:
        super().__init__(first.value)
        self.first, self.step = first, step

    def __add__(self, other: Position) -> "VectorIndex":
        return VectorIndex(self.first + other, self.step)

    def __mul__(self, other: Position) -> "VectorIndex":
        return VectorIndex(self.first * other, self.step * other)

    __radd__, __rmul__ = __add__, __mul__


class BufferAt:
    """A tile's buffer at an address. Integers are read and written as floats."""

    def __init__(self, address: Any, dtype: DType) -> None:
        self.dtype, self._parts, self._lanes = dtype, 1 + (dtype.kind == "c"), current().lanes
        self._element = element_type(dtype)
        self._start = current().builder.bitcast(address, self._element.as_pointer())
        self.offset: Position = 0

    def address(self, offset: Position = 0) -> Any:
        return self._segment(offset + self.offset, 1)

    def load(self, offset: Position) -> Any:
        writer = current()
        whole = joined([writer.builder.load(one, align=1) for one in self._segments(offset)])
        if self.dtype.kind in "iu":
            whole = writer.builder.sitofp(whole, ir.VectorType(writer.scalar, whole.type.count))
        if self._parts == 1:
            return writer.spread(whole)
        picks = [2 * lane % whole.type.count for lane in range(writer.lanes)]
        return tuple(writer.shuffle(whole, whole, [i + part for i in picks]) for part in (0, 1))

    def store(self, offset: Position, vector: Any) -> None:
        writer, segments = current(), self._segments(offset)
        if self._parts == 2:
            picks = [part * writer.lanes + i for i in range(writer.lanes) for part in (0, 1)]
            vector = writer.shuffle(vector[0], vector[1], picks)
        elif self.dtype.kind in "iu":
            vector = writer.builder.fptosi(vector, ir.VectorType(self._element, writer.lanes))
        length = vector.type.count // len(segments)
        for i, segment in enumerate(segments):
            picks = list(range(i * length, (i + 1) * length))
            own = writer.shuffle(vector, vector, picks) if len(segments) > 1 else vector
            writer.builder.store(own, segment, align=1)

    def _segments(self, offset: Position) -> list[Any]:
        """The addresses of the lanes' entries, with one for all that lie side by side."""
        offset, lanes = offset + self.offset, current().lanes
        if not isinstance(offset, VectorIndex):
            return [self._segment(offset * self._lanes, self._lanes)]
        if _is_one(offset.step):
            return [self._segment(offset, lanes)]
        return [self._segment(offset.first + offset.step * lane, 1) for lane in range(lanes)]

    def _segment(self, offset: Position, count: int) -> Any:
        builder, kind = current().builder, ir.VectorType(self._element, count * self._parts)
        first = builder.gep(self._start, [integer(offset * self._parts)])
        return builder.bitcast(first, kind.as_pointer())


class Heap:
    """Owns the scratch memory of one call of a kernel, and frees it as that call returns.

    Each tile in the kernel's text takes its memory when it is first reached, and keeps it for the
    later matrices. So a branch that is never taken costs none.
    """

    def __init__(self) -> None:
        self._slots: list[Any] = []
        self._exit, self._result = current().builder.append_basic_block("end"), Counter(1)
        self._reserve = _write_reserve(current().builder.module)

    def allocate(self, count: Position, dtype: DType) -> BufferAt:
        writer = current()
        builder, size = writer.builder, count * (writer.lanes * dtype.itemsize)
        if isinstance(count, int) and count <= FITS_REGISTERS:
            floats = ir.ArrayType(element_type(dtype), count * writer.lanes * 2)
            return BufferAt(writer.on_stack(floats), dtype)
        self._slots.append(slot := writer.on_stack(_SLOT))
        with builder.goto_entry_block():
            builder.store(_SLOT([None, -1]), slot)
        start = Index(builder.call(self._reserve, [slot, integer(size)]))
        with when(start == 0):
            builder.branch(self._exit)
        aligned = (start + (_ALIGNMENT - 1)) & -_ALIGNMENT
        return BufferAt(builder.inttoptr(aligned.value, ADDRESS), dtype)

    def end(self) -> None:
        """Returns from the kernel: 0, or 1 if it ran out of memory."""
        builder = current().builder
        self._result.set(0)
        builder.branch(self._exit)
        builder.position_at_end(self._exit)
        for slot in self._slots:
            external("PyMem_RawFree", ir.VoidType(), builder.extract_value(builder.load(slot), 0))
        builder.ret(builder.trunc(self._result.value, I32))


def _write_reserve(module: Any) -> Any:
    """`reserve(slot, size)` makes a slot hold at least `size` bytes, and gives its address or 0.

    As a function of its own it keeps the slots out of the kernel's registers. Allocating those
    takes much of the time to compile.
    """
    function = ir.Function(module, ir.FunctionType(I64, [_SLOT.as_pointer(), I64]), "reserve")
    function.linkage, (slot, size) = "internal", function.args
    with using(builder=(builder := ir.IRBuilder(function.append_basic_block()))):
        address, capacity = (builder.gep(slot, [I32(0), I32(i)]) for i in range(2))
        with when(Index(builder.load(capacity)) < Index(size)):
            external("PyMem_RawFree", ir.VoidType(), builder.load(address))
            padded = integer(Index(size) + _ALIGNMENT)
            builder.store(external("PyMem_RawMalloc", ADDRESS, padded), address)
            builder.store(size, capacity)
        builder.ret(builder.ptrtoint(builder.load(address), I64))
    return function


def _is_one(step: Position) -> bool:
    return isinstance(step, int) and step == 1


def is_by_columns(tile: Tile) -> bool:
    return _is_one(tile.strides[0])


def by_columns(rows: Position, columns: Position, dtype: DType) -> Tile:
    """A new matrix in LAPACK's layout."""
    return Tile(columns, rows, dtype).T


def integers(count: Position) -> Tile:
    return Tile(count, 1, np.dtype(np.int32))


def index_at(vector: Tile, i: Position) -> Index:
    """An entry of `integers`."""
    builder = current().builder
    entry = builder.extract_element(builder.load(vector.buffer.address(i), align=1), I32(0))
    return Index(builder.sext(entry, I64))


def set_index(vector: Tile, i: Position, position: Index) -> None:
    builder = current().builder
    address = builder.bitcast(vector.buffer.address(i), I32.as_pointer())
    builder.store(builder.trunc(position.value, I32), address)


def block(tile: Tile, top: Position, left: Position, rows: Position, columns: Position) -> Tile:
    view = tile.corner(rows, columns)
    view.buffer = copy(tile.buffer)
    view.buffer.offset += top * tile.strides[0] + left * tile.strides[1]
    return view


def column(tile: Tile, j: Position, start: Position = 0, stop: "Position | None" = None) -> Tile:
    """A view of column j, or of these rows of it, as a vector."""
    return block(tile, start, j, (tile.rows if stop is None else stop) - start, 1)
