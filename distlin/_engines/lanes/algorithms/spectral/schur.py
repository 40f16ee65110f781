"""Francis's double-shift QR algorithm, for real and complex matrices alike.

It ends at a block triangular form, whose diagonal blocks are 1x1 or 2x2. Each lane works on its own
lowest block that is larger. A lane that is done gets the identity, which can change only the sign
of a zero, so no decision here looks at such a sign.
"""

import math
from typing import NamedTuple

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.householder import accumulate, make_reflection, reflect
from distlin._engines.lanes.language.complexes import Complex, snapshot, variable
from distlin._engines.lanes.language.control import Loop, Position, loop, smaller, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    as_lanes,
    floor,
    lanes,
    maximum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import fail, has_not_failed
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import limits

# Sweeps since a lane's block last shrank. Most blocks take 3 to 6, and a defective one 20 or 30.
_MOST_SWEEPS = 150
# Every so many sweeps, the shift is moved in this direction, which is LAPACK's.
_PATIENT_SWEEPS = 10
_EXCEPTIONAL_SHIFT = 0.75, math.sqrt(0.4375)


class _Block(NamedTuple):
    """Each lane's rows `first` to `last`, or 0 to 0 if it is done, and the entries at their end."""

    first: Lanes
    last: Lanes
    corner: list[Variable]  # the last 2x2, by rows
    earlier: Lanes  # the size of the subdiagonal entry before the corner's


def triangularise_blocks(a: Tile, basis: Tile | None) -> None:
    """Overwrites a, whose largest entry is near 1, with Qᴴ a Q, and the identity `basis` with Q."""
    n = a.rows
    if n < 3:
        return
    _reduce_to_hessenberg(a, basis)
    stalled, previous = Variable(0), Variable(n)
    sweeps = Loop(0, _MOST_SWEEPS * n)
    for _ in sweeps:
        block = _deflate(a, _noise_floor(stalled))
        stalled.set(where((block.last < previous) | (block.last == 0), 0, stalled) + 1)
        previous.set(block.last)
        fail(stalled >= _MOST_SWEEPS, Status.NO_CONVERGENCE)
        sweeps.continue_while(((block.last > 0) & has_not_failed()).any())
        shift = _shift(block, stalled)
        for k in loop(0, n - 2):
            _chase(a, basis, block, shift, k, 3)
        _chase(a, basis, block, shift, n - 2, 2)


def _reduce_to_hessenberg(a: Tile, basis: Tile | None) -> None:
    n = a.rows
    taus = Tile(n - 2, 1, a.dtype)
    for k in loop(0, n - 2):
        taus[k] = tau = make_reflection(a, k + 1, k)
        reflect(a, k + 1, k, tau.conj(), a, k + 1)
        reflect(a, k + 1, k, tau.conj(), a.H, 0)
    if basis is not None:
        accumulate(a, taus, basis, offset=1)
    for i in loop(2, n):
        for j in loop(0, i - 1):
            a[i, j] = 0


def _noise_floor(stalled: Lanes) -> Lanes:
    """The size up to which a subdiagonal entry counts as zero, whatever its neighbours.

    It starts as low as products of two entries allow, so that small eigenvalues come out
    accurately. Once a block stalls it rises through eps, since rounding errors can keep the entry
    between two equal eigenvalues from shrinking.
    """
    eps = float(limits().eps)
    return maximum((stalled - _PATIENT_SWEEPS) * (eps / 8), math.sqrt(float(limits().tiny) / eps))


def _deflate(h: Tile, noise: Lanes) -> _Block:
    """Clears negligible subdiagonal entries, and finds the lowest block of three rows or more."""
    eps = float(limits().eps)
    first, last, start, earlier, before = (Variable(0) for _ in range(5))
    corner = [variable(h.zero) for _ in range(4)]
    for i in loop(1, h.rows):
        entries = a, b, c, d = h[i - 1, i - 1], h[i - 1, i], h[i, i - 1], h[i, i]
        size = c.taxicab()
        # The second test is Ahues and Tisseur's: dropping c moves d by about b c / (a - d).
        matters = size > eps * (a.taxicab() + d.taxicab())
        matters |= size * b.taxicab() > eps * d.taxicab() * (a - d).taxicab()
        couples = matters & (size > noise)
        h[i, i - 1] = where(couples, c, 0)
        start.set(where(couples, start, as_lanes(i)))
        is_large = as_lanes(i) - start >= 2
        values = (start, as_lanes(i), before, *entries)
        for kept, value in zip((first, last, earlier, *corner), values, strict=True):
            kept.set(where(is_large, value, kept))
        before.set(size)
    return _Block(first.get(), last.get(), corner, earlier.get())


def split_block(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, Lanes]:
    """Complex m and z. The eigenvalues of [[a, b], [c, d]] are a + m and d - m, the nearer to d.

    (z, c) is an eigenvector of the first. Of a conjugate pair, that is the one above the real axis.
    """
    half_gap, product = snapshot(0.5 * (a - d)), snapshot(b * c)
    discriminant = snapshot(half_gap * half_gap + product)
    if a.is_complex:
        root = either_root(discriminant)
        z = half_gap + where((half_gap.conj() * root).real < 0, -root, root)
        return where(z == 0, 0, product / z), z
    root, is_pair = sqrt(abs(discriminant)), discriminant < 0
    z = half_gap + where(is_pair, 0, where(half_gap < 0, -root, root))
    moved, imag = where(is_pair, -z, where(z == 0, 0, product / z)), where(is_pair, root, 0)
    return Complex(moved, imag), Complex(z, imag)


def either_root(x: Lanes) -> Lanes:
    major = sqrt(0.5 * (abs(x) + abs(x.real)))
    minor = where(major > 0, 0.5 * x.imag / major, 0)
    return where(x.real < 0, Complex(minor, major), Complex(major, minor))


def _shift(block: _Block, stalled: Lanes) -> Lanes:
    """The corner's eigenvalue that is nearer to its last entry. Using both can stall."""
    a, b, c, d = (entry.get() for entry in block.corner)
    usual = d - split_block(a, b, c, d)[0]
    turn = stalled / _PATIENT_SWEEPS
    # A far shift breaks a cycle. A near one breaks the tie between two close conjugate pairs.
    direction = Complex(*_EXCEPTIONAL_SHIFT)
    far, near = d + direction * (c.taxicab() + block.earlier), usual + direction * block.earlier
    return where(floor(turn) == turn, where(floor(turn / 2) == turn / 2, near, far), usual)


def _first_column(h: Tile, k: Position, shift: Lanes) -> list[Lanes]:
    """Of (h - s)(h - t), for a block that starts at k. t is s, or its conjugate if h is real."""
    centre = shift if h.is_complex else shift.real
    gap, below = h[k, k] - centre, h[k + 1, k]
    head = gap * gap + h[k, k + 1] * below
    if not h.is_complex:
        head += shift.imag * shift.imag
    return [head, below * (gap + (h[k + 1, k + 1] - centre)), below * h[k + 2, k + 1]]


def _chase(
    h: Tile, basis: Tile | None, block: _Block, shift: Lanes, k: Position, size: int
) -> None:
    """Starts a bulge at row k, or moves it one row down, with a reflection of `size` rows."""
    n, row = h.rows, as_lanes(k)
    is_active = (block.first <= row) & (row < block.last)
    starts, continues = is_active & (row == block.first), is_active & (row > block.first)
    with when(is_active.any()):
        left = k - _least(k, 1)  # No lane continues at row 0.
        v = Tile(size, 1, h.dtype)
        fresh = _first_column(h, k, shift) if size == 3 else [lanes(0)] * 2
        for i in range(size):
            v[i] = where(continues, h[k + i, left], where(starts, fresh[i], 0)) - h.zero
        tau = make_reflection(v, 0, 0).conj()
        for i in range(size):
            h[k + i, left] = where(continues, 0 if i else v[0], h[k + i, left])
        _reflect_rows(h, v, tau, k, k, n)
        _reflect_rows(h.H, v, tau, k, 0, _least(k + 4, n))
        if basis is not None:
            _reflect_rows(basis.H, v, tau, k, 0, n)


def _least(left: Position, right: int) -> Position:
    return min(left, right) if isinstance(left, int) else smaller(left, right)


def _reflect_rows(
    a: Tile, v: Tile, tau: Lanes, top: Position, start: Position, stop: Position
) -> None:
    """Applies I - tau v vᴴ to the rows from `top` on, in these columns. v[0] stands for 1."""
    tail = {i: v[i] for i in range(1, v.rows)}
    for j in loop(start, stop):
        dot = sum((entry.conj() * a[top + i, j] for i, entry in tail.items()), a[top, j])
        step = snapshot(tau * dot)
        a[top, j] -= step
        for i, entry in tail.items():
            a[top + i, j] -= entry * step
