"""The partial derivatives of NumPy's smooth ufuncs, which hold for complex numbers too.

Each entry has one function for each operand, of the result `y` and all the operands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Partials = dict[np.ufunc, tuple[Callable[..., Any], ...]]

_LN2, _LN10 = math.log(2), math.log(10)


def within_domain(y: Any, slope: Any) -> Any:
    """The slope, but NaN where the function is. 1 / x, for one, is finite where log(x) is not."""
    return np.where(np.isnan(y), y, slope)


def _power_by_base(y: Any, a: Any, b: Any) -> Any:
    return b * a ** np.where((a == 0) & (b == 0), 1, b - 1)


def _power_by_exponent(y: Any, a: Any, b: Any) -> Any:
    return y * np.log(np.where(a == 0, 1, a))


def _over_squared_length(x: Any, other: Any) -> Any:
    length = np.hypot(x, other)
    return x / length / length


def _arcsinh(y: Any, x: Any) -> Any:
    return 1 / (np.sqrt(1 + x * x) if x.dtype.kind == "c" else np.hypot(x, 1))


PARTIALS: Partials = {
    np.add: (lambda y, a, b: 1, lambda y, a, b: 1),
    np.subtract: (lambda y, a, b: 1, lambda y, a, b: -1),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: y * -(1 / b)),
    np.positive: (lambda y, x: 1,),
    np.negative: (lambda y, x: -1,),
    np.reciprocal: (lambda y, x: -y * y,),
    np.square: (lambda y, x: 2 * x,),
    np.sqrt: (lambda y, x: 0.5 / y,),
    np.cbrt: (lambda y, x: 1 / (3 * y * y),),
    **dict.fromkeys([np.power, np.float_power], (_power_by_base, _power_by_exponent)),
    np.ldexp: (lambda y, x, n: np.ldexp(np.ones_like(x), n),),
    np.exp: (lambda y, x: y,),
    np.exp2: (lambda y, x: y * _LN2,),
    np.expm1: (lambda y, x: np.exp(x),),
    np.log: (lambda y, x: within_domain(y, 1 / x),),
    np.log2: (lambda y, x: within_domain(y, 1 / _LN2 / x),),
    np.log10: (lambda y, x: within_domain(y, 1 / _LN10 / x),),
    np.log1p: (lambda y, x: within_domain(y, 1 / (1 + x)),),
    np.logaddexp: (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    np.logaddexp2: (lambda y, a, b: np.exp2(a - y), lambda y, a, b: np.exp2(b - y)),
    np.sin: (lambda y, x: np.cos(x),),
    np.cos: (lambda y, x: -np.sin(x),),
    np.tan: (lambda y, x: 1 + y * y,),
    np.arcsin: (lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda y, x: 1 / (1 + x * x),),
    np.arctan2: (
        lambda y, a, b: _over_squared_length(b, a),
        lambda y, a, b: -_over_squared_length(a, b),
    ),
    np.hypot: (lambda y, a, b: a / y, lambda y, a, b: b / y),
    np.sinh: (lambda y, x: np.cosh(x),),
    np.cosh: (lambda y, x: np.sinh(x),),
    # 1 - y² would lose all its digits in the tails.
    np.tanh: (lambda y, x: np.square(1 / np.cosh(x)),),
    np.arcsinh: (_arcsinh,),
    np.arccosh: (lambda y, x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda y, x: within_domain(y, 1 / ((1 - x) * (1 + x))),),
    **dict.fromkeys([np.radians, np.deg2rad], (lambda y, x: math.pi / 180,)),
    **dict.fromkeys([np.degrees, np.rad2deg], (lambda y, x: 180 / math.pi,)),
    **dict.fromkeys(
        [np.fmod, np.remainder], (lambda y, a, b: 1, lambda y, a, b: np.rint((y - a) / b))
    ),
    np.heaviside: (lambda y, x, middle: 0, lambda y, x, middle: (x == 0).astype(y.dtype)),
    np.nextafter: (lambda y, x, toward: 1, lambda y, x, toward: 0),
    # A jump counts as flat.
    **dict.fromkeys([np.floor, np.ceil, np.trunc, np.rint, np.spacing], (lambda y, x: 0,)),
    np.floor_divide: (lambda y, a, b: 0, lambda y, a, b: 0),
}

# Their slope can be infinite where their operands are finite.
STEEP = {
    *(np.sqrt, np.cbrt, np.power, np.float_power, np.hypot, np.arctan2),
    *(np.arcsin, np.arccos, np.arccosh),
}
# They are infinite for ordinary operands, as exp(1000) and log(0) are.
OVERFLOWING = {np.exp, np.exp2, np.expm1, np.sinh, np.cosh, np.power, np.log, np.log2, np.log10}
# They can be finite for an infinite operand, and are then flat.
SATURATING = {np.divide, np.reciprocal, np.power, np.exp, np.exp2, np.expm1, np.tanh, np.arctan}
