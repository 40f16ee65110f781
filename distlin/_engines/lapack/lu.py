"""LU with partial pivoting, and the determinants, inverses and solutions that follow from it."""

from collections.abc import Callable

from distlin._engines.lanes.algorithms import determinant
from distlin._engines.lanes.algorithms import lu as by_loops
from distlin._engines.lanes.algorithms.noise import PivotCheck
from distlin._engines.lanes.language.control import Counter, Loop, either, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, where
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse
from distlin._engines.lanes.language.tile import Tile, filled, total
from distlin._engines.lanes.language.writer import limits
from distlin._engines.lapack.language.kernel import Problems, kernel
from distlin._engines.lapack.language.memory import (
    by_columns,
    column,
    index_at,
    integers,
    is_by_columns,
)
from distlin._engines.lapack.language.passes import (
    added,
    assign,
    copy,
    peak,
    scale,
    set_identity,
    vector_loop,
)
from distlin._engines.lapack.language.routines import call, is_ok
from distlin._engines.lapack.triangular import solve_all, substitute, substitute_panel

# Up to this side, plain loops beat the overheads of getrf.
_SMALL_SIDE = 12


def _factor(a: Tile, load: Callable[[Tile], object]) -> tuple[Tile, Tile]:
    """The factors of a, as `load` copies and scales it, and the row that each step exchanged."""
    n, least = a.rows, float(limits().tiny / limits().eps)
    lu, swaps = by_columns(n, n, a.dtype), integers(n)
    for k in loop(0, n):
        swaps[k] = as_lanes(k)
    for attempt in (attempts := Loop(either(n > _SMALL_SIDE, 0, 1), 2)):
        attempts.continue_while(is_ok())
        load(lu)
        with when(attempt == 1):
            copy(by_loops.factor(lu), swaps)
        attempts.continue_while(attempt == 0)
        call("getrf", n, n, lu, swaps)
        # getrf multiplies by each pivot's reciprocal. If one is out of range, loops divide instead.
        unsafe = Counter(0)
        for k in loop(0, n):
            swaps[k] -= 1
            size = lu[k, k].taxicab()
            is_safe = (size == 0) | ((size > least) & (size < 1 / least))
            unsafe.set(either(is_safe.any(), unsafe, 1))
        attempts.continue_while(unsafe == 1)
    return lu, swaps


def _order(swaps: Tile) -> Tile:
    """Which row of the matrix each row of the factors is."""
    order = filled(swaps.rows, 1, lambda k, _: as_lanes(k), swaps.dtype)
    for k in loop(0, swaps.rows):
        other = index_at(swaps, k)
        order[k], order[other] = order[other], order[k]
    return order


def _factor_scaled(a: Tile) -> tuple[Tile, Tile, Tile]:
    """Factors a with each row scaled to near 1. Returns factors, exchanges and scales."""
    scales = Tile(a.rows)
    for i in loop(0, a.rows):
        require_finite(size := peak(column(a.T, i)))
        scales[i] = inverse(binade(size))

    def load(lu: Tile) -> None:
        assign(lu, lambda i, j: a[i, j] * scales[i], in_strips=not is_by_columns(a))

    return *_factor(a, load), scales


def factor_regular(a: Tile) -> tuple[Tile, Tile, Tile]:
    """For a matrix that is to be solved with: the factors, their rows' order, and the scales."""
    lu, swaps, scales = _factor_scaled(a)
    check = PivotCheck(a.rows)
    with when(is_ok()):
        for k in loop(0, a.rows):
            # No entry of L exceeds √2. That bounds (|L||U|)_kk without a slow walk along its row.
            bound = 4 * added(lu[j, k].taxicab() for j in vector_loop(0, k + 1))
            with when((~(lu[k, k].taxicab() > check.doubt * bound)).any()):
                require_fits(peak(column(lu, k, 0, k + 1)))
                check.see(lu, k)
        check.finish(lu)
    return lu, _order(swaps), scales


@kernel(factored=(0,))
def solve(problems: Problems, a: Tile, *, adjoint: bool) -> None:
    lu, order, scales = factor_regular(a.H if adjoint else a)

    def solve(x: Tile) -> None:
        substitute(lu, x, problems, lower=True, unit=True)
        substitute(lu, x, problems, lower=False)

    solve_all(problems, a.rows, solve, scales, order)


@kernel()
def inv(a: Tile, result: Tile, *, adjoint: bool) -> None:
    n, (lu, order, scales) = a.rows, factor_regular(a.H if adjoint else a)
    with when(is_ok()):
        set_identity(x := Tile(n, n, a.dtype), n)
        substitute_panel(lu, x, lower=True, unit=True, is_triangle=True)
        substitute_panel(lu, x, lower=False)
        for i in loop(0, n):
            for k in loop(0, n):
                j = index_at(order, k)
                result[i, j] = x[i, k] * scales[j]
            require_fits(peak(column(result.T, i)))


def _determinant(a: Tile) -> tuple[Lanes, Lanes]:
    lu, swaps, scales = _factor_scaled(a)
    exponent = Variable(total(0, a.rows, lambda i: -exponent_of(scales[i])))
    return determinant.product_of_pivots(lu, swaps, exponent)


@kernel()
def det(a: Tile, result: Tile) -> None:
    result[0] = determinant.as_number(*_determinant(a))


@kernel()
def slogdet(a: Tile, sign: Tile, logarithm: Tile) -> None:
    sign[0], logarithm[0] = determinant.as_logarithm(*_determinant(a))


@kernel()
def lu(a: Tile, result: Tile, order: Tile) -> None:
    size = Variable(1)

    def load(lu: Tile) -> None:
        require_finite(most := copy(a, lu))
        # All rows get one scale, which keeps the choice of pivots. Only tiny matrices need it.
        size.set(where(most < float(limits().eps), binade(most), 1))
        with when((size < 1).any()):
            scale(lu, inverse(size))

    factors, swaps = _factor(a, load)
    require_fits(copy(factors, result))
    with when((size < 1).any()):
        scale(result, size, "upper")
    copy(_order(swaps), order)
