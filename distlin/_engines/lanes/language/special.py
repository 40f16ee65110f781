"""The common functions of `scipy.special` on all lanes at once, in the manner of `elementary`.

Where a Taylor series converges too slowly, a polynomial is fitted as the kernel is written.
"""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache

from distlin._engines.lanes.language.control import when
from distlin._engines.lanes.language.elementary import (
    INF,
    exp,
    in_double,
    log,
    nearest_integer,
    polynomial,
    reduced_exp,
)
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    copysign,
    fma,
    intrinsic,
    lanes,
    minimum,
    rounded,
    sqrt,
    where,
)
from distlin._engines.lanes.language.trigonometry import PI, sin

_ERF_SERIES = [
    (-1) ** k * 2 / math.sqrt(math.pi) / (math.factorial(k) * (2 * k + 1)) for k in range(18)
]
# The Bernoulli numbers from B₂ to B₁₆, for Stirling's series.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_STIRLING_SERIES = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_STIRLING_FROM = 10
_ONE_LESS_EULER_GAMMA = 0.42278433509846713


@cache
def _interpolated(function: Callable[..., Decimal], terms: int, *arguments: int) -> list[float]:
    """The polynomial that equals the function at Chebyshev's points, which lie within (-1, 1)."""
    with localcontext(Context(prec=50)):
        points = [Decimal(f"{math.cos(math.pi * (k + 0.5) / terms):.6f}") for k in range(terms)]
        c = [function(point, *arguments) for point in points]
        for j in range(1, terms):  # Newton's divided differences
            c[j:] = [(c[k] - c[k - 1]) / (points[k] - points[k - j]) for k in range(j, terms)]
        for j in reversed(range(terms - 1)):  # from Newton's form to the coefficients of powers
            c[j:-1] = [c[k] - points[j] * c[k + 1] for k in range(j, terms - 1)]
    return list(map(float, c))


def _root_of_pi() -> Decimal:
    return (Decimal(PI.numerator) / PI.denominator).sqrt()


def _flattened_erfc(t: Decimal) -> Decimal:
    """(1 + 2x) exp(x²) erfc(x), which stays between 1 and 1.3, where t is (x - 4) / (x + 4)."""
    x, rest = 4 * (1 + t) / (1 - t), Decimal(0)
    if x > 3:  # Laplace's continued fraction
        for k in range(200, 0, -1):
            rest = k / (2 * (x + rest))
        return (1 + 2 * x) / (_root_of_pi() * (x + rest))
    for k in range(201, 0, -2):  # the series of exp(x²) erf(x)
        rest = (1 + 2 * x * x * rest) / k
    return (1 + 2 * x) * ((x * x).exp() - 2 * x * rest / _root_of_pi())


def _tail(x: Lanes, weight: float) -> Lanes:
    """erfc(|x| √weight). x² is kept to twice the precision, as exp would magnify its error."""
    size = minimum(lanes(27.3 / math.sqrt(weight)), abs(x))
    square, y = rounded(size * size), rounded(size * math.sqrt(weight))
    p, scale = reduced_exp(-weight * square, -weight * fma(size, size, -square))
    factor = polynomial((y - 4) / (y + 4), _interpolated(_flattened_erfc, 24)) / (1 + 2 * y)
    return scale(factor + factor * p)


@in_double
def erf(x: Lanes) -> Lanes:
    return where(abs(x) < 1, x * polynomial(x * x, _ERF_SERIES), copysign(1 - _tail(x, 1), x))


@in_double
def erfc(x: Lanes) -> Lanes:
    tail = _tail(x, 1)
    return where(x > 0, tail, where(x == 0, 1, 2 - tail))


@in_double
def ndtr(x: Lanes) -> Lanes:
    tail = 0.5 * _tail(x, 0.5)
    return where(x < 0, tail, where(x == 0, 0.5, 1 - tail))


@in_double
def expit(x: Lanes) -> Lanes:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


@in_double
def gammaln(x: Lanes) -> Lanes:
    a = abs(x)
    result = Variable(_log_gamma(a))
    with when((x < 0).any()):  # Euler's reflection
        sine = abs(sin((a - intrinsic("rint", a)) * math.pi)) / math.pi
        reflected = where(sine == 0, INF, -(log(sine) + log(a)) - result)
        result.set(where(x < 0, where(a == INF, x, reflected), result))
    return result.get()


def _log_gamma(a: Lanes) -> Lanes:
    """For a >= 0. A large a takes Stirling's series, and a small one a series about 2.

    Γ(a + 1) = a Γ(a) moves the small one to 2 + r, with |r| <= 1/2. Each way needs one logarithm,
    so one call of `log` serves both.
    """
    from scipy.special import zetac

    whole = nearest_integer(minimum(a, _STIRLING_FROM))
    r, is_large = a - whole, a > _STIRLING_FROM
    factors = where(whole < 2, where(whole == 0, a + a * a, a), 1)
    for k in range(2, _STIRLING_FROM):
        factors = factors * where(whole > k, r + k, 1)
    logarithm, inverse = log(where(is_large, a, factors)), 1 / a
    series = [_ONE_LESS_EULER_GAMMA, *((-1) ** k * zetac(k) / k for k in range(2, 28))]
    small = r * polynomial(r, series) + where(whole < 2, -logarithm, logarithm)
    rest = inverse * polynomial(inverse * inverse, _STIRLING_SERIES) + (math.log(math.tau) - 1) / 2
    return where(is_large, (a - 0.5) * (logarithm - 1) + rest, small)


def _flattened_bessel(t: Decimal, order: int) -> Decimal:
    """√x exp(-x) I(x), which is nearly constant from 8 up, where t is 16 / x - 1."""
    x, total = 16 / (1 + t), Decimal(1)
    for k in range(int(x) + 50, 0, -1):
        total = 1 + total * x * x / (4 * k * (k + order))
    return x.sqrt() * (-x).exp() * (x / 2) ** order * total


def _scaled_bessel(a: Lanes, order: int) -> Lanes:
    series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(22)]
    small = exp(-a) * polynomial(0.25 * a * a, series) * (0.5 * a if order else 1)
    large = polynomial(16 / a - 1, _interpolated(_flattened_bessel, 26, order)) / sqrt(a)
    return where(a > 8, large, small)


@in_double
def i0e(x: Lanes) -> Lanes:
    return _scaled_bessel(abs(x), 0)


@in_double
def i1e(x: Lanes) -> Lanes:
    return _scaled_bessel(abs(x), 1) * where(x < 0, -1, 1)
