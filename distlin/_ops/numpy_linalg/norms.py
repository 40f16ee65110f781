"""Norms, condition numbers and ranks."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._core.operation import OutputSpec
from distlin._core.options import REQUIRED, Option
from distlin._core.status import Status
from distlin._ops import lu, singular
from distlin._ops.numpy_linalg.common import (
    FallibleCall,
    as_input,
    can_fail,
    default_tolerance,
    inexact,
    scalar,
    square_operation,
)
from distlin._ops.numpy_linalg.factors import singular_values
from distlin._trace.array import RULES
from distlin._trace.loops import require
from distlin._trace.rules.reductions import squared_size

_BY_SINGULAR_VALUES = ("nuc", 2, -2)


@can_fail
def norm(
    call: FallibleCall, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    """A norm of vectors or of matrices. Only those that need singular values can fail."""
    x = as_input(call.name, x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 2 and ord is not None:
        result = _matrix_norm(call, np.moveaxis(x, axes, (-2, -1)), ord)
    elif type(x) is np.ndarray:
        result = call.cannot_fail(np.linalg.norm(x, ord, axis))
    elif len(axes) in (1, 2) or (ord is None and axis is None):
        result = call.cannot_fail(vector_norm(x, axis=axes, ord=2 if ord is None else ord))
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return np.expand_dims(result, axes) if keepdims else result


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """A norm of the vectors along some axes, or of all the entries."""
    x = as_input("vector_norm", x)
    if type(x) is np.ndarray:
        return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    x = inexact(x)
    if ord in (2, None):
        return np.sqrt(squared_size(x).sum(axis, keepdims=keepdims))
    sizes = abs(x)
    if ord in (np.inf, -np.inf):
        return _extreme(sizes, ord, axis, keepdims)
    if ord == 0:
        return (x != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    if ord == 1:
        return sizes.sum(axis, keepdims=keepdims)
    return ((sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)).astype(sizes.dtype)


RULES[np.linalg.vector_norm] = vector_norm


@can_fail
def matrix_norm(call: FallibleCall, x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """A norm of each matrix. Only those that need singular values can fail."""
    x = as_input(call.name, x)
    normalize_axis_tuple((-2, -1), x.ndim)
    result = _matrix_norm(call, x, ord)
    return result[..., None, None] if keepdims else result


def _matrix_norm(call: FallibleCall, x: Any, order: Any) -> Any:
    if order in _BY_SINGULAR_VALUES:
        values = singular_values(call, x)
        return values.sum(axis=-1) if order == "nuc" else _extreme(values, order)
    if type(x) is np.ndarray:
        return call.cannot_fail(np.linalg.norm(x, order, (-2, -1)))
    if order in (None, "fro", "f"):
        return call.cannot_fail(vector_norm(x, axis=(-2, -1)))
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = abs(inexact(x)).sum(axis=-2 if abs(order) == 1 else -1)
    return call.cannot_fail(_extreme(sums, order))


def _extreme(sizes: Any, order: float, axis: Any = -1, keepdims: bool = False) -> Any:
    """The least for a negative order, and else the largest, which is 0 if there is none."""
    reduce = sizes.min if order < 0 else sizes.max if sizes.size else sizes.sum
    return reduce(axis, keepdims=keepdims)


@can_fail
def cond(call: FallibleCall, x: Any, p: Any = None) -> Any:
    """The condition number of each matrix, in the norm `p`. It is inf for a singular one."""
    a = call.matrices(x, p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2):
        return call.run(singular.COND, a)
    if p != -2:
        return call.run(_COND, a, p=p if isinstance(p, str) else f"{p:g}")
    values = singular_values(call, a)
    is_zero = values[..., 0] == 0
    return scalar(np.where(is_zero, np.inf, values[..., -1] / np.where(is_zero, 1, values[..., 0])))


def _cond(a: Any, p: str) -> Any:
    order = p if p in ("f", "fro", "nuc") else float(p)
    inverse, status = lu.inv(a, return_status=True)
    require(status != Status.NON_FINITE_INPUT, Status.NON_FINITE_INPUT)
    inverse = np.where(status == 0, inverse, 0)
    product = matrix_norm(a, ord=order) * matrix_norm(inverse, ord=order)
    return [np.where(status == 0, product, np.inf)]


_ORDERS = "f", "fro", "nuc", "1", "-1", "inf", "-inf"
_COND = square_operation(
    _cond, [OutputSpec("result", "", "real")], Option("p", "choice", REQUIRED, "the norm", _ORDERS)
)


@can_fail
def matrix_rank(
    call: FallibleCall, A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Any:
    """How many singular values of each matrix exceed `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = as_input(call.name, A)
    if a.ndim < 2:
        return call.cannot_fail((a != 0).any().astype(np.intp))
    values = singular_values(call, a, hermitian)
    if tol is None:
        share = default_tolerance(a) if rtol is None else as_input(call.name, rtol)[..., None]
        cutoff = values[..., :1] * share
    else:
        cutoff = as_input(call.name, tol)[..., None]
    # The values of a matrix that failed are NaN, and its rank is -1.
    return (values > cutoff).sum(axis=-1) - np.isnan(values[..., :1]).sum(axis=-1)
