"""The Cholesky factor, its gradient, and solving with it."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.noise import diagonal_of, require_definite
from distlin._engines.lanes.algorithms.scaling import (
    normalise_columns,
    normalise_triangle,
    restore_columns,
)
from distlin._engines.lanes.algorithms.triangular import require_diagonal, substitute
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, blocks, loop
from distlin._engines.lanes.language.numbers import Lanes, sqrt
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.powers import exponent_of, times_two_to
from distlin._engines.lanes.language.tile import Tile, sums, total
from distlin._engines.lanes.language.writer import elimination


def factor(a: Tile, status: Status) -> None:
    """Overwrites the lower triangle with L. A pivot that is not positive gives this status."""
    with elimination(a.rows, a.dtype):
        for j in loop(0, a.rows):
            pivot = total(0, j, lambda k: -square(a[j, k]), a[j, j].real)
            fail(~(pivot > 0), status)
            _finish_column(a, j, sqrt(pivot))


def factor_definite(a: Tile, status: Status) -> None:
    """As `factor`, for a matrix that is to be solved with: a pivot of noise fails too."""
    diagonal = diagonal_of(a)
    factor(a, status)
    require_definite(a, diagonal, status)


def _finish_column(a: Tile, j: Position, root: Lanes) -> None:
    a[j, j], reciprocal = root, 1 / root
    for some in blocks(j + 1, a.rows):
        rest = sums(
            0, j, lambda k: [-a[j, k].conj() * a[i, k] for i in some], [a[i, j] for i in some]
        )
        for i, value in zip(some, rest, strict=True):
            a[i, j] = value * reciprocal


def solve_factored(l: Tile, b: Tile) -> None:
    substitute(l, b, lower=True)
    substitute(l.H, b, lower=False)


def cholesky(a: Tile, *, upper: bool) -> Tile:
    """An entry that overflows spoils the pivot of its row, so the result needs no other check."""
    l = a.T if upper else a
    factor(l, Status.NOT_POSITIVE_DEFINITE)
    for i in loop(0, l.rows):
        for j in loop(i + 1, l.rows):
            l[i, j] = 0
    return a


def cholesky_solve(l: Tile) -> Callable[[Tile], Tile]:
    require_diagonal(l)
    l_exponent = exponent_of(normalise_triangle(l))

    def solution(b: Tile) -> Tile:
        sizes = normalise_columns(b)
        solve_factored(l, b)
        restore_columns(b, sizes, -2 * l_exponent)
        return b

    return solution


def cholesky_grad(l: Tile, grad: Tile) -> Tile:
    """L⁻ᵀ S L⁻¹ / 2, where S is symmetric and has the lower triangle of Lᵀ grad."""
    n = l.rows
    require_diagonal(l)
    exponent = exponent_of(normalise_triangle(grad)) - exponent_of(normalise_triangle(l))
    s = Tile(n, n)
    for i, j in s.lower_entries():
        s[i, j] = s[j, i] = total(i, n, lambda k: l[k, i] * grad[k, j])
    substitute(l.T, s, lower=False)
    substitute(l.T, s.T, lower=False)
    restore = times_two_to(exponent - 2)
    for i, j in s.lower_entries():
        s[i, j] = s[j, i] = restore(s[i, j] + s[j, i])
    return s
