"""Exponentials, logarithms and powers on all lanes at once, within a few ulp.

LLVM would call the C library for one lane at a time. Each function here reduces its argument to a
short range, and sums a Taylor series there. All work in double precision, whatever the dtype.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction
from functools import wraps

import numpy as np

from distlin._engines.lanes.language.control import Loop
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    copysign,
    floor,
    fma,
    lanes,
    maximum,
    minimum,
    narrowed,
    rounded,
    sqrt,
    where,
    widened,
)
from distlin._engines.lanes.language.powers import frexp, times_two_to, times_two_to_by_halves
from distlin._engines.lanes.language.writer import limits, using

Pair = tuple[Lanes, Lanes]  # high + low, which holds a number to twice the precision

INF, NAN = math.inf, math.nan
_LN2, _LN10 = (Fraction(Context(prec=50).ln(base)) for base in (2, 10))
_EXP_SERIES = [1 / math.factorial(k) for k in range(2, 14)]
_ATANH_SERIES = [2 / k for k in range(3, 27, 2)]


def in_double(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Computes in float64, and rounds once to the current dtype."""

    @wraps(function)
    def converting(*arguments: Lanes) -> Lanes:
        with using(dtype=np.dtype(np.float64)):
            result = function(*map(widened, arguments))
        return narrowed(result)

    return converting


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The constant comes first. Even and odd powers are summed apart, which halves the latency."""
    square = rounded(x * x)

    def horner(terms: Sequence[float]) -> Lanes:
        total = lanes(terms[-1])
        for term in reversed(terms[:-1]):
            total = total * square + term
        return total

    return horner(coefficients[1::2]) * x + horner(coefficients[::2])


def nearest_integer(x: Lanes) -> Lanes:
    """For |x| < 2**51. Adding 1.5 · 2**52 leaves no bits for a fraction, and so rounds x."""
    return rounded(x + 1.5 * 2.0**52) - 1.5 * 2.0**52


def sum_of_floats(constant: Fraction, count: int, bits: int = 33) -> list[float]:
    """Floats that add up to the constant, from the largest down.

    All but the last have only `bits` binary digits, which makes small multiples of them exact.
    """
    found = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
        found.append(float(round(constant / unit) * unit))
        constant -= Fraction(found[-1])
    return [*found, float(constant)]


def reduced_exp(x: Lanes, low: Lanes | None = None) -> tuple[Lanes, Callable[[Lanes], Lanes]]:
    """Finds exp(x + low) as 2**k (1 + p). Gives p, and a function that multiplies by 2**k."""
    x = minimum(lanes(750), maximum(lanes(-750), x))  # With x second, NaN passes through.
    k = nearest_integer(x * float(1 / _LN2))
    ln2_high, ln2_low = sum_of_floats(_LN2, 2)
    r = (x - k * ln2_high) - (k * ln2_low if low is None else k * ln2_low - low)
    return r * r * polynomial(r, _EXP_SERIES) + r, times_two_to_by_halves(k)


@in_double
def exp(x: Lanes) -> Lanes:
    p, scale = reduced_exp(x)
    return scale(1 + p)


@in_double
def expm1(x: Lanes) -> Lanes:
    p, scale = reduced_exp(x)
    # For a large x, 2**k alone may overflow where the result does not.
    return copysign(where(x > 40, scale(1 + p), scale(p) + (scale(lanes(1)) - 1)), x)


def _with_special_values_of_log(x: Lanes, usual: Lanes) -> Lanes:
    return where((x > 0) & (x < INF), usual, where(x == 0, -INF, where(x > 0, INF, NAN)))


@in_double
def log(x: Lanes) -> Lanes:
    """With x = m 2**e, it is e log 2 + 2 atanh(s), where s = (m - 1) / (m + 1)."""
    m, e = frexp(x)
    f = m - 1
    s = f / (2 + f)
    z = rounded(s * s)
    ln2_high, ln2_low = sum_of_floats(_LN2, 2)
    correction = s * (f - z * polynomial(z, _ATANH_SERIES[:10])) - e * ln2_low
    return _with_special_values_of_log(x, e * ln2_high + (f - correction))


@in_double
def log1p(x: Lanes) -> Lanes:
    u = 1 + x
    correction = where((u > 0) & (u < INF), (x - (u - 1)) / u, 0)
    return where(x == 0, x, log(u) + correction)


def _exact_sum(larger: Lanes, smaller: Lanes) -> Pair:
    """The rounded sum, and its rounding error."""
    larger, smaller = rounded(larger), rounded(smaller)
    total = larger + smaller
    return total, (larger - total) + smaller


def _pair_product(a: Pair, b: Pair) -> Pair:
    high = rounded(a[0] * b[0])
    return high, a[0] * b[1] + (a[1] * b[0] + fma(a[0], b[0], -high))


def _pair(constant: Fraction) -> Pair:
    high, low = sum_of_floats(constant, 2, bits=53)
    return lanes(high), lanes(low)


def _precise_log(x: Lanes) -> Pair:
    """For positive and finite x. It has about 65 bits, as `power` magnifies its error 700-fold."""
    m, e = frexp(x)
    f, d = m - 1, m + 1
    s_high = f / d
    s = s_high, (fma(-s_high, d, f) - s_high * (m - (d - 1))) / d
    z = _pair_product(s, s)
    cube = _pair_product(z, s)
    second = _pair_product(cube, _pair(Fraction(2, 3)))
    ln2_high, ln2_low = sum_of_floats(_LN2, 2)
    series, series_low = _exact_sum(2 * s[0], second[0])
    high, low = _exact_sum(e * ln2_high, series)
    rest = cube[0] * z[0] * polynomial(z[0], _ATANH_SERIES[1:])
    return _exact_sum(high, rest + (e * ln2_low + (low + series_low + (2 * s[1] + second[1]))))


def _log_to_base(x: Lanes, ln_base: Fraction) -> Lanes:
    """Precise enough for a power of the base to give a whole number."""
    high, low = _pair_product(_precise_log(x), _pair(1 / ln_base))
    return _with_special_values_of_log(x, high + low)


@in_double
def log2(x: Lanes) -> Lanes:
    return _log_to_base(x, _LN2)


@in_double
def log10(x: Lanes) -> Lanes:
    return _log_to_base(x, _LN10)


def is_negative(x: Lanes) -> Mask:
    """Whether the sign bit is set, as it is in -0.0."""
    return copysign(1, x) < 0


@in_double
def power(x: Lanes, y: Lanes) -> Lanes:
    """With the special cases of C's `pow`."""
    size = abs(x)
    high, low = _precise_log(size)
    high, low = _pair_product((_with_special_values_of_log(size, high), low), (y, lanes(0)))
    p, scale = reduced_exp(high, where(abs(high) < 750, low, 0))
    result = where((size == 1) & ~y.is_nan(), 1, scale(1 + p))
    is_whole = floor(y) == y
    is_odd = is_whole & (floor(0.5 * y) < 0.5 * y)
    result = where(is_odd & is_negative(x), -result, result)
    result = where((x < 0) & (size < INF) & ~is_whole, NAN, result)
    return where((y == 0) | (x == 1), 1, result)


@in_double
def logaddexp(x: Lanes, y: Lanes) -> Lanes:
    return maximum(x, y) + log1p(exp(-_distance(x, y)))


@in_double
def logaddexp2(x: Lanes, y: Lanes) -> Lanes:
    return maximum(x, y) + log1p(power(lanes(2), -_distance(x, y))) / float(_LN2)


def _distance(x: Lanes, y: Lanes) -> Lanes:
    """The distance between them, which is 0 and not NaN for equal infinities."""
    return where(x == y, 0, abs(x - y))


@in_double
def ldexp(x: Lanes, exponent: Lanes) -> Lanes:
    """It scales in two steps, of which only the last can underflow. So it rounds only once."""
    fraction, own = frexp(abs(x))
    last = minimum(maximum(own + exponent, -1000), 1000)
    size = times_two_to(last)(times_two_to(own + exponent - last)(fraction))
    return where((abs(x) > 0) & (abs(x) < INF), copysign(size, x), x)


@in_double
def cbrt(x: Lanes) -> Lanes:
    size = abs(x)
    guess = rounded(exp(log(size) * (1 / 3)))
    root = guess - (guess - size / (guess * guess)) * (1 / 3)  # one step of Newton's method
    return where((size > 0) & (size < INF), copysign(root, x), x)


def fmod(a: Lanes, b: Lanes) -> Lanes:
    """C's exact remainder, by long division. Each step finds nearly a float's worth of bits."""
    left, divisor, digits = Variable(abs(a)), abs(b), limits().nmant - 2
    is_defined = (left < INF) & (divisor > 0)
    steps = Loop(0, limits().maxexp)
    for _ in steps:
        active = is_defined & (left >= divisor)
        steps.continue_while(active.any())
        multiple = times_two_to(maximum(frexp(left)[1] - frexp(divisor)[1] - digits, 0))(divisor)
        # The rounded quotient is one too large at worst.
        rest = fma(-floor(left / multiple), multiple, left)
        left.set(where(active, where(rest < 0, rest + rounded(multiple), rest), left))
    return where(is_defined, copysign(left, a), NAN)


@in_double
def tanh(x: Lanes) -> Lanes:
    t = expm1(2 * minimum(lanes(20), abs(x)))
    return copysign(t / (t + 2), x)


@in_double
def sinh(x: Lanes) -> Lanes:
    p, scale = reduced_exp(abs(x))
    t = scale(p) + (scale(lanes(1)) - 1)
    return copysign(where(abs(x) > 40, scale(0.5 + 0.5 * p), 0.5 * (t + t / (t + 1))), x)


@in_double
def cosh(x: Lanes) -> Lanes:
    p, scale = reduced_exp(abs(x))
    half = rounded(scale(0.5 + 0.5 * p))
    return half + 0.25 / half


@in_double
def arctanh(x: Lanes) -> Lanes:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


@in_double
def arcsinh(x: Lanes) -> Lanes:
    a = abs(x)
    is_huge = a > 2.0**30
    argument = where(is_huge, a - 1, a + a * a / (1 + sqrt(1 + a * a)))
    return copysign(log1p(argument) + where(is_huge, float(_LN2), 0), x)


@in_double
def arccosh(x: Lanes) -> Lanes:
    return arcsinh(sqrt(x - 1) * sqrt(x + 1))
