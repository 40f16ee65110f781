"""A group's matrices, interleaved: each entry of a tile holds that entry of every matrix."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, TypeAlias

from distlin._engines.lanes.control import Loop, Position, blocks, integer, loop, smaller
from distlin._engines.lanes.lanes import Lanes, Number, Variable, lanes, maximum
from distlin._engines.lanes.program import current

Key: TypeAlias = "Position | tuple[Position, Position]"

# Sums over an axis longer than this go in runs, which keeps their rounding error from growing.
_RUN = 128


class Tile:
    """A matrix of lanes. A vector is a tile of one column, and takes a single index."""

    def __init__(self, rows: int, columns: int = 1) -> None:
        self.rows, self.columns = rows, columns
        # Rows a power of two apart would all compete for the same few sets of the cache.
        padded = columns + (columns % 16 == 0)
        self.strides = padded, 1
        self._start = current().reserve(rows * padded)

    @property
    def T(self) -> "Tile":
        view = self.corner(self.columns, self.rows)
        view.strides = self.strides[::-1]
        return view

    def corner(self, rows: int, columns: int) -> "Tile":
        """A view of the first rows and columns."""
        view = copy(self)
        view.rows, view.columns = rows, columns
        return view

    def slot(self, offset: Position) -> Any:
        return current().builder.gep(self._start, [integer(offset)], inbounds=True)

    def _slot_of(self, key: Key) -> Any:
        row, column = key if isinstance(key, tuple) else (key, 0)
        return self.slot(row * self.strides[0] + column * self.strides[1])

    def __getitem__(self, key: Key) -> Lanes:
        return Lanes(current().builder.load(self._slot_of(key)))

    def __setitem__(self, key: Key, number: Number) -> None:
        current().builder.store(lanes(number).value, self._slot_of(key))

    def entries(self) -> Iterator[tuple[Position, Position]]:
        if self.columns == 1:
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
        """The largest size of an entry."""
        by_rows = self if self.columns >= self.rows else self.T
        best = Variable(0)
        for i in loop(0, by_rows.rows):
            best.set(maximum(largest(0, by_rows.columns, lambda j: by_rows[i, j]), best))
        return best.get()


def filled(rows: int, columns: int, entry: Callable[[Position, Position], Number]) -> Tile:
    tile = Tile(rows, columns)
    for i, j in tile.entries():
        tile[i, j] = entry(i, j)
    return tile


def identity(rows: int, columns: int) -> Tile:
    tile = filled(rows, columns, lambda i, j: 0)
    for i in loop(0, min(rows, columns)):
        tile[i, i] = 1
    return tile


def largest(start: Position, stop: Position, term: Callable[[Position], Lanes]) -> Lanes:
    """The largest size of a term, or 0 if there is none."""
    best = Variable(0)
    long = current().longest > 16
    for some in blocks(start, stop) if long else ([k] for k in loop(start, stop)):
        size = abs(term(some[0]))
        for k in some[1:]:
            size = maximum(abs(term(k)), size)
        best.set(maximum(size, best))
    return best.get()


def sums(
    start: Position,
    stop: Position,
    terms: Callable[[Position], Sequence[Lanes]],
    initial: Sequence[Number],
) -> list[Lanes]:
    """Several sums at once: each initial value plus its term at every position."""
    totals = [Variable(value) for value in initial]

    def add(values: Sequence[Lanes]) -> None:
        for total, value in zip(totals, values, strict=True):
            total += value

    def add_run(start: Position, stop: Position) -> None:
        if len(totals) > 1 or current().longest <= 32:
            for k in loop(start, stop):
                add(terms(k))
            return
        for first, *rest in blocks(start, stop):
            add([sum((terms(k)[0] for k in rest), terms(first)[0])])

    if current().longest <= 2 * _RUN:
        add_run(start, stop)
        return [total.get() for total in totals]
    for first in Loop(start, stop, _RUN):
        before = [total.get() for total in totals]
        for total in totals:
            total.set(0)
        add_run(first, smaller(first + _RUN, stop))
        add(before)
    return [total.get() for total in totals]


def total(
    start: Position, stop: Position, term: Callable[[Position], Lanes], initial: Number = -0.0
) -> Lanes:
    """One sum. It starts from -0.0 because the compiler knows that adding it changes nothing."""
    return sums(start, stop, lambda k: [term(k)], [initial])[0]


def square(x: Lanes) -> Lanes:
    return x * x


def product(left: Tile, right: Tile) -> Tile:
    result = Tile(left.rows, right.columns)
    a, b, out = (left, right, result) if right.columns > 1 else (right.T, left.T, result.T)
    for i in loop(0, out.rows):
        for some in blocks(0, out.columns):
            dots = sums(0, a.columns, lambda k: [a[i, k] * b[k, j] for j in some], [0] * len(some))
            for j, dot in zip(some, dots, strict=True):
                out[i, j] = dot
    return result
