"""Inverses, and solutions of systems."""

import inspect
import math
import numbers
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._arrays.apply import apply
from distlin._core.results import named_results
from distlin._ops import least_squares, lu, singular
from distlin._ops.common import adjoint
from distlin._ops.entries import matmul
from distlin._ops.numpy_linalg.common import (
    FallibleCall,
    as_in_numpy,
    as_input,
    can_fail,
    default_tolerance,
    in_class_of,
    inexact,
)
from distlin._ops.numpy_linalg.factors import singular_factors
from distlin._trace.array import rule, traced

# NumPy's mark for an argument that was left out, where None has a meaning of its own.
_NO_VALUE: Any = inspect.signature(np.linalg.pinv).parameters["rtol"].default


@can_fail
def inv(call: FallibleCall, a: Any) -> Any:
    """The inverse of each matrix."""
    return in_class_of(a, call.run(lu.INV, call.matrices(a, True)))


@can_fail
def solve(call: FallibleCall, a: Any, b: Any) -> Any:
    """Solve `a x = b` for each matrix. `b` is one vector if it is 1-D, and else matrices."""
    return in_class_of(b, call.run(lu.SOLVE, call.matrices(a, True), call.numbers(b)))


@can_fail
def pinv(
    call: FallibleCall, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NO_VALUE
) -> Any:
    """The pseudo-inverse of each matrix. The cut-off is a number, or one for each matrix."""
    stack = call.matrices(a, hermitian)
    if rcond is not None and rtol is not _NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _NO_VALUE else default_tolerance(stack) if rtol is None else rtol
    if isinstance(rcond, numbers.Real) and not hermitian:
        return in_class_of(a, call.run(singular.PINV, stack, rcond=max(float(rcond), 0)))
    u, s, vh = singular_factors(call, stack, False, hermitian)
    is_kept = s > as_input(call.name, rcond)[..., None] * s[..., :1]
    gains = is_kept / np.where(is_kept, s, 1)
    return in_class_of(a, matmul(adjoint(vh), gains[..., None] * adjoint(u)))


@can_fail
def lstsq(call: FallibleCall, a: Any, b: Any, rcond: float | None = None) -> Any:
    """The shortest x that minimises `‖a x - b‖`, with the residuals, rank and singular values.

    The residuals are empty unless `a` is tall. For one plain matrix they are also empty if rank
    is lost, which a stack or a lazy shape cannot show.
    """
    stack, sides = call.matrices(a), call.numbers(b)
    if not sides.ndim or stack.shape[-2] != sides.shape[-min(sides.ndim, 2)]:
        raise np.linalg.LinAlgError(
            f"lstsq: Incompatible dimensions: a has shape {stack.shape}, and b {sides.shape}"
        )
    dtypes = [inexact(np.empty(0, array.dtype)).dtype for array in (stack, sides)]
    stack, (m, n) = stack.astype(np.result_type(*dtypes), copy=False), stack.shape[-2:]
    if rcond is None or rcond < 0:
        # LAPACK's eps, which a negative rcond stands for, is half of NumPy's.
        rcond = float(np.finfo(np.float64).eps) * (max(m, n) if rcond is None else 0.5)
    x, rss, rank = call.run(least_squares.LSTSQ, stack, sides, rcond=rcond)
    residuals = rss[..., None] if sides.ndim == 1 else rss
    if m <= n or (isinstance(rank, np.generic) and 0 <= int(rank) < n):
        residuals = residuals[..., :0]
    # These can fail only where the fit did. Unchecked, they are computed only if they are used.
    values = apply(as_in_numpy(singular.SVDVALS, stack), [stack], on_error="nan")
    values = np.where(rank[..., None] < 0, np.nan, values)
    results = in_class_of(b, x), in_class_of(b, residuals), rank, values
    return named_results("lstsq", ("x", "residuals", "rank", "s"), results)


@can_fail
def tensorinv(call: FallibleCall, a: Any, ind: int = 2) -> Any:
    """The inverse of an array, as a map from its last axes to its first `ind` axes."""
    a = as_input(call.name, a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    matrix = call.matrices(a.reshape(math.prod(rows), math.prod(columns)), True)
    return call.run(lu.INV, matrix).reshape(columns + rows)


@can_fail
def tensorsolve(call: FallibleCall, a: Any, b: Any, axes: Any = None) -> Any:
    """The x for which `tensordot(a, x, x.ndim)` is `b`. `axes` of `a` first go to its end."""
    tensor, side = as_input(call.name, a), call.numbers(b)
    last = () if axes is None else normalize_axis_tuple(axes, tensor.ndim)
    tensor = tensor.transpose([*(i for i in range(tensor.ndim) if i not in last), *last])
    rows, columns = tensor.shape[: side.ndim], tensor.shape[side.ndim :]
    matrix = call.matrices(tensor.reshape(math.prod(rows), math.prod(columns)), True)
    return call.run(lu.SOLVE, matrix, side.ravel()).reshape(columns)


@rule(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = inexact(traced(x)), inexact(traced(y))
    design = np.vander(x, deg + 1)
    if w is not None:
        design, y = design * traced(w)[:, None], (y.T * w).T
    scale = np.linalg.norm(design, axis=0)
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (lstsq(design / scale, y, rcond).x.T / scale).T
