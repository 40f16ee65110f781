"""Products of vectors, matrices and tensors. All but convolutions become a `MatMul`."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._trace.array import emit, promoted, rule, traced
from distlin._trace.program import Convolve, MatMul
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import as_array
from distlin._trace.rules.reductions import reduce


def _arrays(*given: Any) -> list[Any]:
    """In their common dtype. In a product, a Python number counts as much as an array."""
    return promoted(*map(as_array, given))


@rule(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Any:
    a, b = _arrays(traced(x1, dtype), traced(x2, dtype))
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count, m, n, k = math.prod(batch), math.prod(rows), a.shape[-1], math.prod(columns)
    if not n:
        return np.zeros_like(a, shape=batch + rows + columns)
    left = a.moved(lambda p: _as_stack(p, a.shape[:-2], batch, m, n))
    right = b.moved(lambda p: _as_stack(p, b.shape[:-2], batch, n, k))
    product = emit(MatMul(), [left, right], (count, m, k), a.dtype)
    return product.reshape(batch + rows + columns).copy()


def _as_stack(places: Any, own: tuple[int, ...], batch: tuple[int, ...], *core: int) -> Any:
    if own != batch:
        places = np.broadcast_to(places.reshape(own + core), batch + core)
    return places.reshape(math.prod(batch), *core)


@rule(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _arrays(a, b)
    axes = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    first, second = (normalize_axis_tuple(own, x.ndim) for own, x in zip(axes, (a, b), strict=True))
    a, b = np.moveaxis(a, first, range(-len(first), 0)), np.moveaxis(b, second, range(len(first)))
    rows, columns = a.shape[: a.ndim - len(first)], b.shape[len(first) :]
    n = math.prod(b.shape[: len(first)])
    product = a.reshape(math.prod(rows), n) @ b.reshape(n, math.prod(columns))
    return product.reshape(rows + columns).copy()


@rule(np.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _arrays(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@rule(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = _arrays(a, b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@rule(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return traced(a).ravel().conj() @ traced(b).ravel()


@rule(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False, dtype: Any = None) -> Any:
    a, b = (np.moveaxis(traced(x, dtype), axis, -1) for x in (x1, x2))
    dots = (a.conj()[..., None, :] @ b[..., None])[..., 0]
    return (np.moveaxis(dots, -1, axis) if keepdims else dots[..., 0]).copy()


if hasattr(np, "matvec"):  # From NumPy 2.2.
    rule(np.matvec)(lambda a, x: (a @ traced(x)[..., None])[..., 0])
    rule(np.vecmat)(lambda x, a: (traced(x).conj()[..., None, :] @ a)[..., 0, :])


@rule(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return traced(a).reshape(-1, 1) * traced(b).reshape(1, -1)


@rule(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = _arrays(a, b)
    left = a.moved(lambda places: np.kron(places, np.ones(b.shape, int)))
    return left * b.moved(lambda places: np.kron(np.ones(a.shape, int), places))


@rule(np.cross, np.linalg.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(traced(a), axisa, -1), np.moveaxis(traced(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if not a.shape[-1] == b.shape[-1] == 3:
        problem = f"np.cross needs vectors of 3, not shapes {a.shape} and {b.shape}; use np.pad"
        raise refusal(problem)
    after, before = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., after] * b[..., before] - a[..., before] * b[..., after], -1, axisc)


@rule(np.trace)
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reduce(np.add, np.diagonal(traced(a), offset, axis1, axis2), -1, dtype, out)


@rule(np.linalg.trace)
def _trace_of_last_axes(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return _trace(x, offset, -2, -1, dtype)


@rule(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = sorted((np.atleast_1d(x) for x in _arrays(a, v)), key=len, reverse=True)
    name: Any = {1: "valid", 2: "same", 3: "full"}[len(np.convolve([1, 1], [1, 1], mode))]
    length = len(a) + {"valid": -1, "same": 0, "full": 1}[name] * (len(v) - 1)
    return emit(Convolve(name), [a[None], v[None]], (1, length), a.dtype)[0]


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _arrays(a, v)
    if len(a) < len(v):
        return _convolve(v.conj(), a[::-1], mode)[::-1].copy()
    return _convolve(a, v[::-1].conj(), mode)
