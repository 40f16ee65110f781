"""Least squares by QR, or by the SVD where the rank is in doubt or there is a penalty."""

import math
from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import ADJOINT, PLAIN, TRANSPOSED
from distlin._engines.lapack.dense import (
    clear,
    conjugate,
    copy,
    product,
    scale,
    shifted,
    sum_of_squares,
    transpose,
)
from distlin._engines.lapack.fitting import Fit, Prepared, fit_all, series_per_panel
from distlin._engines.lapack.householder import (
    Reflectors,
    apply_q_adjoint,
    factor_qr,
    form_q,
    reflectors_for,
)
from distlin._engines.lapack.launching import NO_CONVERGENCE, OK
from distlin._engines.lapack.normal_equations import damping_of
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.singular import (
    Decomposition,
    decompose_by_lapack,
    decomposition_for,
    rank_of,
    unload_vectors,
)
from distlin._engines.lapack.substitution import (
    BY_COLUMNS,
    IS_LOWER,
    IS_UPPER,
    invert_transposed,
    substitute,
)

# The methods that `_prepare` chooses from, to get x from b.
_REFLECTIONS = 0  # R⁻¹ Qᴴ b, with Q left as reflections
_TALL = 1  # the same with Q formed, which pays for many series
_WIDE = 2  # conj(Q) R⁻ᵀ b, from the factors of Aᵀ
_SINGULAR_VALUES = 3
_EMPTY = 4


class Factors(NamedTuple):
    l2: float
    rcond: float
    forms_q: bool
    reflectors: Reflectors
    svd: Decomposition  # Its `tall` also holds the QR factors, and its `left` holds Q.
    rows: Pointer  # A by rows, and then Vh
    u: Pointer
    middle: Pointer  # intermediate results for one panel


def lstsq(inputs: Arrays, outputs: Arrays, status: Array, l2: float, rcond: float) -> None:
    a, b = inputs
    m, n = a.shape[2:]
    short, width = min(m, n), series_per_panel(b, n)[1]
    factors = Factors(
        float(l2),
        float(rcond),
        4 * b.shape[1] * b.shape[-1] > max(n, 4),
        reflectors_for(a, short, max(short, width)),
        decomposition_for(a, short),
        scratch(m * n, a.dtype),
        scratch(m * short, a.dtype),
        scratch(m * width, a.dtype),
    )
    fit_all([_prepare, _solve], inputs, outputs, status, factors)


@routine
def _load(fit: Fit, tall: Pointer, is_wide: bool) -> None:
    if is_wide:
        transpose(fit.columns, fit.n, fit.m, tall)
    else:
        copy(fit.columns, tall, fit.m * fit.n)


@routine
def _prepare(fit: Fit, factors: Factors, exponent: int) -> Prepared:
    m, n, svd = fit.m, fit.n, factors.svd
    short, long = svd.short, m + n - svd.short
    if short == 0:
        return Prepared(OK, 0, 0, _EMPTY)
    if factors.l2 == 0:
        _load(fit, svd.tall, m < n)
        factor_qr(svd.tall, long, short, factors.reflectors)
        invert_transposed(svd.tall, short, long, svd.right)
        # Frobenius norms bound the condition number from above. A zero pivot gives inf or NaN.
        bound = math.sqrt(
            sum_of_squares(svd.right, short * short) * sum_of_squares(fit.columns, m * n)
        )
        if 2 * bound * factors.rcond < 1:
            if m >= n and not factors.forms_q:
                return Prepared(OK, short, 0, _REFLECTIONS)
            form_q(svd.tall, long, short, svd.left, short, factors.reflectors)
            conjugate(svd.left, m * n)
            return Prepared(OK, short, 0, _WIDE if m < n else _TALL)
    _load(fit, factors.rows, True)
    _load(fit, svd.tall, m <= n)
    if not decompose_by_lapack(factors.rows, svd):
        return Prepared(NO_CONVERGENCE, 0, 0, _EMPTY)
    unload_vectors(svd, factors.u, factors.rows)
    damping, penalty = damping_of(factors.l2, exponent)
    shrink = shifted(1.0, -damping)
    for j in range(short):
        length = math.hypot(svd.values[j] * shrink, penalty)
        is_kept = length > factors.rcond * svd.values[0] * shrink
        scale(skip(factors.rows, j * n), n, svd.values[j] / length / length if is_kept else 0.0)
    return Prepared(OK, rank_of(svd, factors.rcond), damping, _SINGULAR_VALUES)


@routine
def _solve(fit: Fit, factors: Factors, method: int, width: int) -> None:
    m, n, b, x = fit.m, fit.n, fit.series, fit.solutions
    r, q, short, middle = factors.svd.tall, factors.svd.left, factors.svd.short, factors.middle
    if method == _EMPTY:
        clear(x, n * width)
    elif method == _SINGULAR_VALUES:
        product(ADJOINT, factors.u, TRANSPOSED, b, (short, m, width), middle, 1.0, 0.0)
        product(ADJOINT, factors.rows, PLAIN, middle, (n, short, width), x, 1.0, 0.0)
    elif method == _WIDE:
        transpose(b, width, m, middle)
        substitute(r, m, n, IS_LOWER, middle, width)
        product(TRANSPOSED, q, PLAIN, middle, (n, m, width), x, 1.0, 0.0)
    else:
        if method == _TALL:
            product(PLAIN, q, TRANSPOSED, b, (n, m, width), x, 1.0, 0.0)
        else:
            copy(b, middle, m * width)
            apply_q_adjoint(r, m, n, middle, width, factors.reflectors)
            for j in range(width):
                for i in range(n):
                    x[i * width + j] = middle[j * m + i]
        substitute(r, n, m, IS_UPPER | BY_COLUMNS, x, width)
