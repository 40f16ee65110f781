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
    FallibleCall,
    can_fail,
    in_class_of,
    inexact,
    is_lazy,
    result_type,
    square_operation,
)
from distlin._trace.array import holds_traced
from distlin._trace.refusals import refusal


@can_fail
def cholesky(call: FallibleCall, a: Any, /, *, upper: bool = False) -> Any:
    """The Cholesky factor of each matrix."""
    return in_class_of(a, call.run(cholesky_ops.CHOLESKY, call.matrices(a, True), upper=upper))


@can_fail
def det(call: FallibleCall, a: Any) -> Any:
    """The determinant of each matrix."""
    return call.run(lu.DET, call.matrices(a, True))


@can_fail
def slogdet(call: FallibleCall, a: Any) -> Any:
    """The sign and the logarithm of the size of each determinant."""
    return result_type("slogdet")(*call.run(lu.SLOGDET, call.matrices(a, True)))


@can_fail
def eig(call: FallibleCall, a: Any) -> Any:
    """The eigenvalues and right eigenvectors of each matrix. Both are always complex."""
    values, vectors = call.run(general_eigen.EIG, call.matrices(a, True))
    return result_type("eig")(values, in_class_of(a, vectors))


@can_fail
def eigvals(call: FallibleCall, a: Any) -> Any:
    """The eigenvalues of each matrix. They are always complex."""
    return call.run(general_eigen.EIGVALS, call.matrices(a, True))


@can_fail
def eigh(call: FallibleCall, a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues and eigenvectors of each Hermitian matrix."""
    values, vectors = call.run(eigen.EIGH, _in_lower_triangle(call.matrices(a, True), UPLO))
    return result_type("eigh")(values, in_class_of(a, vectors))


@can_fail
def eigvalsh(call: FallibleCall, a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues of each Hermitian matrix."""
    return call.run(eigen.EIGVALSH, _in_lower_triangle(call.matrices(a, True), UPLO))


def _in_lower_triangle(a: Any, triangle: str) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {triangle!r}")
    return a if triangle.upper() == "L" else adjoint(a)


@can_fail
def qr(call: FallibleCall, a: Any, mode: str = "reduced") -> Any:
    """The QR factors of each matrix. The mode "raw" is NumPy's own, and has no statuses."""
    stack = call.matrices(a)
    if mode not in ("reduced", "complete", "r"):
        return _numpys_qr(call, stack, mode)
    q, r = call.run(least_squares.QR, stack, mode="complete" if mode == "complete" else "reduced")
    q, r = in_class_of(a, q), in_class_of(a, r)
    return r if mode == "r" else result_type("qr")(q, r)


def _numpys_qr(call: FallibleCall, a: Any, mode: str) -> Any:
    if holds_traced(a):
        raise refusal(f"qr cannot be traced with mode={mode!r}")
    if any(value is not None and value is not False for value in call.keywords.values()):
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
    call: FallibleCall,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    """The singular value decomposition of each matrix."""
    if not compute_uv:
        return singular_values(call, a, hermitian)
    u, s, vh = singular_factors(call, call.matrices(a, hermitian), full_matrices, hermitian)
    return result_type("svd")(in_class_of(a, u), s, in_class_of(a, vh))


@can_fail
def svdvals(call: FallibleCall, x: Any, /) -> Any:
    """The singular values of each matrix."""
    return singular_values(call, x)


def singular_values(call: FallibleCall, a: Any, hermitian: bool = False) -> Any:
    operation = _HERMITIAN_SVDVALS if hermitian else singular.SVDVALS
    return call.run(operation, call.matrices(a, hermitian))


def singular_factors(call: FallibleCall, a: Any, full_matrices: bool, hermitian: bool) -> Any:
    if hermitian:
        return call.run(_HERMITIAN_SVD, a)
    return call.run(singular.SVD, a, full_matrices=full_matrices and a.shape[-1] != a.shape[-2])


def _hermitian_svdvals(a: Any) -> Any:
    return [np.sort(abs(eigen.eigvalsh(a)))[::-1]]


def _hermitian_svd(a: Any) -> Any:
    values, vectors = eigen.eigh(a)
    if a.size:
        order = np.argsort(-abs(values))
        values, vectors = values[order], vectors[:, order]
    return vectors, abs(values), adjoint(np.where(values < 0, -vectors, vectors))


_VALUES = OutputSpec("S", "E", "real")
_HERMITIAN_SVDVALS = square_operation(_hermitian_svdvals, [_VALUES])
_HERMITIAN_SVD = square_operation(
    _hermitian_svd, [OutputSpec("U", "ME"), _VALUES, OutputSpec("Vh", "Em")]
)
