"""Determinants: by cofactors where a cheap check shows that to be safe, and otherwise by LU."""

import math

from distlin._engines.lanes.algorithms.lu import factor
from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import loop, when
from distlin._engines.lanes.language.elementary import log
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    as_lanes,
    fma,
    lanes,
    rounded,
    where,
)
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, largest
from distlin._engines.lanes.language.writer import limits

# Complex cofactors may lose this factor of accuracy by cancelling. More is left to LU.
_MOST_CANCELLING = 32


def _minor(a: Tile, top: int, left: int, right: int) -> tuple[Lanes, Lanes]:
    """A 2x2 determinant, and a size that a sum of such must pass to be trusted."""
    p, q, r, s = a[top, left], a[top, right], a[top + 1, left], a[top + 1, right]
    floor = float(limits().tiny / limits().eps)  # Below this, underflow costs digits.
    if a.is_complex:
        terms = (p * s).taxicab() + (q * r).taxicab()
        return p * s - q * r, terms * (1 / _MOST_CANCELLING) + floor
    # Kahan's way is accurate however much cancels. Only noise goes to LU, which finds exact zeros.
    cross = rounded(q * r)
    minor = fma(p, s, -cross) - fma(q, r, -cross)
    return minor, abs(minor) * float(64 * limits().eps) + floor


def _by_cofactors(a: Tile) -> tuple[Lanes, Mask]:
    """The determinant of a 2x2 or 3x3 matrix, and where it is as good as that of LU."""
    if a.rows == 2:
        value, least = _minor(a, 0, 0, 1)
    else:
        value, least = a.zero, lanes(float(limits().tiny / limits().eps))
        for j in range(3):
            minor, bound = _minor(a, 1, (j + 1) % 3, (j + 2) % 3)
            value, least = value + a[0, j] * minor, least + a[0, j].taxicab() * bound
    return value, (value.taxicab() > least) & (value.taxicab() < math.inf)


def _determinant(a: Tile) -> tuple[Lanes, Lanes]:
    """The determinant as a fraction near 1 and a power of two, neither of which can overflow."""
    n = a.rows
    exponent = Variable(0)
    # Rows are scaled up to the square root of the largest float, so tiny columns do not underflow.
    middle = limits().maxexp // 2
    for i in loop(0, n):
        size = binade(largest(0, n, lambda j: a[i, j]) * 2.0**-middle)
        exponent += exponent_of(size)
        scale = inverse(size)
        for j in loop(0, n):
            a[i, j] *= scale
    return product_of_pivots(a, factor(a), exponent)


def product_of_pivots(a: Tile, pivots: Tile, exponent: Variable) -> tuple[Lanes, Lanes]:
    """The same, from LU factors whose rows were divided by 2**exponent in all."""
    n, fraction = a.rows, variable(1 + a.zero)
    for k in loop(0, n):
        size = binade(a[k, k].peak())
        fraction *= where(pivots[k] == as_lanes(k), a[k, k], -a[k, k]) * inverse(size)
        exponent += exponent_of(size)
        if not isinstance(n, int) or n > 4:  # A long product could drift out of range.
            size = binade(fraction.peak())
            fraction *= inverse(size)
            exponent += exponent_of(size)
    return fraction - a.zero, exponent.get()


def det(a: Tile) -> Lanes:
    """The input comes unchecked, since NaN or inf in it makes the cofactors unsafe."""
    if a.rows not in (2, 3):
        return _by_lu(a)
    value, is_safe = _by_cofactors(a)
    result = variable(value)
    with when((~is_safe).any()):
        result.set(where(is_safe, result, _by_lu(a)))
    return result.get()


def _by_lu(a: Tile) -> Lanes:
    for key in a.entries():
        require_finite(a[key])
    return as_number(*_determinant(a))


def as_number(fraction: Lanes, exponent: Lanes) -> Lanes:
    result = times_two_to(exponent)(fraction)
    require_fits(result)
    return result


def slogdet(a: Tile) -> tuple[Lanes, Lanes]:
    return as_logarithm(*_determinant(a))


def as_logarithm(fraction: Lanes, exponent: Lanes) -> tuple[Lanes, Lanes]:
    require_fits(fraction)
    # Centring the fraction on 1 keeps the logarithm accurate for a determinant near 1.
    modulus = abs(fraction)
    size = binade(modulus * math.sqrt(2))
    logarithm = log(modulus * inverse(size)) + (exponent + exponent_of(size)) * math.log(2)
    return where(fraction == 0, 0, fraction / modulus), logarithm
