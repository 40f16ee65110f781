"""Small operations on runs of entries and on row-major matrices."""

import math

import numpy as np

from distlin._engines.lapack.bindings import ADJOINT, PLAIN, gemm
from distlin._engines.lapack.launching import OK, OVERFLOW
from distlin._engines.lapack.pointers import Pointer, Scalar, as_reals, parts, skip
from distlin._engines.lapack.routines import routine, summation
from distlin._engines.lapack.scalars import (
    exponent_of,
    larger,
    like,
    mul,
    power_of_two,
    quotient,
    real_like,
    times,
)

# How many rows are transposed together. More could evict each other from the processor's cache.
_STRIP = 8
# Up to this many multiplications, plain loops are faster than a call of gemm.
_TINY_PRODUCT = 64


@routine
def _real_peak(x: Pointer, count: int) -> Scalar:
    result = like(x, 0)
    for i in range(count):
        result = larger(result, x[i])
    return result


@routine
def peak(x: Pointer, count: int) -> Scalar:
    """The largest magnitude of a real or imaginary part. It is finite only if they all are."""
    return _real_peak(as_reals(x), count * parts(x))


@routine
def result_status(x: Pointer, count: int) -> int:
    """For a result of finite inputs, in which NaN or inf can only come from an overflow."""
    return OK if math.isfinite(peak(x, count)) else OVERFLOW


@routine
def clear(x: Pointer, count: int) -> None:
    for i in range(count):
        x[i] = 0


@routine
def copy(source: Pointer, target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@routine
def conjugate(x: Pointer, count: int) -> None:
    if parts(x) == 2:
        for i in range(count):
            x[i] = x[i].conjugate()


@routine
def scale(x: Pointer, count: int, factor: Scalar) -> None:
    """Multiply by a real number."""
    reals, real_factor = as_reals(x), real_like(x, factor)
    for i in range(count * parts(x)):
        reals[i] *= real_factor


@routine
def shift(x: Pointer, count: int, exponent: int) -> None:
    """Multiply by 2^exponent, in several steps if that number does not fit the dtype."""
    while exponent:
        factor = power_of_two(x, exponent)
        scale(x, count, factor)
        exponent -= exponent_of(factor)


@routine
def shifted(value: Scalar, exponent: int) -> Scalar:
    """As `shift`, for one number."""
    while exponent:
        factor = power_of_two(value, exponent)
        value = times(value, factor)
        exponent -= exponent_of(factor)
    return value


@routine
def normalise(x: Pointer, count: int) -> tuple[bool, int]:
    """Divide by the 2^e that brings the largest entry near 1. Returns (all are finite, e)."""
    largest = peak(x, count)
    exponent = exponent_of(largest)
    scale(x, count, power_of_two(x, -exponent))
    return math.isfinite(largest), exponent


@routine
def divide(x: Pointer, count: int, divisor: Scalar) -> None:
    for i in range(count):
        x[i] = quotient(x[i], divisor)


@routine
def subtract(y: Pointer, count: int, factor: Scalar, x: Pointer) -> None:
    """y -= factor · x"""
    for i in range(count):
        y[i] -= mul(factor, x[i])


@summation
def dot(x: Pointer, y: Pointer, count: int) -> Scalar:
    total = like(x, 0)
    for i in range(count):
        total += mul(x[i], y[i])
    return total


@summation
def inner(x: Pointer, y: Pointer, count: int) -> Scalar:
    """xᴴ y"""
    total = like(x, 0)
    for i in range(count):
        total += mul(x[i].conjugate(), y[i])
    return total


@summation
def sum_of_squares(x: Pointer, count: int) -> float:
    reals, total = as_reals(x), 0.0
    for i in range(count * parts(x)):
        part = like(total, reals[i])
        total += part * part
    return total


@routine
def transpose(source: Pointer, rows: int, columns: int, target: Pointer) -> None:
    whole = rows - rows % _STRIP
    for first in range(0, whole, _STRIP):
        for j in range(columns):
            for i in range(_STRIP):
                target[j * rows + first + i] = source[(first + i) * columns + j]
    for i in range(whole, rows):
        for j in range(columns):
            target[j * rows + i] = source[i * columns + j]


@routine
def set_identity(x: Pointer, rows: int, columns: int) -> None:
    clear(x, rows * columns)
    for i in range(rows if rows < columns else columns):
        x[i * columns + i] = 1


@routine
def copy_triangle(source: Pointer, n: int, lower: bool, target: Pointer) -> None:
    """Copy one triangle with the diagonal, and make the other zero."""
    zero = like(source, 0)
    for i in range(n):
        first, last = (0, i) if lower else (i, n)
        row, copied = skip(source, i * n), skip(target, i * n)
        for j in range(n):
            entry = row[j]
            copied[j] = entry if (first <= j) & (j <= last) else zero


@routine
def copy_hermitian(source: Pointer, n: int, lower: bool, target: Pointer) -> None:
    """As `copy_triangle`, without the imaginary part of the diagonal."""
    copy_triangle(source, n, lower, target)
    for i in range(n):
        target[i * n + i] = target[i * n + i].real


@routine
def _entry(form: np.uint8, a: Pointer, step: int, row: int, column: int) -> Scalar:
    value = a[row * step + column if form == PLAIN else column * step + row]
    return value.conjugate() if form == ADJOINT else value


@routine
def product(
    a_form: np.uint8,
    a: Pointer,
    b_form: np.uint8,
    b: Pointer,
    shape: tuple[int, int, int],
    result: Pointer,
    weight: float,
    kept: float,
) -> None:
    """result = weight · a b + kept · result

    Each factor is first taken in its form: PLAIN, TRANSPOSED or ADJOINT. `shape` is (m, k, n), for
    factors that are then m by k and k by n.
    """
    m, k, n = shape
    a_step, b_step = (k if a_form == PLAIN else m), (n if b_form == PLAIN else k)
    if m * k * n <= _TINY_PRODUCT:
        for i in range(m):
            for j in range(n):
                total = like(a, 0)
                for p in range(k):
                    total += mul(_entry(a_form, a, a_step, i, p), _entry(b_form, b, b_step, p, j))
                total = times(total, real_like(a, weight))
                if kept != 0:
                    total += times(result[i * n + j], real_like(a, kept))
                result[i * n + j] = total
    else:
        # BLAS reads rows as columns, so it is asked for bᵀ aᵀ, the transpose of the product.
        alpha, beta = like(a, weight), like(a, kept)
        gemm(b_form, a_form, n, m, k, alpha, b, b_step, a, a_step, beta, result, n)
