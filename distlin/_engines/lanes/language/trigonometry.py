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
    polynomial,
    sum_of_floats,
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
# The bits of 2/π, 52 to a float. The first 1,024 only count the whole turns in the largest angle,
# and 120 more give what is left over accurately.
_DIGITS = 52
_TWO_OVER_PI = np.array(
    [int(2 / PI * 2 ** (_DIGITS * k)) % 2**_DIGITS / 2**_DIGITS for k in range(1, 24)]
)
# Up to this angle, the multiples of the leading parts of π/2 that `_reduced` subtracts are exact.
_LARGEST_ORDINARY_ANGLE = 2.0**20
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]
_ARCTAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(1, 21)]


def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """q and r with x = q π/2 + r and |r| <= π/4. For a huge x, q is right only modulo 4."""
    quarters = Variable(nearest_integer(x * float(2 / PI)))
    r = Variable(x)
    for piece in sum_of_floats(PI / 2, 4):
        r -= quarters * piece
    is_huge = abs(x) > _LARGEST_ORDINARY_ANGLE
    with when(is_huge.any()):
        for variable, value in zip((quarters, r), _reduced_from_any_size(x), strict=True):
            variable.set(where(is_huge, value, variable))
    return quarters.get(), r.get()


def _reduced_from_any_size(x: Lanes) -> tuple[Lanes, Lanes]:
    """Multiplies x by 2/π, 52 bits at a time, and drops whole turns from each product.

    The products are added up in three parts: multiples of 2**-40, multiples of 2**-80, and the
    rest. The first two sums are then exact.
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
    quarter, quarter_low = sum_of_floats(PI / 2, 2, bits=53)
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
    # The series is slow above π/8. There it finds the angle's distance from π/4 instead.
    is_diagonal = (short > (math.sqrt(2) - 1) * long) | (short == INF)
    shrink = where(long > 1, 0.5, 1)  # so that the sum below cannot overflow
    t = where(is_diagonal, (short - long) * shrink, short) / where(
        is_diagonal, short * shrink + long * shrink, long
    )
    t = where(short == long, 0, t)  # also for 0/0 and inf/inf
    z = rounded(t * t)
    angle = t * z * polynomial(z, _ARCTAN_SERIES) + t
    # The result is a whole number of eighth turns, plus or minus that angle.
    eighths = where(is_diagonal, 1, 0)
    for mirrored, axis in ((is_steep, 2), (is_negative(x), 4)):
        eighths, angle = where(mirrored, axis - eighths, eighths), where(mirrored, -angle, angle)
    high, low = sum_of_floats(PI / 4, 2, bits=50)
    return copysign(eighths * high + (eighths * low + angle), y)


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, lanes(1))


@in_double
def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@in_double
def arccos(x: Lanes) -> Lanes:
    return arctan2(sqrt((1 - x) * (1 + x)), x)
