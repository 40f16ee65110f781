"""What the rules that work along an axis share. Each sees its array as a matrix of rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distlin._core.status import Status
from distlin._trace.array import emit, holds_traced, traced
from distlin._trace.failing import fail_unless
from distlin._trace.loops import scan
from distlin._trace.program import Put, Take
from distlin._trace.refusals import with_line

# A loop of up to this many passes is written out, so that its values can stay in registers.
_MOST_WRITTEN_OUT = 8


def as_array(given: Any) -> Any:
    """A traced array. A Python number gets its default dtype, as in `np.asarray`."""
    array = traced(given)
    return array.astype(array.dtype, copy=False)


def plain_or_traced(given: Any) -> Any:
    """An array that stays plain if it can, so that NumPy works on it while tracing."""
    return as_array(given) if holds_traced(given) or np.ma.is_masked(given) else np.asarray(given)


def check_values(condition: Any, problem: str) -> None:
    """Where NumPy raises for some values, a matrix that has them fails. Plain values raise now."""
    if holds_traced(condition):
        fail_unless(condition, Status.NO_SOLUTION)
    elif not np.all(condition):
        raise ValueError(with_line(problem))


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    is_whole = axis is None or (not a.ndim and axis in (0, -1))
    return tuple(range(a.ndim)) if is_whole else normalize_axis_tuple(axis, a.ndim)


def as_rows(a: Any, axis: Any) -> Any:
    """A matrix whose rows run along `axis`, which may be a tuple or None."""
    axes = sorted(axes_of(a, axis))
    kept = [i for i in range(a.ndim) if i not in axes]
    lengths = [math.prod(a.shape[i] for i in group) for group in (kept, axes)]
    return a.moved(lambda places: places.transpose(*kept, *axes).reshape(lengths))


def reduced_shape(a: Any, axis: Any, keepdims: bool) -> tuple[int, ...]:
    axes = axes_of(a, axis)
    return tuple(1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes)


def reduced(a: Any, axis: Any, keepdims: bool, of_rows: Callable[[Any], Any]) -> Any:
    """Applies `of_rows`, which gives one number for each row."""
    return of_rows(as_rows(a, axis)).reshape(reduced_shape(a, axis, keepdims)).copy()


def along(a: Any, axis: int | None, of_rows: Callable[[Any], Any]) -> Any:
    """Applies `of_rows`, which gives a new row for each row."""
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    rows = of_rows(as_rows(a, axis))
    rows = rows.reshape((*reduced_shape(a, axis, False), rows.shape[1]))
    return np.moveaxis(rows, -1, axis).copy()


def take_rows(rows: Any, chosen: Any) -> Any:
    """Rows of a matrix, for traced integers that are known to be in range."""
    return emit(Take(), [rows, chosen.ravel()], (chosen.size, rows.shape[1]), rows.dtype)


def put_rows(rows: Any, chosen: Any, new: Any, adds: bool = False) -> Any:
    """A copy of the matrix in which those rows are `new`, or have it added."""
    return emit(Put(adds), [rows, chosen, new], rows.shape, rows.dtype) if new.size else rows.copy()


def picked(vector: Any, places: Any) -> Any:
    """`vector[places]`, for places that are known to be in range."""
    if not holds_traced(places):
        return vector[places]
    return take_rows(vector.reshape(-1, 1), places).reshape(places.shape)


def picked_in_rows(rows: Any, places: Any) -> Any:
    """`rows[i, places[i]]` for each i, for places that are known to be in range."""
    count, length = rows.shape
    return picked(rows.ravel(), places + length * np.arange(count)[:, None])


def looped(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """`scan`, but written out if it is short. `y` is one array or None."""
    passes = xs if isinstance(xs, tuple) else (xs,)
    if len(passes[0]) > _MOST_WRITTEN_OUT:
        return scan(step, carry, xs)
    ys = []
    for x in zip(*xs, strict=True) if isinstance(xs, tuple) else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.stack(ys) if ys and ys[0] is not None else None
