"""Tridiagonal systems, by elimination with row scaling and optional pivoting."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.noise import is_band_noise
from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import Position, backwards, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, lanes, maximum, where
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile

# The columns of the factors' tile: three diagonals of U, then what each step did to the rows.
_DIAGONAL, _FIRST, _SECOND, _MULTIPLIER, _EXCHANGED, _SCALE = range(6)


def _factor(sub: Tile, diag: Tile, sup: Tile, pivot: bool) -> Tile:
    n = diag.rows
    factors = Tile(n, 6, diag.dtype)

    def scaled_row(i: Position, left: Lanes, right: Lanes) -> list[Lanes]:
        scale = inverse(binade(maximum(left.peak(), maximum(diag[i].peak(), right.peak()))))
        factors[i, _SCALE] = scale
        return [left * scale, diag[i] * scale, right * scale]

    beside = variable(-diag.zero)
    with when(n > 1):
        beside.set(sup[0])
    # The row still to be eliminated, and the sizes of all that was subtracted from its entries.
    row = [variable(x) for x in scaled_row(0, lanes(0), beside.get())[1:]]
    subtracted = [Variable(0), Variable(0)]

    def eliminate(k: Position, right: Lanes) -> None:
        upper, lower = [row[0].get(), row[1].get(), lanes(0)], scaled_row(k + 1, sub[k], right)
        exchanged = lower[0].taxicab() > (upper[0].taxicab() if pivot else float("inf"))
        fail(~exchanged & is_band_noise(upper[0], subtracted[0], n), Status.SINGULAR)
        kept = [where(exchanged, b, a) for a, b in zip(upper, lower, strict=True)]
        other = [where(exchanged, a, b) for a, b in zip(upper, lower, strict=True)]
        multiplier = other[0] / kept[0]
        for column, value in enumerate([*kept, multiplier, where(exchanged, 1, 0)]):
            factors[k, column] = value
        row[0].set(other[1] - multiplier * kept[1])
        row[1].set(other[2] - multiplier * kept[2])
        subtracted[0].set(where(exchanged, subtracted[1], 0) + (multiplier * kept[1]).taxicab())
        subtracted[1].set((multiplier * kept[2]).taxicab())

    for k in loop(0, n - 2):
        eliminate(k, sup[k + 1])
    with when(n > 1):
        eliminate(n - 2, lanes(0))
    fail(is_band_noise(row[0], subtracted[0], n), Status.SINGULAR)
    factors[n - 1, _DIAGONAL] = row[0]
    return factors


def solve_tridiagonal(sub: Tile, diag: Tile, sup: Tile, *, pivot: bool) -> Callable[[Tile], Tile]:
    factors = _factor(sub, diag, sup, pivot)
    n = factors.rows

    def solution(b: Tile) -> Tile:
        for j in loop(0, b.columns):
            carried = variable(b[0, j] * factors[0, _SCALE].real)
            for k in loop(0, n - 1):
                upper, lower = carried.get(), b[k + 1, j] * factors[k + 1, _SCALE].real
                exchanged = factors[k, _EXCHANGED].real > 0
                b[k, j] = kept = where(exchanged, lower, upper)
                carried.set(where(exchanged, upper, lower) - factors[k, _MULTIPLIER] * kept)
            near, far = variable(carried / factors[n - 1, _DIAGONAL]), variable(-b.zero)
            b[n - 1, j] = near
            for k in backwards(0, n - 1):
                rest = b[k, j] - factors[k, _SECOND] * far - factors[k, _FIRST] * near
                far.set(near)
                b[k, j] = near.set(rest / factors[k, _DIAGONAL])
        return b

    return solution
