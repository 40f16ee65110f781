"""Tests for a pivot of rounding noise, as in `lanes/algorithms/noise.py`."""

import math

from distlin._core.kernel import NOISE
from distlin._engines.lapack.dense import clear, conjugate, dot, sum_of_squares
from distlin._engines.lapack.pointers import Pointer, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, like, mul, over, size_of, squared
from distlin._engines.lapack.substitution import (
    BY_COLUMNS,
    IS_UPPER,
    UNIT_DIAGONAL,
    substitute_vector,
)


@routine
def is_inherited_noise(lu: Pointer, n: int, k: int, work: Pointer) -> bool:
    """Whether the rounding errors of earlier steps could add up to pivot k.

    `lu` is an LU by columns. `work` has 2n entries.
    """
    x, y = work, skip(work, n)
    clear(work, 2 * n)
    x[k], y[k] = lu[k * n + k], 1
    substitute_vector(lu, k + 1, n, IS_UPPER | BY_COLUMNS, x)
    substitute_vector(lu, k + 1, n, IS_UPPER | UNIT_DIAGONAL, y)
    total = 0.0
    for j in range(k + 1):
        term = size_of(mul(lu[j * n + j], x[j])) / size_of(lu[k * n + k])
        total += term * size_of(y[j])
    return bool(NOISE * epsilon(lu) * total >= 1)


@routine
def is_definite(l: Pointer, n: int, x: Pointer) -> bool:
    """For a lower Cholesky factor by rows. x has room for n entries."""
    for i in range(n):
        row = skip(l, i * n)
        rest, unit = -dot(row, x, i), math.sqrt(sum_of_squares(row, i + 1))
        x[i] = over(rest + like(x, math.copysign(unit, rest.real)), row[i].real)
    before, after = sum_of_squares(x, n), 0.0
    conjugate(x, n)
    substitute_vector(l, n, n, IS_UPPER | BY_COLUMNS, x)
    for i in range(n):
        after += sum_of_squares(skip(l, i * n), i + 1) * squared(like(0j, x[i]))
    return n == 0 or bool(NOISE * epsilon(l) * after < before)
