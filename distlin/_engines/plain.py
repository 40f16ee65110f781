"""Kernels in NumPy that only move, add or multiply entries. They take any dtype."""

from functools import lru_cache

import numpy as np

from distlin._core.dtypes import working_dtype
from distlin._core.operation import Array, Arrays

# Bytes of matrices handled at a time, so that a second pass over them finds them in the cache.
_SLICE_BYTES = 1 << 18
# NumPy restarts its inner loop for each matrix, so below this length it should run along the batch.
_SHORT = 8


def matrix_diag(d: Array, out: Array) -> None:
    out.reshape(*d.shape[:-1], -1)[..., :: d.shape[-1] + 1] = d


def matrix_diag_part(a: Array, out: Array) -> None:
    out[...] = a.diagonal(0, -2, -1)


def matrix_transpose(a: Array, out: Array) -> None:
    out[...] = a.swapaxes(-1, -2)


def trace(a: Array, out: Array) -> None:
    """Adds in an order that only the length decides. That of np.trace depends on the layout."""
    is_direct, length = out.flags.c_contiguous and out.dtype != np.float16, min(a.shape[-2:])
    totals = out.reshape(-1) if is_direct else np.zeros(out.size, working_dtype(out.dtype))
    diagonals = a.diagonal(0, -2, -1).reshape(len(totals), length)
    if length < _SHORT:
        step = _SLICE_BYTES // (length * length * a.itemsize)
        for start in range(0, len(totals), step):
            for column in diagonals[start : start + step].T:
                totals[start : start + step] += column
    else:
        if not (a.flags.c_contiguous and a.flags.aligned and a.dtype == totals.dtype):
            diagonals = diagonals.astype(totals.dtype, order="C")
        diagonals.sum(axis=1, dtype=totals.dtype, out=totals)
    if not is_direct:
        out[...] = totals.reshape(out.shape)


def pack_symmetric(a: Array, out: Array, order: str) -> None:
    _take(a.reshape(*a.shape[:-2], -1), _packed_entries(a.shape[-1], order), out)


def unpack_symmetric(v: Array, out: Array, order: str) -> None:
    _take(v, _packed_places(out.shape[-1], order), out)


def _take(rows: Array, places: Array, out: Array) -> None:
    """In its default mode, `take` would go by way of a copy of `out`."""
    rows.astype(out.dtype, copy=False).take(places, -1, out, "clip")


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
