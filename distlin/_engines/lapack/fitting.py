"""The loop of least squares: prepare each matrix once, then fit a panel of series at a time.

A series is one column of a right-hand side. In a panel, each series is contiguous.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import PLAIN, TRANSPOSED
from distlin._engines.lapack.dense import (
    clear,
    copy,
    normalise,
    product,
    result_status,
    shifted,
    sum_of_squares,
    transpose,
)
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OK, launch
from distlin._engines.lapack.pointers import Pointer, StridedBatch, at, scratch, skip, stack
from distlin._engines.lapack.routines import Routine, routine
from distlin._engines.lapack.scalars import safe_minimum
from distlin._engines.lapack.systems import group_length


class Fit(NamedTuple):
    """Space for fitting an m by n matrix A to right-hand sides of k columns each."""

    m: int
    n: int
    k: int
    columns: Pointer  # A divided by a power of two, by columns
    series: Pointer
    exponents: Pointer  # of the power of two that each series was divided by
    solutions: Pointer  # n rows, with a column for each series


class Prepared(NamedTuple):
    """What factoring one matrix found. `method` is passed on to `solve`.

    To stay in range beside a large penalty, `solve` gives x times 4^damping.
    """

    code: int
    rank: int
    damping: int
    method: int


def series_per_panel(b: Array, n: int) -> tuple[int, int]:
    """The number of right-hand-side matrices in a panel, and of their series."""
    inner, m, k = b.shape[1:]
    group = group_length(inner, max(m, n), k, b.itemsize)
    return group, group * k


def fit_all(
    routines: Sequence[Routine], inputs: Arrays, outputs: Arrays, status: Array, factors: Any
) -> None:
    """Fill in x, rss and rank. `routines` holds `prepare` and `solve`.

    `prepare(fit, factors, exponent)` factors `fit.columns`, which is A / 2^exponent, and returns a
    `Prepared`. `solve(fit, factors, method, width)` fills `fit.solutions` from `fit.series`.
    """
    a, b = inputs
    m, n = a.shape[2:]
    group, width = series_per_panel(b, n)
    panels = scratch(m * width, a.dtype), scratch(width, np.int32), scratch(n * width, a.dtype)
    fit = Fit(m, n, b.shape[-1], scratch(m * n, a.dtype), *panels)
    launch(_fit_loop, routines, a, *map(stack, (a, b, *outputs, status)), fit, factors, group)


def _fit_loop(prepare: Routine, solve: Routine) -> Routine:
    def fits(
        a: StridedBatch,
        b: StridedBatch,
        x: StridedBatch,
        rss: StridedBatch,
        rank: StridedBatch,
        status: StridedBatch,
        fit: Fit,
        factors: Any,
        group: int,
    ) -> None:
        m, n, k, columns, series, _, solutions = fit
        for outer in range(status.outer):
            transpose(at(a, outer, 0), m, n, columns)
            is_finite, exponent = normalise(columns, m * n)
            known = Prepared(NON_FINITE_INPUT, 0, 0, 0)
            if is_finite:
                known = prepare(fit, factors, exponent)
            for first in range(0, status.inner, group):
                count = group if first + group < status.inner else status.inner - first
                for j in range(count):
                    is_usable = _gather(at(b, outer, first + j), fit, j * k)
                    at(status, outer, first + j)[0] = known.code if is_usable else NON_FINITE_INPUT
                if known.code != OK:
                    continue
                width, weight = count * k, shifted(-1.0, -2 * known.damping)
                solve(fit, factors, known.method, width)
                product(TRANSPOSED, solutions, PLAIN, columns, (width, n, m), series, weight, 1.0)
                for j in range(count):
                    outcome = at(status, outer, first + j)
                    at(rank, outer, first + j)[0] = known.rank
                    if outcome[0] == OK:
                        targets = at(x, outer, first + j), at(rss, outer, first + j)
                        outcome[0] = _scatter(
                            fit, j * k, width, exponent + 2 * known.damping, *targets
                        )

    return fits


@routine
def _gather(b: Pointer, fit: Fit, first: int) -> bool:
    """Copy the columns of b, scaled, to the panel from series `first` on. False if not finite."""
    m, k, series = fit.m, fit.k, skip(fit.series, first * fit.m)
    if k == 1:
        copy(b, series, m)
    else:
        transpose(b, m, k, series)
    for j in range(k):
        is_finite, fit.exponents[first + j] = normalise(skip(series, j * m), m)
        if not is_finite:
            clear(series, m * k)
            return False
    return True


@routine
def _scatter(fit: Fit, first: int, width: int, exponent: int, x: Pointer, rss: Pointer) -> int:
    """Write the x and rss of one right-hand side with the scaling undone. Returns a status."""
    m, n, k = fit.m, fit.n, fit.k
    for j in range(k):
        own = fit.exponents[first + j]
        square, further = squared_length(skip(fit.series, (first + j) * m), m)
        rss[j] = shifted(square, 2 * (own + further))
        for i in range(n):
            x[i * k + j] = shifted(fit.solutions[i * width + first + j], own - exponent)
    return result_status(x, n * k)


@routine
def squared_length(residual: Pointer, count: int) -> tuple[float, int]:
    """The squared length of residual / 2^e, and e, which is 0 unless squares would underflow."""
    total, exponent = sum_of_squares(residual, count), 0
    if total < safe_minimum(total):
        exponent = normalise(residual, count)[1]
        total = sum_of_squares(residual, count)
    return total, exponent
