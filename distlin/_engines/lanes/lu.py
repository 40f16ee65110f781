"""LU with partial pivoting, and what rests on it."""

import math

from distlin._core.status import Status
from distlin._engines.contract import NOISE
from distlin._engines.lanes.control import as_lanes, backwards, blocks, loop
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.lanes import Lanes, Variable, copysign, log, where
from distlin._engines.lanes.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.program import current, limits
from distlin._engines.lanes.scaling import normalise_columns
from distlin._engines.lanes.tile import Tile, filled, largest, sums, total
from distlin._engines.lanes.triangular import invert_lower, scale_rows, substitute


def factor(a: Tile) -> Tile:
    """Overwrites a with L and U, and returns the row that each step exchanged with its own.

    This is Crout's order, in which each entry is a sum held in a register and is stored once.
    """
    n = a.rows
    pivots = Tile(n)
    for k in loop(0, n):
        for some in blocks(k, n):
            rest = sums(0, k, lambda j: [-a[j, k] * a[i, j] for i in some], [a[i, k] for i in some])
            for i, value in zip(some, rest, strict=True):
                a[i, k] = value
        pivots[k] = place_of_largest(k, n, lambda i: abs(a[i, k]))
        exchange_rows([a], k, pivots[k], n)
        # Dividing, unlike a reciprocal, makes equal rows cancel exactly and suits tiny pivots.
        divisor = where(a[k, k] == 0, 1, a[k, k])
        for some in blocks(k + 1, n):
            rest = sums(0, k, lambda i: [-a[k, i] * a[i, j] for j in some], [a[k, j] for j in some])
            for j, value in zip(some, rest, strict=True):
                a[k, j] = value
                a[j, k] /= divisor
    return pivots


def _permute(b: Tile, pivots: Tile) -> None:
    for k in loop(0, b.rows - 1):
        exchange_rows([b], k, pivots[k], b.rows)


def _factor_for_solving(group: Group, a: Tile) -> tuple[Tile, Tile]:
    """Scales the rows, factors, and flags pivots that are noise. Returns scales and pivots."""
    sizes = normalise_columns(a.T)
    pivots = factor(a)
    for k in loop(0, a.rows):
        size = abs(a[k, k])
        before_cancelling = total(0, k, lambda j: abs(a[k, j] * a[j, k]), size)
        group.fail(size <= NOISE * float(limits().eps) * before_cancelling, Status.SINGULAR)
    return filled(a.rows, 1, lambda i, _: inverse(sizes[i])), pivots


def lu(group: Group) -> None:
    a = group.read(0)
    order = filled(a.rows, 1, lambda i, _: as_lanes(i))
    _permute(order, factor(a))
    group.write(0, a)
    group.write(1, order, "int")


def solve(group: Group, *, adjoint: bool) -> None:
    a = group.read(0).T if adjoint else group.read(0)
    scales, pivots = _factor_for_solving(group, a)
    with group.each_right_hand_side():
        b = group.read(1)
        scale_rows(b, scales)
        _permute(b, pivots)
        substitute(a, b, lower=True, unit=True)
        substitute(a, b, lower=False)
        group.write(0, b)


def inv(group: Group, *, adjoint: bool) -> None:
    a = group.read(0).T if adjoint else group.read(0)
    scales, pivots = _factor_for_solving(group, a)
    x = invert_lower(a, unit=True)
    substitute(a, x, lower=False)
    for k in backwards(0, a.rows - 1):
        exchange_rows([x.T], k, pivots[k], a.rows)
    for i, j in x.entries():
        x[i, j] *= scales[j]
    group.write(0, x)


def _determinant(a: Tile) -> tuple[Lanes, Lanes]:
    """The determinant as a fraction near 1 and a power of two, neither of which can overflow."""
    n = a.rows
    fraction, exponent = Variable(1), Variable(0)
    # Rows are brought to the root of the largest float, so that tiny columns do not underflow.
    middle = limits().maxexp // 2
    for i in loop(0, n):
        size = binade(largest(0, n, lambda j: a[i, j]) * 2.0**-middle)
        exponent += exponent_of(size)
        scale = inverse(size)
        for j in loop(0, n):
            a[i, j] *= scale
    pivots = factor(a)
    for k in loop(0, n):
        size = binade(abs(a[k, k]))
        fraction *= where(pivots[k] == as_lanes(k), a[k, k], -a[k, k]) * inverse(size)
        exponent += exponent_of(size)
        if not current().unrolled:
            size = binade(abs(fraction))
            fraction *= inverse(size)
            exponent += exponent_of(size)
    return fraction + 0.0, exponent.get()


def det(group: Group) -> None:
    fraction, exponent = _determinant(group.read(0))
    group.write(0, times_two_to(exponent)(fraction))


def slogdet(group: Group) -> None:
    fraction, exponent = _determinant(group.read(0))
    group.require_fits(fraction)
    group.write(0, where(fraction == 0, 0, copysign(1, fraction)))
    # Centring the fraction on 1 keeps the logarithm accurate for a determinant near 1.
    size = binade(abs(fraction) * math.sqrt(2))
    logarithm = log(abs(fraction) * inverse(size)) + (exponent + exponent_of(size)) * math.log(2)
    group.write(1, logarithm, "any")
