"""Arrays with the strides of others. In NumPy, strides decide what is a view and what a copy."""

import math
from typing import Any

import numpy as np

from distlin._core.operation import Array


def numbered(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def filled_like(template: Array, values: Any, dtype: Any) -> Array:
    """A new array whose entries lie as the template's do, with the same gaps and repeats."""
    size = np.dtype(dtype).itemsize
    strides = [stride // template.itemsize * size for stride in template.strides]
    reaches = [stride * max(n - 1, 0) for stride, n in zip(strides, template.shape, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + size, np.uint8)
    start = -sum(reach for reach in reaches if reach < 0)
    array: Array = np.ndarray(template.shape, dtype, memory, start, strides)
    array[...] = values
    array.flags.writeable = template.flags.writeable
    return array


def numbered_like(template: Array) -> Array:
    """Each entry's position in C order, with the template's strides unless its entries overlap."""
    numbers = numbered(template.shape)
    laid_out = filled_like(template, numbers, np.intp)
    return (
        laid_out if np.array_equal(laid_out, numbers) else np.broadcast_to(numbers, numbers.shape)
    )


def root_of(array: Array) -> Array:
    """The array that owns the memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
