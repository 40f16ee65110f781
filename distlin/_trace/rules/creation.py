"""Functions that make new arrays, or only ask for a shape or a dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._trace.array import RULES, Traced, constant, holds_traced, rule, stretched, traced


def _filled(shape: Any, value: Any) -> Any:
    return stretched(value, np.broadcast_shapes(shape)).copy()


@rule(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return _filled(shape, traced(fill_value, dtype))


@rule(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = traced(a)
    return _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


def _all_of(number: int, shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, number, np.dtype(dtype))


def _all_like(number: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, number, dtype, shape=shape)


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


@rule(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    array = _asarray(object, dtype)
    array = array.copy() if copy else array
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@rule(np.asarray, np.asanyarray, np.ascontiguousarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = traced(a, dtype)
    return array.astype(array.dtype, copy=False)  # This is no longer a Python number.


@rule(np.copy)
def _copy(a: Any, order: Any = "K") -> Any:
    return _array(a)


@rule(np.astype)
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return traced(x).astype(dtype, copy=copy)


@rule(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    fractions = np.linspace(0, 1, num, endpoint)
    span = (stop - start) * 1.0
    return start + np.multiply.outer(constant(fractions, span.dtype), span)


@rule(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = traced(x)
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    for _ in range(1, len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], axis=1)


def _about_types(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The answer for any array of that shape and dtype."""

    def stand_in(given: Any) -> Any:
        array: Traced = traced(given)
        zero = np.zeros((), array.dtype)
        return zero.item() if array.is_weak else np.broadcast_to(zero, array.shape)

    return function(*(stand_in(arg) if holds_traced(arg) else arg for arg in args), **kwargs)


for _question in (
    *(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj),
    *(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
):
    RULES[_question] = partial(_about_types, _question)
