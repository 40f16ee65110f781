"""Reading and assigning by index. A constant index only moves entries."""

import math
import operator
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._trace import refusals
from distlin._trace.array import (
    Traced,
    broadcast,
    constant,
    holds_traced,
    is_weak,
    rule,
    stretched,
    traced,
)
from distlin._trace.failing import fail_unless
from distlin._trace.layouts import numbered
from distlin._trace.refusals import refusal, with_line
from distlin._trace.rules.axes import put_rows, take_rows
from distlin._trace.rules.indices.positions import in_range, slice_positions
from distlin._trace.selection import Selection

_ALL = slice(None)


@rule(operator.getitem)
def _getitem(a: Traced, key: Any) -> Any:
    if not holds_traced(key):
        return a.moved(lambda places: places[key])
    a, items = _without_traced_slices(a, key)
    if any(map(_is_traced_mask, items)):
        return _selected(a, items)[0]
    is_one_entry = len(items) == a.ndim and all(map(_is_integer, items))
    if holds_traced(items) and (is_one_entry or not all(map(_is_basic, items))):
        rows = _Rows(a, items)
        return rows.taken()[rows.key]
    for position, item in enumerate(items):
        if isinstance(item, Traced):
            axis = _axis_of(items, position, a.ndim)
            a, items[position] = _part(a, axis, in_range(item, a.shape[axis]).reshape(1), 1), 0
    return a[tuple(items)]


@rule(operator.setitem)
def _setitem(a: Traced, key: Any, value: Any) -> None:
    a, items = _without_traced_slices(a, key)
    if any(map(_is_traced_mask, items)):
        old, unmasked, mask = _selected(a, items)
        a[unmasked] = np.where(mask, traced(old.operand(value), a.dtype), old.whole)
        return
    new = traced(value, a.dtype)
    if isinstance(value, Traced) and value.is_scalar and value.dtype != a.dtype:
        _check_fits(value, new, all(map(_is_basic, items)))
    if not holds_traced(items):
        a.assign(tuple(items), new)
        return
    rows = _Rows(a, items)
    changed = rows.taken()
    changed.assign(rows.key, new)
    rows.put(changed)


def _check_fits(value: Any, new: Any, is_basic: bool) -> None:
    """NumPy raises for one number that an integer array cannot hold, where an array would wrap."""
    is_checked = (
        new.dtype.kind == "i" and is_basic if not is_weak(value) else new.dtype.kind in "iu"
    )
    if is_checked and value.dtype.kind in "iuf" and not np.can_cast(value.dtype, new.dtype):
        whole = np.trunc(value) if value.dtype.kind == "f" else np.asarray(value, like=value)
        fail_unless(new == whole, Status.NO_SOLUTION)


def _is_integer(item: Any) -> bool:
    if isinstance(item, Traced):
        return item.is_scalar and item.dtype != bool
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_basic(item: Any) -> bool:
    """Whether an index of only such items gives a view."""
    return item is None or item is ... or isinstance(item, slice) or _is_integer(item)


def _is_traced_mask(item: Any) -> bool:
    return isinstance(item, Traced) and item.dtype == bool


def _axis_of(items: list[Any], position: int, ndim: int) -> int:
    def axes_used(item: Any) -> int:
        if item is None or item is ...:
            return 0
        array = item if isinstance(item, Traced | slice) else np.asarray(item)
        return array.ndim if not isinstance(array, slice) and array.dtype == bool else 1

    used = [axes_used(item) for item in items]
    if sum(used) > ndim:
        raise IndexError(f"too many indices for an array of {ndim} dimensions")
    follows_ellipsis = any(item is ... for item in items[:position])
    return ndim - sum(used[position:]) if follows_ellipsis else sum(used[:position])


def _without_traced_slices(a: Traced, key: Any) -> tuple[Traced, list[Any]]:
    """A view with those slices applied, and the rest of the key."""
    given = key if isinstance(key, tuple) else (key,)
    items = [traced(x) if holds_traced(x) and not isinstance(x, slice) else x for x in given]
    for position, item in enumerate(items):
        if isinstance(item, slice) and holds_traced(item):
            axis = _axis_of(items, position, a.ndim)
            chosen = slice_positions(item, a.shape[axis])
            a, items[position] = _part(a, axis, chosen, item.step or 1), _ALL
    return a, items


def _part(a: Traced, axis: int, chosen: Any, step: int) -> Traced:
    """The view of these positions along one axis, which are `step` apart."""
    rows = _Rows(a, [*[_ALL] * axis, chosen], is_checked=True)
    template = a.places[(*[_ALL] * axis, slice(None, None, step))][
        (*[_ALL] * axis, slice(len(chosen)))
    ]
    return a.linked(template, rows.taken, rows.put)


class _Rows:
    """The parts of an array that the integers and integer arrays of a key choose.

    `taken` gathers them along the first indexed axis, and gives the other indexed axes a length of
    1. Indexing that with `key`, which is constant, lets NumPy put the axes in its usual order.
    """

    def __init__(self, a: Traced, given: list[Any], is_checked: bool = False) -> None:
        items = [part for item in given for part in _as_indices(item)]
        positions = [i for i, item in enumerate(items) if isinstance(item, Traced)]
        self._axes = [_axis_of(items, position, a.ndim) for position in positions]
        indices = [
            items[position] if is_checked else in_range(items[position], a.shape[axis])
            for position, axis in zip(positions, self._axes, strict=True)
        ]
        try:
            chosen, *others = broadcast(*indices)
        except ValueError as error:
            raise IndexError(f"the index arrays do not broadcast: {error}") from None
        for index, axis in zip(others, self._axes[1:], strict=True):
            chosen = chosen * a.shape[axis] + index
        for position in positions:
            items[position] = np.zeros(chosen.shape, int)
        items[positions[0]] = numbered(chosen.shape)
        self.key, self._chosen = tuple(items), chosen.ravel().copy()
        self._front = list(range(len(positions)))
        self._moved = a.moved(lambda places: np.moveaxis(places, self._axes, self._front))
        self._rest = self._moved.shape[len(positions) :]
        self._count = math.prod(self._moved.shape[: len(positions)])

    def _as_matrix(self) -> Any:
        return self._moved.reshape(self._count, math.prod(self._rest))

    def taken(self) -> Traced:
        shape = len(self._chosen), *[1] * (len(self._axes) - 1), *self._rest
        rows = take_rows(self._as_matrix(), self._chosen).reshape(shape)
        return rows.moved(lambda places: np.moveaxis(places, self._front, self._axes)).copy()  # type: ignore[no-any-return]

    def put(self, taken: Traced) -> None:
        """Of several rows for one place, the last stays."""
        if not taken.size:
            return
        count = len(self._chosen)
        new = taken.moved(lambda p: np.moveaxis(p, self._axes, self._front).reshape(count, -1))
        merged = put_rows(self._as_matrix(), self._chosen, new)
        self._moved.assign(..., merged.reshape(self._moved.shape))


def _as_indices(item: Any) -> list[Any]:
    if _is_basic(item) or isinstance(item, Traced):
        return [item]
    array = np.asarray(item, None if np.size(item) else int)
    return [constant(index) for index in (array.nonzero() if array.dtype == bool else [array])]


def _selected(a: Traced, items: list[Any]) -> tuple[Selection, tuple[Any, ...], Any]:
    """Gives `a[..., mask, ...]`, the key with `:` for the mask, and the mask in that shape."""
    position = next(i for i, item in enumerate(items) if _is_traced_mask(item))
    mask, before, after = items[position], items[:position], items[position + 1 :]
    if not all(_is_basic(item) and item is not None for item in (*before, *after)):
        raise refusal(refusals.VARYING_LENGTH)
    axis = _axis_of(items, position, a.ndim)
    if a.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {a.shape}")
    key = (*before, *[_ALL] * mask.ndim, *after)
    whole = np.array(a[key], like=a)
    leading = axis - sum(map(_is_integer, before))
    trailing = whole.ndim - leading - mask.ndim
    # An integer that stands apart from the mask makes NumPy move the mask's axis to the front.
    advanced = [i for i, item in enumerate(items) if _is_integer(item) or i == position]
    is_moved = leading > 0 and advanced[-1] - advanced[0] >= len(advanced)
    message = with_line(refusals.VARYING_LENGTH)
    selection = Selection(whole, mask.value, (leading, trailing, is_moved), message)
    return selection, key, stretched(mask.reshape(mask.shape + (1,) * trailing), whole.shape)
