"""Inputs and checks for the benchmarks that go from Zarr to Zarr."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from dask.utils import parse_bytes

import distlin as dl
from common.programs import anisotropy, anisotropy_stacked

MATRIX_BYTES = 9 * 8
OURS = vars(dl) | {"anisotropy": dl.vectorize(anisotropy, signature="(n,n)->()")}
NUMPYS = vars(np.linalg) | {"anisotropy": partial(anisotropy_stacked, np.linalg)}


def parse_arguments(description, default_size):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=parse_bytes, default=default_size, help="of the input")
    parser.add_argument("--folder", help="where the stores go for a while; by default TMPDIR")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    return parser.parse_args()


def noisy(count, seed, n=3):
    """Positive definite matrices in which every bit of the mantissa varies."""
    a = np.random.default_rng(seed).normal(size=(count, n, n))
    return a @ a.swapaxes(-1, -2) + np.eye(n)


def compressible(count, seed):
    """Patches of 50 equal matrices, as in a model made of a few materials."""
    return np.repeat(noisy(-(-count // 50), seed), 50, axis=0)[:count]


def write_stack(path, size, make=noisy, chunk_bytes=2**24):
    """An uncompressed stack of about `size` bytes, written a chunk at a time."""
    count = size // MATRIX_BYTES
    chunk = max(1, min(chunk_bytes // MATRIX_BYTES, count // 8))
    array = zarr.create_array(
        path, shape=(count, 3, 3), chunks=(chunk, 3, 3), dtype="f8", compressors=None
    )
    for start in range(0, count, chunk):
        array[start : start + chunk] = make(min(chunk, count - start), start)
    return path


def check(op, source, target):
    """Compares both ends and the middle of a result with NumPy. eigh's target is a group."""
    stack = zarr.open_array(source, mode="r")
    result = zarr.open(target, mode="r")
    for start in (0, stack.shape[0] // 2, max(0, stack.shape[0] - 100)):
        part = slice(start, start + 100)
        a = stack[part]
        if op == "eigh":
            w, v = result["eigenvalues"][part], result["eigenvectors"][part]
            np.testing.assert_allclose(w, np.linalg.eigvalsh(a), rtol=1e-10)
            np.testing.assert_allclose(a @ v, v * w[:, None, :], atol=1e-10)
        else:
            np.testing.assert_allclose(result[part], NUMPYS[op](a), atol=1e-10)


def run(op, source, target, **options):
    return dl.store(OURS[op](dl.open(source)), target, progress=False, **options)


def size_on_disk(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
