"""The partial derivatives of SciPy's special functions, as `partials` has them for NumPy's.

None stands for an operand, such as an order, by which no formula is known.
"""

import math
from typing import Any

import numpy as np
from scipy import special as s

from distlin._trace.derivatives.partials import within_domain

_ERF, _NORMAL = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


def _over(y: Any, x: Any, sign: int, scale: Any = 1) -> Any:
    """y / x, where y is `scale` times j1 (for the sign -1) or i1. Near zero it is a series."""
    terms = (sign**k / (2 * 4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(6))
    series = sum(term * (x * x) ** k for k, term in enumerate(terms))
    return np.where(abs(x) < 0.2, scale * series, y / x)


def _ratio(a: Any, x: Any) -> Any:
    return a / np.where((a == 0) & (x == 0), 1, x)


def _trigamma(y: Any, x: Any) -> Any:
    """SciPy has no ufunc for it. This steps up to where the series of Bernoulli numbers holds."""
    is_mirrored = x.real < 0.5
    z = np.where(is_mirrored, 1 - x, x)
    inverse, tail = 1 / (z + 12), 0
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        tail = (tail + bernoulli) * inverse * inverse
    total = inverse * (1 + inverse / 2 + tail) + sum(np.square(1 / (z + k)) for k in range(12))
    return np.where(is_mirrored, np.square(np.pi / np.sin(np.pi * x)) - total, total)


def _by_order(function: Any, lower: float, higher: float) -> tuple[Any, ...]:
    """A Bessel function's slope is a mix of the two orders next to its own."""
    return None, lambda y, v, x: lower * function(v - 1, x) + higher * function(v + 1, x)


def _gamma_density(y: Any, a: Any, x: Any) -> Any:
    return within_domain(y, np.exp(s.xlogy(a - 1, x) - x - s.gammaln(a)))


def _exprel(y: Any, x: Any) -> Any:
    series = sum((k + 1) / math.factorial(k + 2) * x**k for k in range(10))
    return np.where(abs(x) < 0.1, series, (np.exp(x) - y) / x)


def _voigt(operand: int) -> Any:
    def partial(y: Any, x: Any, sigma: Any, gamma: Any) -> Any:
        unit = 1 / (sigma * math.sqrt(2))
        z = (x + 1j * gamma) * unit
        slope = (1j * _ERF - 2 * z * s.wofz(z)) * _NORMAL / sigma
        return [slope.real * unit, -((slope * z).real + y) / sigma, -slope.imag * unit][operand]

    return partial


PARTIALS: dict[np.ufunc, tuple[Any, ...]] = {
    s.erf: (lambda y, x: _ERF * np.exp(-x * x),),
    s.erfc: (lambda y, x: -_ERF * np.exp(-x * x),),
    s.erfcx: (lambda y, x: 2 * x * y - _ERF,),
    s.erfi: (lambda y, x: _ERF * np.exp(x * x),),
    s.erfinv: (lambda y, x: np.exp(y * y) / _ERF,),
    s.erfcinv: (lambda y, x: -np.exp(y * y) / _ERF,),
    s.dawsn: (lambda y, x: 1 - 2 * x * y,),
    s.wofz: (lambda y, z: 1j * _ERF - 2 * z * y,),
    s.voigt_profile: tuple(map(_voigt, range(3))),
    s.ndtr: (lambda y, x: _NORMAL * np.exp(-x * x / 2),),
    s.log_ndtr: (lambda y, x: 2 * _NORMAL / s.erfcx(-x / math.sqrt(2)),),
    s.ndtri: (lambda y, x: np.exp(y * y / 2) / _NORMAL,),
    s.expit: (lambda y, x: y * s.expit(-x),),
    s.log_expit: (lambda y, x: s.expit(-x),),
    s.logit: (lambda y, x: within_domain(y, 1 / (x * (1 - x))),),
    s.gamma: (lambda y, x: y * s.psi(x),),
    s.rgamma: (lambda y, x: -y * s.psi(x),),
    s.gammaln: (lambda y, x: s.psi(x),),
    s.loggamma: (lambda y, x: within_domain(y, s.psi(x)),),
    s.psi: (_trigamma,),
    s.poch: (lambda y, x, m: y * (s.psi(x + m) - s.psi(x)), lambda y, x, m: y * s.psi(x + m)),
    s.beta: (
        lambda y, a, b: y * (s.psi(a) - s.psi(a + b)),
        lambda y, a, b: y * (s.psi(b) - s.psi(a + b)),
    ),
    s.betaln: (lambda y, a, b: s.psi(a) - s.psi(a + b), lambda y, a, b: s.psi(b) - s.psi(a + b)),
    s.gammainc: (None, _gamma_density),
    s.gammaincc: (None, lambda y, a, x: -_gamma_density(y, a, x)),
    s.xlogy: (lambda y, a, x: np.log(x), lambda y, a, x: _ratio(a, x)),
    s.xlog1py: (lambda y, a, x: np.log1p(x), lambda y, a, x: _ratio(a, 1 + x)),
    s.entr: (lambda y, x: -1 - np.log(x),),
    s.exp1: (lambda y, x: within_domain(y, -np.exp(-x) / x),),
    s.expi: (lambda y, x: np.exp(x) / x,),
    s.exprel: (_exprel,),
    s.expm1: (lambda y, x: np.exp(x),),
    s.log1p: (lambda y, x: within_domain(y, 1 / (1 + x)),),
    s.exp2: (lambda y, x: y * math.log(2),),
    s.exp10: (lambda y, x: y * math.log(10),),
    s.j0: (lambda y, x: -s.j1(x),),
    s.j1: (lambda y, x: s.j0(x) - _over(y, x, -1),),
    s.y0: (lambda y, x: -s.y1(x),),
    s.y1: (lambda y, x: s.y0(x) - y / x,),
    s.i0: (lambda y, x: s.i1(x),),
    s.i1: (lambda y, x: s.i0(x) - _over(y, x, 1),),
    s.i0e: (lambda y, x: s.i1e(x) - np.copysign(y, x),),
    s.i1e: (lambda y, x: s.i0e(x) - _over(y, x, 1, np.exp(-abs(x))) - abs(y),),
    s.k0: (lambda y, x: -s.k1(x),),
    s.k1: (lambda y, x: -s.k0(x) - y / x,),
    s.k0e: (lambda y, x: y - s.k1e(x),),
    s.k1e: (lambda y, x: y - s.k0e(x) - y / x,),
    s.jv: _by_order(s.jv, 0.5, -0.5),
    s.yv: _by_order(s.yv, 0.5, -0.5),
    s.iv: _by_order(s.iv, 0.5, 0.5),
    s.kv: _by_order(s.kv, -0.5, -0.5),
    s.hyp1f1: (None, None, lambda y, a, b, x: a / b * s.hyp1f1(a + 1, b + 1, x)),
}
