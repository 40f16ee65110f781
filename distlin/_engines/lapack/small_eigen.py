"""The symmetric QR algorithm in plain loops, for sizes at which LAPACK is mostly overhead."""

import math

from distlin._engines.lapack.dense import inner, set_identity, subtract
from distlin._engines.lapack.householder import make_reflector, reflect
from distlin._engines.lapack.pointers import Pointer, Scalar, as_reals, parts, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, like, mul, safe_minimum, times

_SWEEPS_PER_VALUE = 30  # as in LAPACK


@routine
def small_eigh(
    a: Pointer,
    n: int,
    values: Pointer,
    vectors: Pointer,
    has_vectors: bool,
    work: Pointer,
    off: Pointer,
) -> bool:
    """Fill in values and vectors, and return whether the iteration converged.

    a holds both triangles by columns, has its largest entry near 1, and is overwritten.
    """
    tau, work = work, skip(work, n)
    _tridiagonalise(a, n, values, off, tau, work)
    if has_vectors:
        set_identity(vectors, n, n)
        for k in range(n - 1, 0, -1):
            v, corner = skip(a, (k - 1) * n + k), skip(vectors, k * n + k)
            reflect(v, n - k, tau[k - 1], corner, n - k, n, work)
    # The rotations are real, so they treat a complex vector as a real one of twice the length.
    length = n * parts(a) if has_vectors else 0
    return _diagonalise(values, off, n, as_reals(vectors), length)


@routine
def _tridiagonalise(
    a: Pointer, n: int, diagonal: Pointer, off: Pointer, taus: Pointer, w: Pointer
) -> None:
    for k in range(n):
        diagonal[k] = a[k * n + k].real
        length, v = n - k - 1, skip(a, k * n + k + 1)
        if length == 0:
            break
        tau = taus[k] = make_reflector(v, length)
        off[k] = v[0].real
        if tau == 0 or length == 1:
            continue
        v[0] = 1
        # Hᴴ A H = A - v wᴴ - w vᴴ
        rest = skip(v, n)
        for j in range(length):
            w[j] = mul(tau, inner(skip(rest, j * n), v, length))
        subtract(w, length, times(mul(tau, inner(w, v, length)), 0.5), v)
        for j in range(length):
            column, w_j, v_j = skip(rest, j * n), w[j].conjugate(), v[j].conjugate()
            for i in range(length):
                column[i] -= mul(v[i], w_j) + mul(w[i], v_j)


@routine
def _diagonalise(d: Pointer, e: Pointer, n: int, vectors: Pointer, length: int) -> bool:
    """Implicit QR sweeps with Wilkinson's shift. Leaves d ascending, and the vectors to match."""
    # Smaller entries count as zero. They are negligible beside 1, and their squares underflow.
    floor = math.sqrt(safe_minimum(d))
    last, sweeps = n - 1, 0
    while last > 0:
        first = last
        while first > 0:
            limit = like(d, 0.5) * epsilon(d) * (abs(d[first - 1]) + abs(d[first]))
            if abs(e[first - 1]) <= limit + floor:
                e[first - 1] = 0
                break
            first -= 1
        if first == last:
            last -= 1
            continue
        sweeps += 1
        if sweeps > _SWEEPS_PER_VALUE * n:
            return False
        _sweep(d, e, first, last, vectors, length)
    for k in range(n - 1):
        least = k
        for j in range(k + 1, n):
            if d[j] < d[least]:
                least = j
        d[k], d[least] = d[least], d[k]
        here, there = skip(vectors, k * length), skip(vectors, least * length)
        for i in range(length if least != k else 0):
            here[i], there[i] = there[i], here[i]
    return True


@routine
def _sweep(d: Pointer, e: Pointer, first: int, last: int, vectors: Pointer, length: int) -> None:
    """One QR sweep over rows `first` to `last`. Its scalars are float64, which is no slower."""
    gap, coupling = 0.5 * (like(0.0, d[last - 1]) - d[last]), like(0.0, e[last - 1])
    root = math.copysign(math.sqrt(gap * gap + coupling * coupling), gap)
    x = d[first] - (d[last] - coupling * coupling / (gap + root))
    top, between = like(0.0, d[first]), like(0.0, e[first])
    bulge = between
    for k in range(first, last):
        square = x * x + bulge * bulge
        r = math.sqrt(square) if square > safe_minimum(square) else math.hypot(x, bulge)
        c, s = (x / r, bulge / r) if r > safe_minimum(r) else (1.0, 0.0)
        if k > first:
            e[k - 1] = r
        turned = s * (d[k + 1] - top) + 2 * c * between
        d[k] = top + s * turned
        top, x = d[k + 1] - s * turned, c * turned - between
        if k + 1 < last:
            bulge, between = s * e[k + 1], c * e[k + 1]
        _rotate(skip(vectors, k * length), length, like(d, c), like(d, s))
    d[last], e[last - 1] = top, x


@routine
def _rotate(pair: Pointer, length: int, c: Scalar, s: Scalar) -> None:
    other = skip(pair, length)
    for i in range(length):
        pair[i], other[i] = c * pair[i] + s * other[i], c * other[i] - s * pair[i]
