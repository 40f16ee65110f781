"""Determinants: by cofactors where a cheap check shows that to be safe, and otherwise by LU."""

import math

from distlin._engines.lanes.algorithms.closed_forms import Cofactors, or_else
from distlin._engines.lanes.algorithms.lu import factor
from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import loop
from distlin._engines.lanes.language.elementary import log
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, where
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, as_tiles, largest
from distlin._engines.lanes.language.writer import limits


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
    """A fraction and a power of two, from the factors of a matrix scaled by 2**-exponent in all."""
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


def det(a: Tile) -> Tile | Lanes:
    """The input comes unchecked, since NaN or inf in it makes the cofactors unsafe."""
    if a.rows not in (2, 3, 4):
        return _by_lu(a)
    value, is_safe = Cofactors(a).determinant()
    or_else(is_safe, result := as_tiles(value), _by_lu, a)
    return result[0]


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
