"""Passes over one matrix. Here the lanes of a vector hold neighbouring entries."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np

from distlin._engines.lanes.cpu.interleave import prefetch
from distlin._engines.lanes.language.complexes import Complex, snapshot, square, variable
from distlin._engines.lanes.language.control import Loop, Position, loop
from distlin._engines.lanes.language.numbers import Lanes, Number, lanes, narrowed, widened
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import current, using
from distlin._engines.lapack.language.memory import (
    ADDRESS,
    VectorIndex,
    by_columns,
    column,
    is_by_columns,
)

# "lower" and "upper" include the diagonal, which "below" and "above" leave out.
MatrixPart = Literal["all", "lower", "upper", "below", "above"]
Change = Callable[[Lanes], Number]

# The width is the same on every processor, so that all add up a sum in the same order.
WIDTH = 8
_AHEAD_BYTES = 2048  # enough to cover the latency of memory
MIRRORED: dict[MatrixPart, MatrixPart] = {"all": "all", "lower": "upper", "below": "above"}
MIRRORED |= {part: other for other, part in MIRRORED.items()}


def vector_loop(start: Position, stop: Position) -> Iterator[Position]:
    """A loop that takes `WIDTH` positions at a time, one for each lane, and then the rest.

    In a `rolled` branch it takes one at a time, which is half as much code.
    """
    if isinstance(stop, int) or current().most_unrolled == 1:
        yield from loop(start, stop)
        return
    end = stop - ((stop - start) & (WIDTH - 1))
    for first in Loop(start, end, WIDTH):
        with using(lanes=WIDTH):
            yield VectorIndex(first)
    yield from Loop(end, stop)


def fetch(line: Tile, position: Position) -> None:
    """Asks the cache for the entries at this position, which may be past the end of the line.

    The processor's own prefetcher loses its way at each gap between the rows of a triangle.
    """
    first = position.first if isinstance(position, VectorIndex) else position
    start = current().builder.bitcast(line.buffer.address(first), ADDRESS)
    for offset in range(0, current().lanes * line.dtype.itemsize, 64):
        prefetch(start, offset)


def span(part: MatrixPart, i: Position, length: Position) -> tuple[Position, Position]:
    """Where this part of row i starts and stops."""
    if part in ("lower", "below"):
        return 0, i + int(part == "lower")
    return (0 if part == "all" else i + int(part == "above")), length


def entries(
    tile: Tile, part: MatrixPart = "all", in_strips: bool = False
) -> Iterator[tuple[Position, Position]]:
    """The entries in the order of memory, or in strips, which suit a transposing copy."""
    if tile.is_vector:
        yield from ((i, 0) for i in vector_loop(0, tile.rows))
    elif is_by_columns(tile):
        yield from ((i, j) for j, i in entries(tile.T, MIRRORED[part], in_strips))
    elif in_strips and part == "all":
        yield from ((i, j) for j in vector_loop(0, tile.columns) for i in loop(0, tile.rows))
    else:
        yield from (
            (i, j) for i in loop(0, tile.rows) for j in vector_loop(*span(part, i, tile.columns))
        )


class Total:
    """A running sum, or another reduction, of terms that come a `vector_loop` at a time."""

    def __init__(self, is_complex: bool, combine: Callable[..., Lanes] = operator.add) -> None:
        self._combine, self._by_width = combine, {}
        for width in (1, WIDTH):
            with using(lanes=width):
                self._by_width[width] = variable(Complex(0, 0) if is_complex else 0)

    def add(self, term: Lanes) -> None:
        total = self._by_width[current().lanes]
        total.set(self._combine(total, term))

    def result(self, terms: Iterable[Lanes] = ()) -> Lanes:
        """With these last terms. A generator of them writes its loops as it is consumed."""
        for term in terms:
            self.add(term)
        parts = [self._folded(part) for part in self._by_width[WIDTH].get().parts]
        return self._combine(self._by_width[1], Complex(*parts) if parts[1:] else parts[0])

    def _folded(self, total: Lanes) -> Lanes:
        for half in (4, 2, 1):
            with using(lanes=half):
                picks = (list(range(first, first + half)) for first in (0, half))
                halves = (Lanes(current().shuffle(total.value, total.value, p)) for p in picks)
                total = self._combine(*halves)
        return total


def _larger(peak: Lanes, number: Lanes) -> Lanes:
    """Compares the sizes as integers, so that NaN is larger than any number."""
    writer = current()
    builder = writer.builder
    for part in number.parts:
        old, new = (builder.bitcast(x.value, writer.bits) for x in (peak, abs(part)))
        chosen = builder.select(builder.icmp_signed(">", new, old), new, old)
        peak = Lanes(builder.bitcast(chosen, writer.vector))
    return peak


def largest(terms: Iterable[Lanes]) -> Lanes:
    """The largest size of a real or imaginary part. It is finite only if they all are."""
    return Total(False, _larger).result(terms)


def added(terms: Iterable[Lanes], is_complex: bool = False) -> Lanes:
    return Total(is_complex).result(terms)


def peak(tile: Tile, part: MatrixPart = "all") -> Lanes:
    return largest(tile[key] for key in entries(tile, part))


def dot(x: Tile, y: Tile) -> Lanes:
    return added((x[i] * y[i] for i in vector_loop(0, x.rows)), x.is_complex)


def sum_of_squares(tile: Tile, factor: Number = 1) -> Lanes:
    """Of the entries times a factor. It is added up in double precision."""
    factor = lanes(factor)
    with using(dtype=np.dtype(np.float64)):
        parts = (part for key in entries(tile) for part in tile[key].parts)
        total = added(square(widened(part * factor)) for part in parts)
    return narrowed(total)


def assign(
    target: Tile,
    entry: Callable[[Position, Position], Number],
    part: MatrixPart = "all",
    in_strips: bool = False,
) -> Lanes:
    """Fills a part of the target, and returns the `largest` of what it wrote."""

    def written() -> Iterator[Lanes]:
        for key in entries(target, part, in_strips):
            target[key] = value = snapshot(lanes(entry(*key)))
            yield value

    return largest(written())


def copy(source: Tile, target: Tile, part: MatrixPart = "all", change: Change = lanes) -> Lanes:
    """Copies a part, and returns the `largest` of what it wrote."""
    by_rows = not is_by_columns(source)

    def entry(i: Position, j: Position) -> Number:
        if by_rows and isinstance(j, VectorIndex):
            fetch(column(source.T, i), j + _AHEAD_BYTES // source.dtype.itemsize)
        return change(source[i, j])

    return assign(target, entry, part, in_strips=by_rows and is_by_columns(target))


def store(source: Tile, output: Tile, change: Change = lanes) -> None:
    """Writes a result, in which NaN or inf is `OVERFLOW`."""
    require_fits(copy(source, output, "all", change))


def clear(tile: Tile, part: MatrixPart = "all") -> None:
    for key in entries(tile, part):
        tile[key] = 0


def scale(tile: Tile, factor: Lanes, part: MatrixPart = "all") -> None:
    for key in entries(tile, part):
        tile[key] *= factor


def subtract(y: Tile, factor: Lanes, x: Tile) -> None:
    for i in vector_loop(0, y.rows):
        y[i] -= factor * x[i]


def normalise(tile: Tile, largest_part: Lanes, part: MatrixPart = "all") -> Lanes:
    """Scales an input with this `peak` to near 1, and returns what it was divided by."""
    require_finite(largest_part)
    size = binade(largest_part)
    scale(tile, inverse(size), part)
    return size


def normalised(a: Tile) -> tuple[Tile, Lanes]:
    """An input by columns and scaled to near 1, and what it was divided by."""
    matrix = by_columns(a.rows, a.columns, a.dtype)
    return matrix, normalise(matrix, copy(a, matrix))


def normalise_columns(tile: Tile, sizes: Tile) -> None:
    for j in loop(0, tile.columns):
        sizes[j] = normalise(column(tile, j), peak(column(tile, j)))


def copy_hermitian(source: Tile, target: Tile, part: MatrixPart = "lower") -> Lanes:
    """Copies a triangle of an input, without the imaginary part of its diagonal."""

    def diagonal() -> Iterator[Lanes]:
        yield copy(source, target, "below" if part == "lower" else "above")
        for i in loop(0, source.rows):
            target[i, i] = entry = source[i, i].real
            yield entry

    require_finite(largest_part := largest(diagonal()))
    return largest_part


def set_identity(tile: Tile, count: Position) -> None:
    clear(tile)
    for i in loop(0, count):
        tile[i, i] = 1
