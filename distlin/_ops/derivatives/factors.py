"""The LU, Cholesky, QR and polar factors."""

from typing import Any

import numpy as np

from distlin._ops.common import adjoint
from distlin._ops.derivatives.common import (
    eye_like,
    from_lower,
    hermitian_part,
    quiet,
)
from distlin._trace.derivatives.nesting import frozen, nesting
from distlin._trace.derivatives.operations import Point
from distlin._trace.derivatives.ties import noise_of


def _inverse(triangle: Any, lower: bool) -> Any:
    return quiet.solve_triangular(triangle, eye_like(triangle, len(triangle)), lower=lower)


def _lower_half(a: Any) -> Any:
    """The lower triangle that gives a Hermitian matrix when it is added to its adjoint."""
    return (np.tril(a) + np.tril(a, -1)) / 2


def lu(at: Point) -> list[Any]:
    (both, order), (da,) = at.outputs, at.tangents
    n = len(both)
    lower, upper = np.tril(both, -1) + eye_like(both, n), np.triu(both)
    moved = _inverse(lower, True) @ da[:, np.maximum(order, 0)]
    # The last pivot has no part in the result, and may be zero.
    is_last = np.arange(n * n).reshape(n, n) == n * n - 1
    below = np.tril(moved @ _inverse(np.where(is_last, 1, upper), False), -1)
    return [np.tril(lower @ below, -1) + np.triu(moved - below @ upper), None]


def cholesky(at: Point, upper: bool) -> list[Any]:
    factor, da = (adjoint(x) if upper else x for x in (*at.outputs, *at.tangents))
    inverse = _inverse(factor, True)
    slopes = np.tril(factor @ _lower_half(inverse @ from_lower(da) @ adjoint(inverse)))
    return [adjoint(slopes) if upper else slopes]


def cholesky_grad(at: Point) -> Any:
    factor, gradient = map(np.tril, at.inputs)
    inverse = _inverse(factor, True)
    return at.same_as([hermitian_part(inverse.T @ _lower_half(factor.T @ gradient) @ inverse)])


def qr(at: Point) -> Any:
    (a,), (q, r) = at.inputs, at.outputs
    rank = min(a.shape)
    if q.shape[1] > rank:
        return at.same_as(_completed(*quiet.qr(a)))
    (da,), inverse = at.tangents, _inverse(r[:, :rank], False)
    stretched = da[..., :rank] @ inverse
    inside = adjoint(q) @ stretched
    turn = _lower_half(inside) - adjoint(_lower_half(inside))
    return [stretched - q @ (inside - turn), np.triu(adjoint(q) @ da - turn @ r)]


def _completed(q: Any, r: Any) -> list[Any]:
    """The further columns are those of the same reflections, which the first columns determine."""
    m, n = q.shape
    basis, identity = eye_like(q, m, n) - q, eye_like(q, m)
    rest = identity[:, n:] + basis @ quiet.solve(adjoint(basis[:n]), adjoint(q[n:]))
    return [np.hstack([q, rest]), np.pad(r, [(0, m - n), (0, 0)])]


def polar(at: Point) -> list[Any]:
    (a,), (u, _), (da,) = at.inputs, at.outputs, at.tangents
    if a.shape[0] < a.shape[1]:
        du = adjoint(_unitary_factor(adjoint(a), adjoint(u), adjoint(da)))
    else:
        du = _unitary_factor(a, u, da)
    return [du, hermitian_part(adjoint(du) @ a + adjoint(u) @ da)]


def _unitary_factor(a: Any, u: Any, da: Any) -> Any:
    """u turns by the X for which X p + p X is twice the skew part of uᴴ da."""
    p, inside = hermitian_part(adjoint(u) @ a), adjoint(u) @ da
    values, vectors = quiet.eigh(frozen(p))
    sums = values[:, None] + values
    gains = np.where(abs(sums) > noise_of(values), 1 / sums, np.nan)
    if a.dtype.kind != "c":  # A real turn has no diagonal.
        gains = np.where(np.eye(len(p), dtype=bool), 0, gains)
    skew, turn = inside - adjoint(inside), None
    # Eigenvectors have no derivative at ties, so they are frozen. Each pass corrects one order.
    for _ in range(nesting().order):
        left = skew if turn is None else skew - turn @ p - p @ turn
        change = vectors @ (gains * (adjoint(vectors) @ left @ vectors)) @ adjoint(vectors)
        turn = change if turn is None else turn + change
    if len(a) == len(p):
        return u @ turn
    return u @ turn + (da - u @ inside) @ quiet.inv(p)
