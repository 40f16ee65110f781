"""Each function that the tracer takes gives NumPy's values and dtypes."""

import dask
import numpy as np
import pytest

import distlin as dl
from distlin._trace.array import RULES
from distlin._trace.rules.indices.picking import of_varying_length
from tests.vectorize import edge_expressions
from tests.vectorize.comparing import check, looped
from tests.vectorize.expressions import FAMILIES, LINES, TRANSFORMS, as_function, inputs
from tests.vectorize.test_views import REAL


def numpy_takes(line, arrays):
    try:
        return looped(as_function(line), *arrays)[0][0] is not None
    except (TypeError, ValueError):
        return False


def lines_for(family, dtype):
    arrays = inputs(dtype)
    lines = [line for line in LINES[family] if dtype == "float64" or numpy_takes(line, arrays)]
    assert len(lines) > len(LINES[family]) / 2
    return lines


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8", "complex128"])
@pytest.mark.parametrize("family", LINES)
def test_the_interpreter_agrees_with_numpy(family, dtype):
    arrays = inputs(dtype)
    for line in lines_for(family, dtype):
        check(as_function(line), *arrays, engines=["lapack"], names=[line])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype"),
    [(family, "float64") for family in LINES]
    + [(family, "int32") for family in ("operators", "along axes", "order")]
    + [("entry by entry", "float32")],
)
def test_the_kernel_agrees_with_numpy(family, dtype):
    """Many lines share a kernel, because compiling is what takes the time."""
    lines = lines_for(family, dtype)
    for start in range(0, len(lines), 20):
        some = lines[start : start + 20]
        check(as_function(*some), *inputs(dtype, count=11), engines=["simd"], names=some)


def test_every_rule_is_tried():
    text = " ".join([*FAMILIES.values(), *edge_expressions.FAMILIES.values(), TRANSFORMS, *REAL])
    names = {function.__name__ for function in RULES if RULES[function] is not of_varying_length}
    other = {
        "ufunc",
        "emit",
        "getitem",
        "setitem",
        "AxisConcatenator",
        "eig",
        "eigvals",
        "matvec",
        "vecmat",
    }
    assert {name for name in names if f".{name}(" not in text} <= other


@pytest.mark.parametrize(("n", "dtype"), [(7, "float64"), (61, "float32"), (13, "uint8")])
def test_long_rows_sort_with_ties_and_extremes(n, dtype):
    pool = [0, 1, 2, 255] if dtype == "uint8" else [np.nan, np.inf, -np.inf, 0.0, -0.0, -1, 2, 3]
    rows = np.random.default_rng(n).choice(np.array(pool, dtype), (200, n))
    both = dl.vectorize(lambda x: (np.sort(x), np.argsort(x)), signature="(n)->(n),(n)")
    with dask.config.set({"distlin.engine": "simd"}):
        ordered, order = both(rows)
    np.testing.assert_array_equal(ordered, np.sort(rows))
    np.testing.assert_array_equal(order, np.argsort(rows, stable=True))


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_shifts_past_the_width_are_numpys(dtype):
    flags = np.array([[-128], [-3], [0], [77]]).astype(dtype)
    counts = np.arange(-2, 19).astype(dtype)
    both = dl.vectorize(lambda x, n: (x << n, x >> n), signature="(),()->(),()")
    with dask.config.set({"distlin.engine": "simd"}):
        np.testing.assert_array_equal(both(flags, counts), [flags << counts, flags >> counts])
