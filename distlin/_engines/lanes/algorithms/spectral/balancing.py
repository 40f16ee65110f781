"""Exact similarity transformations that make a general matrix's eigenvalues easier to find."""

from distlin._engines.lanes.algorithms.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.language.control import Loop, backwards, loop, when
from distlin._engines.lanes.language.numbers import (
    Mask,
    Variable,
    as_lanes,
    copysign,
    floor,
    maximum,
    minimum,
    where,
)
from distlin._engines.lanes.language.powers import binade, exponent_of, times_two_to
from distlin._engines.lanes.language.tile import Tile, filled, largest
from distlin._engines.lanes.language.writer import limits

# A pass about halves the exponents that are left to remove, except along a chain of rows.
_MOST_PASSES = 32


def isolate(a: Tile) -> Tile:
    """Reorders rows and columns alike, so that eigenvalues which zeros isolate stay exact.

    That turns any triangular matrix into an upper one. Returns the exchange made at each step.
    """
    n = a.rows
    exchanges, smallest = filled(n, 1, lambda i, _: as_lanes(i)), Variable(1)
    for key in a.entries():
        smallest.set(minimum(a[key].peak(), smallest))
    with when((smallest == 0).any()):
        ranks = _ranks(a)
        for k in loop(0, n - 1):
            exchanges[k] = place_of_largest(k, n, lambda i: ranks[i])
            exchange_rows([ranks, a], k, exchanges[k], n)
            exchange_rows([a.T], k, exchanges[k], n)
    return exchanges


def _ranks(a: Tile) -> Tile:
    """Positive for an index that goes to the front, negative for the back, and else zero.

    An index goes if its column, or its row, has only zeros beside the indices that are left.
    """
    n = a.rows
    ranks, left = filled(n, 1, lambda i, _: 0), Variable(n)
    passes = Loop(0, n)
    for _ in passes:
        before = left.get()
        for i in loop(0, n):
            column, row = Variable(0), Variable(0)
            for j in loop(0, n):
                counts = (ranks[j] == 0) & ~(as_lanes(j) == as_lanes(i))
                column.set(maximum(where(counts, a[j, i].peak(), 0), column))
                row.set(maximum(where(counts, a[i, j].peak(), 0), row))
            goes = (ranks[i] == 0) & ((column == 0) | (row == 0))
            ranks[i] = where(goes, where(column == 0, left, -left), ranks[i])
            left -= where(goes, 1, 0)
        passes.continue_while((left < before).any())
    return ranks


def balance(a: Tile, allowed: Mask) -> Tile:
    """Overwrites a with D⁻¹ a D, whose row i and column i are alike in size. Returns log2 of D.

    The sizes include the diagonal, so that a nearly triangular matrix is not scaled without end.
    """
    n = a.rows
    exponents = filled(n, 1, lambda i, _: 0)
    passes = Loop(0, _MOST_PASSES)
    for _ in passes:
        moved = Variable(0)
        for i in loop(0, n):
            column, row = largest(0, n, lambda j: a[j, i]), largest(0, n, lambda j: a[i, j])
            excess = exponent_of(binade(row)) - exponent_of(binade(column))
            step = copysign(floor(0.5 * abs(excess)), excess)
            step = where(allowed & (row > 0) & (column > 0), step, 0)
            up, down, diagonal = times_two_to(step), times_two_to(-step), a[i, i]
            for j in loop(0, n):
                a[j, i] = up(a[j, i])
                a[i, j] = down(a[i, j])
            a[i, i] = diagonal
            exponents[i] += step
            moved += abs(step)
        passes.continue_while((moved > 0).any())
    return exponents


def undo_balance(vectors: Tile, exponents: Tile) -> None:
    """For eigenvectors in rows. Each is left with a largest entry near 1."""
    n = vectors.rows
    for k in loop(0, n):
        top = Variable(-float(limits().max))
        for j in loop(0, n):
            size = vectors[k, j].peak()
            top.set(where(size > 0, maximum(exponent_of(binade(size)) + exponents[j], top), top))
        for j in loop(0, n):
            vectors[k, j] = times_two_to(exponents[j] - top)(vectors[k, j])


def undo_isolate(vectors: Tile, exchanges: Tile) -> None:
    n = vectors.rows
    for k in backwards(0, n - 1):
        with when((exchanges[k] > as_lanes(k)).any()):
            exchange_rows([vectors.T], k, exchanges[k], n)
