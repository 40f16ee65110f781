"""Householder reflections, and QR."""

import math

from distlin._engines.lanes.language.complexes import snapshot, square
from distlin._engines.lanes.language.control import Loop, Position, smaller, when
from distlin._engines.lanes.language.numbers import Lanes, copysign, sqrt
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import limits
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import block, by_columns, column
from distlin._engines.lapack.language.passes import (
    assign,
    clear,
    copy,
    normalise_columns,
    scale,
    set_identity,
    sum_of_squares,
)
from distlin._engines.lapack.language.routines import call

# Reflections are applied this many at a time, by gemm, unless they or the columns are few.
_BLOCK = 32
_FEW = 5


class Reflections:
    """Overwrites a matrix, stored by columns, with R and the reflections whose product is Q.

    Its largest entry must be near 1, so that squares cannot overflow. LAPACK's `geqrt` and `larfb`
    alone would be shorter, but are much slower on small or thin matrices.
    """

    def __init__(self, a: Tile) -> None:
        self._a, self.count = a, smaller(a.rows, a.columns)
        self._taus = Tile(self.count, 1, a.dtype)
        # The triangular factor of each block is made when it is first needed.
        self._factors = by_columns(_BLOCK, self.count, a.dtype)
        for first in Loop(0, self.count, _BLOCK):
            stop, self._factors[0, first] = smaller(first + _BLOCK, self.count), math.nan
            for k in Loop(first, stop):
                self._taus[k] = _make_reflection(column(a, k, k))
                self._reflect(k, block(a, 0, k + 1, a.rows, stop - k - 1), True)
            self._reflect_block(first, block(a, 0, stop, a.rows, a.columns - stop), True)

    def apply(self, b: Tile, *, adjoint: bool, is_identity: bool = False) -> None:
        """Multiplies b by Q or Qᴴ. Each block leaves the earlier columns of an identity alone."""
        last = (self.count - 1) & -_BLOCK
        for k in Loop(0, self.count, _BLOCK) if adjoint else Loop(last, -1, -_BLOCK):
            left = k if is_identity else 0
            self._reflect_block(k, block(b, 0, left, b.rows, b.columns - left), adjoint)

    def _reflect(self, k: Position, b: Tile, adjoint: bool) -> None:
        v, tau = column(self._a, k, k), self._taus[k]
        head, v[0] = v[0], 1
        below, work = block(b, k, 0, v.rows, b.columns), Tile(b.columns, 1, b.dtype)
        with when(b.columns > 0):
            call("larf", "L", v.rows, b.columns, v, 1, tau.conj() if adjoint else tau, below, work)
        v[0] = head

    def _reflect_block(self, first: Position, b: Tile, adjoint: bool) -> None:
        rows, count = b.rows - first, smaller(self.count - first, _BLOCK)
        with when(is_few := smaller(b.columns, count) < _FEW):
            for k in Loop(0, count):
                self._reflect(first + (k if adjoint else count - 1 - k), b, adjoint)
        with when(~is_few):
            v, t = (
                block(self._a, first, first, rows, count),
                block(self._factors, 0, first, count, count),
            )
            with when(t[0, 0].is_nan().any()):
                call("larft", "F", "C", rows, count, v, column(self._taus, 0, first), t)
            form = "N" if not adjoint else "C" if b.is_complex else "T"
            below, work = block(b, first, 0, rows, b.columns), by_columns(b.columns, count, b.dtype)
            call("larfb", "L", form, "F", "C", rows, b.columns, count, v, t, below, work)


def _make_reflection(x: Tile) -> Lanes:
    """As LAPACK's `larfg`, which is slower, but safe from underflow."""
    head, tail, tau = x[0], column(x, 0, 1), Tile(1, 1, x.dtype)
    rest = sum_of_squares(tail)
    with when(is_large := (rest > float(limits().tiny / limits().eps)).any()):
        x[0] = beta = -copysign(sqrt(rest + square(head)), head.real)
        scale(tail, snapshot(1 / (head - beta)))
        tau[0] = (beta - head) / beta
    with when(~is_large):
        call("larfg", x.rows, x, tail, 1, tau)
    return tau[0]


@kernel()
def qr(a: Tile, q: Tile, r: Tile) -> None:
    copy(a, factors := by_columns(a.rows, a.columns, a.dtype))
    # Scaling a column by a power of two changes nothing but that column of R.
    normalise_columns(factors, sizes := Tile(a.columns))
    reflections = Reflections(factors)
    set_identity(basis := by_columns(q.rows, q.columns, q.dtype), q.columns)
    reflections.apply(basis, adjoint=False, is_identity=True)
    copy(basis, q)
    clear(r)
    top = r.corner(reflections.count, r.columns)
    require_fits(assign(top, lambda i, j: factors[i, j] * sizes[j], "upper"))
