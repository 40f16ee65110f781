"""Bidiagonalisation in plain loops, for sizes at which LAPACK's drivers are mostly overhead."""

from distlin._engines.lapack.bindings import UPPER, bdsqr
from distlin._engines.lapack.dense import clear, conjugate, set_identity, subtract, transpose
from distlin._engines.lapack.householder import make_reflector, reflect
from distlin._engines.lapack.pointers import Pointer, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import mul


@routine
def small_svd(
    a: Pointer,
    shape: tuple[int, int, int],
    u: Pointer,
    s: Pointer,
    vh: Pointer,
    work: Pointer,
    reals: Pointer,
) -> bool:
    """Fill in u, s and vh, and return whether the iteration converged. All are stored by columns.

    a is tall, has its largest entry near 1, and is overwritten. `shape` is its rows, its columns,
    and the number of columns of u, which is 0 if no vectors are wanted.
    """
    m, n, kept = shape
    left_taus, right_taus = work, skip(work, n)
    rows, v, work = skip(work, 2 * n), skip(work, 2 * n + n * n), skip(work, 2 * n * (n + 1))
    off = reals
    for k in range(n):
        column = skip(a, k * m + k)
        tau = left_taus[k] = make_reflector(column, m - k)
        s[k] = column[0].real
        length, rest = n - k - 1, skip(column, m)
        if length == 0:
            break
        reflect(column, m - k, tau.conjugate(), rest, length, m, work)
        row = skip(rows, k * n)
        for j in range(length):
            row[j] = rest[j * m].conjugate()
        tau = right_taus[k] = make_reflector(row, length)
        off[k] = row[0].real
        row[0] = 1
        # The rows below, times I - tau v vᴴ.
        clear(work, m - k - 1)
        for j in range(length):
            subtract(work, m - k - 1, -row[j], skip(rest, j * m + 1))
        for j in range(length):
            subtract(skip(rest, j * m + 1), m - k - 1, mul(tau, row[j].conjugate()), work)
    if kept:
        set_identity(u, kept, m)
        set_identity(v, n, n)
        for k in range(n - 1, -1, -1):
            corner = k * m + k
            reflect(skip(a, corner), m - k, left_taus[k], skip(u, corner), kept - k, m, work)
            if k:
                row = skip(rows, (k - 1) * n)
                reflect(row, n - k, right_taus[k - 1], skip(v, k * n + k), n - k, n, work)
        transpose(v, n, n, vh)
        conjugate(vh, n * n)
    if n == 0:
        return True
    across, down = (n, m) if kept else (0, 0)
    return bool(bdsqr(UPPER, n, across, down, 0, s, off, vh, n, u, m, work, 1, skip(reals, n)) == 0)
