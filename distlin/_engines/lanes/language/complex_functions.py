"""Elementary functions of complex numbers, built from the real ones.

For finite arguments the error is a few ulp of the result's modulus. The branch cuts, and the
values where a part is infinite or NaN, are NumPy's, which are mostly those of C99's Annex G.
"""

import math
from collections.abc import Callable

from distlin._engines.lanes.language import elementary, numbers, trigonometry
from distlin._engines.lanes.language.complexes import Complex, hypot, snapshot, square, variable
from distlin._engines.lanes.language.control import Loop, when
from distlin._engines.lanes.language.elementary import INF, NAN
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    copysign,
    floor,
    lanes,
    maximum,
    minimum,
    rounded,
    where,
)
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse
from distlin._engines.lanes.language.writer import limits

Function = Callable[[Lanes], Lanes]

# NumPy multiplies out a whole power below this, so that (-2 + 0j) ** 3 stays real.
_LEAST_BY_LOGARITHM = 100


def is_infinite(z: Lanes) -> Mask:
    return (abs(z.real) == INF) | (abs(z.imag) == INF)


def _is_huge(z: Lanes) -> Mask:
    """Whether it is so large that adding 1 changes nothing."""
    return is_infinite(z) | (z.peak() > 1 / float(limits().eps))


def _where_rare(is_rare: Mask, rare: Callable[[], Lanes], usual: Lanes) -> Lanes:
    """`where(is_rare, rare(), usual)`, which costs little while no lane is rare."""
    result = variable(usual)
    with when(is_rare.any()):
        result.set(where(is_rare, rare(), result))
    return result.get()


def multiply(a: Lanes, b: Lanes) -> Lanes:
    """It rounds as NumPy does: in each part, only the second product is rounded on its own."""
    real = a.real * b.real - rounded(a.imag * b.imag)
    return Complex(real, a.real * b.imag + rounded(a.imag * b.real))


def _smith(b: Lanes) -> tuple[Mask, Lanes, Lanes]:
    """For Smith's division: whether |real| >= |imag|, smaller / larger part, and |b|² / larger."""
    is_mostly_real = abs(b.real) >= abs(b.imag)
    long, short = where(is_mostly_real, b.real, b.imag), where(is_mostly_real, b.imag, b.real)
    ratio = short / long
    return is_mostly_real, ratio, long + rounded(short * ratio)


def divide(a: Lanes, b: Lanes) -> Lanes:
    """By Smith's method, as in NumPy."""
    is_mostly_real, ratio, size = _smith(b)
    x, y = snapshot(a * ratio).parts
    top = where(is_mostly_real, Complex(a.real + y, a.imag - x), Complex(x + a.imag, y - a.real))
    return where(b == 0, a * INF, top * (1 / size))


def reciprocal(z: Lanes) -> Lanes:
    is_mostly_real, ratio, size = _smith(z)
    return where(is_mostly_real, Complex(1, -ratio), Complex(ratio, -1)) / size


def sign(z: Lanes) -> Lanes:
    scaled = snapshot(z * inverse(binade(z.peak())))
    real_is_inf, imag_is_inf = abs(z.real) == INF, abs(z.imag) == INF
    axis = where(real_is_inf, Complex(copysign(1, z.real), 0), Complex(0, copysign(1, z.imag)))
    usual = where(z == 0, 0, scaled / numbers.sqrt(square(scaled)))
    has_no_angle = real_is_inf & imag_is_inf
    return where(has_no_angle, Complex(NAN, NAN), where(real_is_inf | imag_is_inf, axis, usual))


def sqrt(z: Lanes) -> Lanes:
    # These scales keep the sum below from overflowing, or from losing digits as a subnormal.
    root, is_left = where(z.peak() < 1, 2.0**30, 0.5), z.real < 0
    scaled = snapshot(z * (root * root))
    larger = numbers.sqrt(0.5 * (abs(scaled.real) + abs(scaled))) / root
    smaller = where(larger == 0, 0, 0.5 * (abs(z.imag) / larger))
    larger, smaller = (where(abs(z.imag) == INF, INF, part) for part in (larger, smaller))
    return Complex(
        where(is_left, smaller, larger), copysign(where(is_left, larger, smaller), z.imag)
    )


def _zero_safe_product(size: Lanes, factor: Lanes) -> Lanes:
    """A product that is zero if either number is, even where the other is NaN or inf."""
    is_zero = (size == 0) | (factor == 0)
    return where(is_zero, copysign(0, size) * copysign(1, factor), size * factor)


def _turned_by(angle: Lanes, along: Lanes, across: Lanes, more: Lanes) -> Lanes:
    """(along cos(angle) + i across sin(angle)) · more.

    A huge factor comes split between `more` and the others, so that only a huge result overflows.
    """
    real = _zero_safe_product(along, trigonometry.cos(angle))
    imag = _zero_safe_product(across, trigonometry.sin(angle))
    return Complex(_zero_safe_product(real, more), _zero_safe_product(imag, more))


def exp(z: Lanes) -> Lanes:
    half = elementary.exp(0.5 * z.real)
    # An imaginary part of inf or NaN gives no angle. The result is NaN unless its size is 0 or inf.
    ends = where(z.real > 0, Complex(INF, NAN), Complex(0, copysign(0, z.imag)))
    unknown = where(abs(z.real) == INF, ends, Complex(NAN, NAN))
    return where(abs(z.imag) < INF, _turned_by(z.imag, half, half, half), unknown)


def exp2(z: Lanes) -> Lanes:
    return exp(snapshot(z * math.log(2)))


def expm1(z: Lanes) -> Lanes:
    versine = 2 * square(trigonometry.sin(0.5 * z.imag))
    real = elementary.expm1(z.real) * trigonometry.cos(z.imag) - versine
    return Complex(real, elementary.exp(z.real) * trigonometry.sin(z.imag))


def _log_of_size(z: Lanes) -> Lanes:
    size = where(z.is_nan(), 1, binade(z.peak()))
    return elementary.log(hypot(*(z * inverse(size)).parts)) + exponent_of(size) * math.log(2)


def log(z: Lanes) -> Lanes:
    long, short = z.peak(), minimum(abs(z.real), abs(z.imag))
    near = 0.5 * elementary.log1p((long - 1) * (long + 1) + short * short)
    is_near = (long > 0.5) & (long < 2) & ~z.is_nan()
    return Complex(where(is_near, near, _log_of_size(z)), trigonometry.arctan2(z.imag, z.real))


def log1p(z: Lanes) -> Lanes:
    usual = log(1 + z)
    near = 0.5 * elementary.log1p(z.real * (2 + z.real) + z.imag * z.imag)
    return Complex(where(z.peak() < 0.5, near, usual.real), usual.imag)


def power(z: Lanes, w: Lanes) -> Lanes:
    is_whole = (w.imag == 0) & (floor(w.real) == w.real) & (abs(w.real) < _LEAST_BY_LOGARITHM)
    result = _where_rare(~is_whole, lambda: exp(_product_as_in_c(w, log(z))), Complex(0, 0))
    result = _where_rare(is_whole, lambda: _whole_power(z, w.real), result)
    return where(w == 0, 1, where(z == 0, where(w.real > 0, 0, Complex(NAN, NAN)), result))


def _product_as_in_c(a: Lanes, b: Lanes) -> Lanes:
    """As in C, an infinite factor gives an infinite product where the formula gives only NaN."""

    def direction(z: Lanes) -> Lanes:
        units = Complex(*(copysign(where(abs(x) == INF, 1, 0), x) for x in z.parts))
        known = Complex(*(where(x.is_nan(), copysign(0, x), x) for x in z.parts))
        return where(is_infinite(z), units, known)

    usual = snapshot(a * b)
    is_lost = usual.real.is_nan() & usual.imag.is_nan() & (is_infinite(a) | is_infinite(b))
    return where(is_lost, direction(a) * direction(b) * INF, usual)


def _whole_power(z: Lanes, n: Lanes) -> Lanes:
    product, factor, left = variable(Complex(1, 0)), variable(z), Variable(abs(n))
    for _ in Loop(0, _LEAST_BY_LOGARITHM.bit_length()):
        half = floor(0.5 * left)
        product.set(where(left > 2 * half, product * factor, product))
        factor.set(factor * factor)
        left.set(half)
    small = where(n == 1, z, where(n == 2, z * z, z * (z * z)))
    return where(n < 0, divide(Complex(1, 0), product), where(n < 4, small, product))


def _hyperbolic(z: Lanes, is_odd: bool) -> Lanes:
    """sinh if odd, else cosh. Far from 0 they use exp(|x| / 2) twice, as exp(|x|) may overflow."""
    is_far, root = abs(z.real) > 40, elementary.exp(0.5 * abs(z.real))
    odd = where(is_far, copysign(0.5 * root, z.real), elementary.sinh(z.real))
    even = where(is_far, 0.5 * root, elementary.cosh(z.real))
    usual = _turned_by(z.imag, *((odd, even) if is_odd else (even, odd)), where(is_far, root, 1))
    return where((abs(z.real) == INF) & ~(abs(z.imag) < INF), Complex(INF, NAN), usual)


def sinh(z: Lanes) -> Lanes:
    return _hyperbolic(z, True)


def cosh(z: Lanes) -> Lanes:
    return _hyperbolic(z, False)


def tanh(z: Lanes) -> Lanes:
    """Kahan's form. Past 20 the result is ±1 to the last digit."""
    s = elementary.sinh(minimum(lanes(20), maximum(lanes(-20), z.real)))
    t = trigonometry.tan(z.imag)
    share = 1 / (1 + t * t)
    x, y = (Complex(s * numbers.sqrt(1 + s * s), t * share) / (share + s * s)).parts
    y = where(abs(z.real) > 20, 4 * t * share * elementary.exp(-2 * abs(z.real)), y)
    real_is_inf = abs(z.real) == INF
    x = where(real_is_inf, copysign(1, z.real), where(z.real == 0, z.real, x))
    return Complex(
        x, where(z.imag == 0, z.imag, where(real_is_inf & y.is_nan(), copysign(0, z.imag), y))
    )


def arctanh(z: Lanes) -> Lanes:
    """Worked out in the first quadrant, where no step cancels."""
    x, y = abs(z.real), abs(z.imag)
    size = hypot(1 - x, y)
    near = 0.5 * (elementary.log(hypot(1 + x, y)) - elementary.log(size))
    real = where(size < 0.5, near, 0.25 * elementary.log1p(4 * (x / size) / size))
    imag = 0.5 * trigonometry.arctan2(2 * y, (1 - x) * (1 + x) - y * y)
    is_huge = _is_huge(z)
    real = where(is_infinite(z) | (x == 0), 0, real)
    imag = where(is_huge & ~y.is_nan() & (~x.is_nan() | (y == INF)), math.pi / 2, imag)
    return Complex(copysign(real, z.real), copysign(imag, z.imag))


def _inverse_parts(z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The real parts of arcsin and arccos, and |imag|, which is the same for both.

    These are Kahan's forms, and for huge arguments their limits.
    """
    a, b = sqrt(Complex(1 - z.real, -z.imag)), sqrt(1 + z)
    is_huge = _is_huge(z)
    sine = trigonometry.arctan2(z.real, where(is_huge, abs(z.imag), (a * b).real))
    cosine = trigonometry.arctan2(
        where(is_huge, abs(z.imag), a.real), where(is_huge, z.real, b.real)
    )
    height = where(is_huge, _log_of_size(z) + math.log(2), elementary.arcsinh((a.conj() * b).imag))
    cosine = where(z.real == 0, math.pi / 2, where(is_huge, cosine, 2 * cosine))
    return where(z.real == 0, z.real, sine), cosine, abs(height)


def arcsin(z: Lanes) -> Lanes:
    angle, _, height = _inverse_parts(z)
    return Complex(angle, copysign(height, z.imag))


def arccos(z: Lanes) -> Lanes:
    _, angle, height = _inverse_parts(z)
    return Complex(angle, -copysign(height, z.imag))


def arccosh(z: Lanes) -> Lanes:
    _, angle, height = _inverse_parts(z)
    return Complex(height, copysign(angle, z.imag))


def _circular(function: Function) -> Function:
    """Makes sin of sinh, and so on, by swapping the parts of the argument and of the result."""

    def circular(z: Lanes) -> Lanes:
        result = function(Complex(z.imag, z.real))
        return Complex(result.imag, result.real)

    return circular


def cos(z: Lanes) -> Lanes:
    return cosh(Complex(-z.imag, z.real))


sin, tan, arctan, arcsinh = map(_circular, (sinh, tanh, arctanh, arcsin))
