"""The matrix exponential, by scaling, Taylor's series and squaring."""

import math
from typing import Any, Unpack

import numpy as np

from distlin._arrays.apply import apply
from distlin._core.kernel import TAYLOR_SERIES
from distlin._core.operation import OperationSpec
from distlin._core.status import Status
from distlin._engines import lapack
from distlin._ops.common import Keywords, Stack, cubic, square_to_square
from distlin._ops.composed import composed
from distlin._ops.registry import public
from distlin._trace.loops import iterate, require


def _exponential(a: Any) -> tuple[Any]:
    limits = np.finfo(a.dtype)
    degree, reach = TAYLOR_SERIES[limits.dtype.itemsize]
    # Scale by the diagonal, which a change of units leaves alone. After that, a power can overflow
    # only if the result is too large, or has no correct digit.
    first = np.floor(np.log2(_sizes(np.diagonal(a)).max(initial=1)))
    a = a * np.exp2(-first)
    square = a @ a
    powers = [a, square, square @ a, square @ square]
    # The powers' norms bound the series more tightly than ‖a‖ does (Al-Mohy and Higham, 2009).
    growth = np.maximum(np.log2(_norm(powers[2])) / 3, np.log2(_norm(powers[3])) / 4)
    require(growth < np.inf, Status.OVERFLOW)
    second = np.maximum(np.ceil(growth - math.log2(reach)), 1)
    change = _series(powers, np.exp2(-second), degree)
    return (_squared(change, first + second, 2 * limits.maxexp),)


def _sizes(a: Any) -> Any:
    return abs(a.real) + abs(a.imag) if a.dtype.kind == "c" else abs(a)


def _norm(a: Any) -> Any:
    return _sizes(a).sum(axis=1).max(initial=0)


def _series(powers: list[Any], scale: Any, degree: int) -> Any:
    """exp(scale a) - I, by Horner's rule in the fourth power."""
    scales = np.cumprod(np.stack([scale] * 4))
    factors = np.array([1 / math.factorial(k + 1) for k in range(degree)], scale.dtype)
    stacked = np.stack(powers)
    parts = (factors.reshape(-1, 4) * scales) @ stacked.reshape(4, powers[0].size)
    *parts, total = parts.reshape(degree // 4, *powers[0].shape)
    fourth = powers[3] * scales[3]
    for part in reversed(parts):
        total = part + fourth @ total
    return total


def _squared(change: Any, times: Any, most: int) -> Any:
    """I + change, squared so many times.

    Each diagonal entry is kept both as it is and less 1, since either may be the tiny one. So a
    slow rate keeps its digits beside a fast one, and needless squarings do no harm.
    """
    is_diagonal = np.eye(len(change), dtype=bool)

    def step(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        beside, diagonal, less_one, left = state
        product = beside @ beside
        beside = np.where(is_diagonal, 0, product + beside * (diagonal[:, None] + diagonal))
        less_one = less_one * (diagonal + 1) + np.diagonal(product)
        diagonal = diagonal * diagonal + np.diagonal(product)
        is_near = _sizes(less_one) < 0.5
        diagonal = np.where(is_near, 1 + less_one, diagonal)
        return (beside, diagonal, np.where(is_near, less_one, diagonal - 1), left - 1), left <= 1

    start = np.where(is_diagonal, 0, change), 1 + np.diagonal(change), np.diagonal(change), times
    beside, diagonal, *_ = iterate(step, start, max_steps=most)
    return np.where(is_diagonal, diagonal, beside)


# Step by step, a large matrix spends half its time between the products, so lapack has a kernel.
_KERNEL = composed(_exponential, lapack=lambda: lapack.exponential.expm)
EXPM = OperationSpec("expm", lambda: square_to_square(_KERNEL), cubic(20))


@public(EXPM)
def expm(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The exponential of each square matrix.

    Each matrix is scaled by itself. Its rows and columns may be in very different units, and
    slow rates keep their digits beside fast ones.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(..., M, M)`.
    """
    return apply(EXPM, [a], **keywords)
