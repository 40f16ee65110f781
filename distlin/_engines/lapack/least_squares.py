"""Least squares: by QR, with an SVD of R where the rank is in doubt, or by normal equations."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.least_squares import damping_of, filtered
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, larger, loop, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Parameter,
    Variable,
    as_lanes,
    lanes,
    maximum,
)
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import rolled
from distlin._engines.lapack.cholesky import factor_definite
from distlin._engines.lapack.householder import Reflections
from distlin._engines.lapack.language.kernel import Problems, kernel
from distlin._engines.lapack.language.memory import block, by_columns, column
from distlin._engines.lapack.language.passes import (
    assign,
    clear,
    copy,
    normalise_columns,
    normalised,
    peak,
    store,
    sum_of_squares,
)
from distlin._engines.lapack.language.routines import call, multiply
from distlin._engines.lapack.singular import Decomposition


def squared_length(residual: Tile) -> tuple[Lanes, Lanes]:
    """The squared length of residual / 2**e, and e, which keeps the squares from underflowing."""
    size = binade(peak(residual))
    return sum_of_squares(residual, inverse(size)), exponent_of(size)


def upper_triangle(factors: Tile) -> Tile:
    """R, with zeros below it."""
    clear(r := by_columns(factors.columns, factors.columns, factors.dtype), "below")
    copy(factors, r, "upper")
    return r


def _scales(size: Lanes, l2: Parameter) -> tuple[Lanes, Lanes, Lanes]:
    """`size` and √l2, both divided by the larger, and the power of two that then restores x."""
    joint = maximum(binade(damping := damping_of(l2)), size)
    return (
        size * inverse(joint),
        damping * inverse(joint),
        exponent_of(size) - 2 * exponent_of(joint),
    )


def _fit_all(
    problems: Problems, a: Tile, solve: Callable[[Tile, Tile], None], exponent: Lanes, rank: Lanes
) -> None:
    """`solve(b, x)` fills in x, and overwrites each column of b with one of the residual's norm."""
    m, n = a.rows, a.columns
    for panel in problems.panels(larger(m, n)):
        b, x = (by_columns(rows, panel.width, a.dtype) for rows in (m, n))
        sizes = Tile(panel.width)
        for (given, *_), left in panel.each():
            own = block(b, 0, left, m, given.columns)
            copy(given, own)
            normalise_columns(own, column(sizes, 0, left))
        solve(b, x)
        for (_, solution, rss, found_rank), left in panel.each():
            found_rank[0] = rank
            for j in loop(0, solution.columns):
                k: Position = left + j
                square, more = squared_length(column(b, k))
                rss[j] = times_two_to(2 * (exponent_of(sizes[k]) + more))(square)
                restore = times_two_to(exponent_of(sizes[k]) + exponent)
                store(column(x, k), column(solution, j), restore)


@kernel(factored=(0,), by_shape=True)
def lstsq(problems: Problems, a: Tile, *, l2: Parameter, rcond: Lanes, wide: bool) -> None:
    """A wide matrix is Rᴴ Qᴴ, from the factors of its adjoint."""
    factors, size = normalised(a.H if wide else a)
    p, reflections = factors.columns, Reflections(factors)
    r, inverted = upper_triangle(factors), by_columns(p, p, a.dtype)
    copy(r, inverted)
    has_zero = call("trtri", "U", "N", p, inverted)
    # These norms bound the condition number from above, so most matrices need no SVD.
    bound = 4 * sum_of_squares(r) * sum_of_squares(inverted)
    is_doubtful = has_zero | (~(bound * rcond * rcond < 1) | (damping_of(l2) > 0)).any()
    shrink, damping, exponent = _scales(size, l2)
    svd, rank = Decomposition(r.H if wide else r, p), Variable(as_lanes(p))
    gains, leftovers = Tile(p), Tile(p)
    with when(is_doubtful):
        with rolled():
            rank.set(svd.compute().rank(rcond))
        cutoff = rcond * peak(svd.values) * svd.size
        for k in loop(0, p):
            gains[k], leftovers[k] = filtered(svd.values[k] * svd.size, shrink, damping, cutoff)

    def solve(b: Tile, x: Tile) -> None:
        if not wide:
            reflections.apply(b, adjoint=True)
        top, head = b.corner(p, b.columns), x.corner(p, b.columns)
        clear(x)
        with when(~is_doubtful):
            copy(top, head)
            call("trsm", "L", "U", "C" if wide else "N", "N", p, b.columns, 1.0, r, head)
            clear(top)
        with when(is_doubtful):
            parts = multiply(by_columns(p, b.columns, b.dtype), svd.u.H, top)
            assign(top, lambda k, j: parts[k, j] * leftovers[k])
            assign(parts, lambda k, j: parts[k, j] * gains[k])
            multiply(head, svd.vh.H, parts)
        if wide:
            reflections.apply(x, adjoint=False)

    _fit_all(problems, a, solve, exponent, rank)


@kernel(factored=(0,), by_shape=True)
def lstsq_fast(problems: Problems, given: Tile, *, l2: Parameter, wide: bool) -> None:
    a, size = normalised(given)
    shrink, damping, exponent = _scales(size, l2)
    p, length, weight = *((a.rows, a.columns) if wide else (a.columns, a.rows)), square(shrink)
    gram = by_columns(p, p, a.dtype)
    call("herk", "L", "N" if wide else "C", p, length, weight, a, 0.0, gram)
    for k in loop(0, p):
        gram[k, k] = gram[k, k].real + square(damping)
    factor_definite(gram, Status.SINGULAR)

    def solve(b: Tile, x: Tile) -> None:
        if wide:
            copy(b, middle := by_columns(p, b.columns, b.dtype))
            call("potrs", "L", p, b.columns, gram, middle)
            multiply(x, a.H, middle)
        else:
            call("potrs", "L", p, b.columns, gram, multiply(x, a.H, b))
        multiply(b, a, x, -weight, 1.0)

    _fit_all(problems, a, solve, exponent, lanes(-1))
