"""Moves matrices between NumPy's layout and a tile's, by vector shuffles."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from distlin._engines.lanes.control import Position, integer, loop
from distlin._engines.lanes.lanes import Lanes
from distlin._engines.lanes.program import I32, current
from distlin._engines.lanes.tile import Tile

Watcher = Callable[[Lanes], None]

# The bytes moved for one matrix at a time. Wider pieces need more shuffles than they save loads.
_PIECE_BYTES = 32
# Memory is asked for a group ahead, and at least this far, which covers its latency.
_PREFETCH_BYTES = 4096
_LINE_BYTES = 64


def gather(matrices: Sequence[Any], tile: Tile, watch: Watcher | None) -> None:
    """Fills a new tile from one pointer for each lane. `watch` sees every entry."""
    program = current()
    builder = program.builder
    for offset, slot, width in _pieces(tile):
        _prefetch(matrices[0], tile, offset, width)
        pieces = [
            builder.load(_address(matrix, offset, program.scalar, width), align=4)
            for matrix in matrices
        ]
        rows = [_joined(pieces[first::width]) for first in range(width)]
        for i, entry in enumerate(_transposed(rows)):
            builder.store(entry, tile.slot(slot + i))
            if watch:
                watch(Lanes(entry))


def scatter(tile: Tile, matrices: Sequence[Any], integers: bool, watch: Watcher | None) -> None:
    """Writes a tile to one pointer for each lane, as floats or as int32."""
    program = current()
    builder = program.builder
    for offset, slot, width in _pieces(tile):
        if not integers:
            _prefetch(matrices[0], tile, offset, width)
        entries = [builder.load(tile.slot(slot + i)) for i in range(width)]
        if integers:
            entries = [builder.fptosi(e, ir.VectorType(I32, program.lanes)) for e in entries]
        elif watch:
            for entry in entries:
                watch(Lanes(entry))
        rows = _transposed(entries)
        for lane, matrix in enumerate(matrices):
            row, first = rows[lane % width], lane - lane % width
            piece = program.shuffle(row, row, list(range(first, first + width)))
            builder.store(piece, _address(matrix, offset, row.type.element, width), align=4)


def _prefetch(first: Any, tile: Tile, offset: Position, width: int) -> None:
    """Asks for this piece's share of a later group, in the order of memory.

    The processor's own prefetcher does not follow a walk through many matrices at once.
    """
    program = current()
    vector_bytes = program.lanes * program.limits.bits // 8
    ahead = max(tile.rows * tile.columns * vector_bytes, _PREFETCH_BYTES)
    for line in range(0, width * vector_bytes, _LINE_BYTES):
        distance = offset * vector_bytes + (ahead + line)
        program.prefetch(program.builder.gep(first, [integer(distance)]))


def _pieces(tile: Tile) -> Iterator[tuple[Position, Position, int]]:
    """Runs of entries that are consecutive in both layouts: offset, slot in the tile, length."""
    program = current()
    pitch = tile.strides[0]
    runs, length = (1, tile.rows * pitch) if pitch == tile.columns else (tile.rows, tile.columns)
    widest = min(program.lanes, 8 * _PIECE_BYTES // program.limits.bits)
    for run in loop(0, runs):
        done = length - length % widest
        for start in loop(0, done, widest):
            yield run * length + start, run * pitch + start, widest
        while done < length:
            width = 1 << (length - done).bit_length() - 1
            yield run * length + done, run * pitch + done, width
            done += width


def _address(matrix: Any, offset: Position, element: Any, width: int) -> Any:
    builder = current().builder
    entry = builder.gep(builder.bitcast(matrix, element.as_pointer()), [integer(offset)])
    return builder.bitcast(entry, ir.VectorType(element, width).as_pointer())


def _joined(pieces: Sequence[Any]) -> Any:
    while len(pieces) > 1:
        picks = list(range(2 * pieces[0].type.count))
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [current().shuffle(left, right, picks) for left, right in pairs]
    return pieces[0]


def _transposed(rows: Sequence[Any]) -> list[Any]:
    """Transposes each of the squares that lie side by side in these vectors."""
    program = current()
    rows, count = list(rows), program.lanes
    step = 1
    while step < len(rows):
        low = [count + i - step if i & step else i for i in range(count)]
        high = [count + i if i & step else i + step for i in range(count)]
        for r in (r for r in range(len(rows)) if not r & step):
            pair = rows[r], rows[r + step]
            rows[r], rows[r + step] = program.shuffle(*pair, low), program.shuffle(*pair, high)
        step *= 2
    return rows
