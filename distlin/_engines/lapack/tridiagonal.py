"""Gaussian elimination on tridiagonal systems."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import tridiagonal_noise
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OK, OVERFLOW, SINGULAR
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import (
    epsilon,
    exponent_of,
    larger,
    like,
    mul,
    power_of_two,
    quotient,
    real_like,
    size_of,
    times,
)
from distlin._engines.lapack.systems import Rows, solve_systems


class Bands(NamedTuple):
    """The factors. Step k may exchange rows k and k + 1, then subtracts a multiple of row k."""

    multipliers: Pointer
    diagonal: Pointer
    first: Pointer  # U's first superdiagonal
    second: Pointer
    exchanged: Pointer
    pivot: bool
    noise: float


def solve_tridiagonal(inputs: Arrays, outputs: Arrays, status: Array, pivot: bool) -> None:
    n, dtype = inputs[1].shape[-1], inputs[1].dtype
    multipliers, diagonal, first, second = (scratch(n, dtype) for _ in range(4))
    exchanged, noise = scratch(n, np.uint8), float(tridiagonal_noise(n))
    bands = Bands(multipliers, diagonal, first, second, exchanged, bool(pivot), noise)
    solve_systems([_factor, _solve], inputs, outputs[0], status, bands)


@routine
def _load(sub: Pointer, diag: Pointer, sup: Pointer, rows: Rows, bands: Bands) -> bool:
    """Row i, scaled, goes to `multipliers[i]`, `diagonal[i]` and `first[i]`."""
    zero = like(diag, 0)
    for i in range(rows.n):
        left = sub[i - 1] if i else zero
        right = sup[i] if i + 1 < rows.n else zero
        largest = larger(larger(larger(0.0, left), diag[i]), right)
        if not math.isfinite(largest):
            return False
        factor = rows.scales[i] = power_of_two(diag, -exponent_of(largest))
        bands.multipliers[i] = times(left, factor)
        bands.diagonal[i] = times(diag[i], factor)
        bands.first[i] = times(right, factor)
    return True


@routine
def _factor(sub: Pointer, diag: Pointer, sup: Pointer, rows: Rows, bands: Bands) -> int:
    if not _load(sub, diag, sup, rows, bands):
        return NON_FINITE_INPUT
    multipliers, diagonal, first, second, exchanged, may_exchange, noise = bands
    tolerance = real_like(diag, noise * epsilon(diag))
    # The sizes of what has been subtracted from diagonal[k] and first[k]: terms of |L||U|.
    taken = taken_next = real_like(diag, 0)
    for k in range(rows.n):
        head, tail, is_last = diagonal[k], first[k], k + 1 == rows.n
        below = like(diag, 0) if is_last else multipliers[k + 1]
        exchanged[k] = may_exchange and size_of(below) > size_of(head)
        if exchanged[k]:
            factor = quotient(head, below)
            middle, right = diagonal[k + 1], first[k + 1]
            diagonal[k], first[k], second[k] = below, middle, right
            update, fill = mul(factor, middle), mul(factor, right)
            diagonal[k + 1], first[k + 1] = tail - update, -fill
            taken, taken_next = taken_next + size_of(update), size_of(fill)
        else:
            if not math.isfinite(size_of(head)):
                return OVERFLOW
            if size_of(head) <= tolerance * (taken + size_of(head)):
                return SINGULAR
            if is_last:
                break
            factor = quotient(below, head)
            second[k] = 0
            diagonal[k + 1] -= mul(factor, tail)
            taken, taken_next = size_of(mul(factor, tail)), real_like(diag, 0)
        multipliers[k] = factor
    return OK


@routine
def _solve(rows: Rows, bands: Bands, panel: Pointer, width: int) -> None:
    n = rows.n
    for k in range(n - 1):
        row, below, factor = (
            skip(panel, k * width),
            skip(panel, (k + 1) * width),
            bands.multipliers[k],
        )
        exchanged = bands.exchanged[k]
        for j in range(width):
            kept, reduced = (below[j], row[j]) if exchanged else (row[j], below[j])
            row[j], below[j] = kept, reduced - mul(factor, kept)
    for k in range(n - 1, -1, -1):
        row, pivot = skip(panel, k * width), bands.diagonal[k]
        first, second = bands.first[k], bands.second[k]
        has_first, has_second = k + 1 < n, k + 2 < n and bands.exchanged[k] != 0
        for j in range(width):
            value = row[j]
            if has_second:
                value -= mul(second, row[2 * width + j])
            if has_first:
                value -= mul(first, row[width + j])
            row[j] = quotient(value, pivot)
