"""Eigenvalues, singular values, and their vectors."""

from typing import Any

import numpy as np

from distlin._ops.common import adjoint
from distlin._ops.derivatives.common import (
    eye_like,
    from_lower,
    keeping_phases,
    phases_like,
    quiet,
)
from distlin._trace.derivatives.nesting import frozen, nesting, undefined_at
from distlin._trace.derivatives.operations import Eigenvalues, Point
from distlin._trace.derivatives.ties import noise_of

# A matrix with a longer side is first made square, though its rank must then be full.
_LONGEST_DILATED = 32


def _turned(a: Any, da: Any, values: Any, vectors: Any, inverse: Any, noise: Any) -> Any:
    """The slopes of eigenvectors of length 1. `inverse` is that of the matrix of them all.

    The other vectors may be tied, and have no derivative. So they are taken as constants, and each
    pass of the loop makes one more order of derivatives right.
    """
    gaps, is_other = frozen(values - values[:, None]), ~np.eye(len(values), dtype=bool)
    is_tied = is_other & (abs(gaps) <= noise)
    basis, inverse = frozen(vectors), frozen(inverse)
    gains = np.where(is_other & ~is_tied, 1 / gaps, 0)

    def along(x: Any) -> Any:
        return (vectors.conj() * x).sum(axis=1, keepdims=True)

    slopes = None
    for _ in range(nesting().order):
        left = da @ vectors if slopes is None else da @ vectors + a @ slopes - slopes * values
        change = basis @ (gains * (inverse @ (left - vectors * along(left))))
        slopes = change if slopes is None else slopes + change
        slopes = slopes - basis * along(slopes)
    return undefined_at(is_tied.any(axis=0), keeping_phases(slopes, vectors), values)


def eigh(at: Point, subset: tuple[int, int] | None = None) -> Any:
    """It serves `eigvalsh` too."""
    if len(at.inputs) > 1 or len(at.outputs) == 1 or subset:
        return at.same_as(_by_plain_eigh(at, slice(subset[0], subset[1] + 1) if subset else ...))
    (a,), (values, vectors), da = at.inputs, at.outputs, from_lower(*at.tangents)
    slopes = _turned(from_lower(a), da, values, vectors, adjoint(vectors), noise_of(values))
    # For a second derivative, `ties` adds what the eigenvectors' turning contributes.
    basis = frozen(vectors) if nesting().order == 2 and nesting().is_strict else vectors
    drift = adjoint(basis) @ from_lower(a - frozen(a)) @ basis
    return [Eigenvalues(adjoint(basis) @ da @ basis, drift), slopes]


def _by_plain_eigh(at: Point, chosen: Any) -> list[Any]:
    a, *b = at.inputs
    if b:
        whiten = quiet.solve_triangular(quiet.cholesky(*b), eye_like(a, len(a)))
        values, vectors = quiet.eigh(whiten @ from_lower(a) @ adjoint(whiten))
        vectors = adjoint(whiten) @ vectors
    else:
        values, vectors = quiet.eigh(a)
    values, vectors = values[chosen], vectors[:, chosen]
    return [values, *(vectors * phases_like(vectors, given) for given in at.outputs[1:])]


def eig(at: Point) -> Any:
    """It serves `eigvals` too."""
    if len(at.outputs) == 1:
        return at.same_as(quiet.eig(*at.inputs)[:1])
    (values, vectors), inverse = at.outputs, quiet.inv(at.outputs[1])
    rotated = inverse @ at.tangents[0] @ vectors
    # Rounding moves an eigenvalue by as much more as its left and right vectors are oblique.
    reach = noise_of(*at.inputs) * np.linalg.norm(inverse, axis=1)
    noise = np.minimum(reach[:, None], reach)
    is_tied = (abs(values - values[:, None]) <= noise).sum(axis=0) > 1
    return [
        undefined_at(is_tied, np.diagonal(rotated, axis1=1, axis2=2), values),
        _turned(at.inputs[0], at.tangents[0], values, vectors, inverse, noise),
    ]


def dilated(a: Any) -> Any:
    """The lower triangle of [[0, a], [aᴴ, 0]]. Its eigenvalues are ± the singular values."""
    m, n = a.shape
    return np.pad(adjoint(a), [(m, 0), (0, n)])


def _singular_triplets(a: Any) -> tuple[Any, Any, Any]:
    m, n = a.shape
    if m < n:
        v, values, u = _singular_triplets(adjoint(a))
        return u, values, v
    if m > max(n, _LONGEST_DILATED):
        q, r = quiet.qr(a)
        u, values, v = _singular_triplets(r)
        return q @ u, values, v
    values, vectors = (x[..., : m - 1 : -1] for x in quiet.eigh(dilated(a)))
    return vectors[:m] * 2**0.5, values, vectors[m:] * 2**0.5


def svdvals(at: Point) -> Any:
    return at.same_as([_singular_triplets(*at.inputs)[1]])


def cond(at: Point) -> Any:
    values = _singular_triplets(*at.inputs)[1]
    return at.same_as([values[0] / values[-1]])


def svd(at: Point) -> Any:
    (u, values, v), (given_u, _, given_vh) = _singular_triplets(*at.inputs), at.outputs
    phases = phases_like(u, given_u[:, : len(values)])
    u, v = _completed(u * phases, given_u), _completed(v * phases, adjoint(given_vh))
    return at.same_as([u, values, adjoint(v)])


def _completed(columns: Any, given: Any) -> Any:
    """Further columns are an arbitrary basis of what is left, unless that is one real vector."""
    if not (rest := frozen(given[:, columns.shape[1] :])).size:
        return columns
    rest = rest - columns @ (adjoint(columns) @ rest)
    is_determined = rest.shape[1] == 1 and rest.dtype.kind != "c"
    return np.hstack([columns, rest / np.linalg.norm(rest) if is_determined else rest * np.nan])
