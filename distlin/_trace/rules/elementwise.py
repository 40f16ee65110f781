"""Functions that work entry by entry, but are not ufuncs."""

import math
from typing import Any

import numpy as np

from distlin._trace.array import (
    as_operand,
    broadcast,
    constant,
    emit,
    is_weak,
    promoted,
    promotion_type,
    rule,
    traced,
)
from distlin._trace.derivatives.nesting import with_slopes_of
from distlin._trace.program import Select
from distlin._trace.rules.axes import as_array, check_values
from distlin._trace.rules.complex_parts import complex_from
from distlin._trace.rules.ufuncs import call_ufunc


@rule(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    yes, no = promoted(*choices)
    arrays = broadcast(traced(condition, bool), yes, no)
    return emit(Select(), arrays, arrays[0].shape, yes.dtype)


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@rule(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **keywords: Any,
) -> Any:
    a, low, high = as_array(a), a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":
        low, high = _within(a.dtype, low, is_low=True), _within(a.dtype, high, is_low=False)
    if low is None or high is None:
        ufunc = np.maximum if low is not None else np.minimum
        bound = low if low is not None else high if high is not None else a
        return call_ufunc(ufunc, a, bound, out=out, **keywords)
    a, low, high = promoted(a, low, high)
    if a.dtype.kind == "c":  # Unlike np.maximum, it does not pass on a bound's NaN.
        a = where(np.isnan(a) | _is_after(a, low), a, low)
        a = where(np.isnan(a) | _is_after(high, a), a, high)
        return call_ufunc(np.positive, a, out=out, **keywords)
    return call_ufunc(np.minimum, np.maximum(a, low), high, out=out, **keywords)


def _is_after(z: Any, w: Any) -> Any:
    return where(z.real == w.real, z.imag > w.imag, z.real > w.real)


def _within(dtype: Any, bound: Any, is_low: bool) -> Any:
    """NumPy ignores a Python integer that is beyond the dtype on its own side."""
    if not is_weak(bound) or promotion_type(bound) is not int:
        return bound
    limit = np.iinfo(dtype).min if is_low else np.iinfo(dtype).max
    is_beyond = bound <= limit if is_low else bound >= limit
    if type(bound) is int:
        return None if is_beyond else bound
    fitted = where(is_beyond, constant(limit, dtype), bound.astype(dtype))
    check_values(is_beyond | (fitted == bound), "a bound does not fit the dtype")
    return fitted


@rule(np.isreal)
def _isreal(x: Any) -> Any:
    return traced(x).imag == 0


@rule(np.iscomplex)
def _iscomplex(x: Any) -> Any:
    return traced(x).imag != 0


@rule(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / np.pi) if deg else angle


@rule(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = result = as_array(x)
    if x.dtype.kind == "c":
        parts = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = complex_from(*parts)
    elif x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        for is_hit, new in (
            (np.isnan(x), nan),
            (np.isposinf(x), constant(largest) if posinf is None else posinf),
            (np.isneginf(x), constant(-largest) if neginf is None else neginf),
        ):
            result = where(is_hit, traced(new, x.dtype), result)
    if copy:
        return result.copy()
    x[...] = result
    return x


@rule(np.isposinf)
def _isposinf(x: Any, out: Any = None) -> Any:
    return np.isinf(traced(x)) & ~np.signbit(traced(x))


@rule(np.isneginf)
def _isneginf(x: Any, out: Any = None) -> Any:
    return np.isinf(traced(x)) & np.signbit(traced(x))


@rule(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = as_array(a)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    if not decimals:
        return np.rint(a)
    if a.dtype.kind == "c":
        return complex_from(_round(a.real, decimals), _round(a.imag, decimals))
    scale = math.prod([10.0] * abs(decimals))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype)


@rule(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(traced(x))


@rule(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * as_array(x)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9))]
    value = where(angle == 0, 1, np.sin(angle) / angle)
    # Near zero, the derivatives of the quotient lose all their digits.
    return with_slopes_of(lambda: np.polyval(series, angle * angle), value, abs(angle) < 0.5)


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(as_operand, (a, b, rtol, atol))
    b = b if np.iscomplexobj(b) else b * 1.0  # Integers would wrap when they are subtracted.
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@rule(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    return ((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all()


@rule(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    lengths = zip(a.shape[::-1], b.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in lengths) and (a == b).all()
