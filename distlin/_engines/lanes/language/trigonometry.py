"""Circular functions and their inverses on all lanes at once, in the manner of `elementary`."""

import math
from fractions import Fraction

from distlin._engines.lanes.language.control import when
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
    intrinsic,
    lanes,
    rounded,
    sqrt,
    where,
)

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
# Up to here, a count of quarter turns times a short piece of π/2 is exact.
_LARGEST_REDUCED = 2.0**20
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]
_ARCTAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(1, 21)]


def _sine_and_cosine(x: Lanes) -> tuple[Lanes, Lanes]:
    quarters = nearest_integer(x * float(2 / _PI))
    r = x
    for piece in pieces(_PI / 2, 4):
        r = r - quarters * piece
    z = rounded(r * r)
    s, c = r * z * polynomial(z, _SINE_SERIES) + r, z * polynomial(z, _COSINE_SERIES) + 1
    turn = quarters - 4 * nearest_integer(0.25 * quarters)  # from -2 to 2
    is_odd, is_half = abs(turn) == 1, abs(turn) == 2
    sine = Variable(where(x == 0, x, where(is_odd, turn * c, where(is_half, -s, s))))
    cosine = Variable(where(is_odd, -turn * s, where(is_half, -c, c)))
    is_huge = abs(x) > _LARGEST_REDUCED
    with when(is_huge.any()):  # This is rare, and the C library knows π to enough places.
        sine.set(where(is_huge, intrinsic("sin", x), sine))
        cosine.set(where(is_huge, intrinsic("cos", x), cosine))
    return sine.get(), cosine.get()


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
    high, low = pieces(_PI / 4, 2, bits=50)
    return copysign(eighths * high + (eighths * low + angle), y)


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, lanes(1))


@in_double
def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@in_double
def arccos(x: Lanes) -> Lanes:
    return arctan2(sqrt((1 - x) * (1 + x)), x)
