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
    Use,
    as_array,
    as_in_numpy,
    can_fail,
    default_tolerance,
    inexact,
    like,
)
from distlin._ops.numpy_linalg.factors import singular_factors
from distlin._trace.array import rule, traced

# NumPy's mark for an argument that was left out, where None has a meaning of its own.
_NO_VALUE: Any = inspect.signature(np.linalg.pinv).parameters["rtol"].default


@can_fail
def inv(use: Use, a: Any) -> Any:
    """The inverse of each matrix."""
    return like(a, use.run(lu.INV, use.matrices(a, True)))


@can_fail
def solve(use: Use, a: Any, b: Any) -> Any:
    """Solve `a x = b` for each matrix. `b` is one vector if it is 1-D, and else matrices."""
    return like(b, use.run(lu.SOLVE, use.matrices(a, True), use.numbers(b)))


@can_fail
def pinv(
    use: Use, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NO_VALUE
) -> Any:
    """The pseudo-inverse of each matrix. The cut-off is a number, or one for each matrix."""
    stack = use.matrices(a, hermitian)
    if rcond is not None and rtol is not _NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _NO_VALUE else default_tolerance(stack) if rtol is None else rtol
    if isinstance(rcond, numbers.Real) and not hermitian:
        return like(a, use.run(singular.PINV, stack, rcond=max(float(rcond), 0)))
    u, s, vh = singular_factors(use, stack, False, hermitian)
    is_kept = s > as_array(use.name, rcond)[..., None] * s[..., :1]
    gains = is_kept / np.where(is_kept, s, 1)
    return like(a, matmul(adjoint(vh), gains[..., None] * adjoint(u)))


@can_fail
def lstsq(use: Use, a: Any, b: Any, rcond: float | None = None) -> Any:
    """The shortest x that minimises `‖a x - b‖`, with the residuals, rank and singular values.

    The residuals are empty unless `a` is tall. For one plain matrix they are also empty if rank
    is lost, which a stack or a lazy shape cannot show.
    """
    stack, sides = use.matrices(a), use.numbers(b)
    if not sides.ndim or stack.shape[-2] != sides.shape[-min(sides.ndim, 2)]:
        raise np.linalg.LinAlgError(
            f"lstsq: Incompatible dimensions: a has shape {stack.shape}, and b {sides.shape}"
        )
    dtypes = [inexact(np.empty(0, array.dtype)).dtype for array in (stack, sides)]
    stack, (m, n) = stack.astype(np.result_type(*dtypes), copy=False), stack.shape[-2:]
    if rcond is None or rcond < 0:
        # LAPACK's eps, which a negative rcond stands for, is half of NumPy's.
        rcond = float(np.finfo(np.float64).eps) * (max(m, n) if rcond is None else 0.5)
    x, rss, rank = use.run(least_squares.LSTSQ, stack, sides, rcond=rcond)
    residuals = rss[..., None] if sides.ndim == 1 else rss
    if m <= n or (isinstance(rank, np.generic) and 0 <= int(rank) < n):
        residuals = residuals[..., :0]
    # These can fail only where the fit did. Unchecked, they are computed only if they are used.
    values = apply(as_in_numpy(singular.SVDVALS, stack), [stack], on_error="nan")
    values = np.where(rank[..., None] < 0, np.nan, values)
    results = like(b, x), like(b, residuals), rank, values
    return named_results("lstsq", ("x", "residuals", "rank", "s"), results)


@can_fail
def tensorinv(use: Use, a: Any, ind: int = 2) -> Any:
    """The inverse of an array, as a map from its last axes to its first `ind` axes."""
    a = as_array(use.name, a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    matrix = use.matrices(a.reshape(math.prod(rows), math.prod(columns)), True)
    return use.run(lu.INV, matrix).reshape(columns + rows)


@can_fail
def tensorsolve(use: Use, a: Any, b: Any, axes: Any = None) -> Any:
    """The x for which `tensordot(a, x, x.ndim)` is `b`. `axes` of `a` first go to its end."""
    tensor, side = as_array(use.name, a), use.numbers(b)
    last = () if axes is None else normalize_axis_tuple(axes, tensor.ndim)
    tensor = tensor.transpose([*(i for i in range(tensor.ndim) if i not in last), *last])
    rows, columns = tensor.shape[: side.ndim], tensor.shape[side.ndim :]
    matrix = use.matrices(tensor.reshape(math.prod(rows), math.prod(columns)), True)
    return use.run(lu.SOLVE, matrix, side.ravel()).reshape(columns)


@rule(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = inexact(traced(x)), inexact(traced(y))
    design = np.vander(x, deg + 1)
    if w is not None:
        design, y = design * traced(w)[:, None], (y.T * w).T
    scale = np.linalg.norm(design, axis=0)
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (lstsq(design / scale, y, rcond).x.T / scale).T
