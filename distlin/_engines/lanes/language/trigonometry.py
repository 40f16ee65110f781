"""Circular functions and their inverses on all lanes at once, in the manner of `elementary`."""

import math
from fractions import Fraction

import numpy as np

from distlin._engines.lanes.language.control import Loop, when
from distlin._engines.lanes.language.elementary import (
    INF,
    in_double,
    is_negative,
    nearest_integer,
    pieces,
    polynomial,
)
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    copysign,
    fma,
    intrinsic,
    lanes,
    rounded,
    sqrt,
    where,
)
from distlin._engines.lanes.language.tables import read_table
from distlin._engines.lanes.language.writer import current


def _pi(bits: int) -> Fraction:
    """By Machin's formula, to about this many bits."""

    def arccot(n: int) -> int:
        odd = range(1, bits // 2, 2)
        return sum((-1) ** (k // 2) * (1 << bits) // (k * n**k) for k in odd)

    return Fraction(16 * arccot(5) - 4 * arccot(239), 1 << bits)


PI = _pi(1280)
# The bits of 2/π, in groups. The largest float needs 1,024, and an exact remainder 120 more.
_DIGITS = 52
_TWO_OVER_PI = np.array(
    [int(2 / PI * 2 ** (_DIGITS * k)) % 2**_DIGITS / 2**_DIGITS for k in range(1, 24)]
)
# Up to here, the number of quarter turns times each of the first pieces of π/2 is exact.
_LARGEST_REDUCED = 2.0**20
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]
_ARCTAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(1, 21)]


def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """The nearest count of quarter turns, or one equal to it modulo 4, and the angle left over."""
    quarters = Variable(nearest_integer(x * float(2 / PI)))
    r = Variable(x)
    for piece in pieces(PI / 2, 4):
        r -= quarters * piece
    is_huge = abs(x) > _LARGEST_REDUCED
    with when(is_huge.any()):
        for variable, value in zip((quarters, r), _reduced_from_any_size(x), strict=True):
            variable.set(where(is_huge, value, variable))
    return quarters.get(), r.get()


def _reduced_from_any_size(x: Lanes) -> tuple[Lanes, Lanes]:
    """Multiplies x by 2/π, 52 bits at a time, and drops whole turns from each product.

    The sum is kept in three parts with 40 bits between them, so that the first two are exact.
    """
    shifted, (high, middle, low) = Variable(x), (Variable(0) for _ in range(3))
    for k in Loop(0, len(_TWO_OVER_PI)):
        digits = Lanes(current().splat(read_table(_TWO_OVER_PI, k)))
        product = rounded(shifted * digits)
        for term in (product, fma(shifted, digits, -product)):
            term = term - 4 * intrinsic("rint", 0.25 * term)
            for part, unit in ((high, 2.0**-40), (middle, 2.0**-80)):
                piece = nearest_integer(term * (1 / unit)) * unit
                part += piece
                term = term - piece
            low += term
        shifted *= 2.0**-_DIGITS
    quarters = nearest_integer(high.get())
    fraction = (high - quarters) + middle
    lost = (((high - quarters) - fraction) + middle) + low
    quarter, quarter_low = pieces(PI / 2, 2, bits=53)
    return quarters, fma(fraction, lanes(quarter), lost * quarter + fraction * quarter_low)


def _sine_and_cosine(x: Lanes) -> tuple[Lanes, Lanes]:
    quarters, r = _reduced(x)
    z = rounded(r * r)
    s, c = r * z * polynomial(z, _SINE_SERIES) + r, z * polynomial(z, _COSINE_SERIES) + 1
    turn = quarters - 4 * nearest_integer(0.25 * quarters)  # from -2 to 2
    is_odd, is_half = abs(turn) == 1, abs(turn) == 2
    sine = where(x == 0, x, where(is_odd, turn * c, where(is_half, -s, s)))
    return sine, where(is_odd, -turn * s, where(is_half, -c, c))


@in_double
def sin(x: Lanes) -> Lanes:
    return _sine_and_cosine(x)[0]


@in_double
def cos(x: Lanes) -> Lanes:
    return _sine_and_cosine(x)[1]


@in_double
def tan(x: Lanes) -> Lanes:
    sine, cosine = _sine_and_cosine(x)
    return sine / cosine


@in_double
def arctan2(y: Lanes, x: Lanes) -> Lanes:
    is_steep = abs(y) > abs(x)
    short, long = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    # Above tan(π/8), the series is summed for the angle from the diagonal.
    is_high = (short > (math.sqrt(2) - 1) * long) | (short == INF)
    shrink = where(long > 1, 0.5, 1)  # so that the sum below cannot overflow
    t = where(is_high, (short - long) * shrink, short) / where(
        is_high, short * shrink + long * shrink, long
    )
    t = where(short == long, 0, t)  # also for 0/0 and inf/inf
    z = rounded(t * t)
    angle = t * z * polynomial(z, _ARCTAN_SERIES) + t
    # The result is a whole number of eighth turns, plus or minus that angle.
    eighths = where(is_high, 1, 0)
    for mirrored, axis in ((is_steep, 2), (is_negative(x), 4)):
        eighths, angle = where(mirrored, axis - eighths, eighths), where(mirrored, -angle, angle)
    high, low = pieces(PI / 4, 2, bits=50)
    return copysign(eighths * high + (eighths * low + angle), y)


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, lanes(1))


@in_double
def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@in_double
def arccos(x: Lanes) -> Lanes:
    return arctan2(sqrt((1 - x) * (1 + x)), x)
