"""Products of vectors, matrices and tensors. Every sum of products becomes a `MatMul`."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._trace.array import broadcast, emit, promoted, rule, stretched, traced
from distlin._trace.program import MatMul
from distlin._trace.refusals import located

Labels = list[Hashable]


def _arrays(*given: Any) -> list[Any]:
    """In a product, a Python number is as good as an array."""
    return promoted(*(np.asarray(array, like=array) for array in map(traced, given)))


@rule(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any) -> Any:
    a, b = _arrays(x1, x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(located(f"shapes {a.shape} and {b.shape} do not fit a matrix product"))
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
    if (summed := [a.shape[i] for i in first]) != [b.shape[i] for i in second]:
        raise ValueError(located(f"shapes {a.shape} and {b.shape} do not fit this product"))
    a, b = np.moveaxis(a, first, range(-len(first), 0)), np.moveaxis(b, second, range(len(first)))
    rows, columns, n = a.shape[: a.ndim - len(first)], b.shape[len(first) :], math.prod(summed)
    product = a.reshape(math.prod(rows), n) @ b.reshape(n, math.prod(columns))
    return product.reshape(rows + columns).copy()


@rule(np.dot)
def _dot(a: Any, b: Any) -> Any:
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
def _vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(traced(x), axis, -1) for x in (x1, x2))
    return (a.conj()[..., None, :] @ b[..., None])[..., 0, 0].copy()


if hasattr(np, "matvec"):  # From NumPy 2.2.
    rule(np.matvec)(lambda a, x: (a @ traced(x)[..., None])[..., 0])
    rule(np.vecmat)(lambda x, a: (traced(x).conj()[..., None, :] @ a)[..., 0, :])


@rule(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Any:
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
        raise ValueError(located(f"cross needs vectors of 3, not shapes {a.shape} and {b.shape}"))
    after, before = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., after] * b[..., before] - a[..., before] * b[..., after], -1, axisc)


@rule(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(traced(a), offset, axis1, axis2).sum(-1, dtype)


@rule(np.linalg.trace)
def _trace_of_last_axes(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return _trace(x, offset, -2, -1, dtype)


@rule(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted((np.atleast_1d(x) for x in _arrays(a, v)), key=len, reverse=True)
    edge = len(v) - 1
    pads: Any = {"full": edge, "same": (len(v) // 2, edge // 2), "valid": 0}[mode]
    return np.lib.stride_tricks.sliding_window_view(np.pad(a, pads), len(v)) @ v[::-1]


@rule(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _arrays(a, v)
    if len(a) < len(v):
        return _correlate(v, a, mode).conj()[::-1]
    return _convolve(a, v[::-1].conj(), mode)


@rule(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    if not isinstance(subscripts, str):
        raise TypeError(located("einsum needs its subscripts as a string, such as 'ij,j->i'"))
    arrays = _arrays(*(traced(operand, dtype) for operand in operands))
    # NumPy checks the subscripts.
    np.einsum(subscripts, *(np.zeros((1,) * array.ndim) for array in arrays))
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    labels = [_labels(text, a.ndim) for text, a in zip(given.split(","), arrays, strict=True)]
    counts = Counter(label for own in labels for label in own)
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and counts[c] == 1))
    spread = sum(isinstance(label, int) for label in counts)
    output = _labels(wanted, len(wanted.replace("...", "")) + spread)

    terms = [_without_repeats(*term) for term in zip(arrays, labels, strict=True)]
    while len(terms) > 1:
        # Taking a partner that shares an axis keeps the intermediate results small.
        first = terms.pop(0)
        second = terms.pop(max(range(len(terms)), key=lambda i: len({*first[1]} & {*terms[i][1]})))
        needed = {*output, *(label for _, own in terms for label in own)}
        terms.insert(0, _contracted(first, second, needed))
    result, own = _summed(*terms[0], output)
    result = result.transpose([own.index(label) for label in output])
    return result if len(arrays) == 1 and result.ndim else result.copy()


def _labels(text: str, rank: int) -> Labels:
    """The axes of an ellipsis are numbered from its right."""
    before, dots, after = text.partition("...")
    return [*before, *range(len(before) + len(after) - rank if dots else 0, 0), *after]


def _without_repeats(array: Any, labels: Labels) -> tuple[Any, Labels]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return array, labels
    numbers = [distinct.index(label) for label in labels]
    return array.moved(lambda p: np.einsum(p, numbers, list(range(len(distinct))))), distinct


def _summed(array: Any, labels: Labels, needed: Any) -> tuple[Any, Labels]:
    axes = tuple(i for i, label in enumerate(labels) if label not in needed)
    kept = [label for label in labels if label in needed]
    return array.sum(axes, array.dtype) if axes else array, kept


def _contracted(
    first: tuple[Any, Labels], second: tuple[Any, Labels], needed: set[Hashable]
) -> tuple[Any, Labels]:
    (a, left), (b, right) = _summed(*first, {*needed, *second[1]}), second
    b, right = _summed(b, right, {*needed, *left})
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label not in needed]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    order = [*batch, *rows, *columns, *inner]
    a, b = _aligned(a, left, order), _aligned(b, right, order)
    if not inner:
        return a * b, order
    lengths = dict(zip(order, broadcast(a, b)[0].shape, strict=True))

    def grouped(array: Any, own: Labels, *groups: Labels) -> Any:
        array = stretched(array, tuple(lengths[x] if x in own else 1 for x in order))
        return array.reshape([math.prod(lengths[x] for x in group) for group in groups])

    product = grouped(a, left, batch, rows, inner) @ grouped(b, right, batch, columns, inner).mT
    kept = order[: -len(inner)]
    return product.reshape([lengths[label] for label in kept]), kept


def _aligned(array: Any, labels: Labels, order: Sequence[Hashable]) -> Any:
    moved = array.transpose([labels.index(label) for label in order if label in labels])
    return moved.reshape([array.shape[labels.index(x)] if x in labels else 1 for x in order])
