"""Weighted linear regression by QR. A row that is left out becomes a row of zeros."""

from typing import Any

import numpy as np

from distlin._core.kernel import EXACT_FIT
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.regression import root_weights, unit_variances
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Condition, Counter, either, larger, loop, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Parameter,
    Variable,
    as_lanes,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, filled
from distlin._engines.lapack.householder import Reflections
from distlin._engines.lapack.language.kernel import Problems, kernel
from distlin._engines.lapack.language.memory import by_columns, column, set_index
from distlin._engines.lapack.language.passes import (
    assign,
    copy,
    largest,
    normalise,
    peak,
    scale,
    sum_of_squares,
    vector_loop,
)
from distlin._engines.lapack.language.routines import call, fail_if, is_ok
from distlin._engines.lapack.least_squares import squared_length, upper_triangle


def regress(inputs: Arrays, outputs: Arrays, status: Array, omit: bool, **options: Any) -> None:
    """One kernel serves every option, since a robust fit would otherwise compile several."""
    design, y, *weights = inputs
    ones = np.broadcast_to(np.ones(y.shape[2:], y.dtype), y.shape)
    flags = {"omit": int(omit), "is_weighted": len(weights)}
    _regress([design, y, *(weights or [ones])], outputs, status, **flags, **options)


@kernel(factored=(0, 2))
def _regress(
    problems: Problems,
    design: Tile,
    weights: Tile,
    *,
    omit: Lanes,
    is_weighted: Lanes,
    min_obs: Parameter,
    rcond: Lanes,
) -> None:
    m, omits = design.rows, (omit > 0).any()

    def have_the_same_gaps(y: Tile, other: Tile) -> Condition:
        rows = vector_loop(0, either(omits, m, 0))
        differences = (where(y[i].is_nan(), 1, 0) - where(other[i].is_nan(), 1, 0) for i in rows)
        return (largest(differences) == 0).any()

    for alike in problems.alike(have_the_same_gaps):
        gaps = filled(m, 1, lambda i, _: where(omit > 0, alike.given(alike.first)[i], 0))
        roots = root_weights(m, weights, gaps)
        model = _Model(design, roots, (is_weighted > 0).any(), min_obs, rcond)
        # In a panel, a series' last bits would depend on where its neighbours have gaps.
        for panel in alike.panels(larger(m, design.columns), singly=omits):
            model.fit(panel)


class _Model:
    """The factors of the weighted design, whose columns are scaled to near 1."""

    def __init__(
        self, design: Tile, roots: Tile, is_weighted: Condition, min_obs: Parameter, rcond: Lanes
    ) -> None:
        m, n = design.rows, design.columns
        self._rcond, self._is_weighted = rcond, is_weighted
        self._roots, self._count = roots, Counter(0)
        for i in loop(0, m):
            self._count.set(self._count + either((self._roots[i] > 0).any(), 1, 0))
        self._root_size = binade(peak(self._roots))
        scale(self._roots, inverse(self._root_size))
        copy(design, factors := by_columns(m, n, design.dtype))
        self._exponents = Tile(n)
        for j in loop(0, n):
            self._exponents[j] = self._weigh(column(factors, j), column(factors, j))
        fail_if(self._count < min_obs.index(), Status.TOO_FEW_OBSERVATIONS)
        fail_if(self._count < n, Status.SINGULAR)
        self._reflections, self._factors, self._unit_errors = Reflections(factors), factors, Tile(n)
        with when(is_ok()):
            fail_if(
                call("trtri", "U", "N", n, inverted := upper_triangle(factors)), Status.SINGULAR
            )
            variances = unit_variances(factors.corner(n, n), inverted.T, rcond)
            copy(variances, self._unit_errors, change=sqrt)

    def _weigh(self, source: Tile, target: Tile) -> Lanes:
        """Takes the rows in use, weighted and then divided by 2**e to be near 1. Returns e."""
        roots = self._roots
        size = normalise(target, assign(target, lambda i, _: where(roots[i] > 0, source[i], 0)))
        exponent = Variable(exponent_of(size))
        with when(self._is_weighted):
            size = normalise(target, assign(target, lambda i, _: target[i] * roots[i]))
            exponent += exponent_of(size)
        return exponent.get()

    def fit(self, panel: Problems) -> None:
        factors, width = self._factors, panel.width
        series, exponents = by_columns(factors.rows, width, factors.dtype), Tile(width)
        for (y, *_), j in panel.each():
            exponents[j] = self._weigh(y, column(series, j))
        with when(is_ok()):
            self._reflections.apply(series, adjoint=True)
            n, noises = factors.columns, Tile(width)
            for k in loop(0, width):
                fitted = sum_of_squares(column(series, k, 0, n))
                noises[k] = EXACT_FIT * self._rcond * sqrt(fitted)
            call("trsm", "L", "U", "N", "N", n, width, 1.0, factors, series)
            for (_, *outputs), j in panel.each():
                self._report(column(series, j), exponents[j], noises[j], *outputs)

    def _report(
        self,
        x: Tile,
        exponent: Lanes,
        noise: Lanes,
        coef: Tile,
        stderr: Tile,
        rss: Tile,
        nobs: Tile,
    ) -> None:
        """x holds the coefficients and then the residual, which up to `noise` is only rounding."""
        freedom = as_lanes(self._count - coef.rows)
        total, own = squared_length(column(x, 0, coef.rows))
        total = where(freedom > 0, total, 0)
        rss[0] = times_two_to(2 * (own + exponent + exponent_of(self._root_size)))(total)
        set_index(nobs, 0, self._count)
        is_exact = times_two_to(2 * own)(total) <= square(noise)
        deviation, own = where(is_exact, noise, sqrt(total / freedom)), where(is_exact, 0, own)
        for i in loop(0, coef.rows):
            unit = exponent - self._exponents[i]
            coef[i] = times_two_to(unit)(x[i])
            error = times_two_to(own + unit)(deviation * self._unit_errors[i])
            stderr[i] = where(freedom > 0, error, float("nan"))
            require_fits(coef[i])
            require_fits(error)
