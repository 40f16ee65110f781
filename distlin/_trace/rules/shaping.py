"""Functions that only move entries. NumPy itself runs each, on arrays of the entries' numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._trace import refusals
from distlin._trace.array import RULES, Traced, broadcast, holds_traced, promoted, rule, traced
from distlin._trace.recorder import recorder
from distlin._trace.refusals import refusal
from distlin._trace.user_code import call_step


def joined(move: Callable[..., Any], *given: Any, dtype: Any = None) -> Any:
    """What `move` makes of these arrays. Any zeros that it adds stay zeros."""
    arrays = [traced(one) for one in given]
    dtype = np.result_type(*(array.dtype for array in arrays)) if dtype is None else dtype
    numbered, start = [], 1
    for array in arrays:
        numbered.append(np.arange(start, start + array.size).reshape(array.shape))
        start += array.size
    sources = [traced(one, dtype).value for one in (0, *arrays)]
    return Traced(recorder().rearrange(sources, np.asarray(move(*numbered))))


def _of_one(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    _check_constant(args, kwargs)
    return traced(a).moved(lambda places: function(places, *args, **kwargs))


def _of_each(function: Callable[..., Any], *arrays: Any) -> Any:
    results = tuple(traced(array).moved(function) for array in arrays)
    return results if len(results) != 1 else results[0]


def _with_zeros(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    _check_constant(args, kwargs)
    return joined(lambda numbers: function(numbers, *args, **kwargs), a)


def _of_many(
    function: Callable[..., Any], arrays: Any, *args: Any, dtype: Any = None, **kwargs: Any
) -> Any:
    if function is np.concatenate and (args[:1] == (None,) or kwargs.get("axis", 0) is None):
        arrays = promoted(*arrays)  # Only here do Python's numbers take the others' dtype.
    return joined(lambda *numbers: function(numbers, *args, **kwargs), *arrays, dtype=dtype)


def _check_constant(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if holds_traced([*args, *kwargs.values()]):
        raise refusal(refusals.INTEGER)


_FAMILIES: dict[Callable[..., Any], tuple[Any, ...]] = {
    _of_one: (
        *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to),
        *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis),
        *(np.flip, np.fliplr, np.flipud, np.rot90),
        *(np.resize, np.roll, np.repeat, np.tile, np.delete),
        *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack, np.diagonal),
        *(np.linalg.diagonal, np.linalg.matrix_transpose),
        *(np.lib.stride_tricks.sliding_window_view, np.fft.fftshift, np.fft.ifftshift),
    ),
    _of_each: (np.atleast_1d, np.atleast_2d, np.atleast_3d),
    _with_zeros: (np.diagflat, np.tril, np.triu),
    _of_many: (np.stack, np.concatenate, np.hstack, np.vstack, np.dstack, np.column_stack),
}
for _how, _functions in _FAMILIES.items():
    RULES.update({function: partial(_how, function) for function in _functions})


@rule(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v = traced(v)
    return (_with_zeros if v.ndim == 1 else _of_one)(np.diag, v, k)


@rule(np.block)
def _block(arrays: Any) -> Any:
    def leaves(item: Any) -> list[Any]:
        return [leaf for part in item for leaf in leaves(part)] if type(item) is list else [item]

    def nested(item: Any, numbers: Any) -> Any:
        return [nested(part, numbers) for part in item] if type(item) is list else next(numbers)

    return joined(lambda *numbers: np.block(nested(arrays, iter(numbers))), *leaves(arrays))


@rule(type(np.r_).__base__)
def _joined_by(joiner: Any, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    directives = [items.pop(0)] if isinstance(items[0], str) else []
    if directives in (["r"], ["c"]) or any(type(x) is slice and holds_traced(x) for x in items):
        raise refusal(
            "np.r_ and np.c_ cannot be traced with a matrix or a traced slice. Write np.stack"
        )
    arrays = promoted(*(np.r_[item] if isinstance(item, slice) else item for item in items))
    return joined(lambda *numbers: joiner[(*directives, *numbers)], *arrays)


@rule(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return joined(partial(np.append, axis=axis), arr, values)


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr = traced(arr)
    return joined(lambda old, new: np.insert(old, obj, new, axis), arr, values, dtype=arr.dtype)


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _of_one(np.pad, array, pad_width, mode)
    if mode != "constant":
        raise refusal(f"np.pad cannot be traced with mode {mode!r}")
    array = traced(array)
    return joined(
        lambda inner, outer: np.pad(inner, pad_width, constant_values=outer),
        array,
        constant_values,
        dtype=array.dtype,
    )


@rule(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    return tuple(broadcast(*map(traced, args)))


@rule(np.meshgrid)
def _meshgrid(*xi: Any, indexing: Any = "xy", sparse: bool = False) -> Any:
    arrays = [traced(x).ravel() for x in xi]
    grids = np.meshgrid(
        *(np.arange(array.size) for array in arrays), indexing=indexing, sparse=sparse
    )
    return tuple(array[grid] for array, grid in zip(arrays, grids, strict=True))


@rule(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(traced(arr), axis, -1)
    axis, others = axis % rows.ndim, rows.shape[:-1]
    given = [traced(call_step(func1d, rows[i], *args, **kwargs)).copy() for i in np.ndindex(others)]
    results = traced([traced(row, given[0].dtype) for row in given])  # The first sets the dtype.
    own = range(results.ndim - 1)
    results = results.reshape(others + results.shape[1:])
    return np.moveaxis(results, [len(others) + i for i in own], [axis + i for i in own])
