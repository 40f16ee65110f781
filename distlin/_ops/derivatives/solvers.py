"""Determinants, inverses and solutions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._ops import common
from distlin._ops.derivatives.common import for_all_directions, quiet
from distlin._trace.derivatives.operations import Point

# Up to this size, a determinant for each minor is the cheapest way to the cofactors.
_MOST_BY_MINORS = 4


def det(at: Point) -> list[Any]:
    return [(_cofactors(*at.inputs, *at.outputs) * at.tangents[0]).sum(axis=(1, 2))]


def _cofactors(a: Any, determinant: Any) -> Any:
    """Unlike the inverse, they exist for a singular matrix too."""
    n = len(a)
    if n <= _MOST_BY_MINORS:
        others = np.array([np.delete(np.arange(n), i) for i in range(n)])
        minors = a[others[:, None, :, None], others[None, :, None, :]]
        signs = (1 - 2 * (np.indices((n, n)).sum(axis=0) % 2)).astype(a.dtype)
        if n == 3:
            return signs * (
                minors[..., 0, 0] * minors[..., 1, 1] - minors[..., 0, 1] * minors[..., 1, 0]
            )
        return signs * (quiet.det(minors) if n > 3 else minors.prod(axis=(2, 3)))
    inverse, (u, values, vh) = quiet.inv(a), quiet.svd(a)
    products = np.where(np.eye(n, dtype=bool), 1, values).prod(axis=1)
    if_singular = quiet.det(u @ vh) * ((u * products) @ vh).conj()
    return np.where(np.isnan(inverse), if_singular, determinant * inverse.T)


def slogdet(at: Point) -> list[Any]:
    trace = (quiet.inv(*at.inputs).T * at.tangents[0]).sum(axis=(1, 2))
    return [1j * trace.imag * at.outputs[0] if trace.dtype.kind == "c" else None, trace.real]


def inv(at: Point, adjoint: bool) -> list[Any]:
    (x,), (da,) = at.outputs, at.tangents
    return [-x @ (common.adjoint(da) if adjoint else da) @ x]


def _solution(at: Point, solver: Callable[..., Any], moved: Any, **options: Any) -> list[Any]:
    """`moved` is the matrix's tangent times the solution."""
    solve_for = partial(solver, *at.inputs[:-1], **options)
    return [for_all_directions(solve_for, at.tangents[-1] - moved)]


def solve(at: Point, adjoint: bool) -> list[Any]:
    da = common.adjoint(at.tangents[0]) if adjoint else at.tangents[0]
    return _solution(at, quiet.solve, da @ at.outputs[0], adjoint=adjoint)


def solve_triangular(at: Point, lower: bool, adjoint: bool) -> list[Any]:
    da = (np.tril if lower else np.triu)(at.tangents[0])
    moved = (common.adjoint(da) if adjoint else da) @ at.outputs[0]
    return _solution(at, quiet.solve_triangular, moved, lower=lower, adjoint=adjoint)


def cholesky_solve(at: Point) -> list[Any]:
    half = np.tril(at.tangents[0]) @ common.adjoint(np.tril(at.inputs[0]))
    return _solution(at, quiet.cholesky_solve, (half + common.adjoint(half)) @ at.outputs[0])


def solve_tridiagonal(at: Point, pivot: bool) -> list[Any]:
    (x,), (sub, diagonal, sup) = at.outputs, (d[..., None] for d in at.tangents[:3])
    moved = diagonal * x
    moved[:, 1:] += sub * x[:-1]
    moved[:, :-1] += sup * x[1:]
    return _solution(at, quiet.solve_tridiagonal, moved, pivot=pivot)


def solve_banded(at: Point, l_and_u: tuple[int, int]) -> list[Any]:
    (x,), (bands, sides) = at.outputs, at.tangents
    moved, n = np.zeros_like(sides), len(x)
    for band in range(bands.shape[1]):
        below = band - l_and_u[1]
        columns = np.arange(max(0, -below), min(n, n - below))
        moved[:, columns + below] += bands[:, band, columns, None] * x[columns]
    return _solution(at, partial(quiet.solve_banded, l_and_u), moved)
