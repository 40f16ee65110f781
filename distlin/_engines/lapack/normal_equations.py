"""Least squares by the Cholesky factor of the normal equations."""

import math
from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import ADJOINT, PLAIN, TRANSPOSED
from distlin._engines.lapack.cholesky import factor_cholesky
from distlin._engines.lapack.dense import (
    conjugate,
    copy,
    product,
    shifted,
    transpose,
)
from distlin._engines.lapack.fitting import Fit, Prepared, fit_all, series_per_panel
from distlin._engines.lapack.launching import OK, SINGULAR
from distlin._engines.lapack.pivots import is_definite
from distlin._engines.lapack.pointers import Pointer, scratch
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import exponent_of
from distlin._engines.lapack.triangular import solve_factored


class Normal(NamedTuple):
    l2: float
    adjoint: Pointer  # Aᴴ by rows
    factor: Pointer
    middle: Pointer
    null_vectors: Pointer


def lstsq_fast(inputs: Arrays, outputs: Arrays, status: Array, l2: float) -> None:
    a, b = inputs
    m, n = a.shape[2:]
    middle = m * series_per_panel(b, n)[1] if m < n else 0
    lengths = m * n, min(m, n) ** 2, middle, 2 * min(m, n)
    normal = Normal(float(l2), *(scratch(length, a.dtype) for length in lengths))
    fit_all([_prepare, _solve], inputs, outputs, status, normal)


@routine
def damping_of(l2: float, exponent: int) -> tuple[int, float]:
    """Returns d >= 0 and √l2 / 2^(exponent + d), which is then not much above 1.

    The matrix was divided by 2^exponent. Dividing √l2 by that alone could overflow.
    """
    root = math.sqrt(l2)
    excess = exponent_of(root) - exponent
    damping = excess if excess > 0 else 0
    return damping, shifted(root, -exponent - damping)


@routine
def _prepare(fit: Fit, normal: Normal, exponent: int) -> Prepared:
    m, n, factor = fit.m, fit.n, normal.factor
    copy(fit.columns, normal.adjoint, m * n)
    conjugate(normal.adjoint, m * n)
    damping, penalty = damping_of(normal.l2, exponent)
    short, long, first, second = (m, n, ADJOINT, PLAIN) if m < n else (n, m, PLAIN, ADJOINT)
    weight = shifted(1.0, -2 * damping)
    product(
        first, normal.adjoint, second, normal.adjoint, (short, long, short), factor, weight, 0.0
    )
    for k in range(short):
        factor[k * short + k] = factor[k * short + k].real + penalty * penalty
    is_regular = factor_cholesky(factor, short, True) and is_definite(
        factor, short, normal.null_vectors
    )
    return Prepared(OK if is_regular else SINGULAR, -1, damping, 0)


@routine
def _solve(fit: Fit, normal: Normal, method: int, width: int) -> None:
    m, n, x = fit.m, fit.n, fit.solutions
    if m < n:
        transpose(fit.series, width, m, normal.middle)
        solve_factored(normal.factor, m, normal.middle, width)
        product(PLAIN, normal.adjoint, PLAIN, normal.middle, (n, m, width), x, 1.0, 0.0)
    else:
        product(PLAIN, normal.adjoint, TRANSPOSED, fit.series, (n, m, width), x, 1.0, 0.0)
        solve_factored(normal.factor, n, x, width)
