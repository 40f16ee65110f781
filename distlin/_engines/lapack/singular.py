"""The singular value decomposition, and what follows from it."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import ADJOINT, ALL, NONE, SOME, gesdd, gesvd, work_length
from distlin._engines.lapack.dense import (
    copy,
    normalise,
    product,
    result_status,
    scale,
    shift,
    transpose,
)
from distlin._engines.lapack.launching import (
    NO_CONVERGENCE,
    NON_FINITE_INPUT,
    OK,
    OVERFLOW,
    for_each_matrix,
)
from distlin._engines.lapack.pointers import Pointer, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import mul
from distlin._engines.lapack.signs import orient
from distlin._engines.lapack.small_singular import small_svd

# Up to these sides small_singular.py is faster than LAPACK, whose time there goes on inner calls.
_SMALL_SHORT_SIDE = 16
_SMALL_LONG_SIDE = 128
# With complex vectors LAPACK wins sooner, because it rotates real ones and multiplies at the end.
_SMALL_WITH_COMPLEX_VECTORS = 12


class Decomposition(NamedTuple):
    """Space for one SVD. `tall` holds A or its transpose, whichever has more rows, by columns."""

    m: int
    n: int
    short: int  # min(m, n)
    kept: int  # how many singular vectors of the long side are wanted; 0 for values only
    is_small: bool
    tall: Pointer
    left: Pointer
    values: Pointer
    right: Pointer
    work: Pointer
    work_length: int
    real_work: Pointer
    integer_work: Pointer


def decomposition_for(a: Array, kept: int) -> Decomposition:
    m, n = a.shape[2:]
    short, long, real = min(m, n), max(m, n), real_dtype(a)
    squares = short * short if kept else 0
    length = work_length(4 * squares + 7 * short + long, m + n)
    real_length = 7 * short
    small = _SMALL_WITH_COMPLEX_VECTORS if kept and a.dtype.kind == "c" else _SMALL_SHORT_SIDE
    if a.dtype.kind == "c":
        real_length += 5 * squares + 2 * short * (long if kept else 0)
    return Decomposition(
        m,
        n,
        short,
        kept,
        short <= small and long <= _SMALL_LONG_SIDE,
        scratch(m * n, a.dtype),
        scratch(long * kept, a.dtype),
        scratch(short, real),
        scratch(squares, a.dtype),
        scratch(length, a.dtype),
        length,
        scratch(real_length, real),
        scratch(8 * short, np.int32),
    )


def svd(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    (a,), (u, _, vh) = inputs, outputs
    kept = max(u.shape[-1], vh.shape[-2])
    for_each_matrix(_svd, [a, *outputs], status, decomposition_for(a, kept))


def svdvals(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_svdvals, [*inputs, *outputs], status, decomposition_for(inputs[0], 0))


def matrix_rank(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    plan = decomposition_for(inputs[0], 0)
    for_each_matrix(_matrix_rank, [*inputs, *outputs], status, plan, float(rcond))


def cond(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_cond, [*inputs, *outputs], status, decomposition_for(inputs[0], 0))


def pinv(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    (a,) = inputs
    m, n = a.shape[2:]
    plan = decomposition_for(a, min(m, n))
    factors = scratch(m * plan.short, a.dtype), scratch(plan.short * n, a.dtype)
    for_each_matrix(_pinv, [a, *outputs], status, plan, *factors, float(rcond))


@routine
def load_tall(a: Pointer, plan: Decomposition) -> tuple[bool, int]:
    if plan.m > plan.n:
        transpose(a, plan.m, plan.n, plan.tall)
    else:
        copy(a, plan.tall, plan.m * plan.n)
    is_finite, exponent = normalise(plan.tall, plan.m * plan.n)
    return is_finite, exponent


@routine
def decompose_by_lapack(a: Pointer, plan: Decomposition) -> bool:
    """Decompose a, which has been loaded and is not empty. False if it does not converge."""
    m, n, short, kept, _, tall, u, s, vt, work, length, reals, integers = plan
    long = m + n - short
    job = NONE if kept == 0 else SOME if kept == short else ALL
    if gesdd(job, long, short, tall, long, s, u, long, vt, short, work, length, reals, integers):
        load_tall(a, plan)
        info = gesvd(job, job, long, short, tall, long, s, u, long, vt, short, work, length, reals)
        return bool(info == 0)
    return True


@routine
def unload_vectors(plan: Decomposition, u: Pointer, vh: Pointer) -> None:
    """Write U and Vh by rows."""
    if plan.m > plan.n:
        transpose(plan.left, plan.kept, plan.m, u)
        transpose(plan.right, plan.n, plan.n, vh)
    else:
        copy(plan.right, u, plan.m * plan.m)
        copy(plan.left, vh, plan.kept * plan.n)


@routine
def rank_of(plan: Decomposition, rcond: float) -> int:
    rank = 0
    while rank < plan.short and plan.values[rank] > rcond * plan.values[0]:
        rank += 1
    return rank


@routine
def _decompose(a: Pointer, plan: Decomposition) -> tuple[int, int]:
    """Returns a status and e. The singular values are those of a divided by 2^e."""
    is_finite, exponent = load_tall(a, plan)
    if not is_finite:
        return NON_FINITE_INPUT, 0
    m, n, short, kept, is_small, tall, left, values, right, work, _, reals, _ = plan
    if is_small or short == 0:
        if small_svd(tall, (m + n - short, short, kept), left, values, right, work, reals):
            return OK, exponent
        load_tall(a, plan)
    return (OK if decompose_by_lapack(a, plan) else NO_CONVERGENCE), exponent


@routine
def _svdvals(a: Pointer, s: Pointer, plan: Decomposition) -> int:
    code, exponent = _decompose(a, plan)
    if code != OK:
        return code
    for j in range(plan.short):
        s[j] = abs(plan.values[j])  # LAPACK may leave -0.
    shift(s, plan.short, exponent)
    return result_status(s, plan.short)


@routine
def _svd(a: Pointer, u: Pointer, s: Pointer, vh: Pointer, plan: Decomposition) -> int:
    code = _svdvals(a, s, plan)
    if code != OK:
        return code
    unload_vectors(plan, u, vh)
    m, n = plan.m, plan.n
    columns = plan.kept if m > n else m
    for j in range(columns):
        phase = orient(skip(u, j), m, columns).conjugate()
        for i in range(n if j < plan.short else 0):
            vh[j * n + i] = mul(vh[j * n + i], phase)
    return OK


@routine
def _matrix_rank(a: Pointer, rank: Pointer, plan: Decomposition, rcond: float) -> int:
    code = _decompose(a, plan)[0]
    rank[0] = rank_of(plan, rcond)
    return code


@routine
def _cond(a: Pointer, result: Pointer, plan: Decomposition) -> int:
    code = _decompose(a, plan)[0]
    if code != OK or plan.short == 0:
        result[0] = 0
        return code
    smallest = plan.values[plan.short - 1]
    result[0] = plan.values[0] / smallest if smallest else math.inf
    return OK if smallest == 0 or math.isfinite(result[0]) else OVERFLOW


@routine
def _pinv(
    a: Pointer, result: Pointer, plan: Decomposition, u: Pointer, vh: Pointer, rcond: float
) -> int:
    code, exponent = _decompose(a, plan)
    if code != OK:
        return code
    m, n, rank = plan.m, plan.n, rank_of(plan, rcond)
    unload_vectors(plan, u, vh)
    for j in range(plan.short):
        scale(skip(vh, j * n), n, 1 / plan.values[j] if j < rank else 0.0)
    product(ADJOINT, vh, ADJOINT, u, (n, plan.short, m), plan.tall, 1.0, 0.0)
    shift(plan.tall, m * n, -exponent)
    copy(plan.tall, result, m * n)
    return result_status(result, m * n)
