"""NumPy's ufuncs on complex numbers. It compares those by real part, and then by imaginary."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._engines.lanes.language import complex_functions as functions
from distlin._engines.lanes.language.complexes import Complex
from distlin._engines.lanes.language.numbers import Lanes, Mask, intrinsic, where

# `complex_functions` has these under NumPy's names.
_SAME_NAME = """multiply divide reciprocal sign sqrt power exp exp2 expm1 log log1p
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"""


def _less(a: Lanes, b: Lanes) -> Mask:
    is_less = (a.real < b.real) | ((a.real == b.real) & (a.imag < b.imag))
    return is_less & ~a.is_nan() & ~b.is_nan()


ON_COMPLEX: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.conjugate: lambda z: z.conj(),
    np.absolute: abs,
    np.square: lambda z: functions.multiply(z, z),
    np.rint: lambda z: Complex(*(intrinsic("rint", part) for part in z.parts)),
    np.isnan: lambda z: z.is_nan(),
    np.isinf: functions.is_infinite,
    np.isfinite: lambda z: (abs(z.real) < math.inf) & (abs(z.imag) < math.inf),
    np.equal: operator.eq,
    np.not_equal: lambda a, b: ~(a == b),
    np.less: _less,
    np.greater: lambda a, b: _less(b, a),
    np.less_equal: lambda a, b: _less(a, b) | (a == b),
    np.greater_equal: lambda a, b: _less(b, a) | (a == b),
    np.maximum: lambda a, b: where(_less(b, a) | a.is_nan(), a, b),
    np.minimum: lambda a, b: where(_less(a, b) | a.is_nan(), a, b),
    np.fmax: lambda a, b: where(_less(a, b) | (a.is_nan() & ~b.is_nan()), b, a),
    np.fmin: lambda a, b: where(_less(b, a) | (a.is_nan() & ~b.is_nan()), b, a),
    np.log2: lambda z: functions.log(z) * (1 / math.log(2)),
    np.log10: lambda z: functions.log(z) * (1 / math.log(10)),
    np.float_power: functions.power,
    **{getattr(np, name): getattr(functions, name) for name in _SAME_NAME.split()},
}
