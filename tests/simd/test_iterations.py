"""Small integer matrices have the ties and exact zeros on which an iteration can stall."""

import dask
import numpy as np
import pytest

import distlin as dl

STALLING = [
    [[0, -1, 1, 1], [0, 1, 1, -1], [0, 1, 0, 1], [1, 0, -1, 0]],
    [[0, -1, -1, 1], [0, -1, 1, 1], [0, 0, 0, 0], [1, 0, -1, 0]],
    [[1, 0, 0, -1], [1, 0, 0, 1], [-1, 1, 1, 0], [-1, -1, 1, 0]],
    [[1, -1, -1, 0], [-1, 1, -1, -1], [0, -1, 0, -1], [1, 0, -1, 1]],
]

pytestmark = [
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
    pytest.mark.parametrize("n", [2, 3, 4, 7]),
]


@pytest.fixture
def a(n, dtype):
    signs = np.random.default_rng(n).integers(-1, 2, (400_000 // n**2, n, n))
    with dask.config.set({"distlin.engine": "simd"}):
        yield np.concatenate([STALLING, signs] if n == 4 else [signs]).astype(dtype)


def assert_within_bound(error, scale):
    bound = 10 * error.shape[-1] * np.finfo(scale.dtype).eps * scale
    assert (np.abs(error).reshape(len(error), -1).max(axis=1) <= bound).all()


@pytest.mark.slow
def test_svd_converges(a):
    u, s, vh = dl.svd(a)
    assert_within_bound(s - np.linalg.svdvals(a.astype(float)), s[:, 0])
    assert_within_bound(u * s[:, None] @ vh - a, s[:, 0])


def test_eigh_converges(a):
    a = np.tril(a) + np.tril(a, -1).mT
    w, v = dl.eigh(a)
    assert_within_bound(w - np.linalg.eigvalsh(a.astype(float)), np.abs(w).max(axis=1))
    assert_within_bound(v * w[:, None] @ v.mT - a, np.abs(w).max(axis=1))
