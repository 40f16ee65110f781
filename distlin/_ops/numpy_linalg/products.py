"""Products, and functions that only move entries. Most go to NumPy, or to Dask for lazy input."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from distlin._ops import entries, lu
from distlin._ops.numpy_linalg.common import (
    FallibleCall,
    Function,
    as_input,
    can_fail,
    check_stack,
    in_class_of,
    is_lazy,
)
from distlin._trace.array import RULES


def _lazy_form(function: Function) -> Function:
    """NumPy's function of that name, with this one in its place where an input is lazy."""
    name = function.__name__

    @functools.wraps(function)
    def public(*given: Any, **keywords: Any) -> Any:
        arrays = [as_input(name, array) for array in given]
        return (function if is_lazy(*arrays) else getattr(np.linalg, name))(*arrays, **keywords)

    return public


@_lazy_form
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal of each matrix."""
    return diagonal(x, offset=offset).sum(axis=-1, dtype=dtype)


@_lazy_form
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """A diagonal of each matrix."""
    return np.diagonal(x, offset, -2, -1)


@_lazy_form
def matrix_transpose(x: Any, /) -> Any:
    """The transpose of each matrix, without conjugation."""
    return np.swapaxes(check_stack("matrix_transpose", x, False), -1, -2)


@_lazy_form
def outer(x1: Any, x2: Any, /) -> Any:
    """The outer product of two vectors."""
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: the shapes are {x1.shape} and {x2.shape}, but need to be 1-D")
    return x1[:, None] * x2


@_lazy_form
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    """The sum of products over some axes of two arrays."""
    return np.tensordot(x1, x2, axes)


@_lazy_form
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The inner product of each pair of vectors. The first is conjugated."""
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    product = (a.conj() if a.dtype.kind == "c" else a) * b
    return product.sum(axis=-1, dtype=product.dtype)


@_lazy_form
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross product of each pair of vectors of length 3."""
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ValueError(f"cross: the shapes are {x1.shape} and {x2.shape}, but need vectors of 3")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)


def matmul(x1: Any, x2: Any, /) -> Any:
    """The product of each pair of matrices. A 1-D input is one vector."""
    a, b = as_input("matmul", x1), as_input("matmul", x2)
    # One large pair is better left to BLAS, or to Dask, which works on it in blocks.
    has_stack = min(a.ndim, b.ndim) >= 2 and max(a.ndim, b.ndim) > 2
    return entries.matmul(a, b) if has_stack and object not in (a.dtype, b.dtype) else a @ b


@can_fail
def matrix_power(call: FallibleCall, a: Any, n: int) -> Any:
    """A whole power of each matrix. Only a negative one can fail."""
    base = check_stack(call.name, as_input(call.name, a), True)
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power: the exponent must be an integer, not {n!r}")
    if n == 0:
        is_diagonal = np.eye(base.shape[-1], dtype=bool)
        return in_class_of(
            a, call.cannot_fail(np.where(is_diagonal, np.ones_like(base), np.zeros_like(base)), 2)
        )
    power = base = call.run(lu.INV, call.matrices(base)) if n < 0 else base
    for digit in f"{abs(operator.index(n)):b}"[1:]:
        power = matmul(power, power)
        power = matmul(power, base) if digit == "1" else power
    return in_class_of(a, power if n < 0 else call.cannot_fail(power, 2))


def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    """The product of several matrices or stacks, in the cheapest order. The ends may be 1-D."""
    factors = [as_input("multi_dot", array) for array in arrays]
    if all(type(a) is np.ndarray and a.ndim <= 2 for a in factors):
        return np.linalg.multi_dot(factors, out=out)
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    for middle in factors[1:-1]:
        check_stack("multi_dot", middle, False)
    first, *rest = factors
    starts_flat, ends_flat = first.ndim == 1, rest[-1].ndim == 1
    factors = [first[None] if starts_flat else first, *rest[:-1]]
    factors.append(rest[-1][:, None] if ends_flat else rest[-1])
    product = _chain(factors)[
        ..., 0 if starts_flat else slice(None), 0 if ends_flat else slice(None)
    ]
    if out is None:
        return product
    out[...] = product
    return out


RULES[np.linalg.multi_dot] = multi_dot


def _chain(factors: Sequence[Any]) -> Any:
    sides = [factors[0].shape[-2], *(a.shape[-1] for a in factors)]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that these factors take, and where to cut them in two."""
        ends = sides[start] * sides[stop]
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + ends * sides[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, 0))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return matmul(product(start, cut), product(cut, stop)) if cut else factors[start]

    return product(0, len(factors))
