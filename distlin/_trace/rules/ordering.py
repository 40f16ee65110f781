"""Sorting, and the statistics that rest on it."""

from functools import partial
from typing import Any

import numpy as np

from distlin._trace.array import RULES, emit, rule, traced
from distlin._trace.program import Sort
from distlin._trace.rules.elementwise import where
from distlin._trace.rules.indexing import take_along_axis
from distlin._trace.rules.reductions import along, inexact, reduced


@rule(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return along(traced(a), axis, lambda rows: emit(Sort(False), [rows], rows.shape, rows.dtype))


@rule(np.argsort)
def _argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return along(traced(a), axis, lambda rows: emit(Sort(True), [rows], rows.shape, np.int64))


# Sorting is one way to partition.
RULES[np.partition] = lambda a, kth, axis=-1: _sort(a, axis)
RULES[np.argpartition] = lambda a, kth, axis=-1: _argsort(a, axis)


@rule(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def of_rows(rows: Any) -> Any:
        rows, length = _sort(rows), rows.shape[1]
        return _unless_nan(rows, rows[:, (length - 1) // 2 : length // 2 + 1].mean(axis=1))

    return reduced(traced(a), axis, keepdims, of_rows)


def _unless_nan(ordered: Any, result: Any) -> Any:
    if ordered.dtype.kind not in "fc" or not ordered.size:
        return result
    return where(np.isnan(ordered[:, -1]), ordered[:, -1], result)


@rule(np.nanmedian)
def _nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def of_rows(rows: Any) -> Any:
        count = (~np.isnan(rows)).sum(axis=1)
        middle = np.stack([np.maximum(count - 1, 0), count], axis=1) // 2
        low, high = take_along_axis(_sort(rows), middle).T
        return where(low == high, low, (low + high) / 2)

    a = traced(a)
    if a.dtype.kind not in "fc" or not a.size:
        return _median(a, axis, keepdims=keepdims)
    return reduced(a, axis, keepdims, of_rows)


def _quantile(
    whole: int, skips_nan: bool, a: Any, q: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    """By NumPy's default method, which is linear."""
    a, fractions = traced(a), np.asarray(q) / whole
    picks_ends = whole == 1 and np.asarray(q).dtype.kind in "iu"
    given_dtype, a = a.dtype, inexact(a)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"q must be in the range [0, {whole}]")
    dtype = a.dtype if type(q) in (int, float) else np.result_type(a.dtype, fractions)

    def of_rows(fraction: float, rows: Any) -> Any:
        rows = _sort(rows)
        count = (
            (~np.isnan(rows)).sum(1, keepdims=True) if skips_nan else np.array([[rows.shape[1]]])
        )
        last = np.maximum(count - 1, 0)
        below = np.floor(last * fraction).astype(int)
        low, high = (take_along_axis(rows, i)[:, 0] for i in (below, np.minimum(below + 1, last)))
        result = low + (high - low) * traced(last * fraction - below, dtype)[:, 0]
        return result if skips_nan else _unless_nan(rows, result)

    results = [reduced(a, axis, keepdims, partial(of_rows, one)) for one in fractions.flat]
    result = np.stack(results).reshape(fractions.shape + results[0].shape)
    return result.astype(given_dtype if picks_ends else result.dtype)


RULES[np.quantile] = partial(_quantile, 1, False)
RULES[np.percentile] = partial(_quantile, 100, False)
RULES[np.nanquantile] = partial(_quantile, 1, True)
RULES[np.nanpercentile] = partial(_quantile, 100, True)


@rule(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = traced(a), traced(v)[..., None]
    is_before = (a < v) | (np.isnan(v) & ~np.isnan(a)) if side == "left" else (a <= v) | np.isnan(v)
    return is_before.sum(axis=-1)


@rule(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = traced(x, np.float64), traced(xp, np.float64), traced(fp)
    fp = traced(fp, np.result_type(fp.dtype, np.float64))
    low = np.clip(_searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    high = np.minimum(low + 1, len(xp) - 1)
    inside = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    return np.select(
        [x < xp[0], x > xp[-1], x == xp[high], x == xp[low]],
        [fp[0] if left is None else left, fp[-1] if right is None else right, fp[high], fp[low]],
        inside,
    )
