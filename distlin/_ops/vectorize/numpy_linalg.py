"""`np.linalg` on traced values: NumPy's arguments and results, from distlin's operations."""

import functools
import operator
from collections import namedtuple
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._core.status import Status
from distlin._ops import cholesky, eigen, general_eigen, least_squares, lu, singular
from distlin._trace.array import RULES, rule, traced
from distlin._trace.loops import require
from distlin._trace.rules.reductions import inexact, squared_size

_UNSET: Any = object()


def _as_numpys(name: str, *values: Any) -> Any:
    """NumPy's named tuple. It has no public name, so its fields are repeated here."""
    return _RESULTS[name](*values)


_RESULTS = {
    name: namedtuple(name, fields)
    for name, fields in {
        "EighResult": "eigenvalues eigenvectors",
        "QRResult": "Q R",
        "SlogdetResult": "sign logabsdet",
        "SVDResult": "U S Vh",
    }.items()
}

RULES[np.linalg.inv] = lambda a: lu.inv(a)
RULES[np.linalg.det] = lambda a: lu.det(a)
RULES[np.linalg.slogdet] = lambda a: _as_numpys("SlogdetResult", *lu.slogdet(a))
RULES[np.linalg.solve] = lambda a, b: lu.solve(a, b)
RULES[np.linalg.cholesky] = lambda a, *, upper=False: cholesky.cholesky(a, upper=upper)
RULES[np.linalg.svdvals] = lambda x: singular.svdvals(x)
RULES[np.linalg.eigh] = lambda a, UPLO="L": _as_numpys("EighResult", *eigen.eigh(_lower(a, UPLO)))
RULES[np.linalg.eigvalsh] = lambda a, UPLO="L": eigen.eigvalsh(_lower(a, UPLO))


def _adjoint(a: Any) -> Any:
    return a.mT.conj()


def _lower(a: Any, triangle: str) -> Any:
    """The Hermitian matrix, with that triangle's entries in its lower one."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return a if triangle.upper() == "L" else _adjoint(traced(a))


def _hermitian(a: Any) -> Any:
    """The whole matrix that the lower triangle stands for."""
    below = np.tril(a, -1)
    return below + _adjoint(below) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


RULES[np.linalg.eig] = general_eigen.eig
RULES[np.linalg.eigvals] = general_eigen.eigvals


@rule(np.linalg.qr)
def _qr(a: Any, mode: Any = "reduced") -> Any:
    if mode == "r":
        return least_squares.qr(a).R
    return _as_numpys("QRResult", *least_squares.qr(a, mode=mode))


@rule(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _hermitian(traced(a)) if hermitian else traced(a)
    if not compute_uv:
        return singular.svdvals(a)
    is_square = a.shape[-2:-1] == a.shape[-1:]
    return _as_numpys("SVDResult", *singular.svd(a, full_matrices=full_matrices and not is_square))


def _default_tolerance(a: Any) -> float:
    return float(np.finfo(a.dtype).eps) * int(max(a.shape[-2:]))


@rule(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    a = _hermitian(inexact(a)) if hermitian else inexact(a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _default_tolerance(a) if rtol is None else rtol
    return singular.pinv(a, rcond=rcond)


@rule(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    a = inexact(A)
    if a.ndim < 2:
        return a.any().astype(int)
    values = _svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = values.max(axis=-1, initial=0) * (_default_tolerance(a) if rtol is None else rtol)
    return (values > traced(tol)[..., None]).sum(axis=-1)


@rule(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """The residuals are there whenever `a` is tall: NumPy also drops them if rank is lost."""
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError(f"lstsq needs one matrix, not shapes {a.shape} and {b.shape}")
    a = traced(a, np.result_type(a.dtype, b.dtype))
    if rcond is None or rcond < 0:
        rcond = _default_tolerance(a) if rcond is None else float(np.finfo(a.dtype).eps)
    x, rss, rank = least_squares.lstsq(a, b, rcond=rcond)
    residuals = rss.reshape(-1)[: None if a.shape[0] > a.shape[1] else 0]
    # These can fail only where the fit did. Unchecked, they cost nothing unless they are used.
    return x, residuals, rank, singular.svdvals(a, on_error="nan")


@rule(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    a, n = traced(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n <= 0:
        return (
            _matrix_power(lu.inv(a), -n) if n else np.full_like(a, np.eye(a.shape[-1], dtype=int))
        )
    if n == 1:
        return a
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@rule(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    arrays = [traced(array) for array in arrays]
    if arrays[-1].ndim == 1:
        return functools.reduce(lambda product, a: a @ product, reversed(arrays))
    return functools.reduce(operator.matmul, arrays)


@rule(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Any:
    a = traced(a)
    return lu.inv(a.reshape(-1, int(np.prod(a.shape[ind:])))).reshape(a.shape[ind:] + a.shape[:ind])


@rule(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return lu.solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


@rule(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    a = inexact(x)
    if p in (None, 2, -2):
        return 1 / singular.cond(a) if p == -2 else singular.cond(a)
    inverse, status = lu.inv(a, return_status=True)
    require(status != Status.NON_FINITE_INPUT, Status.NON_FINITE_INPUT)
    inverse = np.where((status == 0)[..., None, None], inverse, 0)
    return np.where(status == 0, _matrix_norm(a, ord=p) * _matrix_norm(inverse, ord=p), np.inf)


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        if isinstance(ord, str):
            raise ValueError(f"Invalid norm order {ord!r} for vectors")
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    norm = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(norm, axes) if keepdims else norm


@rule(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = inexact(x)
    if ord == 2:
        return np.sqrt(squared_size(x).sum(axis, keepdims=keepdims))
    sizes = abs(x)
    if ord in (np.inf, -np.inf):
        return (sizes.max if ord > 0 else sizes.min)(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    if ord == 1:
        return sizes.sum(axis, keepdims=keepdims)
    return traced((sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord), sizes.dtype)


@rule(np.linalg.matrix_norm)
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    x = inexact(x)
    if ord in (None, "fro", "f"):
        norm = _vector_norm(x, axis=(-2, -1))
    elif ord in ("nuc", 2, -2):
        values = singular.svdvals(x)
        norm = values.sum(axis=-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1].copy()
    elif ord in (1, -1, np.inf, -np.inf):
        sums = abs(x).sum(axis=-2 if abs(ord) == 1 else -1)
        norm = sums.max(axis=-1) if ord > 0 else sums.min(axis=-1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return norm[..., None, None] if keepdims else norm


@rule(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = inexact(x), inexact(y)
    design = np.vander(x, deg + 1)
    if w is not None:
        design, y = design * traced(w)[:, None], (y.T * w).T
    scale = np.linalg.norm(design, axis=0)
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (least_squares.lstsq(design / scale, y, rcond=rcond).x.T / scale).T
