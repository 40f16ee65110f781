"""The matrix exponential, by the method of `_ops/exponential.py`, with its products by BLAS."""

import math

from distlin._core.kernel import TAYLOR_SERIES
from distlin._engines.lanes.language.control import Loop, Position, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, maximum, where
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse
from distlin._engines.lanes.language.tile import Tile, filled
from distlin._engines.lanes.language.writer import current, limits
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.passes import added, assign, copy, largest, vector_loop
from distlin._engines.lapack.language.routines import is_ok, multiply


@kernel()
def expm(a: Tile, result: Tile) -> None:
    n, (degree, reach) = a.rows, TAYLOR_SERIES[current().dtype.itemsize]
    first = binade(maximum(largest(a[i, i].taxicab() for i in loop(0, n)), 1))
    powers = [Tile(n, n, a.dtype) for _ in range(4)]
    require_finite(copy(a, powers[0], change=lambda x: x * inverse(first)))
    for k in range(1, 4):
        multiply(powers[k], powers[0], powers[k - 1])
    third, fourth, second = _norm(powers[2]), _norm(powers[3]), Variable(1)
    require_fits(maximum(third, fourth) + (third - third))
    with when(is_ok()):
        for _ in (doublings := Loop(0, limits().maxexp)):
            bound = reach * second
            cube = bound * bound * bound
            doublings.continue_while(((third > cube) | (fourth > cube * bound)).any())
            second *= 2
        for k, power in enumerate(powers):
            with when((second > 1).any()):
                assign(
                    power, lambda i, j: math.prod([inverse(second)] * (k + 1), start=power[i, j])
                )
        total = _series(powers, degree)
        diagonal = _square(total, powers[0], exponent_of(first) + exponent_of(second))
        for i in loop(0, n):
            total[i, i] = diagonal[i]
        require_fits(copy(total, result))


def _norm(a: Tile) -> Lanes:
    return largest(
        added(a[i, j].taxicab() for j in vector_loop(0, a.rows)) for i in loop(0, a.rows)
    )


def _series(powers: list[Tile], degree: int) -> Tile:
    """exp - I, by Horner's rule in the fourth power."""
    pair = [Tile(powers[0].rows, powers[0].rows, powers[0].dtype) for _ in range(2)]
    for first in range(degree - 4, -1, -4):
        pair.reverse()

        def entry(i: Position, j: Position) -> Lanes:
            terms = (powers[k][i, j] * (1 / math.factorial(first + k + 1)) for k in (3, 2, 1, 0))
            return sum(terms, pair[0].zero)

        assign(pair[0], entry)
        if first < degree - 4:
            multiply(pair[0], powers[3], pair[1], kept=1.0)
    return pair[0]


def _square(beside: Tile, product: Tile, times: Lanes) -> Tile:
    """Squares I + beside so many times. Its diagonal is held apart, both as it is and less 1."""
    n = beside.rows
    less_one = filled(n, 1, lambda i, _: beside[i, i], beside.dtype)
    diagonal = filled(n, 1, lambda i, _: beside[i, i] + 1, beside.dtype)
    for done in (squarings := Loop(0, 2 * limits().maxexp)):
        squarings.continue_while((as_lanes(done) < times).any())
        for i in loop(0, n):
            beside[i, i] = 0
        multiply(product, beside, beside)
        assign(beside, lambda i, j: product[i, j] + beside[i, j] * (diagonal[i] + diagonal[j]))
        for i in loop(0, n):
            change = less_one[i] * (diagonal[i] + 1) + product[i, i]
            whole = diagonal[i] * diagonal[i] + product[i, i]
            is_near = change.taxicab() < 0.5
            diagonal[i], less_one[i] = (
                where(is_near, change + 1, whole),
                where(is_near, change, whole - 1),
            )
    return diagonal
