"""Counting entries in bins, whose number must be the same for all matrices."""

import functools
import math
import operator
from typing import Any

import numpy as np

from distlin._trace.array import constant, holds_traced, rule, traced
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import as_array, check_values, picked, plain_or_traced, put_rows
from distlin._trace.rules.ordering import searchsorted


def _tally(bins: Any, length: int, weights: Any) -> Any:
    """How many entries, or how much weight, each bin from 0 to `length - 1` has."""
    weights = (
        np.ones_like(bins) if weights is None else traced(weights, np.result_type(weights, float))
    )
    places = np.where((bins >= 0) & (bins < length), bins, length)
    totals = np.zeros_like(weights, shape=(length + 1, 1))
    return put_rows(totals, places, weights[:, None], adds=True)[:-1, 0].copy()


def _flat_weights(weights: Any, a: Any) -> Any:
    shape = a.shape if weights is None else traced(weights).shape
    check_values(shape == a.shape, f"weights of shape {shape} do not fit values of {a.shape}")
    return None if weights is None else as_array(weights).ravel()


@rule(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x = plain_or_traced(x)
    if not holds_traced(x) or not x.size:
        minlength = len(np.bincount(x if x.size else np.zeros(0, int), minlength=minlength))
    elif not minlength:
        raise refusal(
            "the length of np.bincount would differ from matrix to matrix. Pass `minlength`, "
            "the number of bins; a matrix with a value beyond them then fails"
        )
    x, weights = traced(x, np.int64), _flat_weights(weights, x)
    check_values((x >= 0) & (x < minlength), "a value is outside the bins")
    return _tally(x, minlength, weights if x.size else None)


@rule(np.histogram_bin_edges)
def _distinct_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    """NumPy ignores `weights` too."""
    edges = _edges(a, bins, range)
    check_values(_is_sequence(bins) or ~(edges[:-1] >= edges[1:]), "the bins are too narrow")
    return edges


def _edges(a: Any, bins: Any, range: Any) -> Any:
    if isinstance(bins, str):
        raise refusal(
            f"with bins={bins!r}, the number of bins would differ from matrix to matrix. Pass "
            "that number, or the edges"
        )
    a = as_array(a)
    if a.dtype.kind == "c":
        raise refusal("complex numbers have no bins; pass their real parts or sizes")
    a = a.astype(np.uint8) if a.dtype == bool else a
    if not holds_traced([bins, range]) and (_is_sequence(bins) or range is not None or not a.size):
        return traced(np.histogram_bin_edges(np.empty(0, a.dtype), bins, range))
    if _is_sequence(bins):
        edges = as_array(bins)
        check_values(~(edges[:-1] > edges[1:]), "the edges must increase")
        return edges.copy()
    check_values(operator.index(bins) > 0, "`bins` must be positive")
    low, high = (a.min(), a.max()) if range is None else range
    dtype = np.result_type(low, high, a, 1.0)
    low, high = (traced(end, np.result_type(low, high, 1.0)) for end in (low, high))
    check_values(np.isfinite(low) & np.isfinite(high) & (low <= high), "the range is invalid")
    margin = traced(low == high, low.dtype) / 2
    low, high = low - margin, high + margin
    starts = constant(np.arange(bins), low.dtype) * ((high - low) / bins) + low
    return traced(np.append(starts, high), dtype)


def _bin_of(a: Any, edges: Any) -> Any:
    """-1 below the edges, and the number of bins above them. The last bin includes both ends."""
    return searchsorted(edges, a, "right") - 1 - (a == edges[-1])


@rule(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = _distinct_edges(a, bins, range)
    a, weights = as_array(a).ravel(), _flat_weights(weights, as_array(a))
    if weights is not None and _is_sequence(bins):
        # For given edges NumPy subtracts running sums, so a NaN weight reaches the later bins.
        order = np.argsort(a)
        a, sums = picked(a, order), np.cumulative_sum(picked(weights, order), include_initial=True)
        ends = np.append(searchsorted(a, edges[:-1]), searchsorted(a, edges[-1], "right"))
        counts = np.diff(picked(sums, ends))
    else:
        counts = _tally(_bin_of(a, edges), len(edges) - 1, weights)
    counts = traced(counts, None if weights is None else weights.dtype)
    return counts / traced(np.diff(edges), float) / counts.sum() if density else counts, edges


@rule(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    # An array has a row for each point, but a list has an item for each coordinate.
    coordinates = np.atleast_2d(
        traced(sample) if isinstance(sample, list | tuple) else traced(sample).T
    )
    count, cells, is_inside, edges = len(coordinates), 0, True, []
    bins = bins if _is_sequence(bins) else [bins] * count
    for x, own, ends in zip(
        coordinates, bins, [None] * count if range is None else range, strict=True
    ):
        # Here the edges of a given range are in double precision, whatever the values' dtype.
        edges.append(_edges(x if ends is None else traced(x, float), own, ends))
        place, length = _bin_of(x, edges[-1]), len(edges[-1]) - 1
        cells, is_inside = cells * length + place, is_inside & (place >= 0) & (place < length)
    shape, weights = [len(own) - 1 for own in edges], _flat_weights(weights, coordinates[0])
    counts = traced(_tally(np.where(is_inside, cells, -1), math.prod(shape), weights), float)
    counts = counts.reshape(shape)
    if density:
        counts = counts / functools.reduce(np.multiply.outer, map(np.diff, edges)) / counts.sum()
    return counts, edges


@rule(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_pair = _is_sequence(bins) and len(bins) == 2
    counts, edges = _histogramdd([x, y], bins if is_pair else [bins] * 2, range, density, weights)
    return counts, *edges


def _is_sequence(bins: Any) -> bool:
    return isinstance(bins, list | tuple) or np.ndim(bins) > 0
