"""Tridiagonal and banded systems. Only a wide band is worth LAPACK's calls for each column."""

from collections.abc import Callable

from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.lanes.algorithms import banded, tridiagonal
from distlin._engines.lanes.algorithms.noise import is_band_noise
from distlin._engines.lanes.language.control import (
    Counter,
    Index,
    Loop,
    Position,
    either,
    larger,
    loop,
    smaller,
    when,
)
from distlin._engines.lanes.language.numbers import Lanes, Parameter, Variable
from distlin._engines.lanes.language.outcome import fail, require_finite, require_fits
from distlin._engines.lanes.language.powers import inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lapack.language.kernel import Problems, kernel
from distlin._engines.lapack.language.memory import block, by_columns, column, index_at, integers
from distlin._engines.lapack.language.passes import clear, copy, normalise, peak, vector_loop
from distlin._engines.lapack.language.routines import call, is_ok
from distlin._engines.lapack.triangular import solve_all

_NARROW = 12  # diagonals beside the main one


def _solve_in_lanes(problems: Problems, n: Index, solution: Callable[[Tile], Tile]) -> None:
    """With the factors of one matrix, and a right-hand side in each lane."""

    def solve(x: Tile) -> None:
        for j in vector_loop(0, x.columns):
            solution(column(x, j))

    solve_all(problems, n, solve)


@kernel(factored=(0, 1, 2))
def solve_tridiagonal(problems: Problems, sub: Tile, diag: Tile, sup: Tile, *, pivot: bool) -> None:
    with when(diag.rows > 0):
        for diagonal in (sub, diag, sup):
            require_finite(peak(diagonal))
        solution = tridiagonal.solve_tridiagonal(sub, diag, sup, pivot=pivot)
        _solve_in_lanes(problems, diag.rows, solution)


def solve_banded(inputs: Arrays, outputs: Arrays, status: Array, l_and_u: tuple[int, int]) -> None:
    n = inputs[0].shape[-1]
    if sum(l_and_u) <= _NARROW and max(l_and_u) < n:
        _solve_narrow(inputs, outputs, status, l_and_u=l_and_u)
    elif n:
        lower, upper = (min(count, n - 1) for count in l_and_u)
        _solve_wide(inputs, outputs, status, below=lower, above=upper, main=l_and_u[1])


@kernel(factored=(0,))
def _solve_narrow(problems: Problems, ab: Tile, *, l_and_u: tuple[int, int]) -> None:
    _solve_in_lanes(problems, ab.columns, banded.solve_banded(ab, l_and_u=l_and_u))


def _as_square(band: Tile, main: Position) -> Tile:
    """A view that takes the whole matrix's indices. `main` is the row that holds the diagonal."""
    view = block(band, main, 0, band.columns, band.columns)
    view.strides = band.strides[0], band.strides[1] - band.strides[0]
    return view


@kernel(factored=(0,))
def _solve_wide(
    problems: Problems, ab: Tile, *, below: Parameter, above: Parameter, main: Parameter
) -> None:
    n, lower, upper = ab.columns, below.index(), above.index()
    clear(band := by_columns(2 * lower + upper + 1, n, ab.dtype))
    a, lu = _as_square(ab, main.index()), _as_square(band, lower + upper)
    scales, pivots = Tile(n), integers(n)
    for i in loop(0, n):
        ends = larger(i - lower, 0), smaller(i + upper + 1, n)
        row = column(lu.T, i, *ends)
        scales[i] = inverse(normalise(row, copy(column(a.T, i, *ends), row)))
    call("gbtrf", n, n, lower, upper, band, pivots)
    with when(is_ok()):
        for k in Loop(0, n):
            require_fits(lu[k, k])
            subtracted = _subtracted_from_pivot(lu, pivots, k, lower, upper)
            fail(is_band_noise(lu[k, k], subtracted, n), Status.SINGULAR)

    def solve(x: Tile) -> None:
        copy(x, columns := by_columns(n, x.columns, x.dtype))
        call("gbtrs", "N", n, lower, upper, x.columns, band, pivots, columns)
        copy(columns, x)

    solve_all(problems, n, solve, scales)


def _subtracted_from_pivot(lu: Tile, pivots: Tile, k: Index, lower: Index, upper: Index) -> Lanes:
    """(|L||U|)_kk without the pivot's own term. It follows the row back through the exchanges."""
    total, row = Variable(0), Counter(index_at(pivots, k) - 1)
    for j in (steps := Loop(k - 1, larger(k - lower - upper, 0) - 1, -1)):
        steps.continue_while(row < j + lower + 1)
        total += lu[row, j].taxicab() * lu[j, k].taxicab()
        row.set(either(row == index_at(pivots, j) - 1, j, row))
    return total.get()
