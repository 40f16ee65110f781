"""Moves each thread's matrix between the GPU's memory and the thread.

All threads of a block must reach every barrier. So a thread past the end of the batch does not
leave: it computes the last matrix again, and stores nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.kernel import CoreType
from distlin._engines.lanes.language.control import Index, Position, loop, smaller, when
from distlin._engines.lanes.language.writer import I8, I32, I64, current, element_type

# An entry is an LLVM vector of one number, or of a complex number's two. Entries count along rows.
Put = Callable[[Position, Any], None]
Get = Callable[[Position], Any]

BLOCK_THREADS = 128
# The entries of each matrix in shared memory at a time: all of a 4x4. Of the widest dtype they take
# 34 KiB, and a block may declare 48.
_SEGMENT = 16
_GLOBAL, _SHARED = 1, 3  # NVPTX's address spaces


class Thread:
    """Where a thread is in the grid.

    Attributes:
        number: Its place in its block.
        first: The block's first matrix.
        count: How many of the block's threads have a matrix.
        own: Its matrix, counted from `first`.
        index: That matrix's position along each axis of the batch.
    """

    def __init__(self, batch: Sequence[Index]) -> None:
        # The mask tells LLVM how small the number is, which narrows the arithmetic on it.
        self.number = _register("tid.x") & (BLOCK_THREADS - 1)
        self.first = _register("ctaid.x") * BLOCK_THREADS
        self.count = smaller(math.prod(batch) - self.first, BLOCK_THREADS)
        self.own = smaller(self.number, self.count - 1)
        self.index = _unravel(self.first + self.own, batch)


class SharedMemory:
    """The block's shared memory, with a row for a segment of each thread's matrix."""

    def __init__(self, thread: Thread, cores: Sequence[CoreType]) -> None:
        self.thread = thread
        row = max(_pitch(min(math.prod(core), _SEGMENT)) * dtype.itemsize for core, dtype in cores)
        kind = ir.ArrayType(I8, BLOCK_THREADS * row)
        self.start = ir.GlobalVariable(current().builder.module, kind, "segments", _SHARED)
        self.start.linkage, self.start.align = "internal", 16
        self.start.initializer = kind(ir.Undefined)


class ContiguousArray:
    """A C-contiguous array. It goes through shared memory, so that accesses to it are coalesced.

    Neighbouring threads move neighbouring entries, whoever's matrix those belong to.
    """

    def __init__(self, shared: SharedMemory, core: CoreType, address: Index) -> None:
        self._shared, self._thread = shared, shared.thread
        self._size, self._dtype = math.prod(core[0]), core[1]
        self._block = address + self._thread.first * (self._size * self._dtype.itemsize)

    def read(self, put: Put) -> None:
        builder, thread = current().builder, self._thread
        if self._size == 1:
            put(0, _load_input(self._in_global(thread.own)))
            return
        last = thread.count * self._size - 1
        for start, width in self._segments():
            moves = list(self._moves(start, width))
            # Loads come before stores, so that all of them are under way at once.
            entries = [_load_input(self._in_global(smaller(place, last))) for place, _ in moves]
            for entry, (_, slot) in zip(entries, moves, strict=True):
                builder.store(entry, self._in_shared(slot))
            _barrier()
            for i in range(width):
                put(start + i, builder.load(self._in_shared(thread.own * _pitch(width) + i)))
            _barrier()

    def write(self, get: Get) -> None:
        builder, thread = current().builder, self._thread
        if self._size == 1:
            entry = get(0)
            with when(thread.number < thread.count):
                builder.store(entry, self._in_global(thread.number))
            return
        for start, width in self._segments():
            for i in range(width):
                builder.store(get(start + i), self._in_shared(thread.number * _pitch(width) + i))
            _barrier()
            for place, slot in self._moves(start, width):
                entry = builder.load(self._in_shared(slot))
                with when(place < thread.count * self._size):
                    builder.store(entry, self._in_global(place))
            _barrier()

    def _segments(self) -> Iterator[tuple[Position, int]]:
        whole, rest = divmod(self._size, _SEGMENT)
        yield from ((segment * _SEGMENT, _SEGMENT) for segment in loop(0, whole))
        if rest:
            yield whole * _SEGMENT, rest

    def _moves(self, start: Position, width: int) -> Iterator[tuple[Index, Index]]:
        """For each entry that this thread moves: its place in the block, and in shared memory."""
        for turn in range(width):
            flat = self._thread.number + turn * BLOCK_THREADS
            matrix = divmod(flat, width)[0]
            yield (
                flat + matrix * (self._size - width) + start,
                flat + matrix * (_pitch(width) - width),
            )

    def _in_global(self, place: Index) -> Any:
        return _pointer(self._block + place * self._dtype.itemsize, self._dtype)

    def _in_shared(self, slot: Index) -> Any:
        builder = current().builder
        start = builder.bitcast(self._shared.start, _entry_type(self._dtype).as_pointer(_SHARED))
        return builder.gep(start, [slot.value], inbounds=True)


class StridedArray:
    """Any other input, in which each thread reads its own matrix.

    That is coalesced too if the batch shares the matrix, or if its axes come last in memory.
    """

    def __init__(
        self, thread: Thread, core: CoreType, address: Index, strides: list[Index]
    ) -> None:
        self._shape, self._dtype = core
        self._strides = strides[len(thread.index) :]
        self._matrix = sum((s * i for s, i in zip(strides, thread.index, strict=False)), address)

    def read(self, put: Put) -> None:
        size = math.prod(self._shape)
        for entry in range(size) if size <= 4 * _SEGMENT else loop(0, size):
            steps = zip(self._strides, _unravel(entry, self._shape), strict=True)
            address = sum((stride * i for stride, i in steps), self._matrix)
            put(entry, _load_input(_pointer(address, self._dtype)))


def _pitch(width: int) -> int:
    """With rows an odd number of entries apart, threads read from different banks."""
    return width | 1


def _unravel(flat: Any, shape: Sequence[Position]) -> list[Position]:
    index = []
    for length in reversed(shape[1:]):
        flat, position = divmod(flat, length)
        index.append(position)
    return [flat, *reversed(index)] if shape else []


def _entry_type(dtype: DType) -> Any:
    return ir.VectorType(element_type(dtype), 2 if dtype.kind == "c" else 1)


def _pointer(address: Index, dtype: DType) -> Any:
    return current().builder.inttoptr(address.value, _entry_type(dtype).as_pointer(_GLOBAL))


def _load_input(pointer: Any) -> Any:
    builder = current().builder
    entry = builder.load(pointer)
    entry.set_metadata("invariant.load", builder.module.add_metadata([]))
    return entry


def _register(name: str) -> Index:
    number = current().call_symbol(f"llvm.nvvm.read.ptx.sreg.{name}", I32)
    return Index(current().builder.zext(number, I64))


def _barrier() -> None:
    current().call_symbol("llvm.nvvm.barrier0", ir.VoidType())
