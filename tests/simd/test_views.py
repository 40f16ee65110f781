"""Inputs of any strides are read in place, and give the bits of their contiguous copies."""

import tracemalloc

import dask
import numpy as np
import pytest

import distlin as dl


def components_first(a):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(a, 0, -1)), -1, 0)


VIEWS = {
    "components first": components_first,
    "transposed": lambda a: np.ascontiguousarray(a.mT).mT,
    "reversed, with gaps": lambda a: a[::-1, ::-1].repeat(2, axis=2)[::-1, ::-1, ::2],
    "unaligned": lambda a: np.frombuffer(b" " + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.fixture(autouse=True)
def on_simd():
    with dask.config.set({"distlin.engine": "simd"}):
        yield


def definite(count, n, dtype):
    parts = np.random.default_rng(n).normal(size=(2, count, n, 2 * n))
    a = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
    return (a @ a.conj().mT).astype(dtype)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (17, "float32"), (3, "complex128")])
@pytest.mark.parametrize("count", [3, 37])
@pytest.mark.parametrize("operation", [dl.inv, dl.cholesky])
def test_a_view_gives_the_bits_of_its_copy(operation, count, n, dtype, view):
    a = definite(count, n, dtype)
    a[1, n - 1, 0] = np.nan
    found = operation(VIEWS[view](a), return_status=True)
    assert list(np.flatnonzero(found.status)) == [1]
    np.testing.assert_array_equal(found.result, operation(a, on_error="nan"))
    expected = getattr(np.linalg, operation.__name__)(a[-1])
    np.testing.assert_allclose(found.result[-1], expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_not_copied(view):
    a = VIEWS[view](definite(50_000, 3, "float64"))
    dl.det(a)
    tracemalloc.start()
    dl.det(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 4
