"""What each loss of `curve_fit` minimises, and how it judges the errors of its parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlin._ops.fitting.bounds import Bounds
from distlin._ops.fitting.linear_model import EPS, TINY, LinearModel, Residuals, or_nan, with_slopes
from distlin._ops.fitting.solver import Minimum, minimise
from distlin._ops.regression import robust
from distlin._trace.derivatives.nesting import frozen
from distlin._trace.loops import iterate, require


@dataclass
class Squared:
    """The fit of one series, in double precision. The other losses build on it.

    Attributes:
        curve: The model's values for a vector of parameters.
        y: With zeros in the rows that are left out.
        is_used: Which rows are used, or None if all are.
        roots: The square roots of the weights, or None.
    """

    curve: Callable[[Any], Any]
    y: Any
    is_used: Any
    roots: Any
    bounds: Bounds | None
    max_steps: int

    def solve(self, start: Any) -> Minimum:
        return minimise(self.problem, start, self.bounds, self.max_steps, self._size(self.y))

    def problem(self, params: Any) -> Residuals:
        """The residuals whose sum of squares has a gradient of zero at the fit."""
        values, slopes = self._with_slopes(params)
        return Residuals(self._weighted(values - self.y), self._weighted(slopes))

    def spread(self, params: Any, known: LinearModel | None, free: Any) -> tuple[Any, ...]:
        """The linear model that gives the errors, their deviation, and `rss`.

        `known` is the solver's last linear model, or None if that has to be computed again.
        """
        model = known or LinearModel.of(self.problem(params))
        return model, model.length / np.sqrt(self.count - free), np.square(model.length)

    @property
    def count(self) -> Any:
        return (
            np.full_like(self.y, len(self.y), int, shape=())
            if self.is_used is None
            else self.is_used.sum()
        )

    def _with_slopes(self, params: Any) -> tuple[Any, Any]:
        values, slopes = with_slopes(self.curve, params)
        if self.bounds and self.bounds.may_be_equal:
            slopes = np.where(self.bounds.are_equal[:, None], 0, slopes)
        return values, slopes

    def _weighted(self, rows: Any) -> Any:
        rows = rows if self.roots is None else rows * self.roots
        return rows if self.is_used is None else np.where(self.is_used, rows, 0)

    def _size(self, rows: Any) -> Any:
        return abs(self._weighted(rows)).max(initial=0) * len(rows) ** 0.5


class Huber(Squared):
    """As in `regress`, the rows get new weights from their residuals every few steps."""

    def solve(self, start: Any) -> Minimum:
        def reweighted(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
            params, steps, tries, _ = state
            roots = self._robust_roots(self._weighted(or_nan(self.curve, params) - self.y))
            found = minimise(
                lambda params: _times(Squared.problem(self, params), roots),
                params,
                self.bounds,
                tries,
                self._size(self.y * roots),
                start,
            )
            has_stayed = (found.x == params).all()
            # Only a search that runs out of tries is worth a longer one.
            is_done = has_stayed & (
                found.has_settled | (found.steps < tries) | (tries > self.max_steps)
            )
            tries = np.where(has_stayed, 2 * tries, tries)
            return (found.x, steps + found.steps, tries, found.has_settled), is_done

        zero = np.zeros_like(start, shape=())
        first = (
            np.clip(start, *self.bounds.sides) if self.bounds else start,
            zero,
            zero + 3,
            zero > 0,
        )
        params, steps, _, has_settled = iterate(reweighted, first, max_steps=self.max_steps + 1)
        return Minimum(params, None, steps, has_settled)

    def problem(self, params: Any) -> Residuals:
        plain = super().problem(params)
        return _times(plain, self._robust_roots(plain.values))

    def spread(self, params: Any, known: LinearModel | None, free: Any) -> tuple[Any, ...]:
        plain = super().problem(params)
        model, (z, scale, is_used) = LinearModel.of(plain), self._standardised(plain.values)
        deviation = scale * robust.inflation(z, is_used, free, robust.LOSSES["huber"])
        return model, deviation, np.square(model.length)

    def _standardised(self, residuals: Any) -> tuple[Any, Any, Any]:
        is_used = np.ones_like(residuals, bool) if self.is_used is None else self.is_used
        noise = 4 * EPS * robust.robust_spread(self._weighted(self.y), is_used) + TINY
        scale = np.maximum(robust.robust_spread(residuals, is_used), noise)
        return np.clip(residuals / scale, -1e300, 1e300), scale, is_used

    def _robust_roots(self, residuals: Any) -> Any:
        return np.sqrt(robust.LOSSES["huber"](self._standardised(residuals)[0])[0])


class Poisson(Squared):
    """The deviance is minimised. Its gradient and curvature are spelled as weighted residuals."""

    def solve(self, start: Any) -> Minimum:
        require(self.y >= 0)
        size = self._size(np.sqrt(self.y))
        return minimise(self.problem, start, self.bounds, self.max_steps, size)

    def problem(self, params: Any) -> Residuals:
        (means, slopes), y, least = self._with_slopes(params), self.y, self._least_variance()
        ratios, deficits = means / y, np.minimum(means, 0) / least
        # Where nothing was counted the best mean is 0. A parabola keeps it from going far below.
        of_zeros = means + least * (1 + deficits * deficits) / 2
        halves = np.where(y > 0, y * (ratios - 1 - np.log(ratios)), of_zeros)
        pulls = np.where(y > 0, 1 - y / means, 1 + deficits)
        # Far below its count, the deviance curves much more than the mean's variance says.
        deviations = np.sqrt(self._variances(means) * np.where(y > 2 * abs(means), 2 * ratios, 1))
        misfit = np.sqrt(2 * abs(self._weighted(self._weighted(halves)).sum()))
        rows = pulls * deviations, slopes * (1 / deviations)
        return Residuals(self._weighted(rows[0]), self._weighted(rows[1]), misfit)

    def spread(self, params: Any, known: LinearModel | None, free: Any) -> tuple[Any, ...]:
        means, slopes = self._with_slopes(params)
        residuals, slopes = means - self.y, slopes / np.sqrt(self._variances(means))
        plain = Residuals(self._weighted(residuals), self._weighted(slopes))
        return LinearModel.of(plain), 1, np.square(plain.values).sum()

    def _variances(self, means: Any) -> Any:
        return np.where(self.y > 0, means, np.maximum(means, self._least_variance()))

    def _least_variance(self) -> Any:
        return frozen(1e-6 * np.where(self.y.any(), self.y.sum() / self.count, 1))


def _times(plain: Residuals, roots: Any) -> Residuals:
    return Residuals(plain.values * roots, plain.slopes * roots)


LOSSES = {"squared": Squared, "huber": Huber, "poisson": Poisson}
