"""The Cholesky factor and its gradient."""

import math

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import LOWER, PLAIN, TRANSPOSED, UPPER, potrf
from distlin._engines.lapack.dense import (
    clear,
    copy,
    copy_hermitian,
    copy_triangle,
    normalise,
    peak,
    product,
    result_status,
    shift,
    transpose,
)
from distlin._engines.lapack.launching import (
    NON_FINITE_INPUT,
    NOT_POSITIVE_DEFINITE,
    OK,
    SINGULAR,
    for_each_matrix,
)
from distlin._engines.lapack.pointers import Pointer, parts, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, exponent_of, mul, over, squared
from distlin._engines.lapack.substitution import BY_COLUMNS, IS_UPPER, substitute
from distlin._engines.lapack.triangular import has_zero_diagonal

# Up to this many real numbers in a row, plain loops beat the overheads of potrf.
_SHORT_ROW = 24


def cholesky(inputs: Arrays, outputs: Arrays, status: Array, upper: bool) -> None:
    (a,) = inputs
    n = a.shape[-1]
    for_each_matrix(_cholesky, [a, *outputs], status, n, not upper, scratch(n * n, a.dtype))


def cholesky_grad(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    n, dtype = inputs[0].shape[-1], inputs[0].dtype
    squares = [scratch(n * n, dtype) for _ in range(3)]
    for_each_matrix(_cholesky_grad, [*inputs, *outputs], status, n, *squares)


@routine
def factor_cholesky(a: Pointer, n: int, lower: bool) -> bool:
    """Overwrite one triangle with its factor. False if a pivot is not positive."""
    if n * parts(a) > _SHORT_ROW:
        # LAPACK reads our rows as columns, so our lower triangle is its upper one.
        is_definite: bool = potrf(UPPER if lower else LOWER, n, a, n) == 0
        for j in range(n):
            is_definite &= a[j * n + j].real > 0  # Some builds let a NaN pivot through.
        return is_definite
    down, across = (n, 1) if lower else (1, n)
    for j in range(n):
        row = skip(a, j * down)
        pivot = row[j * across].real
        for k in range(j):
            pivot -= squared(row[k * across])
        if not pivot > 0:
            return False
        root = math.sqrt(pivot)
        row[j * across] = root
        for i in range(j + 1, n):
            below = skip(a, i * down)
            entry = below[j * across]
            for k in range(j):
                entry -= mul(below[k * across], row[k * across].conjugate())
            below[j * across] = over(entry, root)
    return True


@routine
def _cholesky(a: Pointer, result: Pointer, n: int, lower: bool, work: Pointer) -> int:
    copy_hermitian(a, n, lower, work)
    largest = peak(work, n * n)
    if not math.isfinite(largest):
        return NON_FINITE_INPUT
    # No intermediate value exceeds the largest diagonal entry, so only tiny matrices need scaling.
    half = exponent_of(largest) // 2 if largest < epsilon(a) else 0
    shift(work, n * n, -2 * half)
    if not factor_cholesky(work, n, lower):
        return NOT_POSITIVE_DEFINITE
    shift(work, n * n, half)
    copy(work, result, n * n)
    return OK


@routine
def _cholesky_grad(
    l: Pointer, grad: Pointer, result: Pointer, n: int, factor: Pointer, x: Pointer, y: Pointer
) -> int:
    """The symmetric part of L⁻ᵀ Φ L⁻¹. Φ is the lower triangle of Lᵀ grad, its diagonal halved."""
    copy_triangle(l, n, True, factor)
    copy_triangle(grad, n, True, y)
    factor_is_finite, factor_exponent = normalise(factor, n * n)
    grad_is_finite, grad_exponent = normalise(y, n * n)
    if not (factor_is_finite and grad_is_finite):
        return NON_FINITE_INPUT
    if has_zero_diagonal(l, n):
        return SINGULAR
    product(TRANSPOSED, factor, PLAIN, y, (n, n, n), x, 1.0, 0.0)
    for i in range(n):
        x[i * n + i] *= 0.5
        clear(skip(x, i * n + i + 1), n - i - 1)
    substitute(factor, n, n, IS_UPPER | BY_COLUMNS, x, n)
    transpose(x, n, n, y)
    substitute(factor, n, n, IS_UPPER | BY_COLUMNS, y, n)
    transpose(y, n, n, x)
    for i in range(n * n):
        result[i] = x[i] + y[i]
    shift(result, n * n, grad_exponent - factor_exponent - 1)
    return result_status(result, n * n)
