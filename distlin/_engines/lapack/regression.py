"""Weighted linear regression by QR. A row that is left out becomes a row of zeros."""

from collections.abc import Iterator

from distlin._core.kernel import EXACT_FIT
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.regression import root_weights, unit_variances
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Condition, Counter, either, larger, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Parameter, as_lanes, sqrt, where
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile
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


def _have_the_same_gaps(y: Tile, other: Tile) -> Condition:
    def differences() -> Iterator[Lanes]:
        for i in vector_loop(0, y.rows):
            yield where(y[i].is_nan(), 1, 0) - where(other[i].is_nan(), 1, 0)

    return (largest(differences()) == 0).any()


@kernel(factored=(0, 2))
def regress(
    problems: Problems,
    design: Tile,
    weights: Tile | None = None,
    *,
    omit: bool,
    min_obs: Parameter,
    rcond: Lanes,
) -> None:
    for alike in problems.alike(_have_the_same_gaps) if omit else [problems]:
        model = _Model(design, weights, alike.given(alike.first) if omit else None, min_obs, rcond)
        # In a panel, a series' last bits would depend on where its neighbours have gaps.
        for panel in alike.panels(larger(design.rows, design.columns), singly=omit):
            model.fit(panel)


class _Model:
    """The factors of the weighted design, whose columns are scaled to near 1."""

    def __init__(
        self,
        design: Tile,
        weights: Tile | None,
        gaps: Tile | None,
        min_obs: Parameter,
        rcond: Lanes,
    ) -> None:
        m, n = design.rows, design.columns
        self._rcond, self._has_weights = rcond, weights is not None
        self._roots, self._count = root_weights(m, weights, gaps), Counter(0)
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
        if not self._has_weights:
            return exponent_of(size)
        weighted = normalise(target, assign(target, lambda i, _: target[i] * roots[i]))
        return exponent_of(size) + exponent_of(weighted)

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
