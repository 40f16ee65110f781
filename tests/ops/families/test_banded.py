"""Banded systems."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import distlin as dl
from distlin import Status
from tests.ops.cases import CASES, each
from tests.ops.matrices import as_bands
from tests.ops.stress import Stress
from tests.ops.test_accuracy import assert_solves


def assert_accurate(case):
    lower, upper = case.options["l_and_u"]
    stack = Stress(case, part=lambda a: np.triu(np.tril(a, upper), -lower))
    assert_solves(stack, [as_bands(stack.given, lower, upper)], stack.a, stack.nearly_singular)


@each(CASES, "solve_banded")
def test_residuals(case):
    assert_accurate(case)


@pytest.mark.parametrize("l_and_u", [(0, 0), (0, 2), (3, 0), (20, 6)], ids=str)
@each(CASES, "solve_banded", where=lambda case: (case.rows, case.dtype) == (32, "float64"))
def test_bands_of_other_widths(case, l_and_u):
    assert_accurate(replace(case, options={"l_and_u": l_and_u}))


def test_bands_may_outnumber_rows(engine):
    assert dl.solve_banded((1, 2), [[9], [np.nan], [4], [9]], [[10]]) == 2.5


def test_rows_are_scaled_and_exchanged(engine):
    a = np.array([[[1, 1e20, 0], [1, 1, 0], [0, 0, 1]], [[0, 1, 0], [0, 1, 1], [2, 0, 1]]])
    x = dl.solve_banded((2, 1), as_bands(a, 2, 1), [[1e20, 2, 1], [1, 2, 3]], vector=True)
    assert_allclose(x, 1, 1e-15)


@pytest.mark.parametrize("lower", [2, 20])
def test_a_pivot_of_rounding_noise_is_singular(engine, lower):
    rng, n = np.random.default_rng(0), 32
    a = np.tile(np.eye(n), (50, 1, 1))
    a[:, 5:8, 5:8] = rng.integers(-9, 10, (50, 3, 3))
    a[:, 7, 5:8] = 3 * a[:, 5, 5:8] - 2 * a[:, 6, 5:8]
    _, status = dl.solve_banded(
        (lower, 6), as_bands(a, lower, 6), np.ones((n, 2)), return_status=True
    )
    assert np.mean(status == Status.SINGULAR) >= 0.9


def test_whittaker_smoothing_with_one_matrix_and_inside_a_vectorized_function(engine):
    rng, n = np.random.default_rng(0), 365
    differences = np.diff(np.eye(n), 2, axis=0)
    penalty = as_bands(100 * differences.T @ differences, 2, 2)
    y, weights = rng.normal(size=(11, n)), rng.uniform(0, 1, (11, n))
    main = np.eye(5)[2, :, None]

    shared = dl.solve_banded((2, 2), penalty + main, y, vector=True)
    padded = np.nan_to_num(penalty)
    assert_allclose(shared, scipy.linalg.solve_banded((2, 2), padded + main, y.T).T, atol=1e-12)

    @dl.vectorize(signature="(t),(t)->(t)")
    def smooth(y, w):
        return dl.solve_banded((2, 2), penalty + main * w, w * y)

    for found, series, w in zip(smooth(y, weights), y, weights, strict=True):
        expected = scipy.linalg.solve_banded((2, 2), padded + main * w, w * series)
        assert_allclose(found, expected, atol=1e-12)


def test_the_wrong_number_of_bands():
    message = r"solve_banded: ab has 3 rows, but l_and_u = \(2, 1\) needs l\+u\+1 = 4"
    with pytest.raises(dl.ShapeError, match=message):
        dl.solve_banded((2, 1), np.ones((3, 5)), np.ones(5))
