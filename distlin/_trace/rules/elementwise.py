"""Ufuncs, and the other functions that work entry by entry."""

import sys
from typing import Any

import numpy as np

from distlin._trace.array import (
    Traced,
    as_operand,
    broadcast,
    constant,
    emit,
    loop_type,
    promoted,
    rule,
    traced,
)
from distlin._trace.program import ComplexPart, Elementwise, Select
from distlin._trace.refusals import located

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
# Up to this whole power, multiplying is within two ulp, and many times as fast.
_MOST_MULTIPLIED = 4


@rule(np.ufunc)
def _ufunc(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    # A program names its ufuncs, in its digest and on its way to a worker.
    homes = (np, sys.modules.get("scipy.special"))
    is_named = any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)
    if ufunc.nout != 1 or ufunc.signature or not is_named:
        raise TypeError(located(f"the ufunc {ufunc.__name__} cannot be traced; use NumPy's others"))
    operands = [as_operand(given) for given in inputs]
    if ufunc in _COMPARISONS:  # An integer need not fit the dtype that it is compared with.
        operands = [_widened(x, y) for x, y in zip(operands, operands[::-1], strict=True)]
    fixed = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    *dtypes, result = ufunc.resolve_dtypes((*map(loop_type, operands), None), **fixed)  # type: ignore[arg-type]
    if ufunc is np.power and (cheaper := _cheap_power(operands[0], inputs[1], result)) is not None:
        return cheaper
    arrays = broadcast(*(traced(x, kind) for x, kind in zip(operands, dtypes, strict=True)))
    return emit(Elementwise(ufunc), arrays, arrays[0].shape, result)


def _widened(operand: Any, other: Any) -> Any:
    if loop_type(operand) is loop_type(other) is int:  # NumPy would compare these as objects.
        return traced(operand).astype(np.int64)
    if type(operand) is not int or other.dtype.kind not in "iu":
        return operand
    limits = np.iinfo(other.dtype)
    return operand if limits.min <= operand <= limits.max else traced(operand)


def _cheap_power(base: Any, exponent: Any, dtype: Any) -> Any:
    if not isinstance(exponent, int | float | np.integer | np.floating):
        return None
    base, is_whole = traced(base, dtype), isinstance(exponent, int | np.integer)
    if dtype.kind in "iu" and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if exponent == 0.5:
        return np.sqrt(base)
    if exponent == 0 and is_whole:
        return np.ones_like(base)
    is_small = dtype.kind in "iu" or (
        dtype.kind == "f" and abs(float(exponent)) <= _MOST_MULTIPLIED
    )
    if not (exponent in (-1, 2) or (is_whole and is_small)):
        return None
    return _multiplied(np.reciprocal(base) if exponent < 0 else base, abs(int(exponent)))


def _multiplied(base: Any, count: int) -> Any:
    if count == 1:
        return Traced(base.value)
    even = np.square(_multiplied(base, count // 2))
    return even * base if count % 2 else even


@rule(np.divmod)
def _divmod(a: Any, b: Any) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@rule(np.ufunc.outer)
def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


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
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = traced(a).copy()
    low, high = a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":  # NumPy ignores a Python integer that is beyond the dtype.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _part(z: Any, is_imaginary: bool) -> Any:
    """Read-only, since assigning to NumPy's view would change `z`."""
    part = emit(ComplexPart(is_imaginary), [z], z.shape, np.finfo(z.dtype).dtype)
    return np.broadcast_to(part, z.shape) if z.shape else part


@rule(np.real)
def _real(val: Any) -> Any:
    val = traced(val)
    return _part(val, False) if val.dtype.kind == "c" else val


@rule(np.imag)
def _imag(val: Any) -> Any:
    val = traced(val)
    return _part(val, True) if val.dtype.kind == "c" else np.zeros_like(val)


@rule(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = traced(z)
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / np.pi) if deg else angle


@rule(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = result = traced(x)
    if x.dtype.kind == "c":
        real, imag = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = real + 1j * imag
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
def _isposinf(x: Any) -> Any:
    return traced(x) == np.inf


@rule(np.isneginf)
def _isneginf(x: Any) -> Any:
    return traced(x) == -np.inf


@rule(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    a, scale = traced(a), 10.0 ** abs(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    if not decimals:
        return np.rint(a)
    return (np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale).astype(
        a.dtype
    )


@rule(np.fix)
def _fix(x: Any) -> Any:
    return np.trunc(traced(x))


@rule(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * traced(x)
    return where(angle == 0, 1, np.sin(angle) / angle)


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = as_operand(a), as_operand(b) * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@rule(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = traced(a1), traced(a2)
    return a1.shape == a2.shape and (a1 == a2).all()


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    total = np.zeros_like(x)
    for coefficient in traced(p):
        total = total * x + coefficient
    return total
