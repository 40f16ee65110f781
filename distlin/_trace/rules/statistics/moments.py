"""Means, variances and covariances."""

import math
from functools import partial
from typing import Any

import numpy as np

from distlin._trace.array import as_operand, rule, stretched, traced
from distlin._trace.derivatives.nesting import with_slopes_of
from distlin._trace.refusals import with_line
from distlin._trace.rules.axes import as_array, axes_of, check_values, plain_or_traced
from distlin._trace.rules.complex_parts import complex_from
from distlin._trace.rules.reductions import inexact, reduce, squared_size


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[i] for i in axes_of(a, axis))
    # Counting in floats spares a conversion, and single precision is exact up to 2**24.
    dtype = np.float32 if a.dtype == np.float32 and a.size <= 2**24 else np.float64
    return stretched(traced(where, bool), a.shape).sum(axis, dtype, keepdims=keepdims)


def _divided(total: Any, count: Any) -> Any:
    """The quotient in the dtype of `total`. It is computed wider, as the count may not fit."""
    dtype = np.promote_types(inexact(total).dtype, np.float32)
    return traced(traced(total, dtype) / traced(count, dtype), total.dtype)


def _prepared(skips_nan: bool, a: Any, dtype: Any, where: Any) -> tuple[Any, Any, Any]:
    """The array, the dtype to sum it in, and the entries that count."""
    a = as_array(a)
    if a.dtype.kind not in "fc":
        return a, np.float64 if dtype is None else dtype, where
    if skips_nan:
        where = ~np.isnan(a) if where is True else ~np.isnan(a) & traced(where, bool)
    return a, dtype, where


def _mean(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a, dtype, where = _prepared(skips_nan, a, dtype, where)
    is_widened = a.dtype == np.float16 and dtype is None and not skips_nan
    total = reduce(np.add, a, axis, np.float32 if is_widened else dtype, out, keepdims, None, where)
    mean = _divided(total, _count(a, axis, keepdims, where))
    return mean.astype(a.dtype) if is_widened and out is None else mean


def _spread(
    skips_nan: bool,
    takes_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, dtype, where = _prepared(skips_nan, a, dtype, where)
    skips_nan = skips_nan and a.dtype.kind in "fc"
    if mean is None:
        total = reduce(np.add, a, axis, dtype, None, True, None, where)
        mean = _divided(total, _count(a, axis, True, where))
    deviations = traced(a - mean, a.dtype if skips_nan else None)
    total = reduce(np.add, squared_size(deviations), axis, dtype, out, keepdims, None, where)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    if_none = np.nan if skips_nan else 0
    if isinstance(freedom, int | float):
        variance = _divided(total, freedom if freedom > 0 else if_none)
    else:
        variance = _divided(total, np.where(freedom > 0, freedom, if_none))
    return traced(np.sqrt(variance), variance.dtype) if takes_root else variance


rule(np.mean)(partial(_mean, False))
rule(np.nanmean)(partial(_mean, True))
rule(np.var)(partial(_spread, False, False))
rule(np.std)(partial(_spread, False, True))
rule(np.nanvar)(partial(_spread, True, False))
rule(np.nanstd)(partial(_spread, True, True))


def aligned_weights(weights: Any, a: Any, axis: Any) -> Any:
    """Weights that have only the axes in `axis` get the others too, of length 1."""
    weights, axes = as_array(weights), axes_of(a, axis)
    if weights.shape == a.shape:
        return weights
    if weights.shape != tuple(a.shape[i] for i in axes):
        problem = f"weights of shape {weights.shape} do not fit {a.shape} on axis {axis}"
        raise ValueError(with_line(problem))
    return np.moveaxis(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)


@rule(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = traced(_count(a, axis, keepdims, True), mean.dtype)
    else:
        a, weights = inexact(a), aligned_weights(weights, a, axis)
        weights = traced(weights, np.result_type(a.dtype, weights.dtype))
        total = weights.sum(axis, keepdims=keepdims)
        check_values(total != 0, "the weights sum to zero")
        mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, stretched(total, mean.shape).copy()) if returned else mean


@rule(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [as_array(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(with_line("a covariance needs arrays of at most 2 dimensions"))
    if not rowvar:  # NumPy takes a `y` of one row for one variable, whatever `rowvar` says.
        parts = [x if i and x.shape[:1] == (1,) else x.T for i, x in enumerate(parts)]
    dtype = np.result_type(*(x.dtype for x in parts), np.float64) if dtype is None else dtype
    rows = np.vstack([traced(part, dtype) for part in parts])
    ddof, weights = as_operand(int(not bias) if ddof is None else ddof), None
    for given in (fweights, aweights):
        if given is not None:
            own = plain_or_traced(given).astype(np.float64)
            check_values(~(own < 0), "weights cannot be negative")
            check_values(given is not fweights or own == np.rint(own), "fweights must be whole")
            weights = own if weights is None else weights * own

    mean = _average(rows, 1, weights, keepdims=True)
    centred = traced(rows - mean, dtype)
    total = traced(rows.shape[1], float) if weights is None else traced(weights).sum()
    lost = ddof if aweights is None else ddof * (traced(weights) * aweights).sum() / total
    products = centred @ (centred if weights is None else centred * weights).T.conj()
    return (products * traced(1 / np.maximum(total - lost, 0), products.dtype)).squeeze()


@rule(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance).real)
    r = covariance / spread[:, None] / spread
    real = np.clip(r.real, -1, 1)
    clipped = complex_from(real, np.clip(r.imag, -1, 1)) if r.dtype.kind == "c" else real
    return with_slopes_of(lambda: r, clipped)
