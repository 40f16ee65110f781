"""Substitution, and solving with a triangular matrix."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.language.control import Position, backwards, blocks, loop
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Key, Tile, filled, largest, sums


def substitute(a: Tile, b: Tile, *, lower: bool, unit: bool = False) -> None:
    """Overwrites b with the solution of a x = b, reading one triangle of a.

    It divides, because the reciprocal of a tiny pivot can overflow where the quotient fits.
    """
    n = a.columns
    for some in blocks(0, b.columns):
        for i in loop(0, n) if lower else backwards(0, n):
            known: tuple[Position, Position] = (0, i) if lower else (i + 1, n)
            rest = sums(
                *known, lambda k: [-a[i, k] * b[k, j] for j in some], [b[i, j] for j in some]
            )
            for j, value in zip(some, rest, strict=True):
                b[i, j] = value if unit else value / a[i, i]


def invert_lower(a: Tile, *, unit: bool = False) -> Tile:
    """The inverse of a's lower triangle."""
    n = a.rows
    x = filled(n, n, lambda i, j: 0, a.dtype)
    for i in loop(0, n):
        for some in blocks(0, i):
            dots = sums(
                some[0], i, lambda k: [-a[i, k] * x[k, j] for j in some], [x.zero] * len(some)
            )
            for j, dot in zip(some, dots, strict=True):
                x[i, j] = dot if unit else dot / a[i, i]
        x[i, i] = 1 if unit else 1 / a[i, i]
    return x


def scale_rows(b: Tile, scales: Tile) -> None:
    for i, j in b.entries():
        b[i, j] *= scales[i]


def require_diagonal(a: Tile) -> None:
    for i in loop(0, a.rows):
        fail(a[i, i] == 0, Status.SINGULAR)


def solve_triangular(a: Tile, *, lower: bool, adjoint: bool) -> Callable[[Tile], Tile]:
    if adjoint:
        a, lower = a.H, not lower
    require_diagonal(a)
    # Without scaling, a large entry times a large unknown could overflow though x fits.
    scales = Tile(a.rows)
    for i in loop(0, a.rows):
        span: tuple[Position, Position] = (0, i + 1) if lower else (i, a.rows)
        scales[i] = inverse(binade(largest(*span, lambda j: a[i, j])))

    def solution(b: Tile) -> Tile:
        scale_rows(b, scales)
        substitute(_ScaledRows(a, scales), b, lower=lower)
        return b

    return solution


class _ScaledRows(Tile):
    """A view that scales each entry as it is read, which saves a pass over a large matrix."""

    def __init__(self, tile: Tile, scales: Tile) -> None:
        vars(self).update(vars(tile))
        self._scales = scales

    def __getitem__(self, key: Key) -> Lanes:
        row = key[0] if isinstance(key, tuple) else key
        return super().__getitem__(key) * self._scales[row]
