"""Reduces any broadcast batch to the (outer, inner) axes that kernels take, without copying."""

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.operation import Array

_Axis = tuple[int, tuple[int, ...]]  # a length, and each array's stride along it

_POINTER_AT = ctypes.c_size_t.from_address


def as_planes(
    arrays: Sequence[Array], batch: tuple[int, ...], factored: Sequence[int]
) -> Iterator[list[Array]]:
    """Views of all arrays with two batch axes, which together cover the batch once.

    Every array has the whole batch shape. The arrays at the positions `factored` do not vary
    along the inner axis. One such set of views is a plane. There is just one, unless the batch
    keeps more than two axes once neighbouring ones are merged.
    """
    if len(batch) == 1:  # The general code below gives the same, but slowly.
        is_shared = bool(factored) and not any(arrays[i].strides[0] for i in factored)
        yield [array[None] if is_shared else array[:, None] for array in arrays]
        return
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
    if 0 < abs(outer[1][0]) < abs(inner[1][0]) and not any(outer[1][i] for i in factored):
        outer, inner = inner, outer  # The lanes should lie side by side in memory.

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


def cut(plane: Sequence[Array], length: int) -> Iterator[Sequence[Array]]:
    """Cuts a plane into pieces of about `length` matrices. The last also takes the remainder."""

    def spans(whole: int, part: int) -> Iterator[slice]:
        edges = [0, *range(part, whole - part + 1, part), whole]
        return itertools.starmap(slice, itertools.pairwise(edges))

    outer, inner = plane[0].shape[:2]
    if outer * inner < 2 * length:
        yield plane
        return
    for piece in itertools.product(spans(outer, -(-length // inner)), spans(inner, length)):
        yield [array[piece] for array in plane]


def merged(axes: list[_Axis]) -> list[_Axis]:
    """Joins neighbouring axes that every array walks through as one."""
    joined: list[_Axis] = []
    for length, strides in axes:
        if joined and joined[-1][1] == tuple(length * stride for stride in strides):
            length *= joined.pop()[0]
        joined.append((length, strides))
    return joined


def has_contiguous_core(array: Array, core_rank: int) -> bool:
    one = array[(slice(1),) * (array.ndim - core_rank) + (...,)]
    return getattr(array.flags, "aligned", True) and one.flags.c_contiguous


def without_repeats(array: Array, core_rank: int) -> Array:
    """Undoes `np.broadcast_to` on the batch, so that a shared matrix is converted only once."""
    strides = array.strides[: array.ndim - core_rank]
    if 0 not in strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in strides)]


def count_distinct(array: Array, rank: int) -> int:
    """How many matrices the first `rank` axes hold, without those that `spread` repeated."""
    return math.prod(n for n, step in zip(array.shape[:rank], array.strides, strict=False) if step)


def put_matrices(rows: Array, places: Array, values: Array) -> None:
    """`rows[places] = values` for contiguous arrays, and faster where rows are short."""
    if rows.size:
        row = np.dtype((np.void, rows[0].nbytes))
        rows.view(row)[:, 0][places] = values.view(row)[:, 0]


def address_of(array: Array) -> int:
    """`array.ctypes.data` in a tenth of the time. In NumPy's ABI it follows the object's header."""
    return _POINTER_AT(id(array) + object.__basicsize__).value


def spread(array: Array, batch: tuple[int, ...], core_rank: int) -> Array:
    shape = batch + array.shape[array.ndim - core_rank :]
    return array if array.shape == shape else np.broadcast_to(array, shape)
