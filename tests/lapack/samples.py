"""Matrices and measures for the tests of the lapack engine."""

import numpy as np
import pytest

# Both precisions and both kinds. Only code that calls a LAPACK routine of its own needs all four.
TWO_DTYPES = pytest.mark.parametrize("dtype", ["float32", "complex128"])


def random(dtype, *shape):
    generator = np.random.default_rng(shape)
    values = generator.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.normal(size=shape)
    return values.astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def norm(a):
    return np.linalg.norm(a.astype(np.complex128), axis=(-2, -1))


def assert_small(residual, size, n):
    """Within 30·n·eps of `size`, as LAPACK's own tests ask."""
    assert np.all(norm(residual) <= 30 * n * np.finfo(residual.dtype).eps * size)


def assert_orthonormal(columns):
    identity = np.eye(columns.shape[-1], dtype=columns.dtype)
    assert_small(adjoint(columns) @ columns - identity, 1, columns.shape[-2])
