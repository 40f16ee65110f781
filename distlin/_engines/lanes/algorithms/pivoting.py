"""Choosing and exchanging rows, where each lane has a choice of its own."""

from collections.abc import Callable, Iterable, Sequence

from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import Position, blocks, loop, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    as_lanes,
    each_lane,
    maximum,
    where,
)
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import current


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
    writer = current()
    if isinstance(stop, int) and (stop < 2 * writer.lanes or stop <= writer.most_unrolled):
        _exchange(tiles, k, lambda: ((i, other == as_lanes(i)) for i in loop(k + 1, stop)))
        return
    # With many more rows than lanes, it pays to visit just the row that each lane chose.
    with when((other > as_lanes(k)).any()):
        chosen = list(each_lane(other))
        _exchange(tiles, k, lambda: chosen)


def _exchange(
    tiles: Sequence[Tile], k: Position, choices: Callable[[], Iterable[tuple[Position, Mask]]]
) -> None:
    """`choices` gives rows, each with the lanes in which it changes places with row k."""
    for tile in tiles:
        for some in blocks(0, tile.columns):
            tops = [tile[k, j] for j in some]
            raised = [variable(top) for top in tops]
            for i, chosen in choices():
                for j, top, entry in zip(some, tops, raised, strict=True):
                    entry.set(where(chosen, tile[i, j], entry))
                    tile[i, j] = where(chosen, top, tile[i, j])
            for j, entry in zip(some, raised, strict=True):
                tile[k, j] = entry
