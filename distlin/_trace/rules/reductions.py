"""Sums, extremes and moments along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distlin._trace.array import RULES, constant, emit, rule, stretched, traced
from distlin._trace.program import CumulativeSum, Reduce
from distlin._trace.refusals import located
from distlin._trace.rules.elementwise import where as select

_COMBINES = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def reduced(a: Any, axis: Any, keepdims: bool, of_rows: Callable[[Any], Any]) -> Any:
    """Applies `of_rows` to a matrix that has a row for each entry of the result."""
    axes = range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim))
    kept = [i for i in range(a.ndim) if i not in axes]
    lengths = [math.prod(a.shape[i] for i in group) for group in (kept, axes)]
    rows = a.moved(lambda places: places.transpose(*kept, *axes).reshape(lengths))
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i in kept]
    return of_rows(rows).reshape(shape).copy()


def along(a: Any, axis: int | None, of_rows: Callable[[Any], Any]) -> Any:
    """Applies `of_rows`, which keeps the shape, to the rows along one axis."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    last = np.moveaxis(a, axis, -1)
    rows = last.reshape(math.prod(last.shape[:-1]), last.shape[-1])
    return np.moveaxis(of_rows(rows).reshape(last.shape), -1, axis).copy()


def _fold(kind: Any, rows: Any) -> Any:
    (count, length), dtype = rows.shape, np.int64 if kind.startswith("arg") else rows.dtype
    if not length:  # NumPy gives the identity, or raises.
        return constant(getattr(np, kind)(np.empty(rows.shape, rows.dtype), axis=1), dtype)
    if length == 1 and kind in _COMBINES:
        return rows
    return emit(Reduce(kind), [rows], (count,), dtype)


def _accumulating(a: Any, dtype: Any) -> Any:
    a = traced(a)
    return traced(a, np.empty(0, a.dtype).sum().dtype if dtype is None else dtype)


def _total(
    kind: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a, combine = _accumulating(a, dtype), _COMBINES[kind]
    if where is not True:
        a = select(where, a, traced(combine.identity, a.dtype))
    total = reduced(a, axis, keepdims, partial(_fold, kind))
    return total if initial is None else combine(total, traced(initial, a.dtype))


def _extreme(
    kind: str,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = traced(a)
    if initial is None:
        if where is not True:
            raise ValueError(f"{kind} needs `initial` to use a `where` mask")
        return reduced(a, axis, keepdims, partial(_fold, kind))
    start = traced(initial, a.dtype)

    def of_rows(rows: Any) -> Any:
        return _fold(kind, np.hstack([rows, stretched(start, (len(rows), 1))]))

    return reduced(a if where is True else select(where, a, start), axis, keepdims, of_rows)


def _place(kind: str, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return reduced(traced(a), axis, keepdims, partial(_fold, kind))


def _truth(
    kind: str, a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a, if_none = traced(a, bool), kind == "min"
    initial = if_none if where is not True or not a.size else None
    return _extreme(kind, a, axis, keepdims=keepdims, initial=initial, where=where)


RULES.update({getattr(np, kind): partial(_total, kind) for kind in ("sum", "prod")})
RULES.update({getattr(np, kind): partial(_place, kind) for kind in ("argmin", "argmax")})
RULES[np.min] = RULES[np.amin] = partial(_extreme, "min")
RULES[np.max] = RULES[np.amax] = partial(_extreme, "max")
RULES[np.all], RULES[np.any] = partial(_truth, "min"), partial(_truth, "max")


@rule(np.ufunc.reduce)
def _reduce(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, **keywords: Any) -> Any:
    names: dict[Any, str] = {combine: kind for kind, combine in _COMBINES.items()}
    if name := (names | {np.logical_and: "all", np.logical_or: "any"}).get(ufunc):
        keywords |= {} if dtype is None else {"dtype": dtype}
        return getattr(np, name)(traced(a), axis, **keywords)
    keepdims = keywords.pop("keepdims", False)
    if keywords or dtype is not None:
        raise TypeError(located(f"{ufunc.__name__}.reduce takes only axis and keepdims here"))
    return reduced(traced(a), axis, keepdims, lambda rows: _running(ufunc, rows)[:, -1])


@rule(np.ufunc.accumulate)
def _accumulate(ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc is np.add:
        return _cumsum(a, axis, dtype)
    a = _accumulating(a, dtype) if ufunc is np.multiply else traced(a, dtype)
    return along(a, axis, partial(_running, ufunc))


def _running(ufunc: np.ufunc, rows: Any) -> Any:
    results: list[Any] = []
    for column in rows.T:
        results.append(ufunc(results[-1], column) if results else column)
    return np.stack(results, axis=1) if results else rows


@rule(np.cumsum)
def _cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a = _accumulating(a, dtype)
    return along(a, axis, lambda rows: emit(CumulativeSum(), [rows], rows.shape, rows.dtype))


@rule(np.cumprod)
def _cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return along(_accumulating(a, dtype), axis, partial(_running, np.multiply))


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return traced(a, bool).sum(axis, keepdims=keepdims)


@rule(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = traced(a)
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def inexact(a: Any) -> Any:
    a = traced(a)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
        return math.prod(a.shape[i] for i in axes)
    return stretched(traced(where), a.shape).sum(axis, np.finfo(a.dtype).dtype, keepdims=keepdims)


@rule(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = inexact(traced(a, dtype))
    wide = traced(a, np.promote_types(a.dtype, np.float32))
    mean = wide.sum(axis, keepdims=keepdims, where=where) / _count(wide, axis, keepdims, where)
    return traced(mean, a.dtype if dtype is None else dtype)


def squared_size(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


@rule(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
    if_no_freedom: Any = 0,
) -> Any:
    a = inexact(traced(a, dtype))
    squares = squared_size(a - _mean(a, axis, keepdims=True, where=where))
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    if isinstance(freedom, int | float):
        freedom = freedom if freedom > 0 else if_no_freedom
    else:
        freedom = select(freedom > 0, freedom, if_no_freedom)
    return squares.sum(axis, keepdims=keepdims, where=where) / traced(freedom, squares.dtype)


@rule(np.std)
def _std(a: Any, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(np.var(traced(a), *args, **kwargs))


@rule(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = inexact(a), traced(weights)
    weights = traced(weights, np.result_type(a.dtype, weights.dtype))
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise ValueError(
                f"weights of shape {weights.shape} do not fit {a.shape} on axis {axis}"
            )
        weights = np.moveaxis(weights[(..., *[None] * (a.ndim - 1))], 0, axis)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@rule(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [traced(part) for part in (m, y) if part is not None]
    rows = np.vstack([part if rowvar else part.T for part in parts])
    rows = traced(rows, np.result_type(rows.dtype, np.float64))
    centred = rows - rows.mean(axis=1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return (centred @ centred.T.conj() / max(freedom, 0)).squeeze()


@rule(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance).real)
    correlation = covariance / spread[:, None] / spread
    return correlation if correlation.dtype.kind == "c" else np.clip(correlation, -1, 1)


def _nan_as(number: Any, function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    a = traced(a)
    return function(select(np.isnan(a), number, a) if a.dtype.kind in "fc" else a, *args, **kwargs)


def _without_nan(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    a = traced(a)
    return function(a, *args, **kwargs | {"where": ~np.isnan(a) & kwargs.get("where", True)})


def _nan_extreme(kind: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = traced(a)
    worst = np.inf if kind == "min" else -np.inf
    best = _nan_as(worst, getattr(np, kind), a, axis, keepdims=keepdims)
    is_empty = np.isnan(a).all(axis, keepdims=keepdims)
    return select(is_empty, np.nan, best) if a.dtype.kind in "fc" else best


RULES.update(
    {
        np.nansum: partial(_nan_as, 0, np.sum),
        np.nanprod: partial(_nan_as, 1, np.prod),
        np.nancumsum: partial(_nan_as, 0, np.cumsum),
        np.nanargmin: partial(_nan_as, np.inf, np.argmin),
        np.nanargmax: partial(_nan_as, -np.inf, np.argmax),
        np.nanmin: partial(_nan_extreme, "min"),
        np.nanmax: partial(_nan_extreme, "max"),
        np.nanmean: partial(_without_nan, _mean),
        np.nanvar: partial(_without_nan, partial(_var, if_no_freedom=np.nan)),
        np.nanstd: lambda a, *args, **kwargs: np.sqrt(np.nanvar(traced(a), *args, **kwargs)),
    }
)


@rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = traced(a)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if not n:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [traced(part) for part in (prepend, a, append) if part is not None]
    a = np.concatenate([part if part.ndim else stretched(part, edge) for part in parts], axis)
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.dtype == bool else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


@rule(np.gradient)
def _gradient(f: Any, spacing: Any = 1, *, axis: Any = None) -> Any:
    f, slopes = inexact(f), []
    if np.ndim(spacing):
        raise TypeError(located("np.gradient can be traced only with one number as its spacing"))
    for one in range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim):
        y = np.moveaxis(f, one, 0)
        rises = np.concatenate([[y[1] - y[0]], (y[2:] - y[:-2]) / 2, [y[-1] - y[-2]]])
        slopes.append(np.moveaxis(traced(rises / spacing, f.dtype), 0, one))
    return tuple(slopes) if len(slopes) > 1 else slopes[0]


@rule(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(traced(y), axis, -1)
    if x is not None:
        x = traced(x)
        dx = _diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(axis=-1)
