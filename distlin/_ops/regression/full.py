"""One regression with every option, written for one series on top of the plain fit."""

import math
from typing import Any

import numpy as np

from distlin._core.kernel import EXACT_FIT
from distlin._core.status import Status
from distlin._ops.common import rcond_or_default
from distlin._ops.composed import binade, rescaled
from distlin._ops.least_squares import qr
from distlin._ops.regression import robust, tails
from distlin._ops.regression.plain import plain_fit
from distlin._ops.structured import solve_triangular
from distlin._trace.loops import require


def full_fit(
    design: Any,
    y: Any,
    *weights: Any,
    missing: str,
    min_obs: int | None,
    loss: str,
    extras: tuple[str, ...],
) -> list[Any]:
    """`coef`, `stderr`, `rss`, `nobs` and the extras. Steps that none of them needs are dropped."""
    if missing == "omit-any":
        y = np.where(np.isnan(design).any(axis=1), np.nan, y)
    coef, stderr, rss, nobs = plain_fit(design, y, *weights, missing=missing, min_obs=min_obs)
    rows = _Rows(design, y, weights, missing)
    freedom, has_settled = nobs.astype(np.float64) - len(coef), np.ones_like(nobs, bool)
    # With no more rows than terms, every loss has the same exact fit.
    if loss in robust.LOSSES and len(y) > len(coef):
        start = rescaled(coef, rows.column_sizes, rows.y_size)
        found, deviation, has_settled = robust.refit(
            rows.design, rows.y, rows.is_used, start, robust.LOSSES[loss]
        )
        fitted = rows.design @ found
        noise = EXACT_FIT * rcond_or_default(None)(y.dtype, design.shape) * np.linalg.norm(fitted)
        deviation = np.where(freedom > 0, np.maximum(deviation, noise), np.nan)
        spreads = _unit_errors(rows.design)
        coef, stderr = rescaled(
            np.stack([found, deviation * spreads]), rows.y_size, rows.column_sizes
        )
        rss = np.square(np.linalg.norm(rows.y - fitted) * rows.y_size * rows.root_size)
        require(np.isfinite(coef) & np.isfinite(spreads) & ~np.isinf(stderr), Status.OVERFLOW)

    t = np.where((coef == 0) & (stderr == 0), 0, coef.astype(np.float64) / stderr)
    tail_freedom = freedom if loss == "squared" else np.full_like(freedom, tails.NORMAL)
    further = {
        "cov": _correlations(rows.design) * np.outer(stderr, stderr),
        "pvalue": tails.two_sided(t, tail_freedom).astype(y.dtype),
        "residuals": np.where(rows.is_used, y - design @ coef, np.nan),
        "converged": has_settled,
    }
    for name in sorted({"cov", "residuals"}.intersection(extras)):
        require(~np.isinf(further[name]), Status.OVERFLOW)
    return [coef, stderr, rss, nobs, *(further[name] for name in extras)]


class _Rows:
    """The weighted problem with each column scaled to near 1, and zeros in the rows left out."""

    def __init__(self, design: Any, y: Any, weights: tuple[Any, ...], missing: str) -> None:
        self.is_used = np.ones_like(y, bool) if missing == "error" else ~np.isnan(y)
        self.root_size, roots = 1, None
        if weights:
            self.is_used = self.is_used & (weights[0] > 0)
            roots, self.root_size = self._scaled(np.sqrt(weights[0]), None)
        self.design, self.column_sizes = self._scaled(design.T, roots)
        self.design = self.design.T
        self.y, self.y_size = self._scaled(y, roots)

    def _scaled(self, series: Any, roots: Any) -> tuple[Any, Any]:
        series = np.where(self.is_used, series, 0)
        sizes = binade(abs(series).max(axis=-1, initial=0))
        series = series * (1 / sizes[..., None])
        return series if roots is None else series * roots, sizes


def _unit_errors(design: Any) -> Any:
    """The coefficients' errors if y has errors of 1. The plain fit's kernel finds them.

    The design gets a row of zeros, and y is 1 there and 0 elsewhere. So `rss` is exactly 1.
    """
    m, n = design.shape
    padded = np.vstack([design, np.zeros((1, n), design.dtype)])
    y = (np.arange(m + 1) == m).astype(design.dtype)
    return plain_fit(padded, y, rcond=0.0, on_error="nan")[1] * math.sqrt(m + 1 - n)


def _correlations(design: Any) -> Any:
    """Of the coefficients. This fails nothing: where it could, the plain fit has failed already."""
    m, n = design.shape
    padded = np.vstack([design, np.zeros((max(n - m, 0), n), design.dtype)])
    r = qr(padded, on_error="nan").R
    inverse = solve_triangular(r, np.eye(n, dtype=r.dtype), lower=False, on_error="nan")
    inverse = inverse / abs(inverse).max(axis=1, initial=0)[:, None]
    units = inverse / np.linalg.norm(inverse, axis=1)[:, None]
    below = np.tril(units @ units.T, -1)
    return below + below.T + np.eye(n, dtype=r.dtype)
