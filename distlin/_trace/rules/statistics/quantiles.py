"""Medians and quantiles. Places in a sorted row stay plain unless NaN or `q` makes them vary."""

from functools import partial
from typing import Any

import numpy as np

from distlin._trace.array import holds_traced, is_weak, rule, stretched, traced
from distlin._trace.rules.axes import (
    as_array,
    as_rows,
    check_values,
    picked_in_rows,
    plain_or_traced,
    reduced,
    reduced_shape,
)
from distlin._trace.rules.statistics.moments import aligned_weights

# Hyndman and Fan's alpha and beta. The k-th of n values is the quantile (k - α) / (n + 1 - α - β).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _counts(skips_nan: bool, rows: Any) -> Any:
    """A column: how many entries of each row take part."""
    if skips_nan and rows.dtype.kind in "fc":
        return (~np.isnan(rows)).sum(axis=1, keepdims=True)
    return np.array([[rows.shape[1]]])


def _unless_nan(skips_nan: bool, ordered: Any, results: Any) -> Any:
    if skips_nan or ordered.dtype.kind not in "fc":
        return results
    return np.where(np.isnan(ordered[:, -1:]), ordered[:, -1:], results)


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    def of_rows(rows: Any) -> Any:
        if not rows.size:
            return rows.mean(axis=1)
        ordered, count = np.sort(rows), _counts(skips_nan, rows)
        middle = picked_in_rows(ordered, np.maximum(count - [1, 0], 0) // 2)
        one, two = (part.mean(axis=1, keepdims=True) for part in (middle[:, :1], middle))
        is_odd = count % 2 == 1
        median = np.where(is_odd, one, two) if holds_traced(count) else one if is_odd else two
        return _unless_nan(skips_nan, ordered, median)

    return reduced(as_array(a), axis, keepdims, of_rows)


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    a, fractions = as_array(a), plain_or_traced(q)
    if skips_nan and not a.size:
        return np.nanmean(a, axis, keepdims=keepdims)
    rows = as_rows(a, axis)
    fractions = fractions if whole == 1 else fractions / whole
    # NumPy checks the dtype, the length and the method.
    sample = np.ones(min(rows.shape[1], 1), a.dtype)
    unit = None if weights is None else sample
    np.quantile(sample, fractions.dtype.type(0), method=method, weights=unit)
    check_values((fractions >= 0) & (fractions <= 1), f"q must be in the range [0, {whole}]")
    shape, fractions = fractions.shape + reduced_shape(a, axis, keepdims), fractions.reshape(1, -1)

    ordered, count = np.sort(rows), _counts(skips_nan, rows)
    if weights is None:
        place, share = _place_and_share(method, count, fractions)
    else:
        weights = as_rows(stretched(aligned_weights(weights, a, axis), a.shape), axis)
        place, share = _weighted_place(skips_nan, rows, weights, fractions), None

    def at(places: Any) -> Any:
        inside = np.maximum(np.minimum(places, count - 1), 0)
        return picked_in_rows(ordered, inside.astype(np.int64))

    results = at(place)
    if share is not None:
        low, high = results, at(place + 1)
        share = traced(share, np.result_type(a.dtype, 1.0) if is_weak(q) else None)
        # Going from the nearer end makes both ends exact.
        rise = high - low
        results = np.where(share < 0.5, low + rise * share, high - rise * (1 - share))
    return _unless_nan(skips_nan, ordered, results).T.reshape(shape).copy()


def _place_and_share(method: str, count: Any, q: Any) -> tuple[Any, Any]:
    """Where the quantile is among `count` sorted values, and any share of the way to the next."""
    if method == "linear" and q.dtype.kind != "f":
        return (count - 1) * q, None
    count = count.astype(np.result_type(q.dtype, 1.0))
    if method in _ROUNDINGS:
        return _ROUNDINGS[method]((count - 1) * q), None
    if method == "inverted_cdf":
        return np.ceil(count * q - 1), None
    if method == "closest_observation":  # A tie goes to the even rank.
        return np.rint(count * q) - 1, None
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        exact = count * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        exact = count * q - 1 if method == "averaged_inverted_cdf" else (count - 1) * q
    place = np.floor(exact)
    share = exact - place
    if method == "midpoint":
        return place, np.ceil(share) / 2
    return place, (np.ceil(share) + 1) / 2 if method == "averaged_inverted_cdf" else share


def _weighted_place(skips_nan: bool, rows: Any, weights: Any, q: Any) -> Any:
    """The first place at which the running share of the weight is positive and reaches `q`."""
    check_values(~(weights < 0), "weights cannot be negative")
    is_gap = np.isnan(rows) & skips_nan
    sums = picked_in_rows(np.where(is_gap, 0, weights), np.argsort(rows)).cumsum(1, np.float64)
    shares = sums / sums[:, -1:]
    check_values(~np.isnan(shares[:, -1]) | is_gap.all(axis=1), "the weights have no finite sum")
    shares = traced(shares, np.result_type(q.dtype, 1.0))[:, None]
    return ((shares < q[..., None]) | (shares == 0)).sum(axis=-1)


rule(np.median)(partial(_median, False))
rule(np.nanmedian)(partial(_median, True))
rule(np.quantile)(partial(_quantile, 1, False))
rule(np.percentile)(partial(_quantile, 100, False))
rule(np.nanquantile)(partial(_quantile, 1, True))
rule(np.nanpercentile)(partial(_quantile, 100, True))
