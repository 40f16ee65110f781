"""Householder reflections on column-major matrices, and the QR factorisation.

As in LAPACK, H = I - tau v vᴴ, and v's leading 1 is not stored.
"""

import math
from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import (
    ADJOINT,
    COLUMNWISE,
    FORWARD,
    LEFT,
    PLAIN,
    TRANSPOSED,
    larf,
    larfb,
    larft,
)
from distlin._engines.lapack.dense import (
    clear,
    inner,
    normalise,
    peak,
    result_status,
    set_identity,
    subtract,
    sum_of_squares,
    transpose,
)
from distlin._engines.lapack.launching import NON_FINITE_INPUT, for_each_matrix
from distlin._engines.lapack.pointers import Pointer, Scalar, parts, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import (
    like,
    mul,
    over,
    power_of_two,
    quotient,
    safe_minimum,
    squared,
    times,
)

# Up to this many real numbers, plain loops apply a reflection sooner than BLAS does.
_FEW_ENTRIES = 256
# Reflections are applied a block at a time, by gemm, to matrices with more columns than this.
_FEW_COLUMNS = 64
_BLOCK = 32


class Reflectors(NamedTuple):
    tau: Pointer
    block_factor: Pointer
    work: Pointer


def reflectors_for(like: Array, count: int, columns: int) -> Reflectors:
    """Room for `count` reflections, to be applied to at most `columns` columns."""
    lengths = count, _BLOCK * _BLOCK, columns * (_BLOCK if count > _FEW_COLUMNS else 1)
    return Reflectors(*(scratch(length, like.dtype) for length in lengths))


def qr(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    (a,) = inputs
    (m, n), kept = a.shape[2:], outputs[0].shape[-1]
    spaces = scratch(m * n, a.dtype), scratch(m * kept, a.dtype), scratch(n, real_dtype(a))
    reflectors = reflectors_for(a, min(m, n), max(n, kept))
    for_each_matrix(_qr, [a, *outputs], status, (m, n, kept), *spaces, reflectors)


@routine
def make_reflector(x: Pointer, length: int) -> Scalar:
    """Find the H for which Hᴴ x is (beta, 0, ..., 0), with a real beta, and return its tau.

    x[0] becomes beta, and the rest of x becomes v. x must come from a matrix whose largest entry
    is near 1, so that its squares cannot overflow.
    """
    tail = skip(x, 1)
    rest, exponent = sum_of_squares(tail, length - 1), 0
    if rest < safe_minimum(x):
        if x[0].imag == 0 and peak(tail, length - 1) == 0:
            return like(x, 0)
        exponent = normalise(x, length)[1]
        rest = sum_of_squares(tail, length - 1)
    head = x[0]
    beta = -math.copysign(math.sqrt(rest + squared(head)), head.real)
    gap = head - like(x, beta)
    factor = quotient(like(x, 1), gap)
    for i in range(length - 1):
        tail[i] = mul(tail[i], factor)
    x[0] = beta * power_of_two(x, exponent)
    return over(-gap, beta)


@routine
def reflect(
    v: Pointer, length: int, tau: Scalar, c: Pointer, columns: int, step: int, work: Pointer
) -> None:
    """Overwrite `columns` columns of c, which are `step` apart, with H times them."""
    if tau == 0:
        return
    head = v[0]
    v[0] = 1
    if length * columns * parts(v) > _FEW_ENTRIES:
        larf(LEFT, length, columns, v, 1, tau, c, step, work)
    else:
        for j in range(columns):
            column = skip(c, j * step)
            subtract(column, length, mul(tau, inner(v, column, length)), v)
    v[0] = head


@routine
def _reflect_block(
    v: Pointer,
    shape: tuple[int, int, int],
    first: int,
    adjoint: bool,
    c: Pointer,
    step: int,
    reflectors: Reflectors,
) -> None:
    """Apply `count` reflections at once, from number `first` on, to `columns` columns of c."""
    length, count, columns = shape
    tau, t, work = reflectors
    form = (ADJOINT if parts(v) == 2 else TRANSPOSED) if adjoint else PLAIN
    larft(FORWARD, COLUMNWISE, length, count, v, step, skip(tau, first), t, count)
    larfb(
        LEFT,
        form,
        FORWARD,
        COLUMNWISE,
        length,
        columns,
        count,
        v,
        step,
        t,
        count,
        c,
        step,
        work,
        columns,
    )


@routine
def factor_qr(a: Pointer, m: int, n: int, reflectors: Reflectors) -> None:
    """Overwrite a with R, and below it the reflections."""
    count, first = (m if m < n else n), 0
    while first < count:
        is_block = count - first > _FEW_COLUMNS
        last, reach = (first + _BLOCK, first + _BLOCK) if is_block else (count, n)
        for k in range(first, last):
            v = skip(a, k * m + k)
            tau = reflectors.tau[k] = make_reflector(v, m - k)
            reflect(v, m - k, tau.conjugate(), skip(v, m), reach - k - 1, m, reflectors.work)
        if is_block:
            v, shape = skip(a, first * m + first), (m - first, _BLOCK, n - last)
            _reflect_block(v, shape, first, True, skip(v, _BLOCK * m), m, reflectors)
        first = last


@routine
def form_q(
    a: Pointer, m: int, count: int, q: Pointer, columns: int, reflectors: Reflectors
) -> None:
    """The first columns of the product of the `count` reflections in a."""
    set_identity(q, columns, m)
    blocks = (count - _FEW_COLUMNS + _BLOCK - 1) // _BLOCK if count > _FEW_COLUMNS else 0
    for k in range(count - 1, blocks * _BLOCK - 1, -1):
        corner = k * m + k
        tau = reflectors.tau[k]
        reflect(skip(a, corner), m - k, tau, skip(q, corner), columns - k, m, reflectors.work)
    for block in range(blocks - 1, -1, -1):
        k = block * _BLOCK
        corner, shape = k * m + k, (m - k, _BLOCK, columns - k)
        _reflect_block(skip(a, corner), shape, k, False, skip(q, corner), m, reflectors)


@routine
def apply_q_adjoint(
    a: Pointer, m: int, count: int, c: Pointer, columns: int, reflectors: Reflectors
) -> None:
    for k in range(count):
        tau = reflectors.tau[k].conjugate()
        reflect(skip(a, k * m + k), m - k, tau, skip(c, k), columns, m, reflectors.work)


@routine
def _qr(
    a: Pointer,
    q: Pointer,
    r: Pointer,
    shape: tuple[int, int, int],
    work: Pointer,
    basis: Pointer,
    scales: Pointer,
    reflectors: Reflectors,
) -> int:
    m, n, kept = shape
    transpose(a, m, n, work)
    # Scaling a column by a power of two changes nothing but that column of R.
    for j in range(n):
        is_finite, exponent = normalise(skip(work, j * m), m)
        if not is_finite:
            return NON_FINITE_INPUT
        scales[j] = power_of_two(a, exponent)
    factor_qr(work, m, n, reflectors)
    form_q(work, m, m if m < n else n, basis, kept, reflectors)
    transpose(basis, kept, m, q)
    clear(r, kept * n)
    for i in range(kept):
        for j in range(i, n):
            r[i * n + j] = times(work[j * m + i], scales[j])
    return result_status(r, kept * n)
