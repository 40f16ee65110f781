"""Determinants and decompositions."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from distlin._core.operation import OutputSpec
from distlin._ops import cholesky as cholesky_ops
from distlin._ops import eigen, general_eigen, least_squares, lu, singular
from distlin._ops.common import adjoint
from distlin._ops.numpy_linalg.common import (
    Use,
    can_fail,
    inexact,
    is_lazy,
    like,
    of_squares,
    result_type,
)
from distlin._trace.array import holds_traced
from distlin._trace.refusals import refusal


@can_fail
def cholesky(use: Use, a: Any, /, *, upper: bool = False) -> Any:
    """The Cholesky factor of each matrix."""
    return like(a, use.run(cholesky_ops.CHOLESKY, use.matrices(a, True), upper=upper))


@can_fail
def det(use: Use, a: Any) -> Any:
    """The determinant of each matrix."""
    return use.run(lu.DET, use.matrices(a, True))


@can_fail
def slogdet(use: Use, a: Any) -> Any:
    """The sign and the logarithm of the size of each determinant."""
    return result_type("slogdet")(*use.run(lu.SLOGDET, use.matrices(a, True)))


@can_fail
def eig(use: Use, a: Any) -> Any:
    """The eigenvalues and right eigenvectors of each matrix. Both are always complex."""
    values, vectors = use.run(general_eigen.EIG, use.matrices(a, True))
    return result_type("eig")(values, like(a, vectors))


@can_fail
def eigvals(use: Use, a: Any) -> Any:
    """The eigenvalues of each matrix. They are always complex."""
    return use.run(general_eigen.EIGVALS, use.matrices(a, True))


@can_fail
def eigh(use: Use, a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues and eigenvectors of each Hermitian matrix."""
    values, vectors = use.run(eigen.EIGH, _in_lower_triangle(use.matrices(a, True), UPLO))
    return result_type("eigh")(values, like(a, vectors))


@can_fail
def eigvalsh(use: Use, a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues of each Hermitian matrix."""
    return use.run(eigen.EIGVALSH, _in_lower_triangle(use.matrices(a, True), UPLO))


def _in_lower_triangle(a: Any, triangle: str) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {triangle!r}")
    return a if triangle.upper() == "L" else adjoint(a)


@can_fail
def qr(use: Use, a: Any, mode: str = "reduced") -> Any:
    """The QR factors of each matrix. The mode "raw" is NumPy's own, and has no statuses."""
    stack = use.matrices(a)
    if mode not in ("reduced", "complete", "r"):
        return _numpys_qr(use, stack, mode)
    q, r = use.run(least_squares.QR, stack, mode="complete" if mode == "complete" else "reduced")
    return like(a, r) if mode == "r" else result_type("qr")(like(a, q), like(a, r))


def _numpys_qr(use: Use, a: Any, mode: str) -> Any:
    if holds_traced(a):
        raise refusal(f"qr cannot be traced with mode={mode!r}")
    if any(value is not None and value is not False for value in use.keywords.values()):
        raise ValueError(f"qr: mode={mode!r} takes neither on_error, return_status nor where")
    if not is_lazy(a):
        return np.linalg.qr(a, mode)  # type: ignore[call-overload]
    if mode != "raw":
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    a = inexact(a).rechunk({-1: -1, -2: -1})
    sizes, dtypes = {"k": min(a.shape[-2:])}, [a.dtype] * 2
    raw = partial(np.linalg.qr, mode="raw")
    return da.apply_gufunc(raw, "(m,n)->(n,m),(k)", a, output_dtypes=dtypes, output_sizes=sizes)


@can_fail
def svd(
    use: Use, a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The singular value decomposition of each matrix."""
    if not compute_uv:
        return singular_values(use, a, hermitian)
    u, s, vh = singular_factors(use, use.matrices(a, hermitian), full_matrices, hermitian)
    return result_type("svd")(like(a, u), s, like(a, vh))


@can_fail
def svdvals(use: Use, x: Any, /) -> Any:
    """The singular values of each matrix."""
    return singular_values(use, x)


def singular_values(use: Use, a: Any, hermitian: bool = False) -> Any:
    operation = _HERMITIAN_SVDVALS if hermitian else singular.SVDVALS
    return use.run(operation, use.matrices(a, hermitian))


def singular_factors(use: Use, a: Any, full_matrices: bool, hermitian: bool) -> Any:
    if hermitian:
        return use.run(_HERMITIAN_SVD, a)
    return use.run(singular.SVD, a, full_matrices=full_matrices and a.shape[-1] != a.shape[-2])


def _hermitian_svdvals(a: Any) -> Any:
    return [np.sort(abs(eigen.eigvalsh(a)))[::-1]]


def _hermitian_svd(a: Any) -> Any:
    values, vectors = eigen.eigh(a)
    if a.size:
        order = np.argsort(-abs(values))
        values, vectors = values[order], vectors[:, order]
    return vectors, abs(values), adjoint(np.where(values < 0, -vectors, vectors))


_VALUES = OutputSpec("S", "E", "real")
_HERMITIAN_SVDVALS = of_squares(_hermitian_svdvals, [_VALUES])
_HERMITIAN_SVD = of_squares(
    _hermitian_svd, [OutputSpec("U", "ME"), _VALUES, OutputSpec("Vh", "Em")]
)
