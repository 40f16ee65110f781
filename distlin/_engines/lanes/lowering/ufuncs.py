"""Finds the vector form of a ufunc, and holds those for real floats."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._engines.lanes.language import elementary, special, trigonometry
from distlin._engines.lanes.language.complexes import from_vectors, hypot, vectors_of
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    copysign,
    floor,
    intrinsic,
    lanes,
    sqrt,
    where,
)
from distlin._engines.lanes.language.writer import part_dtype, using
from distlin._engines.lanes.lowering.complex_ufuncs import ON_COMPLEX
from distlin._engines.lanes.lowering.entries import Vector
from distlin._engines.lanes.lowering.integer_ufuncs import ON_BOOLEANS, ON_INTEGERS
from distlin._engines.lanes.lowering.vectors import Rule, as_bytes, cast, compare, select, truth_of


def find_rule(ufunc: np.ufunc, dtype: DType, *others: DType) -> Rule | None:
    """The ufunc's vector form, or None if it has none. One dtype stands for all the operands."""
    if ufunc is np.ldexp:
        return partial(_ldexp, dtype, *others)
    if any(other != dtype for other in others):
        is_comparison = ufunc in _COMPARISONS
        return partial(_compare_mixed, _COMPARISONS[ufunc], dtype) if is_comparison else None
    if ufunc in _LOGICAL:
        return lambda *operands: as_bytes(_LOGICAL[ufunc](*map(truth_of, operands)).value)
    if dtype.kind == "c":
        return partial(_on_floats, ON_COMPLEX[ufunc], dtype) if ufunc in ON_COMPLEX else None
    if ufunc in _COMPARISONS:
        return partial(compare, _COMPARISONS[ufunc], dtype)
    if dtype.kind == "f":
        function = _ON_FLOATS.get(ufunc) or _EXPENSIVE.get(ufunc.__name__)
        return function and partial(_on_floats, function, dtype)
    rule = (ON_BOOLEANS if dtype.kind == "b" else ON_INTEGERS).get(ufunc)
    return rule and partial(rule, dtype)


def is_expensive_on_floats(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in _EXPENSIVE


def _compare_mixed(how: str, dtype: DType, a: Vector, b: Vector) -> Vector:
    """Compares an int64 with a uint64, in either order. `dtype` is that of `a`."""
    signed, zero = np.dtype(np.int64), a.type(None)
    is_negative = compare("<", signed, a if dtype == signed else b, zero)
    if_negative = compare(how, signed, *((a, zero) if dtype == signed else (zero, b)))
    return select(is_negative, if_negative, compare(how, np.dtype(np.uint64), a, b))


def _ldexp(dtype: DType, exponent_dtype: DType, x: Vector, exponent: Vector) -> Vector:
    return _on_floats(elementary.ldexp, dtype, x, cast(exponent, exponent_dtype, dtype))


def _on_floats(function: Callable[..., Lanes | Mask], dtype: DType, *operands: Vector) -> Vector:
    with using(dtype=part_dtype(dtype)):
        result = function(*map(from_vectors, operands))
        return as_bytes(result.value) if isinstance(result, Mask) else vectors_of(result)


def _float_divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """As in Python, the remainder has the divisor's sign."""
    left = elementary.fmod(a, b)
    wraps = ((left < 0) & (b > 0)) | ((left > 0) & (b < 0))
    quotient = intrinsic("rint", (a - left) / b - where(wraps, 1, 0))
    quotient = where(b == 0, a / b, where(quotient == 0, copysign(0, a / b), quotient))
    return quotient, where(left == 0, copysign(0, b), where(wraps, left + b, left))


_LOGICAL: dict[np.ufunc, Callable[..., Mask]] = {
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_not: operator.invert,
    np.logical_xor: lambda a, b: (a | b) & ~(a & b),
}
_COMPARISONS: dict[np.ufunc, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
_ON_FLOATS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: abs,
    np.fabs: abs,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.sqrt: sqrt,
    np.copysign: copysign,
    np.sign: lambda x: where(x == 0, 0, where(x.is_nan(), x, copysign(1, x))),
    np.heaviside: lambda x, middle: where(x == 0, middle, where(x < 0, 0, where(x > 0, 1, x))),
    np.maximum: lambda a, b: where((a > b) | a.is_nan(), a, b),
    np.minimum: lambda a, b: where((a < b) | a.is_nan(), a, b),
    np.fmax: lambda a, b: where((a > b) | b.is_nan(), a, b),
    np.fmin: lambda a, b: where((a < b) | b.is_nan(), a, b),
    np.floor: floor,
    np.ceil: partial(intrinsic, "ceil"),
    np.trunc: partial(intrinsic, "trunc"),
    np.rint: partial(intrinsic, "rint"),
    np.isnan: Lanes.is_nan,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.signbit: elementary.is_negative,
    **dict.fromkeys([np.radians, np.deg2rad], lambda x: x * (math.pi / 180)),
    **dict.fromkeys([np.degrees, np.rad2deg], lambda x: x * (180 / math.pi)),
}
# These take tens of instructions each. They go by name, so that SciPy need not be imported.
_EXPENSIVE: dict[str, Callable[..., Lanes]] = {
    name: getattr(module, name)
    for module, names in {
        elementary: "exp expm1 log log2 log10 log1p power logaddexp logaddexp2 cbrt fmod "
        "sinh cosh tanh arcsinh arccosh arctanh",
        trigonometry: "sin cos tan arcsin arccos arctan arctan2",
        special: "erf erfc ndtr expit gammaln i0e i1e",
    }.items()
    for name in names.split()
} | {
    "exp2": lambda x: elementary.power(lanes(2), x),
    "float_power": elementary.power,
    "hypot": hypot,
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
}
