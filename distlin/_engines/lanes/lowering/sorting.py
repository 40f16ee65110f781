"""Sorting by a network: a fixed list of exchanges, which is the same for every lane."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._engines.lanes.language.control import Position, loop
from distlin._engines.lanes.language.numbers import Lanes, Variable, where
from distlin._engines.lanes.language.writer import current, using
from distlin._engines.lanes.lowering.entries import Entries, Vector, constant, look_up
from distlin._engines.lanes.lowering.vectors import comparison_for, vector_type
from distlin._trace.program import Sort

# Entries are sorted in runs of four, since two such runs can be merged in registers.
_RUN = 4
_EXCHANGES_TO_MERGE = [(0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6)]


def sort_row(row: Entries, sort: Sort) -> Entries:
    """The sorted vector with NaN last, or the stable order that sorts it."""
    (n,), is_float = row.shape, row.dtype.kind == "f"
    if sort.indices:
        order = constant(np.arange(n, dtype=np.int64))
        return _sorted([_ordered_bits(row) if is_float else row, order])[1]
    return _sorted_floats(row, sort.ranks) if is_float else _sorted([row], ranks=sort.ranks)[0]


def _sorted_floats(row: Entries, ranks: Sequence[int] | None) -> Entries:
    """NaN becomes infinity while sorting, so that an exchange is just a minimum and a maximum."""
    with using(dtype=row.dtype):
        numbers = Variable(row.shape[0])

        def without_nan(x: Vector) -> Vector:
            is_nan = Lanes(x).is_nan()
            numbers.set(numbers - where(is_nan, 1, 0))
            return where(is_nan, np.inf, Lanes(x)).value

        def with_nan(x: Vector, place: Vector) -> Vector:
            return where(Lanes(place) < numbers, Lanes(x), np.nan).value

        (ordered,) = _sorted([row], without_nan, ranks)
        places = np.array(ranks or range(row.shape[0]))
        ordered.at(places).fill(with_nan, ordered.at(places), constant(places.astype(row.dtype)))
    return ordered


def _sorted(
    rows: Sequence[Entries],
    key: Callable[[Vector], Vector] = lambda x: x,
    ranks: Sequence[int] | None = None,
) -> list[Entries]:
    """Copies of the rows, sorted by `key` of the first. A second row breaks ties."""
    (n,), copies = rows[0].shape, []
    run = max(min(n, _RUN), 1)
    runs = -(-n // run)
    for row in rows:
        copies.append(padded := Entries.new((runs * run,), row.dtype))
        padded.at(np.arange(n)).fill(key, row)
        for spare in range(n, runs * run):
            padded[spare] = constant(_largest_value(row.dtype))[()]
    for i in loop(0, runs):
        _exchange(copies, [i * run + j for j in range(run)], network(run).tolist())
    # The same network sorts whole runs, if an exchange merges two runs and puts the lower half in
    # the first.
    pairs = _needed_for(network(runs), {k // run for k in ranks or range(n)}) * run
    for k in loop(0, len(pairs)):
        starts = look_up(pairs, (k, 0)), look_up(pairs, (k, 1))
        _exchange(copies, [start + j for start in starts for j in range(run)], _EXCHANGES_TO_MERGE)
    return [padded.at(np.arange(n)) for padded in copies]


def _needed_for(pairs: Array, wanted: set[int]) -> Array:
    """The exchanges that decide what ends in the wanted places."""
    kept = []
    for pair in pairs[::-1].tolist():
        if wanted.intersection(pair):
            wanted.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], int).reshape(-1, 2)


def _largest_value(dtype: DType) -> Array:
    return np.array(np.iinfo(dtype).max if dtype.kind in "iu" else np.inf).astype(dtype)


def _exchange(
    rows: Sequence[Entries], places: Sequence[Position], pairs: Iterable[Sequence[int]]
) -> None:
    """Puts each pair of these places in order, in registers."""
    builder = current().builder
    compare = comparison_for(rows[0].dtype)
    keys, *orders = held = [[row.buffer.load(place) for place in places] for row in rows]
    for i, j in pairs:
        swaps = compare(">", keys[i], keys[j])
        for order in orders:
            is_later = builder.icmp_signed(">", order[i], order[j])
            swaps = builder.or_(swaps, builder.and_(compare("==", keys[i], keys[j]), is_later))
        for x in held:
            x[i], x[j] = builder.select(swaps, x[j], x[i]), builder.select(swaps, x[i], x[j])
    for row, vectors in zip(rows, held, strict=True):
        for place, vector in zip(places, vectors, strict=True):
            row.buffer.store(place, vector)


@cache
def network(n: int) -> Array:
    """The pairs that Batcher's merge exchange compares, of which there are about n log²n / 4.

    This is Algorithm 5.2.2M in Knuth's The Art of Computer Programming.
    """
    rounds, top = [np.empty((0, 2), int)], 1 << (n - 1).bit_length() >> 1
    p = top
    while p:
        q, r, d = top, 0, p
        while d:
            first = np.flatnonzero(np.arange(n - d) & p == r)
            rounds.append(np.stack([first, first + d], axis=1))
            q, r, d = q >> 1, p, q - p
        p >>= 1
    return np.concatenate(rounds)


def _ordered_bits(row: Entries) -> Entries:
    """Integers in the order of the floats, with NaN last and both zeros equal."""
    builder, dtype = current().builder, np.dtype(f"i{row.dtype.itemsize}")

    def key(x: Vector) -> Vector:
        x = builder.fadd(x, x.type(0.0))  # This turns -0.0 into 0.0.
        x = builder.select(builder.fcmp_unordered("uno", x, x), x.type(np.nan), x)
        # A more negative float has larger bits, so all but its sign are flipped.
        bits = builder.bitcast(x, vector_type(dtype))
        signs = builder.ashr(bits, bits.type(8 * dtype.itemsize - 1))
        return builder.xor(bits, builder.lshr(signs, bits.type(1)))

    return Entries.new(row.shape, dtype).fill(key, row)
