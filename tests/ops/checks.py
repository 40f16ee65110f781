"""Assertions that many tests share."""

import dask
import dask.array as da
import numpy as np


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same_bits(actual, expected):
    """Compares arrays or tuples of them. Any NaN equals any other, but -0 is not 0."""
    for got, wanted in zip(as_tuple(actual), as_tuple(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        np.testing.assert_array_equal(got, wanted, strict=True)
        if got.dtype.kind == "f":
            numbers = ~np.isnan(got)
            np.testing.assert_array_equal(np.signbit(got)[numbers], np.signbit(wanted)[numbers])


def assert_close(actual, expected, tolerance, least_size=0):
    """Errors are relative to the largest expected entry. Masked expected entries are skipped."""
    assert np.shape(actual) == np.shape(expected)
    expected = np.ma.asarray(expected)
    actual, expected = np.asarray(actual)[~np.ma.getmaskarray(expected)], expected.compressed()
    size = np.max(np.abs(expected), where=np.isfinite(expected), initial=least_size)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(size))


def assert_blank(results):
    """What a failed matrix leaves: NaN in floats and -1 in integers."""
    for result in as_tuple(results):
        assert np.all(result == -1 if result.dtype.kind == "i" else np.isnan(result)), result


def pick(arrays, index):
    return tuple(array[index] for array in arrays)


def computing_forbidden():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed while a graph was built")

    return dask.config.set(scheduler=refuse)


def computed(results):
    """Computes lazy results, and compares every block with what its array declares."""
    arrays = as_tuple(results)
    assert all(type(array) is da.Array for array in arrays)
    grids = [array.to_delayed(optimize_graph=False) for array in arrays]
    wholes, blocks = dask.compute(arrays, [list(grid.flat) for grid in grids], scheduler="sync")
    for array, whole, its_blocks in zip(arrays, wholes, blocks, strict=True):
        for index, block in zip(np.ndindex(array.numblocks), its_blocks, strict=True):
            _assert_declared(block, [c[i] for c, i in zip(array.chunks, index, strict=True)], array)
        _assert_declared(whole, array.shape, array)
    return tuple(wholes)


def _assert_declared(value, shape, array):
    assert type(value) is np.ndarray or isinstance(value, np.generic)
    assert value.dtype == array.dtype
    for length, declared in zip(value.shape, shape, strict=True):
        assert length == declared or np.isnan(declared)
