"""NumPy's functions that read or change entries by index or by mask."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distlin._trace import refusals
from distlin._trace.array import (
    Traced,
    broadcast,
    constant,
    holds_traced,
    promoted,
    rule,
    stretched,
    traced,
)
from distlin._trace.layouts import numbered
from distlin._trace.loops import scan
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import put_rows, take_rows
from distlin._trace.rules.indices.positions import in_range


def _positions(indices: Any, length: int, mode: str, may_be_negative: bool = True) -> Any:
    indices = traced(indices)
    indices = indices.astype(np.int64) if indices.dtype.kind in "biu" else indices
    if mode != "raise":
        indices = indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)
    return in_range(indices, length, may_be_negative)


@rule(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = traced(a)
    if not holds_traced(indices):
        return a.moved(lambda places: np.take(places, indices, axis, mode=mode))  # type: ignore[call-overload]
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return a[(*[slice(None)] * axis, _positions(indices, a.shape[axis], mode))].copy()


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = traced(arr)
    if not holds_traced(indices):
        return arr.moved(lambda places: np.take_along_axis(places, indices, axis))
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    rows = np.moveaxis(arr, axis, -1)
    chosen = np.moveaxis(in_range(indices, rows.shape[-1]), axis, -1)
    if arr.ndim > 1:
        chosen = chosen + constant(numbered(rows.shape)[..., :1])
    return np.moveaxis(take_rows(rows.reshape(-1, 1), chosen).reshape(chosen.shape), -1, axis)


@rule(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = promoted(*choices)
    index, *options = broadcast(_positions(a, len(options), mode, False), *options)
    return take_along_axis(np.stack(options), index[None], 0)[0]


@rule(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    shape = np.broadcast_shapes(shape)
    flat = _positions(indices, math.prod(shape), "raise", False)
    return tuple(flat // math.prod(shape[i + 1 :]) % length for i, length in enumerate(shape))


@rule(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat: Any = 0
    for index, length in zip(multi_index, dims, strict=True):
        flat = flat * int(length) + _positions(index, int(length), mode, False)
    return flat


@rule(np.fill_diagonal)
def _fill_diagonal(a: Traced, val: Any, wrap: bool = False) -> None:
    is_diagonal, values = np.zeros(a.shape, bool), traced(val).ravel()
    np.fill_diagonal(is_diagonal, True, wrap)
    a[is_diagonal] = values[np.arange(is_diagonal.sum()) % values.size]


@rule(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = traced(src, dst.dtype)
    dst[...] = src if where is True else np.where(where, src, dst)


@rule(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, positions, values = a.flatten(), _positions(ind, a.size, mode).ravel(), traced(v).ravel()
    flat[positions] = values[np.arange(positions.size) % values.size]
    a[...] = flat.reshape(a.shape)


@rule(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    values = traced(values, a.dtype).ravel()
    a[...] = np.where(traced(mask).reshape(a.shape), values[numbered(a.shape) % values.size], a)


@rule(np.ufunc.at)
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    """One index after another, so that a repeated one counts each time."""
    targets = traced(constant(numbered(a.shape))[indices])
    operands = [] if b is None else [stretched(traced(b), targets.shape).ravel()]

    def step(column: Any, row: Any) -> tuple[Any, None]:
        new = ufunc(take_rows(column, row[0]), *row[1:])
        return put_rows(column, row[0][None], traced(new, a.dtype)), None

    column, targets = a.reshape(-1, 1), targets.ravel()
    if ufunc is np.add and a.dtype.kind != "m" and np.can_cast(operands[0].dtype, a.dtype):
        column = put_rows(column, targets, traced(operands[0], a.dtype)[:, None], adds=True)
    elif targets.size:
        column = scan(step, column, (targets, *operands))[0]
    a[...] = column.reshape(a.shape)


@rule(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    arr[tuple(key)] = values


@rule(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if holds_traced(condition):
        of_varying_length()
    return traced(a).moved(lambda places: np.compress(condition, places, axis))


@rule(np.ix_)
def _ix(*args: Any) -> Any:
    vectors = [traced(given) for given in args]
    if any(vector.dtype == bool for vector in vectors):
        of_varying_length()
    return tuple(
        v.reshape(-1, *[1] * (len(args) - 1 - i))[(None,) * i] for i, v in enumerate(vectors)
    )


@rule(np.nonzero, np.flatnonzero, np.argwhere, np.extract, np.place, np.trim_zeros, np.polydiv)
@rule(np.unique, np.unique_values, np.unique_counts, np.intersect1d, np.union1d, np.setdiff1d)
def of_varying_length(*args: Any, **kwargs: Any) -> None:
    raise refusal(refusals.VARYING_LENGTH)
