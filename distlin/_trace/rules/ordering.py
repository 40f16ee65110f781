"""Sorting, and searching in what is sorted."""

from typing import Any

import numpy as np

from distlin._trace.array import constant, emit, promoted, rule, stretched
from distlin._trace.derivatives.nesting import with_slopes_of
from distlin._trace.program import Sort
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import (
    along,
    as_array,
    check_values,
    looped,
    picked,
    picked_in_rows,
    plain_or_traced,
)

# Up to this many entries, comparing with each is quicker than bisecting.
_MOST_COMPARED = 32


def _sorted(rows: Any) -> Any:
    return emit(Sort(False), [rows], rows.shape, rows.dtype)


def _order(rows: Any) -> Any:
    return emit(Sort(True), [rows], rows.shape, np.int64)


@rule(np.sort)
def _sort(
    a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    a = as_array(a)
    # Only the signs of zeros show whether a sort of values is stable.
    if a.dtype.kind in "fc" and (stable or kind in ("stable", "mergesort")):
        ordered = along(a, axis, lambda rows: picked_in_rows(rows, _order(rows)))
        return with_slopes_of(lambda: along(a, axis, _sorted), ordered)
    return along(a, axis, _sorted)


@rule(np.argsort)
def _argsort(a: Any, axis: int | None = -1, *how: Any, **more: Any) -> Any:
    """It is always stable, which is right for any `kind`."""
    return along(as_array(a), axis, _order)


@rule(np.sort_complex)
def _sort_complex(a: Any) -> Any:
    a = as_array(a)
    return _sort(a).astype(np.sort_complex(np.empty(0, a.dtype)).dtype)


@rule(np.partition)
def _partition(a: Any, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Any:
    """A sorted row is partitioned at every `kth`."""
    return along(as_array(a), axis, lambda rows: _sorted(_with_kth_checked(rows, kth)))


@rule(np.argpartition)
def _argpartition(a: Any, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Any:
    return along(as_array(a), axis, lambda rows: _order(_with_kth_checked(rows, kth)))


def _with_kth_checked(rows: Any, kth: Any) -> Any:
    kth, n = plain_or_traced(kth), rows.shape[1]
    check_values(not rows.size or (kth >= -n) & (kth < n), "kth is out of bounds")
    return rows


@rule(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    """Stable sorts, from the key that matters least."""
    first, *rest = map(as_array, keys)
    order = _argsort(first, axis)
    for key in rest:
        then = _argsort(np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, then, axis)
    return order if first.ndim else order[0]


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = promoted(as_array(a), as_array(v))
    check_values(a.ndim == 1, f"only a vector can be searched, not shape {a.shape}")
    if a.dtype.kind == "c":
        raise refusal("complex numbers cannot be searched; search their real parts")
    a = a if sorter is None else a[sorter]

    def is_before(entry: Any, value: Any) -> Any:
        """NaN comes last."""
        if a.dtype.kind not in "fmM":
            return entry < value if side == "left" else entry <= value
        if side == "left":
            return ~((entry >= value) | np.isnan(entry))
        return (entry <= value) | np.isnan(value)

    if len(a) <= _MOST_COMPARED:
        return is_before(a, v[..., None]).sum(axis=-1)

    def halve(count: Any, stride: Any) -> Any:
        further = np.minimum(count + stride, len(a))
        return np.where(is_before(picked(a, further - 1), v), further, count), None

    strides = constant(2 ** np.arange(len(a).bit_length())[::-1])
    return looped(halve, stretched(constant(0), v.shape), strides)[0]


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = plain_or_traced(bins), "left" if right else "right"
    rises, falls = (bins[1:] > bins[:-1]).any(), (bins[1:] < bins[:-1]).any()
    check_values(~(rises & falls), "bins must be monotonically increasing or decreasing")
    count = searchsorted(np.where(falls, bins[::-1], bins), x, side)
    return np.where(falls, len(bins) - count, count)


@rule(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """`assume_unique` and `kind` only choose NumPy's algorithm."""
    x, known = as_array(element), as_array(test_elements).ravel()
    is_exact = np.result_type(x.dtype, known.dtype).kind in {x.dtype.kind, known.dtype.kind}
    if len(known) <= _MOST_COMPARED or "c" in (x.dtype.kind, known.dtype.kind) or not is_exact:
        is_known = (x[..., None] == known).any(axis=-1)
    else:
        known = np.sort(known)
        is_known = picked(known, searchsorted(known[:-1], x)) == x
    return ~is_known if invert else is_known
