"""Householder reflections, and QR.

Reflection k is I - tau v vᴴ. v is zero above the row `top` and 1 in it. The rest of v is stored in
column k of a tile, below that row.
"""

from distlin._engines.lanes.algorithms.scaling import normalise_columns
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, backwards, blocks, loop
from distlin._engines.lanes.language.numbers import Lanes, copysign, maximum, sqrt, where
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile, filled, identity, largest, sums, total


def make_reflection(a: Tile, top: Position, k: Position) -> Lanes:
    """Reflects column k onto a real entry in row `top`, stores v below that, and returns tau.

    As in LAPACK, it is the adjoint of the reflection that does this.
    """
    head = a[top, k]
    tail_size = largest(top + 1, a.rows, lambda i: a[i, k])
    # What is left of a column can be so small that its squares would underflow.
    size = binade(maximum(head.peak(), tail_size))
    scale = inverse(size)
    alpha = head * scale
    beta = -copysign(
        sqrt(total(top + 1, a.rows, lambda i: square(a[i, k] * scale), square(alpha))), head.real
    )
    needed = (tail_size > 0) | (abs(head.imag) > 0)
    reciprocal = where(needed, 1 / (alpha - beta), 0)
    for i in loop(top + 1, a.rows):
        a[i, k] = a[i, k] * scale * reciprocal
    a[top, k] = where(needed, beta * size, head)
    return where(needed, (beta - alpha) / beta, 0)


def reflect(v: Tile, top: Position, k: Position, tau: Lanes, b: Tile, first: Position) -> None:
    """Applies a stored reflection to the columns of b from `first` on."""
    for some in blocks(first, b.columns):
        dots = sums(
            top + 1,
            v.rows,
            lambda i: [v[i, k].conj() * b[i, j] for j in some],
            [b[top, j] for j in some],
        )
        steps = [tau * dot for dot in dots]
        for j, step in zip(some, steps, strict=True):
            b[top, j] -= step
        for i in loop(top + 1, v.rows):
            entry = v[i, k]
            for j, step in zip(some, steps, strict=True):
                b[i, j] -= entry * step


def reflections_for(a: Tile, rows: int, columns: int) -> Tile:
    """Room for the taus that clear this many columns. A single real entry needs none."""
    return Tile(max(min(rows - (not a.is_complex), columns), 0), 1, a.dtype)


def triangularise(a: Tile) -> Tile:
    """Overwrites a with R and the reflections, and returns their taus."""
    taus = reflections_for(a, a.rows, a.columns)
    for k in loop(0, taus.rows):
        taus[k] = make_reflection(a, k, k)
        reflect(a, k, k, taus[k].conj(), a, k + 1)
    return taus


def apply_q(a: Tile, taus: Tile, b: Tile, *, adjoint: bool) -> None:
    for k in loop(0, taus.rows) if adjoint else backwards(0, taus.rows):
        reflect(a, k, k, taus[k].conj() if adjoint else taus[k], b, 0)


def accumulate(v: Tile, taus: Tile, q: Tile, offset: int = 0) -> Tile:
    """Turns the identity q into the product of the reflections. Number k has top = k + offset."""
    for k in backwards(0, taus.rows):
        top, tau = k + offset, taus[k]
        reflect(v, top, k, tau, q, top + 1)
        q[top, top] = 1 - tau
        for i in loop(top + 1, v.rows):
            q[i, top] = 0 - tau * v[i, k]
    return q


def qr(a: Tile) -> tuple[Tile, Tile]:
    return _factors(a, min(a.rows, a.columns))


def complete_qr(a: Tile) -> tuple[Tile, Tile]:
    return _factors(a, a.rows)


def _factors(a: Tile, columns: int) -> tuple[Tile, Tile]:
    """Q, with this many columns, and R."""
    sizes = normalise_columns(a)
    taus = triangularise(a)
    r = filled(columns, a.columns, lambda i, j: 0, a.dtype)
    for i in loop(0, min(a.rows, a.columns)):
        for j in loop(i, a.columns):
            r[i, j] = a[i, j] * sizes[j]
    return accumulate(a, taus, identity(a.rows, columns, a.dtype)), r
