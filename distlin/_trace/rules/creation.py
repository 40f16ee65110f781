"""Functions that make new arrays, or only ask for a shape or a dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._trace.array import (
    RULES,
    Traced,
    broadcast,
    constant,
    holds_traced,
    promoted,
    rule,
    stretched,
    traced,
)
from distlin._trace.failing import fail_unless


@rule(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return stretched(traced(fill_value, dtype), np.broadcast_shapes(shape)).copy()


@rule(np.full_like)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = traced(a)
    dtype = a.dtype if dtype is None else dtype
    return _full(a.shape if shape is None else shape, fill_value, dtype)


def _all_of(number: int, shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, number, np.dtype(dtype))


def _all_like(number: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    return _full_like(a, number, *args, **kwargs)


def _compiled_in(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return constant(function(*args, **kwargs))


for _number, _new, _like in (
    (0, np.zeros, np.zeros_like),
    (0, np.empty, np.empty_like),
    (1, np.ones, np.ones_like),
):
    RULES[_new], RULES[_like] = partial(_all_of, _number), partial(_all_like, _number)
for _function in (np.eye, np.identity, np.tri):
    RULES[_function] = partial(_compiled_in, _function)


def _converted(
    function: Callable[..., Any], a: Any, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """`np.array` and its kin. Calling one on the array's places shows whether it would copy."""
    array = traced(a)
    array = array.astype(array.dtype if dtype is None else dtype, copy=False)
    return array.moved(lambda places: function(places, None, *args, **kwargs))


for _convert in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray):
    RULES[_convert] = partial(_converted, _convert)


@rule(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return _converted(np.array, a, order=order)


@rule(np.astype)
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return traced(x).astype(dtype, copy=copy)


@rule(round)
def _python_round(number: Any, digits: int | None) -> Any:
    rounded = np.round(number, digits or 0)
    if digits is not None:
        return rounded
    fail_unless(abs(rounded * 1.0) < 2.0**63, Status.NO_SOLUTION)  # Python raises for NaN.
    return Traced(rounded.astype(int).value, is_weak=True)


@rule(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    counts, parts = np.linspace(0, num, num, endpoint=False), num - bool(endpoint)
    ends = broadcast(*promoted(start, stop))
    start, stop = (traced(end, np.result_type(end.dtype, 1.0)) for end in ends)
    step = (stop - start) / parts if parts > 0 else np.nan
    counts = constant(counts.reshape(-1, *[1] * start.ndim), start.dtype)
    points = counts * (step if parts > 0 else stop - start) + start
    if endpoint and num > 1:
        points[-1] = stop
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@rule(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0
) -> Any:
    return np.power(float(base), _linspace(start, stop, num, endpoint))


@rule(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = traced(x)
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    for _ in range(1, len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], axis=1)[:, :N]


def _about_types(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The answer for any array of that shape and dtype."""
    return function(*(traced(x).example() if holds_traced(x) else x for x in args), **kwargs)


for _question in (
    *(np.shape, np.ndim, np.size, np.can_cast, np.result_type, np.iscomplexobj, np.isrealobj),
    *(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
):
    RULES[_question] = partial(_about_types, _question)
