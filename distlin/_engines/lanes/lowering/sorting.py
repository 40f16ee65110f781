"""Sorting by a network: a fixed list of exchanges, which is the same for every lane."""

from collections.abc import Callable
from functools import cache

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._engines.lanes.language.control import loop
from distlin._engines.lanes.language.writer import current
from distlin._engines.lanes.lowering.entries import Entries, Vector, constant, look_up
from distlin._engines.lanes.lowering.ufuncs import vector_type


def sort_row(row: Entries, indices: bool) -> Entries:
    """The sorted vector with NaN last, or the stable order that sorts it."""
    builder, (n,) = current().builder, row.shape
    compare = builder.icmp_unsigned if row.dtype.kind in "bu" else builder.icmp_signed
    is_float = row.dtype.kind == "f"
    keys = _ordered_bits(row, indices) if is_float else row.copy()
    order = constant(np.arange(n, dtype=np.int64)).copy() if indices else None
    pairs = network(n)
    for k in loop(0, len(pairs)):
        i, j = look_up(pairs, (k, 0)), look_up(pairs, (k, 1))
        held = [(a.buffer, a.buffer.load(i), a.buffer.load(j)) for a in (keys, order) if a]
        swaps = compare(">", *held[0][1:])
        if order:
            ties = builder.and_(compare("==", *held[0][1:]), builder.icmp_signed(">", *held[1][1:]))
            swaps = builder.or_(swaps, ties)
        for buffer, first, second in held:
            buffer.store(i, builder.select(swaps, second, first))
            buffer.store(j, builder.select(swaps, first, second))
    if order or not is_float:
        return order or keys
    return Entries.new((n,), row.dtype).fill(_flipping(keys.dtype, row.dtype), keys)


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


def _ordered_bits(row: Entries, zeros_tie: bool) -> Entries:
    """Integers in the order of the floats. One comparison of them also puts NaN last."""
    builder, dtype = current().builder, np.dtype(f"i{row.dtype.itemsize}")
    flip = _flipping(dtype, dtype)

    def key(x: Vector) -> Vector:
        x = builder.fadd(x, x.type(0.0)) if zeros_tie else x
        return flip(builder.select(builder.fcmp_unordered("uno", x, x), x.type(np.nan), x))

    return Entries.new(row.shape, dtype).fill(key, row)


def _flipping(integers: DType, result: DType) -> Callable[[Vector], Vector]:
    """Reverses the order of negative numbers, whose bits count upward. Twice is no change."""

    def flip(x: Vector) -> Vector:
        builder = current().builder
        bits = builder.bitcast(x, vector_type(integers))
        signs = builder.ashr(bits, bits.type(8 * integers.itemsize - 1))
        flipped = builder.xor(bits, builder.lshr(signs, bits.type(1)))
        return builder.bitcast(flipped, vector_type(result))

    return flip
