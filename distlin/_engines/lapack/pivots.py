"""The second of the two tests for a pivot of rounding noise. `_core/kernel.py` explains both."""

from distlin._core.kernel import NOISE
from distlin._engines.lapack.dense import clear
from distlin._engines.lapack.pointers import Pointer, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, mul, size_of
from distlin._engines.lapack.substitution import (
    BY_COLUMNS,
    IS_UPPER,
    UNIT_DIAGONAL,
    substitute_vector,
)


@routine
def is_inherited_noise(lu: Pointer, n: int, k: int, is_cholesky: bool, work: Pointer) -> bool:
    """Whether the rounding errors of earlier steps could add up to pivot k.

    `lu` is an LU by columns, or a lower Cholesky factor by rows. `work` has 2n entries.
    """
    x, y = work, skip(work, n)
    clear(work, 2 * n)
    x[k], y[k] = lu[k * n + k], 1
    substitute_vector(lu, k + 1, n, IS_UPPER | BY_COLUMNS, x)
    if not is_cholesky:
        substitute_vector(lu, k + 1, n, IS_UPPER | UNIT_DIAGONAL, y)
    total = 0.0
    for j in range(k + 1):
        term = size_of(mul(lu[j * n + j], x[j])) / size_of(lu[k * n + k])
        total += term * (term if is_cholesky else size_of(y[j]))
    return bool(NOISE * epsilon(lu) * total >= 1)
