"""`np.fft` within a vectorized function."""

import numpy as np
import pytest

import distlin as dl
from tests.vectorize.comparing import ENGINES, check, on
from tests.vectorize.expressions import TRANSFORMS, as_function, inputs, lines_of

LINES = lines_of(TRANSFORMS)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8", "complex64", "complex"])
def test_every_transform_has_numpys_shape_dtype_and_values(dtype):
    ulps = 8 if dtype != "float16" else 8 * 2**13  # NumPy rounds `norm`'s factor to half precision.
    check(as_function(*LINES), *inputs(dtype), engines=["lapack"], ulps=ulps, names=LINES)


def test_the_kernel_gives_the_same():
    lines = LINES[::5]
    check(as_function(*lines), *inputs("float64"), engines=["simd"], ulps=8, names=lines)


def transforms(x):
    return np.fft.fft(x + 1j * x[::-1]), np.fft.rfft(x), np.fft.irfft(x, len(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "n", "dtype"),
    [("simd", n, "float64") for n in (1, 2, 17, 360, 2 * 263)]
    + [("simd", 2048, "float32"), ("auto", 30_011, "float64")],
)
def test_long_series_are_as_accurate_as_in_numpy(engine, n, dtype):
    x = np.random.default_rng(n).normal(size=(5, n)).astype(dtype)
    with on(engine):
        results = dl.vectorize(transforms, signature="(n)->(n),(k),(n)")(x)
    for found, exact in zip(results, transforms(x[3].astype(np.longdouble)), strict=True):
        assert np.linalg.norm(found[3] - exact) < 4 * np.finfo(dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize("engine", ENGINES)
def test_real_terms_are_exactly_real_and_nan_spoils_only_its_series(engine):
    x = np.random.default_rng(0).normal(size=(9, 12))
    x[1, 5], x[2, 4] = np.nan, np.inf
    with on(engine):
        found = dl.vectorize(np.fft.rfft, signature="(n)->(k)")(x)
    with np.errstate(invalid="ignore"):
        expected = np.fft.rfft(x)
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
    np.testing.assert_array_equal(np.angle(found[3:, ::6]), np.angle(expected[3:, ::6]))
    assert found[2, 0] == np.inf
