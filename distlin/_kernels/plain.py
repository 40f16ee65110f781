"""Kernels that only move or add entries. They take any dtype, and serve under every engine."""

from collections.abc import Callable

import numpy as np

from distlin._core.operation import Array

# Bytes of output written at a time, so that a second pass over them finds them in the cache.
_SLICE_BYTES = 1 << 18


def matrix_diag(d: Array, out: Array) -> None:
    side = d.shape[-1]
    flat_in, flat_out = d.reshape(-1, side), out.reshape(-1, side * side)
    step = max(1, _SLICE_BYTES // max(1, side * side * out.itemsize))
    for start in range(0, len(flat_out), step):
        part = flat_out[start : start + step]
        part[...] = np.zeros((), out.dtype)
        part[:, :: side + 1] = flat_in[start : start + step]


def matrix_diag_part(a: Array, out: Array) -> None:
    out[...] = np.diagonal(a, axis1=-2, axis2=-1)


def matrix_transpose(a: Array, out: Array) -> None:
    out[...] = np.swapaxes(a, -1, -2)


def trace(a: Array, out: Array) -> None:
    # Adding in a fixed order gives the same bits whatever the layout; np.trace does not.
    total = np.zeros(out.shape, np.float32) if out.dtype == np.float16 else out
    total[...] = 0
    for i in range(min(a.shape[-2:])):
        total += a[..., i, i]
    out[...] = total


def pack_symmetric(a: Array, out: Array, order: str) -> None:
    side = a.shape[-1]
    rows, columns = _triangle(side, order)
    flat = a.reshape(*a.shape[:-2], side * side).astype(out.dtype, copy=False)
    np.take(flat, rows * side + columns, axis=-1, out=out, mode="clip")


def unpack_symmetric(v: Array, out: Array, order: str) -> None:
    rows, columns = _triangle(out.shape[-1], order)
    source = np.empty(out.shape[-2:], np.intp)
    source[rows, columns] = source[columns, rows] = np.arange(len(rows))
    np.take(v.astype(out.dtype, copy=False), source, axis=-1, out=out, mode="clip")


def _triangle(side: int, order: str) -> tuple[Array, Array]:
    return np.tril_indices(side) if order == "lower" else np.triu_indices(side)


KERNELS: dict[str, Callable[..., None]] = {
    kernel.__name__: kernel
    for kernel in (
        matrix_diag,
        matrix_diag_part,
        matrix_transpose,
        pack_symmetric,
        trace,
        unpack_symmetric,
    )
}
