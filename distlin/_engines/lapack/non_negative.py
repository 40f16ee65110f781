"""Non-negative least squares by Lawson and Hanson's method, which updates one QR factorisation."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import nnls_limits
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.dense import (
    clear,
    copy,
    dot,
    normalise,
    result_status,
    shifted,
    subtract,
    transpose,
)
from distlin._engines.lapack.launching import NO_CONVERGENCE, NON_FINITE_INPUT, for_each_matrix
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import like


class Work(NamedTuple):
    """The system [a b], rotated so that its free columns form a triangle in the first rows."""

    m: int
    n: int
    columns: Pointer  # scaled, with b last
    exponents: Pointer  # of the power of two that each column was divided by
    lengths: Pointer
    order: Pointer  # the free columns in the order of the triangle, then the others, then b
    x: Pointer
    target: Pointer  # the best x on the free columns, in their order


def nnls(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    (m, n), dtype = inputs[0].shape[2:], inputs[0].dtype
    kinds = np.intp, dtype, np.intp, dtype, dtype
    work = Work(m, n, scratch(m * (n + 1), dtype), *(scratch(n + 1, kind) for kind in kinds))
    limits = nnls_limits(n, float(np.finfo(dtype).eps))
    for_each_matrix(_fit, [*inputs, *outputs], status, work, *limits)


@routine
def _fit(
    a: Pointer, b: Pointer, x: Pointer, rss: Pointer, work: Work, noise: float, most_steps: int
) -> int:
    m, n = work.m, work.n
    transpose(a, m, n, work.columns)
    copy(b, skip(work.columns, n * m), m)
    for j in range(n + 1):
        column = skip(work.columns, j * m)
        is_finite, work.exponents[j] = normalise(column, m)
        if not is_finite:
            return NON_FINITE_INPUT
        work.lengths[j], work.order[j] = math.sqrt(dot(column, column, m)), j
    clear(work.x, n)

    free, is_blocked = 0, False
    for _ in range(most_steps):
        if not is_blocked:
            best = _most_helpful(work, free, noise)
            if best < 0:
                return _report(work, free, x, rss)
            _free(work, free, best)
            free += 1
        share = _advance(work, free)
        # A column that is thrown out as soon as it is freed only looked useful through rounding.
        noise *= 4 if share == 0 else 1
        is_blocked = False
        for place in range(free - 1, -1, -1):
            if work.x[work.order[place]] <= 0 and work.target[place] <= 0:
                _hold(work, free, place)
                free, is_blocked = free - 1, True
    return NO_CONVERGENCE


@routine
def _column(work: Work, place: int, row: int) -> Pointer:
    return skip(work.columns, work.order[place] * work.m + row)


@routine
def _most_helpful(work: Work, free: int, noise: float) -> int:
    """The place of the held column that would shorten the residual most, or -1 if none would."""
    rows, residual = work.m - free, _column(work, work.n, free)
    best, most = -1, noise * work.lengths[work.n]
    for place in range(free, work.n):
        left = _column(work, place, free)
        slope = dot(left, residual, rows)
        if slope > 0:
            distance = math.sqrt(dot(left, left, rows))
            if slope > most * distance and distance > noise * work.lengths[work.order[place]]:
                best, most = place, slope / distance
    return best


@routine
def _free(work: Work, free: int, place: int) -> None:
    """Adds a column to the triangle, by a reflection."""
    work.order[free], work.order[place] = work.order[place], work.order[free]
    v, rows = _column(work, free, free), work.m - free
    head = like(v, -math.copysign(math.sqrt(dot(v, v, rows)), v[0]))
    v[0] -= head
    weight = like(v, -1 / (head * v[0]))
    for later in range(free + 1, work.n + 1):
        other = _column(work, later, free)
        subtract(other, rows, weight * dot(v, other, rows), v)
    clear(v, rows)
    v[0] = head


@routine
def _hold(work: Work, free: int, place: int) -> None:
    """Takes a column out of the triangle, and closes the gap by rotations."""
    work.x[work.order[place]] = 0
    for row in range(place, free - 1):
        work.order[row], work.order[row + 1] = work.order[row + 1], work.order[row]
        pair = _column(work, row, row)
        length = math.sqrt(pair[0] * pair[0] + pair[1] * pair[1])
        c, s = pair[0] / length, pair[1] / length
        pair[0], pair[1] = length, 0
        for later in range(row + 1, work.n + 1):
            pair = _column(work, later, row)
            pair[0], pair[1] = c * pair[0] + s * pair[1], c * pair[1] - s * pair[0]


@routine
def _advance(work: Work, free: int) -> float:
    """Moves x toward the best on the free columns until an entry is zero. Returns the share."""
    x, target, share, blocker = work.x, work.target, 1.0, -1
    copy(_column(work, work.n, 0), target, free)
    for place in range(free - 1, -1, -1):
        column, now = _column(work, place, 0), x[work.order[place]]
        target[place] /= column[place]
        subtract(target, place, target[place], column)
        if target[place] <= 0:
            own = now / (now - target[place]) if now > 0 else 0.0
            if own <= share:
                share, blocker = own, place
    for place in range(free):
        j = work.order[place]
        x[j] = target[place] if blocker < 0 else x[j] + share * (target[place] - x[j])
    if blocker >= 0:
        x[work.order[blocker]] = 0
    return share


@routine
def _report(work: Work, free: int, x: Pointer, rss: Pointer) -> int:
    exponent, residual = work.exponents[work.n], _column(work, work.n, free)
    for j in range(work.n):
        x[j] = shifted(work.x[j], exponent - work.exponents[j])
    own = normalise(residual, work.m - free)[1]
    rss[0] = shifted(dot(residual, residual, work.m - free), 2 * (own + exponent))
    return result_status(x, work.n)
