"""Choosing and exchanging rows, where each lane has a choice of its own."""

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import Index, Loop, Position, blocks, integer, loop
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, maximum, where
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import I64, current


def place_of_largest(start: Position, stop: int, term: Callable[[Position], Lanes]) -> Lanes:
    """In each lane, the first position with the largest term."""
    best, place = Variable(term(start)), Variable(as_lanes(start))
    for i in loop(start + 1, stop):
        value = term(i)
        place.set(where(value > best, as_lanes(i), place))
        best.set(maximum(value, best))
    return place.get()


def exchange_rows(tiles: Sequence[Tile], k: Position, other: Lanes, stop: int) -> None:
    """In each lane, exchanges row k with that lane's row `other`, which is in [k, stop)."""
    # With many more rows than lanes, it pays to visit only the rows that some lane chose.
    is_sparse = stop > max(2 * current().lanes, current().most_unrolled)
    candidates = _wanted_rows(k + 1, stop, other) if is_sparse else lambda: loop(k + 1, stop)
    for tile in tiles:
        for some in blocks(0, tile.columns):
            tops = [tile[k, j] for j in some]
            raised = [variable(top) for top in tops]
            for i in candidates():
                chosen = other == as_lanes(i)
                for j, top, entry in zip(some, tops, raised, strict=True):
                    entry.set(where(chosen, tile[i, j], entry))
                    tile[i, j] = where(chosen, top, tile[i, j])
            for j, entry in zip(some, raised, strict=True):
                tile[k, j] = entry


def _wanted_rows(start: Position, stop: int, choice: Lanes) -> Callable[[], Iterator[Position]]:
    """Lists the rows that any lane chose, and returns a function that loops over them."""
    writer = current()
    builder = writer.builder
    rows, count = writer.on_stack(ir.ArrayType(I64, writer.lanes + 1)), writer.on_stack(I64)
    builder.store(I64(0), count)
    # Each row is written, but counted only if wanted. A branch here would often be mispredicted.
    for i in loop(start, stop):
        builder.store(integer(i), builder.gep(rows, [I64(0), builder.load(count)]))
        is_wanted = builder.zext((choice == as_lanes(i)).any().value, I64)
        builder.store(builder.add(builder.load(count), is_wanted), count)
    return lambda: (
        Index(builder.load(builder.gep(rows, [I64(0), place.value])))
        for place in Loop(0, Index(builder.load(count)))
    )
