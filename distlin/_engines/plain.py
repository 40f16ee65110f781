"""Kernels in NumPy that only move, add or multiply entries. They take any dtype."""

from functools import lru_cache

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array, Arrays

# Bytes of matrices handled at a time, so that a second pass over them finds them in the cache.
_SLICE_BYTES = 1 << 18
# NumPy restarts its inner loop for each matrix, so below this length it should run along the batch.
_SHORT = 8


def matrix_diag(d: Array, dtype: DType) -> Array:
    side = d.shape[-1]
    result = np.zeros((*d.shape, side), dtype)
    result.reshape(*d.shape[:-1], side * side)[..., :: side + 1] = d
    return result


def matrix_diag_part(a: Array, dtype: DType) -> Array:
    return a.diagonal(0, -2, -1).astype(dtype, order="C")


def trace(a: Array, dtype: DType) -> Array:
    """Adds in an order that only the length decides. That of np.trace depends on the layout."""
    result = np.zeros(a.shape[:-2], np.float32 if dtype == np.float16 else dtype)
    totals, length = result.reshape(-1), min(a.shape[-2:])
    diagonals = a.diagonal(0, -2, -1).reshape(len(totals), length)
    if length < _SHORT:
        step = _SLICE_BYTES // (length * length * a.itemsize)
        for start in range(0, len(totals), step):
            for column in diagonals[start : start + step].T:
                totals[start : start + step] += column
    else:
        if not (a.flags.c_contiguous and a.flags.aligned and a.dtype == result.dtype):
            diagonals = diagonals.astype(result.dtype, order="C")
        diagonals.sum(axis=1, dtype=result.dtype, out=totals)
    return result.astype(dtype, copy=False)


def matrix_transpose(a: Array, dtype: DType) -> Array:
    return a.mT.astype(dtype, order="C")


def pack_symmetric(a: Array, dtype: DType, order: str) -> Array:
    side = a.shape[-1]
    flat = a.reshape(*a.shape[:-2], side * side)
    return flat.take(_packed_entries(side, order), axis=-1).astype(dtype, copy=False)


def unpack_symmetric(v: Array, dtype: DType, order: str) -> Array:
    places = _packed_places(int((2 * v.shape[-1]) ** 0.5), order)
    return v.astype(dtype, copy=False).take(places, axis=-1)


@lru_cache(2)
def _packed_entries(side: int, order: str) -> Array:
    """For each packed number, where it is in the flattened matrix."""
    lower = np.tri(side, dtype=bool)
    return np.flatnonzero(lower if order == "lower" else lower.T)


@lru_cache(2)
def _packed_places(side: int, order: str) -> Array:
    """For each entry of the matrix, where it is in the packed vector."""
    entries = _packed_entries(side, order)
    places = np.zeros((side, side), np.intp)
    places.flat[entries] = np.arange(len(entries))
    return np.maximum(places, places.T)


def matmul(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    """The `lapack` engine's product. NumPy's own calls BLAS, and takes every dtype."""
    with np.errstate(all="ignore"):
        np.matmul(inputs[0], inputs[1], out=outputs[0])
