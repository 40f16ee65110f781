"""Solving with a triangular matrix, or with a Cholesky factor."""

from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.dense import (
    conjugate,
    copy,
    normalise,
    scale,
    transpose,
)
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OK, SINGULAR
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import power_of_two
from distlin._engines.lapack.substitution import BY_COLUMNS, IS_LOWER, IS_UPPER, substitute
from distlin._engines.lapack.systems import Rows, solve_systems


class Triangle(NamedTuple):
    entries: Pointer  # by rows, after any adjoint. The other triangle is never read.
    lower: bool  # of `entries`
    adjoint: bool


def solve_triangular(
    inputs: Arrays, outputs: Arrays, status: Array, lower: bool, adjoint: bool
) -> None:
    a = inputs[0]
    triangle = Triangle(scratch(a.shape[-1] ** 2, a.dtype), bool(lower != adjoint), bool(adjoint))
    solve_systems([_load, _solve], inputs, outputs[0], status, triangle)


def cholesky_solve(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    l = inputs[0]
    triangle = Triangle(scratch(l.shape[-1] ** 2, l.dtype), True, False)
    solve_systems([_load, _solve_twice], inputs, outputs[0], status, triangle)


@routine
def has_zero_diagonal(a: Pointer, n: int) -> bool:
    found = False
    for i in range(n):
        found |= a[i * n + i] == 0
    return found


@routine
def solve_factored(l: Pointer, n: int, panel: Pointer, width: int) -> None:
    """Overwrite the panel with (L Lᴴ)⁻¹ times itself."""
    substitute(l, n, n, IS_LOWER, panel, width)
    conjugate(panel, n * width)
    substitute(l, n, n, IS_UPPER | BY_COLUMNS, panel, width)
    conjugate(panel, n * width)


@routine
def _load(a: Pointer, rows: Rows, triangle: Triangle) -> int:
    """Copy the triangle with each row scaled to near 1, so that only a huge x can overflow."""
    n = rows.n
    if triangle.adjoint:
        transpose(a, n, n, triangle.entries)
        conjugate(triangle.entries, n * n)
    for i in range(n):
        first, count = (i * n, i + 1) if triangle.lower else (i * n + i, n - i)
        row = skip(triangle.entries, first)
        if not triangle.adjoint:
            copy(skip(a, first), row, count)
        is_finite, exponent = normalise(row, count)
        if not is_finite:
            return NON_FINITE_INPUT
        rows.scales[i] = power_of_two(a, -exponent)
    return SINGULAR if has_zero_diagonal(a, n) else OK


@routine
def _solve(rows: Rows, triangle: Triangle, panel: Pointer, width: int) -> None:
    form = IS_LOWER if triangle.lower else IS_UPPER
    substitute(triangle.entries, rows.n, rows.n, form, panel, width)


@routine
def _solve_twice(rows: Rows, triangle: Triangle, panel: Pointer, width: int) -> None:
    solve_factored(triangle.entries, rows.n, panel, width)
    # Scaling the rows of L scaled the columns of L Lᴴ as well.
    for i in range(rows.n):
        scale(skip(panel, i * width), width, rows.scales[i])
