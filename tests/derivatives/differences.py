"""Derivatives by central differences of the sixth order, from plain calls of the function."""

import warnings

import numpy as np

import distlin as dl
from tests.vectorize.comparing import as_tuple, on

_WEIGHTS = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}


def differences(function, step=1e-3):
    """The function that gives a Jacobian for each result, as `dl.jacobian` lays it out."""

    def results(x):
        with warnings.catch_warnings(action="ignore"), on("lapack"):
            return [np.asarray(result) * 1.0 for result in as_tuple(function(x))]

    def along(x, unit):
        pairs = [(w, results(x + k * unit), results(x - k * unit)) for k, w in _WEIGHTS.items()]
        with np.errstate(invalid="ignore"):
            return [
                sum(w * (a[i] - b[i]) for w, a, b in pairs) / step for i in range(len(pairs[0][1]))
            ]

    def jacobians(x):
        x = np.asarray(x, float)
        columns = [along(x, unit.reshape(x.shape)) for unit in step * np.eye(x.size)]
        stacked = [np.stack(parts, axis=-1) for parts in zip(*columns, strict=True)]
        return tuple(array.reshape(array.shape[:-1] + x.shape) for array in stacked)

    return jacobians


def assert_close(found, expected, tolerance, label=""):
    for i, (one, other) in enumerate(zip(as_tuple(found), as_tuple(expected), strict=True)):
        scale = np.abs(other[np.isfinite(other)]).max(initial=1)
        assert np.shape(one) == other.shape, label
        np.testing.assert_allclose(one, other, 0, tolerance * scale, err_msg=f"{label} [{i}]")


def check(function, x, order=2, step=1e-3, label=""):
    """The first derivatives, and the second."""
    x = np.asarray(x, float)
    expected = differences(function, step)
    assert_close(dl.jacobian(function)(x), expected(x), 1e-8, label)
    if order > 1:
        assert_close(dl.hessian(function)(x), differences(expected, step)(x), 1e-6, label)
