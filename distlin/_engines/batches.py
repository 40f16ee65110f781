"""Reduces any broadcast batch to the (outer, inner) axes that kernels take, without copying."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.operation import Array

_Axis = tuple[int, tuple[int, ...]]  # a length, and each array's stride along it


def as_planes(
    arrays: Sequence[Array], batch: tuple[int, ...], factored: Sequence[int]
) -> Iterator[list[Array]]:
    """Views of all arrays with two batch axes, which together cover the batch once.

    Every array has the whole batch shape. The arrays at the positions `factored` do not vary
    along the inner axis. There is one plane, unless the inputs broadcast in three or more ways.
    """
    axes = merged([(n, tuple(a.strides[i] for a in arrays)) for i, n in enumerate(batch) if n > 1])
    axes.sort(key=lambda axis: axis[0], reverse=True)
    unit: _Axis = (1, (0,) * len(arrays))

    def take(candidates: list[_Axis]) -> _Axis:
        return axes.pop(axes.index(candidates[0])) if candidates else unit

    if factored:
        inner = take([axis for axis in axes if not any(axis[1][i] for i in factored)])
        outer = take(axes)
    else:
        outer, inner = take(axes), take(axes)

    views = [
        as_strided(
            array,
            (*(n for n, _ in (*axes, outer, inner)), *array.shape[len(batch) :]),
            (*(strides[i] for _, strides in (*axes, outer, inner)), *array.strides[len(batch) :]),
        )
        for i, array in enumerate(arrays)
    ]
    for index in itertools.product(*(range(n) for n, _ in axes)):
        yield [view[index] for view in views]


def merged(axes: list[_Axis]) -> list[_Axis]:
    """Joins neighbouring axes that every array walks through as one."""
    joined: list[_Axis] = []
    for length, strides in axes:
        if joined and joined[-1][1] == tuple(length * stride for stride in strides):
            length *= joined.pop()[0]
        joined.append((length, strides))
    return joined


def has_contiguous_core(array: Array, core_rank: int) -> bool:
    split = array.ndim - core_rank
    shape, strides = array.shape[split:], array.strides[split:]
    return array.flags.aligned and all(
        shape[i] <= 1 or strides[i] == array.itemsize * math.prod(shape[i + 1 :])
        for i in range(core_rank)
    )


def without_repeats(array: Array, core_rank: int) -> Array:
    """Undoes `np.broadcast_to` on the batch, so that a shared matrix is converted only once."""
    strides = array.strides[: array.ndim - core_rank]
    if 0 not in strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in strides)]


def spread(array: Array, batch: tuple[int, ...], core_rank: int) -> Array:
    shape = batch + array.shape[array.ndim - core_rank :]
    return array if array.shape == shape else np.broadcast_to(array, shape)
