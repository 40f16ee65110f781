"""Weighted least squares for each series, with its own gaps."""

from collections.abc import Callable

from distlin._core.kernel import EXACT_FIT
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.householder import apply_q, triangularise
from distlin._engines.lanes.algorithms.scaling import normalise
from distlin._engines.lanes.algorithms.triangular import invert_lower, substitute
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, blocks, loop
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    as_lanes,
    lanes,
    maximum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import fail, require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, filled, total

Solution = tuple[Tile, Tile, Lanes, Lanes]  # coef, stderr, rss and nobs


class _Fit:
    """The weighted design's factors. A row that is left out becomes a row of zeros."""

    def __init__(
        self, design: Tile, weights: Tile | None, gaps: Tile | None, min_obs: Lanes, rcond: Lanes
    ) -> None:
        m, n = design.rows, design.columns
        self._rcond = rcond
        self._roots = root_weights(m, weights, gaps)
        self._count = total(0, m, lambda i: where(self._roots[i] > 0, 1, 0))
        self._root_size = normalise(self._roots) if weights else lanes(1)
        self._factors, self._sizes = self._weighted(design)
        fail(self._count < min_obs, Status.TOO_FEW_OBSERVATIONS)
        fail(self._count < n, Status.SINGULAR)
        if m < n:
            return
        self._taus = triangularise(self._factors)
        r = self._factors.corner(n, n)
        self._variances = unit_variances(r, invert_lower(r.T), rcond)

    def _weighted(self, a: Tile) -> tuple[Tile, Tile]:
        """A copy with weighted rows and columns scaled to near 1, and the columns' sizes."""
        weighted, sizes = Tile(a.rows, a.columns), Tile(a.columns)
        for some in blocks(0, a.columns):
            peaks = [Variable(0) for _ in some]
            for i in loop(0, a.rows):
                for j, peak in zip(some, peaks, strict=True):
                    entry = self._used(a, i, j)
                    require_finite(entry)
                    peak.set(maximum(abs(entry), peak))
            for j, peak in zip(some, peaks, strict=True):
                sizes[j] = binade(peak)
            scales = [inverse(sizes[j]) for j in some]
            for i in loop(0, a.rows):
                for j, scale in zip(some, scales, strict=True):
                    weighted[i, j] = self._used(a, i, j) * scale * self._roots[i]
        return weighted, sizes

    def _used(self, a: Tile, i: Position, j: Position) -> Lanes:
        return where(self._roots[i] > 0, a[i, j], 0)

    def solve(self, series: Tile) -> Solution:
        m, n = self._factors.rows, self._factors.columns
        y, y_sizes = self._weighted(series)
        if m < n:  # Every series has failed.
            nothing = filled(n, 1, lambda i, j: 0)
            return nothing, nothing, lanes(0), self._count
        apply_q(self._factors, self._taus, y, adjoint=True)
        rss = total(n, m, lambda i: square(y[i]), 0)
        coef, stderr = y.corner(n, 1), Tile(n)
        noise = square(EXACT_FIT * self._rcond) * total(0, n, lambda j: square(y[j]), 0)
        substitute(self._factors.corner(n, n), coef, lower=False)
        has_freedom = self._count > n
        variance = where(has_freedom, where(rss <= noise, noise, rss / (self._count - n)), 0)
        y_exponent = exponent_of(y_sizes[0])
        for j in loop(0, n):
            restore = times_two_to(y_exponent - exponent_of(self._sizes[j]))
            coef[j] = restore(coef[j])
            error = restore(sqrt(variance * self._variances[j]))
            require_fits(error)
            stderr[j] = where(has_freedom, error, float("nan"))
        rss = times_two_to(2 * (y_exponent + exponent_of(self._root_size)))(rss)
        return coef, stderr, rss, self._count


def unit_variances(r: Tile, inverse_t: Tile, rcond: Lanes) -> Tile:
    """The coefficients' variances if y has a variance of 1, from R and R⁻ᵀ. Lost rank fails."""
    n, variances = r.rows, Tile(r.rows)
    # ‖R⁻¹‖² as it would be for columns of unit length, so that their units do not matter.
    inflation = Variable(0)
    for j in loop(0, n):
        variances[j] = total(j, n, lambda i: square(inverse_t[i, j]))
        inflation += variances[j] * total(0, j + 1, lambda i: square(r[i, j]))
    fail(~(inflation * rcond * rcond * as_lanes(n) < 1), Status.SINGULAR)
    return variances


def root_weights(m: int, weights: Tile | None, gaps: Tile | None) -> Tile:
    """The root of each row's weight, and 0 for a row that is left out."""
    roots = Tile(m)
    for i in loop(0, m):
        weight = weights[i] if weights else lanes(1)
        if gaps:
            weight = where(gaps[i].is_nan(), 0, weight)
        if weights:
            require_finite(weight)
            fail(weight < 0, Status.NO_SOLUTION)
            weight = sqrt(abs(weight))
        roots[i] = weight
    return roots


def regress(
    design: Tile, weights: Tile | None = None, *, omit: bool, min_obs: Lanes, rcond: Lanes
) -> Callable[[Tile], Solution]:
    """Only the rows in use need to be finite, so the inputs come unchecked."""
    if omit:  # Each series has its own gaps, and so its own factors.
        return lambda y: _Fit(design, weights, y, min_obs, rcond).solve(y)
    return _Fit(design, weights, None, min_obs, rcond).solve
