"""Reading and assigning by index. A constant index only moves entries."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distlin._core.status import Status
from distlin._trace import refusals
from distlin._trace.array import (
    RULES,
    Traced,
    broadcast,
    constant,
    emit,
    holds_traced,
    promoted,
    rule,
    stretched,
    traced,
)
from distlin._trace.failing import fail_unless
from distlin._trace.program import Rearrange, Reduce, Sort, Take, Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import located, needs_plain_value
from distlin._trace.rules.elementwise import where


@rule(operator.getitem)
def _getitem(a: Traced, key: Any) -> Any:
    if not holds_traced(key):
        return a.moved(lambda places: places[_checked(key)])
    items = _items(key)
    positions = [i for i, item in enumerate(items) if isinstance(item, Traced)]
    axes = [_axis_of(items, position, a.ndim) for position in positions]
    indices = broadcast(
        *(_in_range(items[i], a.shape[n]) for i, n in zip(positions, axes, strict=True))
    )
    chosen = indices[0]
    for index, axis in zip(indices[1:], axes[1:], strict=True):
        chosen = chosen * a.shape[axis] + index

    # The chosen rows take the place of the first traced axis. NumPy then does the rest.
    front = range(len(axes))
    rows = np.moveaxis(traced(a), axes, front)
    rest = rows.shape[len(axes) :]
    taken = take_rows(rows.reshape(math.prod(rows.shape[: len(axes)]), math.prod(rest)), chosen)
    taken = np.moveaxis(taken.reshape(chosen.size, *[1] * (len(axes) - 1), *rest), front, axes)
    for position in positions:
        items[position] = np.zeros(chosen.shape, int)
    items[positions[0]] = np.arange(chosen.size).reshape(chosen.shape)
    return taken[tuple(items)].copy()


def take_rows(rows: Traced, chosen: Any) -> Any:
    """Rows of a matrix, for traced integers that are known to be in range."""
    return emit(Take(), [rows, chosen.ravel()], (chosen.size, rows.shape[1]), rows.dtype)


def _checked(key: Any) -> Any:
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice) and holds_traced((item.start, item.stop, item.step)):
            raise TypeError(located(refusals.INTEGER))
    return key


def _items(key: Any) -> list[Any]:
    items = _checked(key if isinstance(key, tuple) else (key,))
    return [traced(item) if holds_traced(item) else item for item in items]


def _axis_of(items: list[Any], position: int, ndim: int) -> int:
    def axes_used(item: Any) -> int:
        if item is None or item is ...:
            return 0
        is_mask = not isinstance(item, slice) and traced(item).dtype == bool
        return np.ndim(item) if is_mask else 1

    used = [axes_used(item) for item in items]
    if sum(used) > ndim:
        raise IndexError(f"too many indices for an array of {ndim} dimensions")
    follows_ellipsis = any(item is ... for item in items[:position])
    return ndim - sum(used[position:]) if follows_ellipsis else sum(used[:position])


def _in_range(index: Any, length: int) -> Any:
    """The index within [0, length). Where NumPy would raise an IndexError, the matrix fails."""
    if index.dtype == bool:
        raise TypeError(located(refusals.VARYING_LENGTH))
    if index.dtype.kind not in "iu":
        raise IndexError(
            located(f"an index must be an integer, not {index.dtype}; use astype(int)")
        )
    if not length:
        raise IndexError("cannot index an axis of length 0")
    if _bound(index.value) <= length:
        return index
    index = index.astype(np.int64)
    index = where(index < 0, index + length, index)
    is_inside = (index >= 0) & (index < length)
    fail_unless(is_inside, Status.NO_SOLUTION)
    return where(is_inside, index, 0)


def _bound(index: Value) -> float:
    """What the results of argsort, argmin and argmax stay below."""
    if step := recorder().made_by(index):
        if isinstance(step.primitive, Rearrange):
            return max(map(_bound, step.operands))
        if step.primitive in (Sort(indices=True), Reduce("argmin"), Reduce("argmax")):
            return step.operands[0].shape[1]
    return math.inf


@rule(operator.setitem)
def _setitem(a: Traced, key: Any, value: Any) -> None:
    new = traced(value, a.dtype)
    if not holds_traced(key):
        return a.assign(_checked(key), new)
    items = _items(key)
    masks = [i for i, item in enumerate(items) if isinstance(item, Traced) and item.dtype == bool]
    if masks:
        return _assign_where(a, items, masks[0], new)
    targets = constant(np.arange(a.size).reshape(a.shape))[key]
    new = stretched(new, targets.shape).ravel()
    hits = targets.reshape(-1, 1) == constant(np.arange(a.size))
    if len(new) > 1:  # Of several values for one entry, the last stays.
        last = where(hits, constant(np.arange(len(new)))[:, None], 0).max(axis=0)
        new = take_rows(new[:, None], last).ravel()
    return a.assign(..., where(hits.any(axis=0), new, a.ravel()).reshape(a.shape))


def _assign_where(a: Any, items: list[Any], position: int, new: Any) -> None:
    """`a[..., mask, ...] = new`, where `new` is the same all along the mask."""
    mask, before, after = items[position], items[:position], items[position + 1 :]
    if not all(item is ... or isinstance(item, slice | int) for item in (*before, *after)):
        raise TypeError(located(refusals.VARYING_LENGTH))
    axis = _axis_of(items, position, a.ndim)
    if a.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {a.shape}")
    key = (*before, *[slice(None)] * mask.ndim, *after)
    trailing = a.ndim - axis - mask.ndim
    if math.prod(new.shape[: max(0, new.ndim - trailing + sum(type(i) is int for i in after))]) > 1:
        raise TypeError(located(refusals.VARYING_LENGTH))
    spread = stretched(mask.reshape(mask.shape + (1,) * trailing), a.shape)
    a[key] = where(spread[key], new, a[key])


@rule(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = traced(a)
    if not holds_traced(indices):
        return a.moved(lambda places: np.take(places, indices, axis, mode=mode))  # type: ignore[call-overload]
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    indices, length = traced(indices), a.shape[axis]
    if mode != "raise":
        indices = indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)
    return a[(*[slice(None)] * axis, indices)]


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = traced(arr)
    if not holds_traced(indices):
        return arr.moved(lambda places: np.take_along_axis(places, indices, axis))
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    if arr.ndim != indices.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    rows = np.moveaxis(arr, axis, -1)
    chosen = np.moveaxis(_in_range(indices, rows.shape[-1]), axis, -1)
    if arr.ndim > 1:
        chosen = chosen + constant(np.arange(arr.size).reshape(rows.shape)[..., :1])
    return np.moveaxis(take_rows(rows.reshape(-1, 1), chosen).reshape(chosen.shape), -1, axis)


@rule(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    index, *options = broadcast(traced(a), *promoted(*choices))
    return take_along_axis(np.stack(options), index[None], 0)[0]


@rule(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    flat = _in_range(traced(indices), math.prod(shape))
    return tuple(flat // math.prod(shape[i + 1 :]) % length for i, length in enumerate(shape))


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, Traced):
        raise needs_plain_value(refusals.IN_PLACE)
    length, values = min(a.shape), traced(val).ravel()
    a[(np.arange(length),) * a.ndim] = values[np.arange(length) % values.size]


@rule(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if not isinstance(dst, Traced):
        raise needs_plain_value(refusals.IN_PLACE)
    dst[...] = src if where is True else np.where(where, src, dst)


def _of_varying_length(*args: Any, **kwargs: Any) -> None:
    raise TypeError(located(refusals.VARYING_LENGTH))


RULES.update(
    dict.fromkeys(
        (np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.extract, np.compress),
        _of_varying_length,
    )
)
