"""The matrix exponential, by the method of `_ops/exponential.py`, with its products by BLAS."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import TAYLOR_SERIES
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import PLAIN
from distlin._engines.lapack.dense import copy, peak, product, result_status, shift
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OVERFLOW, for_each_matrix
from distlin._engines.lapack.pointers import (
    Address,
    Pointer,
    as_reals,
    parts,
    real_dtype,
    scratch,
    skip,
)
from distlin._engines.lapack.routines import routine, summation
from distlin._engines.lapack.scalars import exponent_of, like, mul, size_of


class Work(NamedTuple):
    n: int
    powers: Pointer  # the first four, one after another
    total: Pointer
    spare: Pointer
    diagonal: Pointer
    less_one: Pointer
    factors: Pointer  # 1/1!, 1/2!, ...


def expm(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    a, real = inputs[0], real_dtype(inputs[0])
    n, (degree, reach) = a.shape[-1], TAYLOR_SERIES[real.itemsize]
    factors = np.array([1 / math.factorial(k + 1) for k in range(degree)], real)
    spaces = (scratch(size, a.dtype) for size in (4 * n * n, n * n, n * n, n, n))
    work = Work(n, *spaces, Address(factors))  # type: ignore[call-arg]
    for_each_matrix(_exponential, [a, *outputs], status, work, degree, reach)


@routine
def _exponential(a: Pointer, result: Pointer, work: Work, degree: int, reach: float) -> int:
    n, size, first = work.n, work.n * work.n, 0
    if not math.isfinite(peak(a, size)):
        return NON_FINITE_INPUT
    for i in range(n):
        own = exponent_of(size_of(a[i * n + i]))
        first = own if own > first else first
    copy(a, work.powers, size)
    shift(work.powers, size, -first)
    for k in range(1, 4):
        _multiply(
            work.powers, skip(work.powers, (k - 1) * size), n, skip(work.powers, k * size), 0.0
        )
    if not math.isfinite(peak(skip(work.powers, 2 * size), 2 * size)):
        return OVERFLOW
    third, fourth = _norm(skip(work.powers, 2 * size), n), _norm(skip(work.powers, 3 * size), n)
    second, bound = 0, reach
    while third > bound * bound * bound or fourth > bound * bound * bound * bound:
        second, bound = second + 1, 2 * bound
    for k in range(4):
        shift(skip(work.powers, k * size), size, -(k + 1) * second)

    total, spare = work.total, work.spare
    _combine(work, degree - 4, total)
    for group in range(degree // 4 - 1):
        _combine(work, degree - 8 - 4 * group, spare)
        _multiply(skip(work.powers, 3 * size), total, n, spare, 1.0)
        total, spare = spare, total
    for i in range(n):
        work.less_one[i], work.diagonal[i] = total[i * n + i], total[i * n + i] + like(a, 1)
        total[i * n + i] = 0
    for _ in range(first + second):
        _square(total, spare, work)
    copy(total, result, size)
    for i in range(n):
        result[i * n + i] = work.diagonal[i]
    return result_status(result, size)


@routine
def _multiply(left: Pointer, right: Pointer, n: int, target: Pointer, kept: float) -> None:
    product(PLAIN, left, PLAIN, right, (n, n, n), target, 1.0, kept)


@summation
def _norm(a: Pointer, n: int) -> float:
    largest, reals, width = 0.0, as_reals(a), n * parts(a)
    for i in range(n):
        total = 0.0
        for j in range(width):
            total += abs(reals[i * width + j])
        largest = total if total > largest else largest
    return largest


@routine
def _combine(work: Work, first: int, target: Pointer) -> None:
    """The four powers, times four of the series' factors."""
    c, size = skip(work.factors, first), work.n * work.n * parts(target)
    c1, c2, c3, c4, x, y = c[0], c[1], c[2], c[3], as_reals(work.powers), as_reals(target)
    for i in range(size):
        y[i] = c4 * x[3 * size + i] + c3 * x[2 * size + i] + c2 * x[size + i] + c1 * x[i]


@routine
def _square(beside: Pointer, spare: Pointer, work: Work) -> None:
    """Squares the matrix whose diagonal is held apart, both as it is and less 1."""
    n, diagonal, one = work.n, work.diagonal, like(beside, 1)
    _multiply(beside, beside, n, spare, 0.0)
    for i in range(n):
        row, products, own = skip(beside, i * n), skip(spare, i * n), diagonal[i]
        for j in range(n):
            row[j] = products[j] + mul(row[j], own + diagonal[j])
        row[i] = 0
    for i in range(n):
        less_one = mul(work.less_one[i], diagonal[i] + one) + spare[i * n + i]
        whole = mul(diagonal[i], diagonal[i]) + spare[i * n + i]
        is_near = size_of(less_one) < 0.5
        diagonal[i] = less_one + one if is_near else whole
        work.less_one[i] = less_one if is_near else whole - one
