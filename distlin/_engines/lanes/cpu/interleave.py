"""Moves matrices between NumPy's layout and a tile's, by vector shuffles."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

from llvmlite import ir

from distlin._core.dtypes import DType, blank
from distlin._core.kernel import PartRead
from distlin._engines.lanes.kernel import Watcher
from distlin._engines.lanes.language.control import (
    Condition,
    Position,
    integer,
    loop,
    smaller,
    when,
)
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Tile
from distlin._engines.lanes.language.writer import I32, current, element_type, part_dtype

# Entries that are consecutive in both layouts: the offset, the slot in the tile, and the length.
_Segment: TypeAlias = "tuple[Position, Position, int]"

# The bytes moved for one matrix at a time. Wider segments need more shuffles than they save loads.
_SEGMENT_BYTES = 32
# Memory is asked for a group ahead, and at least this far, which covers its latency.
_PREFETCH_BYTES = 4096
_LINE_BYTES = 64
# From this length, a row has whole cache lines that lie outside a triangle.
_LONG_ROW_BYTES = 128


def gather(matrices: Sequence[Any], tile: Tile, part: PartRead, watch: Watcher | None) -> None:
    """Fills a new tile, or at least this part of it, from one pointer for each lane.

    `watch` sees every float.
    """
    tile = _as_floats(tile)
    builder, dtype = current().builder, tile.dtype
    is_whole = part not in ("lower", "upper") or tile.columns * dtype.itemsize < _LONG_ROW_BYTES
    wanted = _segments(tile) if is_whole else _triangle_segments(matrices, tile, part)
    for offset, slot, width in wanted:
        if is_whole:
            _prefetch_in_order(matrices[0], tile, offset, width)
        segments = [builder.load(_address(m, offset, dtype, width), align=1) for m in matrices]
        rows = [joined(segments[first::width]) for first in range(width)]
        for i, entry in enumerate(_transposed(rows)):
            tile.buffer.store(slot + i, entry)
            if watch:
                watch(Lanes(entry))


def scatter(
    tile: Tile,
    matrices: Sequence[Any],
    dtype: DType,
    watch: Watcher | None,
    skipped: Any,
    adjacent: Condition | None,
) -> None:
    """Writes a tile to one pointer for each lane. Floats become integers if `dtype` says so.

    Lanes in the LLVM mask `skipped` get blanks. A tile of one number takes a single store if
    the lanes are `adjacent`.
    """
    writer = current()
    builder = writer.builder
    if tile.strides[1] != 1 or tile.strides[0] < tile.columns or tile.is_conjugated:
        tile = tile.copy()
    tile, dtype = _as_floats(tile), part_dtype(dtype)
    for offset, slot, width in _segments(tile):
        entries = [tile.buffer.load(slot + i) for i in range(width)]
        if dtype != tile.buffer.dtype:
            integers = ir.VectorType(element_type(dtype), writer.lanes)
            entries = [builder.fptosi(entry, integers) for entry in entries]
        else:
            _prefetch_in_order(matrices[0], tile, offset, width)
            for entry in entries if watch else ():
                watch(Lanes(entry))  # type: ignore[misc]
        if skipped:
            blanks = _blanks(dtype, writer.lanes)
            entries = [builder.select(skipped, blanks, entry) for entry in entries]
        rows = _transposed(entries)
        if adjacent is not None:
            with when(adjacent):
                builder.store(rows[0], _address(matrices[0], 0, dtype, writer.lanes), align=1)
        with nullcontext() if adjacent is None else when(~adjacent):
            for lane, matrix in enumerate(matrices):
                row, first = rows[lane % width], lane - lane % width
                segment = writer.shuffle(row, row, list(range(first, first + width)))
                builder.store(segment, _address(matrix, offset, dtype, width), align=1)


def fill_with_blanks(matrices: Sequence[Any], count: int, dtype: DType) -> None:
    part = part_dtype(dtype)
    count *= dtype.itemsize // part.itemsize
    width = min(count, _SEGMENT_BYTES // part.itemsize)
    for start in loop(0, count, width) if count else ():
        for matrix in matrices:
            address = _address(matrix, smaller(start, count - width), part, width)
            current().builder.store(_blanks(part, width), address, align=1)


def _blanks(dtype: DType, count: int) -> Any:
    return ir.VectorType(element_type(dtype), count)([blank(dtype).item() + 0] * count)


def _as_floats(tile: Tile) -> Tile:
    """A view of a complex tile with two columns for each of its own."""
    if not tile.is_complex:
        return tile
    view = Tile.over(tile.buffer.parts(), tile.rows, 2 * tile.strides[0])
    return view.corner(tile.rows, 2 * tile.columns)


def prefetch(start: Any, offset: Position) -> None:
    """Asks the second-level cache for a line. It may lie past the array, as this cannot fault."""
    line = current().builder.gep(start, [integer(offset)])
    current().call_symbol("llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(2), I32(1))


def _ahead(tile: Tile) -> int:
    return max(tile.rows * tile.columns * current().lanes * tile.dtype.itemsize, _PREFETCH_BYTES)


def _prefetch_in_order(first: Any, tile: Tile, offset: Position, width: int) -> None:
    """Asks for as much of a later group as this segment takes of the present one.

    The processor's own prefetcher does not follow a walk through many matrices at once.
    """
    vector_bytes = current().lanes * tile.dtype.itemsize
    for line in range(0, width * vector_bytes, _LINE_BYTES):
        prefetch(first, offset * vector_bytes + (_ahead(tile) + line))


def prefetch_group(first: Any, matrix_bytes: int) -> None:
    """For a skipped group: the prefetching that it would have done for later groups."""
    size = matrix_bytes * current().lanes
    for line in loop(0, size, _LINE_BYTES) if size < _PREFETCH_BYTES else ():
        prefetch(first, line + _PREFETCH_BYTES)


def _widest(tile: Tile) -> int:
    return min(current().lanes, _SEGMENT_BYTES // tile.dtype.itemsize)


def _triangle_segments(matrices: Sequence[Any], tile: Tile, part: PartRead) -> Iterator[_Segment]:
    """Segments that cover a triangle. The last of a row may overlap the one before it."""
    width, floats = _widest(tile), tile.columns // tile.rows

    def prefetch_entry(offset: Position) -> None:
        for matrix in matrices:
            prefetch(matrix, offset * tile.dtype.itemsize + _ahead(tile))

    for i in loop(0, tile.rows):
        span: tuple[Position, Position] = (
            (0, (i + 1) * floats) if part == "lower" else (i * floats, tile.columns)
        )
        # A segment can span two cache lines, so ask for the row's start and each segment's end.
        prefetch_entry(i * tile.columns + span[0])
        for start in loop(*span, width):
            first = smaller(start, tile.columns - width)
            prefetch_entry(i * tile.columns + first + (width - 1))
            yield i * tile.columns + first, i * tile.strides[0] + first, width


def _segments(tile: Tile) -> Iterator[_Segment]:
    pitch = tile.strides[0]
    runs, length = (1, tile.rows * pitch) if pitch == tile.columns else (tile.rows, tile.columns)
    widest = _widest(tile)
    done = length - length % widest
    is_small = tile.rows * tile.columns <= FITS_REGISTERS
    for run in loop(0, runs):
        for start in range(0, done, widest) if is_small else loop(0, done, widest):
            yield run * length + start, run * pitch + start, widest
        start = done
        while start < length:
            width = 1 << (length - start).bit_length() - 1
            yield run * length + start, run * pitch + start, width
            start += width


def _address(matrix: Any, offset: Position, dtype: DType, width: int) -> Any:
    builder, element = current().builder, element_type(dtype)
    entry = builder.gep(builder.bitcast(matrix, element.as_pointer()), [integer(offset)])
    return builder.bitcast(entry, ir.VectorType(element, width).as_pointer())


def joined(segments: Sequence[Any]) -> Any:
    while len(segments) > 1:
        picks = list(range(2 * segments[0].type.count))
        pairs = zip(segments[::2], segments[1::2], strict=True)
        segments = [current().shuffle(left, right, picks) for left, right in pairs]
    return segments[0]


def _transposed(rows: Sequence[Any]) -> list[Any]:
    """Transposes each of the squares that lie side by side in these vectors."""
    writer = current()
    rows, count = list(rows), writer.lanes
    step = 1
    while step < len(rows):
        low = [count + i - step if i & step else i for i in range(count)]
        high = [count + i if i & step else i + step for i in range(count)]
        for r in (r for r in range(len(rows)) if not r & step):
            pair = rows[r], rows[r + step]
            rows[r], rows[r + step] = writer.shuffle(*pair, low), writer.shuffle(*pair, high)
        step *= 2
    return rows
