"""Banded systems, by elimination with row scaling and partial pivoting."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import tridiagonal_noise
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import gbtrf
from distlin._engines.lapack.dense import clear, divide, subtract
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OK, OVERFLOW, SINGULAR
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import (
    epsilon,
    exponent_of,
    larger,
    power_of_two,
    size_of,
    times,
)
from distlin._engines.lapack.systems import Rows, solve_systems

# Up to this many subdiagonals, plain loops beat LAPACK's calls for each column.
_NARROW = 16


class BandFactors(NamedTuple):
    """In LAPACK's layout, which `_column` knows. U has `lower + upper` superdiagonals."""

    lower: int
    upper: int
    main: int  # the row of the input that holds the diagonal
    entries: Pointer
    pivots: Pointer  # the row, counted from 1, that each step exchanged with its own
    noise: float


def solve_banded(inputs: Arrays, outputs: Arrays, status: Array, l_and_u: tuple[int, int]) -> None:
    n, dtype = inputs[0].shape[-1], inputs[0].dtype
    lower, upper = (min(count, max(n - 1, 0)) for count in l_and_u)
    entries = scratch(n * (2 * lower + upper + 1), dtype)
    factors = BandFactors(
        lower, upper, l_and_u[1], entries, scratch(n, np.int32), float(tridiagonal_noise(n))
    )
    solve_systems([_factor, _solve], inputs, outputs[0], status, factors)


@routine
def _column(factors: BandFactors, j: int) -> Pointer:
    """Column j, to be indexed by the row of the whole matrix."""
    above = factors.lower + factors.upper
    return skip(factors.entries, j * (above + factors.lower) + above)


@routine
def _span(middle: int, before: int, after: int, n: int) -> tuple[int, int]:
    """The start and stop of the positions around `middle` that lie within the matrix."""
    return (middle - before if middle > before else 0), (
        middle + after + 1 if middle + after < n else n
    )


@routine
def _load(ab: Pointer, rows: Rows, factors: BandFactors) -> bool:
    n, (lower, upper, main, entries, _, _) = rows.n, factors
    clear(entries, n * (2 * lower + upper + 1))
    for i in range(n):
        start, stop = _span(i, lower, upper, n)
        largest = larger(0.0, ab[main * n + i])
        for j in range(start, stop):
            largest = larger(largest, ab[(main + i - j) * n + j])
        if not math.isfinite(largest):
            return False
        scale = rows.scales[i] = power_of_two(ab, -exponent_of(largest))
        for j in range(start, stop):
            _column(factors, j)[i] = times(ab[(main + i - j) * n + j], scale)
    return True


@routine
def _factor(ab: Pointer, rows: Rows, factors: BandFactors) -> int:
    n, (lower, upper, _, entries, pivots, noise) = rows.n, factors
    if not _load(ab, rows, factors):
        return NON_FINITE_INPUT
    if lower > _NARROW:
        gbtrf(n, n, lower, upper, entries, 2 * lower + upper + 1, pivots)
    else:
        _eliminate(n, factors)
    for k in range(n):
        size = size_of(_column(factors, k)[k])
        if not math.isfinite(size):
            return OVERFLOW
        if size <= noise * epsilon(ab) * (size + _subtracted_from_pivot(k, factors)):
            return SINGULAR
    return OK


@routine
def _eliminate(n: int, factors: BandFactors) -> None:
    reach = 0  # the last column that the pivot rows so far have an entry in
    for k in range(n):
        column, pivot, (_, stop) = _column(factors, k), k, _span(k, 0, factors.lower, n)
        for i in range(k + 1, stop):
            if size_of(column[i]) > size_of(column[pivot]):
                pivot = i
        factors.pivots[k] = pivot + 1
        if column[pivot] == 0:
            return
        column[k], column[pivot] = column[pivot], column[k]
        divide(skip(column, k + 1), stop - k - 1, column[k])
        reach = pivot + factors.upper if pivot + factors.upper > reach else reach
        for j in range(k + 1, reach + 1 if reach < n else n):
            other = _column(factors, j)
            other[k], other[pivot] = other[pivot], other[k]
            subtract(skip(other, k + 1), stop - k - 1, other[k], skip(column, k + 1))


@routine
def _subtracted_from_pivot(k: int, factors: BandFactors) -> float:
    """(|L||U|)_kk without the pivot's own term. It follows the row back through the exchanges."""
    total, row, above = 0.0, factors.pivots[k] - 1, _column(factors, k)
    start, _ = _span(k, factors.lower + factors.upper, 0, k)
    for j in range(k - 1, start - 1, -1):
        if row > j + factors.lower:
            break
        total += size_of(_column(factors, j)[row]) * size_of(above[j])
        row = j if row == factors.pivots[j] - 1 else row
    return total


@routine
def _solve(rows: Rows, factors: BandFactors, panel: Pointer, width: int) -> None:
    for k in range(rows.n):
        row, other = skip(panel, k * width), skip(panel, (factors.pivots[k] - 1) * width)
        for j in range(width):
            row[j], other[j] = other[j], row[j]
        _, stop = _span(k, 0, factors.lower, rows.n)
        _subtract_row(panel, width, k, _column(factors, k), k + 1, stop)
    for k in range(rows.n - 1, -1, -1):
        divide(skip(panel, k * width), width, _column(factors, k)[k])
        start, _ = _span(k, factors.lower + factors.upper, 0, rows.n)
        _subtract_row(panel, width, k, _column(factors, k), start, k)


@routine
def _subtract_row(
    panel: Pointer, width: int, k: int, multiples: Pointer, start: int, stop: int
) -> None:
    if width == 1:
        subtract(skip(panel, start), stop - start, panel[k], skip(multiples, start))
    else:
        for i in range(start, stop):
            subtract(skip(panel, i * width), width, multiples[i], skip(panel, k * width))
