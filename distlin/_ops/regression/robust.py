"""M-estimates by reweighted least squares, with the defaults of statsmodels' RLM."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._ops.regression.plain import plain_fit
from distlin._trace.loops import iterate

Loss = Callable[[Any], tuple[Any, Any]]

# The median of |x| for a standard normal x.
_NORMAL_MEDIAN = 0.6744897501960817
# Fits in all, counting the plain one that gives the start.
_MOST_FITS = 50
# A fit has settled once no fitted value moves by more than this many scales.
_TOLERANCE = 1e-8
# Residuals up to this many eps of the fitted values are rounding noise.
_NOISE = 4


def _huber(z: Any) -> tuple[Any, Any]:
    return 1.345 / np.maximum(abs(z), 1.345), (abs(z) <= 1.345).astype(z.dtype)


def _bisquare(z: Any) -> tuple[Any, Any]:
    near = np.minimum(np.square(z / 4.685), 1)
    return np.square(1 - near), (1 - near) * (1 - 5 * near)


# For residuals z in units of their scale: the weights ψ(z)/z, and the slopes ψ'(z). The constants
# make each fit 95% as efficient as least squares if the errors are normal.
LOSSES: dict[str, Loss] = {"huber": _huber, "bisquare": _bisquare}


def robust_spread(residuals: Any, is_used: Any) -> Any:
    """The standard deviation of normal errors with the same median size."""
    return np.nanmedian(np.where(is_used, abs(residuals), np.nan)) / _NORMAL_MEDIAN


def refit(design: Any, y: Any, is_used: Any, start: Any, loss: Loss) -> tuple[Any, Any, Any]:
    """Improves a least squares fit. Gives coef, the deviation for errors, and whether it settled.

    Rows that are not used hold zeros.
    """
    limits, peaks = np.finfo(y.dtype), abs(design).max(axis=0)
    eps, tiny, largest = float(limits.eps), float(limits.tiny), float(limits.max)

    def standardised(coef: Any) -> tuple[Any, Any, Any, Any]:
        residuals, noise = y - design @ coef, _NOISE * eps * (peaks @ abs(coef)) + tiny
        scale = np.maximum(robust_spread(residuals, is_used), noise)
        return residuals, np.clip(residuals * (1 / scale), -largest, largest), scale, noise

    def step(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        coef, _, fits = state
        residuals, z, scale, noise = standardised(coef)
        weights = np.where(is_used, loss(z)[0], 0)
        change, *_, status = plain_fit(design, residuals, weights, return_status=True)
        # If the rows that keep a weight determine no fit, the last estimate stands.
        is_stuck = status != 0
        has_settled = abs(design @ change).max() <= np.maximum(_TOLERANCE * scale, noise)
        coef = np.where(is_stuck, coef, coef + change)
        return (coef, has_settled, fits + 1), has_settled | is_stuck | (fits + 1 == _MOST_FITS)

    coef, has_settled, _ = iterate(step, (start, False, 1), max_steps=_MOST_FITS)
    _, z, scale, _ = standardised(coef)
    return coef, scale * inflation(z, is_used, len(coef), loss), has_settled


def inflation(z: Any, is_used: Any, terms: int, loss: Loss) -> Any:
    """The errors' deviation in scales, by Huber's first formula, which RLM calls H1."""
    (weights, slopes), count = loss(z), is_used.sum(dtype=z.dtype)
    mean, variance = slopes.mean(where=is_used), slopes.var(where=is_used)
    correction = 1 + terms / count * variance / (mean * mean)
    return correction * np.linalg.norm(weights * z) / (np.sqrt(count - terms) * abs(mean))
