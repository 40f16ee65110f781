"""LU with partial pivoting, and the inverses and solutions that follow from it."""

from collections.abc import Callable

from distlin._engines.lanes.algorithms.closed_forms import Cofactors, or_else
from distlin._engines.lanes.algorithms.noise import PivotCheck
from distlin._engines.lanes.algorithms.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.algorithms.scaling import normalise_columns
from distlin._engines.lanes.algorithms.triangular import invert_lower, scale_rows, substitute
from distlin._engines.lanes.language.control import Position, backwards, blocks, loop
from distlin._engines.lanes.language.numbers import Lanes, as_lanes, where
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import inverse
from distlin._engines.lanes.language.tile import Tile, filled, sums
from distlin._engines.lanes.language.writer import elimination


def factor(a: Tile) -> Tile:
    """Overwrites a with L and U, and returns the row that each step exchanged with its own.

    It works in Crout's order, in which each entry is summed in a register and stored once.
    """
    pivots = Tile(a.rows)
    with elimination(a.rows, a.dtype):
        for k in loop(0, a.rows):
            pivots[k] = _eliminate(a, k)
    return pivots


def _eliminate(a: Tile, k: Position) -> Lanes:
    n = a.rows
    for some in blocks(k, n):
        rest = sums(0, k, lambda j: [-a[j, k] * a[i, j] for i in some], [a[i, k] for i in some])
        for i, value in zip(some, rest, strict=True):
            a[i, k] = value
    pivot = place_of_largest(k, n, lambda i: a[i, k].taxicab())
    exchange_rows([a], k, pivot, n)
    # With a reciprocal, equal rows would not cancel exactly, and a tiny pivot would overflow.
    divisor = where(a[k, k] == 0, 1, a[k, k])
    for some in blocks(k + 1, n):
        rest = sums(0, k, lambda i: [-a[k, i] * a[i, j] for j in some], [a[k, j] for j in some])
        for j, value in zip(some, rest, strict=True):
            a[k, j] = value
            a[j, k] /= divisor
    return pivot


def _permute(b: Tile, pivots: Tile) -> None:
    for k in loop(0, b.rows - 1):
        exchange_rows([b], k, pivots[k], b.rows)


def _factor_for_solving(a: Tile) -> tuple[Tile, Tile]:
    """Scales the rows, factors, and flags pivots that are noise. Returns scales and pivots."""
    sizes = normalise_columns(a.T)
    pivots, check = factor(a), PivotCheck(a.rows)
    for k in loop(0, a.rows):
        check.see(a, k)
    check.finish(a)
    return filled(a.rows, 1, lambda i, _: inverse(sizes[i])), pivots


def lu(a: Tile) -> tuple[Tile, Tile]:
    order = filled(a.rows, 1, lambda i, _: as_lanes(i))
    _permute(order, factor(a))
    return a, order


def solve(a: Tile, *, adjoint: bool) -> Callable[[Tile], Tile]:
    a = a.H if adjoint else a
    scales, pivots = _factor_for_solving(a)

    def solution(b: Tile) -> Tile:
        scale_rows(b, scales)
        _permute(b, pivots)
        substitute(a, b, lower=True, unit=True)
        substitute(a, b, lower=False)
        return b

    return solution


def inv(a: Tile, *, adjoint: bool) -> Tile:
    """It makes its own checks, which a matrix that is safe for cofactors does not need."""
    a = a.H if adjoint else a
    if a.is_complex or a.rows not in (2, 3, 4):
        return _inverse(a)
    x, is_safe = Cofactors(a).inverse()
    or_else(is_safe, [x], _inverse, a)
    return x


def _inverse(a: Tile) -> Tile:
    for key in a.entries():
        require_finite(a[key])
    scales, pivots = _factor_for_solving(a)
    x = invert_lower(a, unit=True)
    substitute(a, x, lower=False)
    for k in backwards(0, a.rows - 1):
        exchange_rows([x.T], k, pivots[k], a.rows)
    for i, j in x.entries():
        x[i, j] *= scales[j]
        require_fits(x[i, j])
    return x
