"""Banded systems, by elimination with row scaling and partial pivoting.

Step k works on a small front: the rows that reach into column k, from that column on.
"""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.noise import is_band_noise
from distlin._engines.lanes.algorithms.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.language.control import (
    Loop,
    Position,
    backwards,
    blocks,
    larger,
    loop,
    smaller,
)
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.outcome import fail, require_finite
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile, filled, largest, total


def solve_banded(ab: Tile, *, l_and_u: tuple[int, int]) -> Callable[[Tile], Tile]:
    """If the length is an Index, it must be more than both counts."""
    n = ab.columns
    lower, upper = (min(count, n - 1) for count in l_and_u) if isinstance(n, int) else l_and_u
    rows, scales = _scaled_rows(ab, l_and_u[1], lower, upper)
    multipliers, pivots = _factor(rows, n, lower)

    def solution(b: Tile) -> Tile:
        x, front = Tile(n + rows.columns, 1, b.dtype), Tile(lower + 1, 1, b.dtype)
        for j in loop(0, b.columns):
            for i in loop(0, n):
                x[i] = b[i, j] * scales[i]
            for i in loop(n, x.rows):
                x[i] = 0
            for i in loop(0, front.rows):
                front[i] = x[i]
            for k in loop(0, n):
                exchange_rows([front], 0, pivots[k], front.rows)
                x[k] = top = front[0]
                for i in loop(0, lower):
                    front[i] = front[i + 1] - multipliers[k, i] * top
                front[lower] = x[k + front.rows]
            for k in backwards(0, n):
                # The nearest unknown comes last, because the step before has only just found it.
                far = rows.columns - 1
                rest = total(0, far, lambda i: -rows[k, far - i] * x[k + far - i], x[k])
                b[k, j] = x[k] = rest / rows[k, 0]
        return b

    return solution


def _scaled_rows(ab: Tile, main: int, lower: int, upper: int) -> tuple[Tile, Tile]:
    """Each row from its first entry on, with rows of zeros after the last, and the rows' scales.

    `main` is the row of ab that holds the diagonal. The corners of ab are not read.
    """
    n = ab.columns
    rows, scales = Tile(n + lower + 1, lower + upper + 1, ab.dtype), Tile(n)
    for key in rows.entries():
        rows[key] = 0

    def load(i: Position, first: Position, count: Position) -> None:
        def entry(j: Position) -> Lanes:
            return ab[main + i - first - j, first + j]

        scales[i] = scale = inverse(binade(largest(0, count, entry)))
        for j in (j for some in blocks(0, count) for j in some):
            require_finite(entry(j))
            rows[i, j] = entry(j) * scale

    whole = (max if isinstance(n, int) else larger)(n - upper, lower)
    for i in Loop(0, lower):
        load(i, 0, smaller(i + upper + 1, n))
    for row in loop(lower, whole):
        load(row, row - lower, rows.columns)
    for i in Loop(whole, n):
        load(i, i - lower, n + lower - i)
    return rows, scales


def _factor(rows: Tile, n: int, lower: int) -> tuple[Tile, Tile]:
    """Overwrites each row with that of U, from the diagonal on. Returns multipliers and pivots."""
    height, last = lower + 1, rows.columns - 1
    multipliers, pivots = Tile(n, height, rows.dtype), Tile(n)
    front = filled(height, rows.columns, lambda i, j: rows[i, j], rows.dtype)
    # The sizes of all that was subtracted from each entry of the front: terms of |L||U|.
    subtracted = filled(height, rows.columns, lambda i, j: 0)
    for k in loop(0, n):
        pivots[k] = place_of_largest(0, height, lambda i: front[i, 0].taxicab())
        exchange_rows([front, subtracted], 0, pivots[k], height)
        fail(is_band_noise(front[0, 0], subtracted[0, 0], n), Status.SINGULAR)
        for j in (j for some in blocks(0, rows.columns) for j in some):
            rows[k, j] = front[0, j]
        for i in loop(0, lower):
            multipliers[k, i] = multiplier = front[i + 1, 0] / rows[k, 0]
            for j in loop(0, last):
                above = rows[k, j + 1]
                front[i, j] = front[i + 1, j + 1] - multiplier * above
                subtracted[i, j] = subtracted[i + 1, j + 1] + multiplier.taxicab() * above.taxicab()
            front[i, last] = subtracted[i, last] = 0
        for j in (j for some in blocks(0, rows.columns) for j in some):
            front[lower, j], subtracted[lower, j] = rows[k + height, j], 0
    return multipliers, pivots
