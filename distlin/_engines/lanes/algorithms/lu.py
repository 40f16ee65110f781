"""LU with partial pivoting, and what rests on it."""

import math
from collections.abc import Callable

from distlin._core.kernel import NOISE
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.algorithms.scaling import normalise_columns
from distlin._engines.lanes.algorithms.triangular import invert_lower, scale_rows, substitute
from distlin._engines.lanes.language.control import backwards, blocks, loop
from distlin._engines.lanes.language.elementary import log
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    as_lanes,
    copysign,
    where,
)
from distlin._engines.lanes.language.outcome import (
    fail,
    require_fits,
)
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, filled, largest, sums, total
from distlin._engines.lanes.language.writer import limits


def factor(a: Tile) -> Tile:
    """Overwrites a with L and U, and returns the row that each step exchanged with its own.

    This is Crout's order, in which each entry is a sum held in a register and is stored once.
    """
    n = a.rows
    pivots = Tile(n)
    for k in loop(0, n):
        for some in blocks(k, n):
            rest = sums(0, k, lambda j: [-a[j, k] * a[i, j] for i in some], [a[i, k] for i in some])
            for i, value in zip(some, rest, strict=True):
                a[i, k] = value
        pivots[k] = place_of_largest(k, n, lambda i: abs(a[i, k]))
        exchange_rows([a], k, pivots[k], n)
        # Dividing, unlike a reciprocal, makes equal rows cancel exactly and suits tiny pivots.
        divisor = where(a[k, k] == 0, 1, a[k, k])
        for some in blocks(k + 1, n):
            rest = sums(0, k, lambda i: [-a[k, i] * a[i, j] for j in some], [a[k, j] for j in some])
            for j, value in zip(some, rest, strict=True):
                a[k, j] = value
                a[j, k] /= divisor
    return pivots


def _permute(b: Tile, pivots: Tile) -> None:
    for k in loop(0, b.rows - 1):
        exchange_rows([b], k, pivots[k], b.rows)


def _factor_for_solving(a: Tile) -> tuple[Tile, Tile]:
    """Scales the rows, factors, and flags pivots that are noise. Returns scales and pivots."""
    sizes = normalise_columns(a.T)
    pivots = factor(a)
    for k in loop(0, a.rows):
        size = abs(a[k, k])
        before_cancelling = total(0, k, lambda j: abs(a[k, j] * a[j, k]), size)
        fail(size <= NOISE * float(limits().eps) * before_cancelling, Status.SINGULAR)
    return filled(a.rows, 1, lambda i, _: inverse(sizes[i])), pivots


def lu(a: Tile) -> tuple[Tile, Tile]:
    order = filled(a.rows, 1, lambda i, _: as_lanes(i))
    _permute(order, factor(a))
    return a, order


def solve(a: Tile, *, adjoint: bool) -> Callable[[Tile], Tile]:
    a = a.T if adjoint else a
    scales, pivots = _factor_for_solving(a)

    def solution(b: Tile) -> Tile:
        scale_rows(b, scales)
        _permute(b, pivots)
        substitute(a, b, lower=True, unit=True)
        substitute(a, b, lower=False)
        return b

    return solution


def inv(a: Tile, *, adjoint: bool) -> Tile:
    a = a.T if adjoint else a
    scales, pivots = _factor_for_solving(a)
    x = invert_lower(a, unit=True)
    substitute(a, x, lower=False)
    for k in backwards(0, a.rows - 1):
        exchange_rows([x.T], k, pivots[k], a.rows)
    for i, j in x.entries():
        x[i, j] *= scales[j]
    return x


def _determinant(a: Tile) -> tuple[Lanes, Lanes]:
    """The determinant as a fraction near 1 and a power of two, neither of which can overflow."""
    n = a.rows
    fraction, exponent = Variable(1), Variable(0)
    # Rows are brought to the root of the largest float, so that tiny columns do not underflow.
    middle = limits().maxexp // 2
    for i in loop(0, n):
        size = binade(largest(0, n, lambda j: a[i, j]) * 2.0**-middle)
        exponent += exponent_of(size)
        scale = inverse(size)
        for j in loop(0, n):
            a[i, j] *= scale
    pivots = factor(a)
    for k in loop(0, n):
        size = binade(abs(a[k, k]))
        fraction *= where(pivots[k] == as_lanes(k), a[k, k], -a[k, k]) * inverse(size)
        exponent += exponent_of(size)
        if n > 4:  # A longer product of fractions could drift out of range.
            size = binade(abs(fraction))
            fraction *= inverse(size)
            exponent += exponent_of(size)
    return fraction + 0.0, exponent.get()


def det(a: Tile) -> Lanes:
    fraction, exponent = _determinant(a)
    return times_two_to(exponent)(fraction)


def slogdet(a: Tile) -> tuple[Lanes, Lanes]:
    fraction, exponent = _determinant(a)
    require_fits(fraction)
    # Centring the fraction on 1 keeps the logarithm accurate for a determinant near 1.
    size = binade(abs(fraction) * math.sqrt(2))
    logarithm = log(abs(fraction) * inverse(size)) + (exponent + exponent_of(size)) * math.log(2)
    return where(fraction == 0, 0, copysign(1, fraction)), logarithm
