"""Sums, products, extremes and other ufuncs along axes, in total or running."""

from functools import partial
from typing import Any

import numpy as np

from distlin._core.dtypes import is_time
from distlin._trace.array import constant, emit, holds_traced, rule, stretched, traced
from distlin._trace.program import CumulativeSum, Reduce
from distlin._trace.refusals import INTEGER, refusal
from distlin._trace.rules.axes import along, as_array, as_rows, check_values, looped, reduced

# The ufuncs that one `Reduce` step does. The logical ones work on booleans.
_KINDS: dict[np.ufunc, Any] = {
    **{np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max"},
    **{np.fmin: "min", np.fmax: "max", np.logical_and: "min", np.logical_or: "max"},
}


def inexact(a: Any) -> Any:
    a = as_array(a)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def squared_size(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _nan_as(number: Any, a: Any) -> Any:
    a = as_array(a)
    return np.where(np.isnan(a), number, a) if a.dtype.kind in "fc" else a


def _in_working_dtype(ufunc: np.ufunc, a: Any, dtype: Any, out: Any) -> Any:
    """NumPy widens small integers to sum them, and takes the dtype of `out` into account."""
    a = as_array(a)
    types = getattr(_target(out), "dtype", None), a.dtype, None
    signature = dtype, None, None
    dtypes = ufunc.resolve_dtypes(types, signature=signature, casting="unsafe", reduction=True)
    return traced(a, dtypes[0])


def _target(out: Any) -> Any:
    return out[0] if isinstance(out, tuple) else out


def _in_dtype_of(out: Any, result: Any) -> Any:
    return result if _target(out) is None else traced(result, _target(out).dtype)


@rule(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _in_working_dtype(ufunc, array, dtype, out)
    kind, start = _KINDS.get(ufunc), None if initial is None else traced(initial, a.dtype)
    if kind == "prod" and a.dtype.kind == "c":  # With an infinite part, even a factor of 1 shows.
        kind = None
    kind = None if is_time(a.dtype) else kind  # Only the ufunc knows what to do with NaT.
    identity = None if ufunc.identity is None else np.array(ufunc.identity).astype(a.dtype)
    mask = None if where is True else as_rows(stretched(traced(where, bool), a.shape), axis)

    def of_rows(rows: Any) -> Any:
        first, (count, length) = start, rows.shape
        if first is None and identity is not None and not (kind and length):
            first = constant(identity)
        if kind is None:
            return _one_by_one(ufunc, rows, first, mask)
        if mask is not None:
            rows = np.where(mask, rows, first if identity is None else constant(identity))
        if first is not None:
            rows = np.hstack([stretched(first, (count, 1)), rows])
        return _skipping_nan(kind, rows) if ufunc in (np.fmin, np.fmax) else _fold(kind, rows)

    return _in_dtype_of(out, reduced(a, axis, keepdims, of_rows))


def _fold(kind: Any, rows: Any) -> Any:
    check_values(rows.shape[1] > 0, f"an empty axis has no {kind}")
    dtype = np.int64 if kind.startswith("arg") else rows.dtype
    return emit(Reduce(kind), [rows], rows.shape[:1], dtype)


def _skipping_nan(kind: str, rows: Any) -> Any:
    if rows.dtype.kind not in "fc":
        return _fold(kind, rows)
    worst = np.inf if kind == "min" else -np.inf
    best = _fold(kind, _nan_as(complex(worst, worst) if rows.dtype.kind == "c" else worst, rows))
    return np.where(np.isnan(rows).all(axis=1), rows[:, 0], best)


def _one_by_one(ufunc: np.ufunc, rows: Any, first: Any, mask: Any) -> Any:
    first, rows = (rows[:, 0], rows[:, 1:]) if first is None else (first, rows)
    first = stretched(first, rows.shape[:1])
    if mask is None:
        return looped(lambda total, x: (ufunc(total, x), None), first, rows.T)[0]

    def step(total: Any, pair: Any) -> Any:
        return ufunc(total, pair[0], out=total.copy(), where=pair[1]), None

    return looped(step, first, (rows.T, mask.T))[0]


def _without_dtype(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *more: Any, **rest: Any
) -> Any:
    dtype = bool if ufunc in (np.logical_and, np.logical_or) else None
    return reduce(ufunc, a, axis, dtype, out, *more, **rest)


def _place_of(
    kind: str, nan: Any, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    def of_rows(rows: Any) -> Any:
        if nan is not None and rows.dtype.kind in "fc":
            check_values(~np.isnan(rows).all(axis=1), "a slice holds only NaN")
            rows = _nan_as(nan, rows)
        return _fold(kind, rows)

    return _in_dtype_of(out, reduced(as_array(a), axis, keepdims, of_rows))


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return traced(a, bool).sum(axis, keepdims=keepdims)


@rule(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    largest = _without_dtype(np.maximum, a, axis, out, keepdims)
    return largest - traced(a).min(axis, keepdims=keepdims)


@rule(np.ufunc.reduceat)
def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    if holds_traced(indices):
        raise refusal(INTEGER)
    a = _in_working_dtype(ufunc, array, dtype, out)
    starts = np.asarray(indices, np.intp)
    lengths = np.add.reduceat(np.ones(a.shape[axis], int), starts)
    steps = np.arange(lengths.max(initial=1))

    def of_rows(rows: Any) -> Any:
        """Each run is padded to the longest, with copies of its last entry that are masked."""
        runs = rows[:, starts[:, None] + np.minimum(steps, lengths[:, None] - 1)]
        if _KINDS.get(ufunc) in ("min", "max"):
            return reduce(ufunc, runs, -1)
        mask = stretched(constant(steps < lengths[:, None]), runs.shape)
        if ufunc in _KINDS:
            return reduce(ufunc, runs, -1, runs.dtype, where=mask)
        totals = _one_by_one(ufunc, as_rows(runs, -1), None, as_rows(mask, -1)[:, 1:])
        return totals.reshape(runs.shape[:2])

    return _in_dtype_of(out, along(a, axis, of_rows))


@rule(np.ufunc.accumulate)
def _accumulate(
    ufunc: np.ufunc, array: Any, axis: int | None = 0, dtype: Any = None, out: Any = None
) -> Any:
    def of_rows(rows: Any) -> Any:
        if rows.shape[1] < 2 or not rows.size:
            return rows
        if ufunc is np.add and not is_time(rows.dtype):
            return emit(CumulativeSum(), [rows], rows.shape, rows.dtype)
        _, rest = looped(lambda total, x: (ufunc(total, x),) * 2, rows[:, 0], rows.T[1:])
        return np.hstack([rows[:, :1], rest.T])

    return _in_dtype_of(out, along(_in_working_dtype(ufunc, array, dtype, out), axis, of_rows))


def _cumulative(
    ufunc: np.ufunc, x: Any, axis: Any = None, dtype: Any = None, out: Any = None, **rest: Any
) -> Any:
    totals = _accumulate(ufunc, x, axis, dtype, out)
    return np.insert(totals, 0, ufunc.identity, axis) if rest.get("include_initial") else totals


def _with_dtype(method: Any, ufunc: np.ufunc, skips_nan: bool = False) -> Any:
    """The rule of a function such as `np.sum`, from that of the ufunc's method."""

    def function(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *more: Any, **rest: Any
    ) -> Any:
        a = _nan_as(ufunc.identity, a) if skips_nan else a
        return method(ufunc, a, axis, dtype, out, *more, **rest)

    return function


rule(np.sum)(_with_dtype(reduce, np.add))
rule(np.prod)(_with_dtype(reduce, np.multiply))
rule(np.nansum)(_with_dtype(reduce, np.add, skips_nan=True))
rule(np.nanprod)(_with_dtype(reduce, np.multiply, skips_nan=True))
rule(np.cumsum)(_with_dtype(_accumulate, np.add))
rule(np.cumprod)(_with_dtype(_accumulate, np.multiply))
rule(np.nancumsum)(_with_dtype(_accumulate, np.add, skips_nan=True))
rule(np.nancumprod)(_with_dtype(_accumulate, np.multiply, skips_nan=True))
rule(np.min, np.amin)(partial(_without_dtype, np.minimum))
rule(np.max, np.amax)(partial(_without_dtype, np.maximum))
rule(np.nanmin)(partial(_without_dtype, np.fmin))
rule(np.nanmax)(partial(_without_dtype, np.fmax))
rule(np.all)(partial(_without_dtype, np.logical_and))
rule(np.any)(partial(_without_dtype, np.logical_or))
rule(np.argmin)(partial(_place_of, "argmin", None))
rule(np.argmax)(partial(_place_of, "argmax", None))
rule(np.nanargmin)(partial(_place_of, "argmin", np.inf))
rule(np.nanargmax)(partial(_place_of, "argmax", -np.inf))
rule(np.cumulative_sum)(partial(_cumulative, np.add))
rule(np.cumulative_prod)(partial(_cumulative, np.multiply))
