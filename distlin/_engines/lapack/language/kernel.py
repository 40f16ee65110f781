"""Turns an algorithm for one matrix into a loop over a batch, compiled once for all sizes.

The loop is told where its arrays are by a table of integers: the lengths of the two batch axes, and
then for each array its address, its two batch strides, and the rows and columns of its core.
"""

import ctypes
import threading
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._core.kernel import Kernel, is_compiled_in
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import address_of
from distlin._engines.cache import source_digest
from distlin._engines.lanes.compiling import compiled
from distlin._engines.lanes.cpu.processor import host
from distlin._engines.lanes.kernel import begin_kernel
from distlin._engines.lanes.language.control import (
    Condition,
    Counter,
    Index,
    Loop,
    Position,
    either,
    larger,
    smaller,
)
from distlin._engines.lanes.language.numbers import Parameter, where
from distlin._engines.lanes.language.outcome import Outcome
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import I32, I64, KernelWriter, current, using, writing
from distlin._engines.lapack.language.memory import ADDRESS, BufferAt, Heap

# ctypes releases the GIL while such a function runs.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_ONE_COMPILE_AT_A_TIME = threading.Lock()

# A panel is several right-hand sides side by side. With short columns it fits the fastest cache.
_PANEL_BYTES = 1 << 15
# With long columns it is this wide, which gemm needs to run fast, unless that takes too many bytes.
_WIDE_PANEL = 200
_WIDE_PANEL_BYTES = 1 << 21


def kernel(
    factored: tuple[int, ...] = (), by_shape: bool = False
) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a kernel of an algorithm that takes a tile for each input and output, and the options.

    The tiles are the caller's arrays, so an input must not be written.

    Args:
        factored: If there are such inputs, the algorithm takes `Problems` and then only those.
        by_shape: It also takes `wide`: whether the first input has more columns than rows.
    """
    return lambda algorithm: partial(_launch, algorithm, factored, by_shape)


def _launch(
    algorithm: Callable[..., None],
    factored: tuple[int, ...],
    by_shape: bool,
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    **options: Any,
) -> None:
    if by_shape:
        options["wide"] = inputs[0].shape[2] < inputs[0].shape[3]
    arrays, table = [*inputs, *outputs, status], array("q", status.shape)
    for one in arrays:
        table.extend((address_of(one), *one.strides[:2], *(*one.shape[2:], 1, 1)[:2]))
    numbers = array("d", [value for value in options.values() if not is_compiled_in(value)])
    flags = tuple((name, v if is_compiled_in(v) else None) for name, v in options.items())
    cores = tuple((_core_rank(one, i, factored), one.dtype) for i, one in enumerate(arrays))
    with _ONE_COMPILE_AT_A_TIME:
        loop, _ = _loaded(algorithm, tuple(i for i in factored if i < len(inputs)), cores, flags)
    if loop(table.buffer_info()[0], numbers.buffer_info()[0]):
        raise MemoryError(f"there is no room to work on a matrix of shape {inputs[0].shape[2:]}")


def _core_rank(array: Array, position: int, factored: tuple[int, ...]) -> int:
    """A right-hand side of one column, and its solution, get a faster kernel as vectors."""
    is_vector = factored and position not in factored and array.shape[3:] == (1,)
    return 1 if is_vector else array.ndim - 2


@cache
def _loaded(algorithm: Callable[..., None], *variant: Any) -> tuple[Any, Any]:
    """The compiled loop, and the engine that keeps it in memory."""
    source = source_digest(Path(__file__).parents[1])
    key = f"{algorithm.__module__} {algorithm.__qualname__} {variant} {source}"
    engine = host().load(compiled(key, partial(_write, algorithm, *variant), host(), quickly=True))
    return _SIGNATURE(engine.get_function_address("kernel")), engine


def _write(
    algorithm: Callable[..., None],
    factored: tuple[int, ...],
    cores: tuple[tuple[int, DType], ...],
    flags: tuple[tuple[str, Any], ...],
) -> str:
    """The IR of `kernel(table, numbers)`. An option of None in `flags` comes from `numbers`."""
    module = ir.Module()
    builder = begin_kernel(module, [I64.as_pointer(), ir.DoubleType().as_pointer()], I32)

    def read(argument: int) -> Iterator[Any]:
        for i in range(1 << 10):
            yield builder.load(builder.gep(builder.function.args[argument], [I64(i)]))

    table, numbers, real = map(Index, read(0)), read(1), np.finfo(cores[0][1]).dtype
    with writing(KernelWriter(builder, 1, None, real, longest=1 << 62, has_blocks=False)):
        heap = Heap()
        current().allocate = heap.allocate
        outer, inner = next(table), next(table)
        stacks = [_Stack(*core, [next(table) for _ in range(5)]) for core in cores]
        options = {name: Parameter(next(numbers)) if v is None else v for name, v in flags}
        for row in Loop(0, outer):
            current().outcome = Outcome()
            others = [stack for i, stack in enumerate(stacks) if i not in factored]
            problems = Problems(others, row, 0, inner)
            if factored:
                algorithm(problems, *(stacks[i].at(row, 0) for i in factored), **options)
                continue
            for place in Loop(0, inner):
                for tiles in problems.one(place):
                    algorithm(*tiles, **options)
        heap.end()
    return str(module)


@dataclass(frozen=True)
class _Stack:
    rank: int
    dtype: DType
    layout: list[Index]  # from the table

    def at(self, row: Position, place: Position) -> Tile:
        start, row_step, place_step, rows, columns = self.layout
        address = current().builder.inttoptr(
            (start + row_step * row + place_step * place).value, ADDRESS
        )
        shape = rows if self.rank else 1, columns if self.rank == 2 else 1
        return Tile.over(BufferAt(address, self.dtype), *shape)


@dataclass(frozen=True)
class Problems:
    """Some of the right-hand sides that share a matrix, with their outputs and statuses."""

    _stacks: list[_Stack]
    _row: Index
    first: Position
    stop: Position

    @property
    def width(self) -> Position:
        """How many columns they have in all."""
        return self._columns * (self.stop - self.first)

    @property
    def are_vectors(self) -> bool:
        return self._stacks[0].rank == 1

    @property
    def _columns(self) -> Position:
        return 1 if self.are_vectors else self._stacks[0].layout[-1]

    def given(self, place: Position) -> Tile:
        return self._stacks[0].at(self._row, place)

    def one(self, place: Position) -> Iterator[list[Tile]]:
        """Yields one problem's tiles, once. A failure in the caller's loop becomes its status."""
        *tiles, status = (stack.at(self._row, place) for stack in self._stacks)
        with using(outcome=current().outcome.continued()):
            yield tiles
            status[0] = where(status[0] == 0, current().outcome.status(), status[0])

    def each(self) -> Iterator[tuple[list[Tile], Position]]:
        """Each problem's tiles, and its first column in the panel."""
        for place in Loop(self.first, self.stop):
            left = self._columns * (place - self.first)
            yield from ((tiles, left) for tiles in self.one(place))

    def panels(self, rows: Position, singly: Condition | bool = False) -> Iterator["Problems"]:
        """As many at a time as suit a panel of this many rows."""
        size = larger(rows, 1) * self._stacks[0].dtype.itemsize
        most, cached = (divmod(Index(I64(n)), size)[0] for n in (_WIDE_PANEL_BYTES, _PANEL_BYTES))
        width = larger(cached, smaller(most, _WIDE_PANEL))
        width = either(width > 8, width & -8, width)  # whole vectors
        count = either(singly, 1, larger(divmod(width, larger(self._columns, 1))[0], 1))
        for first in Loop(self.first, self.stop, count):
            yield replace(self, first=first, stop=smaller(first + count, self.stop))

    def alike(self, match: Callable[[Tile, Tile], Condition]) -> Iterator["Problems"]:
        """Runs of neighbours whose right-hand sides match. Each run has its own outcome."""
        stop = Counter(self.first)
        for _ in (runs := Loop(self.first, self.stop)):
            first = stop.get()
            runs.continue_while(first < self.stop)
            stop.set(first + 1)
            for place in (search := Loop(first + 1, self.stop)):
                search.continue_while(match(self.given(first), self.given(place)))
                stop.set(place + 1)
            with using(outcome=Outcome()):
                yield replace(self, first=first, stop=stop.get())
