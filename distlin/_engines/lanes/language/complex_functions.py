"""Elementary functions of complex numbers, with NumPy's branch cuts, built from the real ones.

For finite arguments each is within a few ulp of the size of its result.
"""

import math
from collections.abc import Callable

from distlin._engines.lanes.language import elementary, numbers, trigonometry
from distlin._engines.lanes.language.complexes import Complex, hypot, snapshot, square
from distlin._engines.lanes.language.elementary import INF, NAN
from distlin._engines.lanes.language.numbers import Lanes, copysign, lanes, maximum, minimum, where
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse

Function = Callable[[Lanes], Lanes]


def divide(a: Lanes, b: Lanes) -> Lanes:
    """With NumPy's answers for a divisor that is zero or infinite."""
    size = b.peak()
    return where(size == INF, a * 0, where(b == 0, a / size, a / b))


def sign(z: Lanes) -> Lanes:
    z = snapshot(z * inverse(binade(z.peak())))
    return where(z == 0, 0, z / numbers.sqrt(square(z)))


def sqrt(z: Lanes) -> Lanes:
    # These scales keep the sum below from overflowing, or from losing digits as a subnormal.
    root = where(z.peak() < 1, 2.0**30, 0.5)
    scaled = snapshot(z * (root * root))
    larger = numbers.sqrt(0.5 * (abs(scaled.real) + abs(scaled))) / root
    smaller = where(larger == 0, 0, 0.5 * (abs(z.imag) / larger))
    smaller, is_left = where(abs(z.imag) == INF, INF, smaller), z.real < 0
    return Complex(
        where(is_left, smaller, larger), copysign(where(is_left, larger, smaller), z.imag)
    )


def _times(size: Lanes, factor: Lanes) -> Lanes:
    """A product in which an exact zero beats a size that has overflowed."""
    return where(factor == 0, factor * copysign(1, size), size * factor)


def exp(z: Lanes) -> Lanes:
    half = elementary.exp(0.5 * z.real)  # The whole may overflow where a part of the result fits.
    turn = trigonometry.cos(z.imag), trigonometry.sin(z.imag)
    return Complex(*(_times(half, _times(half, part)) for part in turn))


def expm1(z: Lanes) -> Lanes:
    versine = 2 * square(trigonometry.sin(0.5 * z.imag))
    return Complex(elementary.expm1(z.real) * trigonometry.cos(z.imag) - versine, exp(z).imag)


def log(z: Lanes) -> Lanes:
    size = binade(z.peak())
    far = elementary.log(hypot(*(z * inverse(size)).parts)) + exponent_of(size) * math.log(2)
    long, short = z.peak(), minimum(abs(z.real), abs(z.imag))
    near = 0.5 * elementary.log1p((long - 1) * (long + 1) + short * short)
    return Complex(
        where((long > 0.5) & (long < 2), near, far), trigonometry.arctan2(z.imag, z.real)
    )


def log1p(z: Lanes) -> Lanes:
    usual = log(1 + z)
    near = 0.5 * elementary.log1p(z.real * (2 + z.real) + z.imag * z.imag)
    return Complex(where(z.peak() < 0.5, near, usual.real), usual.imag)


def power(z: Lanes, w: Lanes) -> Lanes:
    of_zero = where(w.real > 0, 0, Complex(NAN, NAN))
    return where(w == 0, 1, where(z == 0, of_zero, exp(snapshot(w * log(z)))))


def sinh(z: Lanes) -> Lanes:
    x, y = z.parts
    return Complex(
        _times(elementary.sinh(x), trigonometry.cos(y)),
        _times(elementary.cosh(x), trigonometry.sin(y)),
    )


def cosh(z: Lanes) -> Lanes:
    x, y = z.parts
    return Complex(
        _times(elementary.cosh(x), trigonometry.cos(y)),
        _times(elementary.sinh(x), trigonometry.sin(y)),
    )


def tanh(z: Lanes) -> Lanes:
    """Kahan's form. Past 20 the result is ±1 to the last digit."""
    s = elementary.sinh(minimum(lanes(20), maximum(lanes(-20), z.real)))
    t = trigonometry.tan(z.imag)
    share = 1 / (1 + t * t)
    return Complex(s * numbers.sqrt(1 + s * s), t * share) / (share + s * s)


def arctanh(z: Lanes) -> Lanes:
    return 0.5 * (log1p(z) - log1p(-z))


def arcsin(z: Lanes) -> Lanes:
    """Kahan's form, as is that of `arccos`."""
    a, b = sqrt(1 - z), sqrt(1 + z)
    return Complex(
        trigonometry.arctan2(z.real, (a * b).real), elementary.arcsinh((a.conj() * b).imag)
    )


def arccos(z: Lanes) -> Lanes:
    a, b = sqrt(1 - z), sqrt(1 + z)
    return Complex(
        2 * trigonometry.arctan2(a.real, b.real), elementary.arcsinh((b.conj() * a).imag)
    )


def _turned(function: Function) -> Function:
    """f(iz) / i, which takes an odd hyperbolic function to its circular one."""

    def turned(z: Lanes) -> Lanes:
        result = function(Complex(-z.imag, z.real))
        return Complex(result.imag, -result.real)

    return turned


def cos(z: Lanes) -> Lanes:
    return cosh(Complex(-z.imag, z.real))


sin, tan, arctan, arcsinh = map(_turned, (sinh, tanh, arctanh, arcsin))
