"""LU with partial pivoting, and the determinants, inverses and solutions that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import NOISE
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import getrf
from distlin._engines.lapack.dense import (
    conjugate,
    copy,
    divide,
    peak,
    result_status,
    scale,
    set_identity,
    shift,
    subtract,
    transpose,
)
from distlin._engines.lapack.launching import (
    NON_FINITE_INPUT,
    OK,
    OVERFLOW,
    SINGULAR,
    for_each_matrix,
)
from distlin._engines.lapack.pivots import is_inherited_noise
from distlin._engines.lapack.pointers import Pointer, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import (
    epsilon,
    exponent_of,
    larger,
    like,
    mul,
    over,
    power_of_two,
    safe_minimum,
    size_of,
    squared,
    times,
)
from distlin._engines.lapack.substitution import (
    BY_COLUMNS,
    IS_LOWER,
    IS_UPPER,
    LOWER_PANEL,
    UNIT_DIAGONAL,
    substitute,
)
from distlin._engines.lapack.systems import Rows, rows_for, solve_systems

# Up to this side, plain loops beat the overheads of getrf.
_SMALL_SIDE = 16

_L = IS_LOWER | UNIT_DIAGONAL | BY_COLUMNS
_U = IS_UPPER | BY_COLUMNS


class Factors(NamedTuple):
    lu: Pointer  # by columns
    swaps: Pointer  # counted from 1, as LAPACK does
    adjoint: bool
    null_vectors: Pointer


def _factors_for(a: Array, adjoint: bool = False) -> Factors:
    n = a.shape[-1]
    lu, null_vectors = scratch(n * n, a.dtype), scratch(2 * n, a.dtype)
    return Factors(lu, scratch(n, np.int32), bool(adjoint), null_vectors)


def lu_plan(a: Array, adjoint: bool = False) -> tuple[Rows, Factors]:
    return rows_for(a, a.shape[-1]), _factors_for(a, adjoint)


def det(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_det, [*inputs, *outputs], status, *lu_plan(inputs[0]))


def slogdet(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_slogdet, [*inputs, *outputs], status, *lu_plan(inputs[0]))


def lu(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_lu, [*inputs, *outputs], status, *lu_plan(inputs[0]))


def inv(inputs: Arrays, outputs: Arrays, status: Array, adjoint: bool) -> None:
    (a,) = inputs
    panel = scratch(a.shape[-1] ** 2, a.dtype)
    for_each_matrix(_inv, [a, *outputs], status, *lu_plan(a, adjoint), panel)


def solve(inputs: Arrays, outputs: Arrays, status: Array, adjoint: bool) -> None:
    factors = _factors_for(inputs[0], adjoint)
    solve_systems([factor_regular, _solve], inputs, outputs[0], status, factors)


@routine
def _eliminate(a: Pointer, n: int, swaps: Pointer) -> None:
    for k in range(n):
        column, best, largest = skip(a, k * n), k, size_of(a[k * n + k])
        for i in range(k + 1, n):
            if size_of(column[i]) > largest:
                best, largest = i, size_of(column[i])
        swaps[k] = best + 1
        if largest == 0:
            continue
        for j in range(n):
            a[j * n + k], a[j * n + best] = a[j * n + best], a[j * n + k]
        below = skip(column, k + 1)
        divide(below, n - k - 1, column[k])
        for j in range(k + 1, n):
            subtract(skip(a, j * n + k + 1), n - k - 1, a[j * n + k], below)


@routine
def _load(a: Pointer, n: int, adjoint: bool, target: Pointer) -> None:
    if adjoint:
        copy(a, target, n * n)
        conjugate(target, n * n)
    else:
        transpose(a, n, n, target)


@routine
def _factor(a: Pointer, rows: Rows, factors: Factors) -> None:
    """Factor the matrix that has been loaded, after scaling its rows by `rows.scales`."""
    n, order, scales = rows
    work, swaps, adjoint, _ = factors
    by_lapack = n > _SMALL_SIDE
    while True:
        for j in range(n):
            column = skip(work, j * n)
            for i in range(n):
                column[i] = times(column[i], scales[i])
        if not by_lapack:
            _eliminate(work, n, swaps)
            break
        getrf(n, n, work, n, swaps)
        for k in range(n):
            pivot = size_of(work[k * n + k])
            if pivot != 0 and not safe_minimum(a) < pivot < 1 / safe_minimum(a):
                by_lapack = False
        if by_lapack:
            break
        # getrf multiplies by each pivot's reciprocal, and one is out of range. Use plain loops.
        _load(a, n, adjoint, work)
    for k in range(n):
        order[k] = k
    for k in range(n):
        other = swaps[k] - 1
        order[k], order[other] = order[other], order[k]


@routine
def _factor_scaled(a: Pointer, rows: Rows, factors: Factors) -> bool:
    """Factor with each row's largest entry scaled to near 1. False if an entry is not finite."""
    n, scales = rows.n, rows.scales
    _load(a, n, factors.adjoint, factors.lu)
    for i in range(n):
        scales[i] = 0
    for j in range(n):
        column = skip(factors.lu, j * n)
        for i in range(n):
            scales[i] = larger(scales[i], column[i])
    for i in range(n):
        if not math.isfinite(scales[i]):
            return False
        scales[i] = power_of_two(a, -exponent_of(scales[i]))
    _factor(a, rows, factors)
    return True


@routine
def factor_regular(a: Pointer, rows: Rows, factors: Factors) -> int:
    """Factor a matrix that is to be solved with. A pivot of rounding noise is SINGULAR."""
    if not _factor_scaled(a, rows, factors):
        return NON_FINITE_INPUT
    n, work = rows.n, factors.lu
    tolerance, doubtful = NOISE * epsilon(a), -1
    doubt = larger(math.sqrt(epsilon(a)), n * n * epsilon(a))
    for k in range(n):
        column, size = skip(work, k * n), size_of(work[k * n + k])
        # No entry of L exceeds √2. That bounds (|L||U|)_kk, so most pivots pass without summing it.
        largest = peak(column, k + 1)
        if size > 4 * (k + 1) * doubt * largest:
            continue
        if not math.isfinite(largest):
            return OVERFLOW
        total = size
        for j in range(k):
            total += size_of(work[j * n + k]) * size_of(column[j])
        if size <= tolerance * total:
            return SINGULAR
        if size <= doubt * total:
            doubtful = k
    if doubtful >= 0 and is_inherited_noise(work, n, doubtful, factors.null_vectors):
        return SINGULAR
    return OK


@routine
def _solve(rows: Rows, factors: Factors, panel: Pointer, width: int) -> None:
    substitute(factors.lu, rows.n, rows.n, _L, panel, width)
    substitute(factors.lu, rows.n, rows.n, _U, panel, width)


@routine
def _inv(a: Pointer, result: Pointer, rows: Rows, factors: Factors, panel: Pointer) -> int:
    code = factor_regular(a, rows, factors)
    if code != OK:
        return code
    n, order, scales = rows
    set_identity(panel, n, n)
    substitute(factors.lu, n, n, _L | LOWER_PANEL, panel, n)
    substitute(factors.lu, n, n, _U, panel, n)
    for i in range(n):
        for j in range(n):
            result[i * n + order[j]] = times(panel[i * n + j], scales[order[j]])
    return result_status(result, n * n)


@routine
def _determinant(rows: Rows, factors: Factors, mantissa: Pointer) -> int:
    """The determinant as `mantissa` times 2 to the power returned, so that nothing overflows."""
    n, work = rows.n, factors.lu
    value, exponent = like(work, 1), 0
    for k in range(n):
        pivot = work[k * n + k]
        own = exponent_of(larger(0.0, pivot))
        value = mul(value, times(pivot, power_of_two(work, -own)))
        drift = exponent_of(larger(0.0, value))
        value = times(value, power_of_two(work, -drift))
        if factors.swaps[k] != k + 1:
            value = -value
        exponent += own + drift - exponent_of(rows.scales[k])
    mantissa[0] = value if value != 0 else like(work, 0)
    return exponent if value != 0 else 0


@routine
def _det(a: Pointer, result: Pointer, rows: Rows, factors: Factors) -> int:
    if not _factor_scaled(a, rows, factors):
        return NON_FINITE_INPUT
    shift(result, 1, _determinant(rows, factors, result))
    return OK if math.isfinite(larger(0.0, result[0])) else OVERFLOW


@routine
def _slogdet(a: Pointer, sign: Pointer, logarithm: Pointer, rows: Rows, factors: Factors) -> int:
    if not _factor_scaled(a, rows, factors):
        return NON_FINITE_INPUT
    exponent = _determinant(rows, factors, sign)
    modulus = math.sqrt(squared(sign[0]))
    if modulus == 0:
        logarithm[0] = -math.inf
        return OK
    sign[0] = over(sign[0], modulus)
    # For a determinant just below 1, log(modulus) and exponent · log 2 would cancel.
    near = exponent if -2 <= exponent < 0 else 0
    logarithm[0] = math.log(modulus * power_of_two(1.0, near)) + (exponent - near) * math.log(2.0)
    return OK if math.isfinite(modulus) else OVERFLOW


@routine
def _lu(a: Pointer, result: Pointer, perm: Pointer, rows: Rows, factors: Factors) -> int:
    n, work = rows.n, factors.lu
    largest = peak(a, n * n)
    if not math.isfinite(largest):
        return NON_FINITE_INPUT
    # All rows get one scale, which keeps the choice of pivots. Only small matrices need it.
    exponent = exponent_of(largest) if largest < 1 else 0
    for i in range(n):
        rows.scales[i] = power_of_two(a, -exponent)
    transpose(a, n, n, work)
    _factor(a, rows, factors)
    transpose(work, n, n, result)
    for i in range(n):
        perm[i] = rows.order[i]
        scale(skip(result, i * n + i), n - i, power_of_two(a, exponent))
    return result_status(result, n * n)
