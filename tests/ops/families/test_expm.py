"""The matrix exponential: accuracy, stiff rates, units, and neighbours of other sizes."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.cases import CASES, each
from tests.ops.checks import assert_close, assert_same_bits
from tests.ops.stress import Stress, norm, precise

MIXED = np.array([[-1, 2, 0.5], [1, -3, 2], [0.25, 1, 0.5]])


def in_many_digits(a):
    with mpmath.workdps(60):
        return np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), a.dtype)


@pytest.mark.parametrize("size", [1 / 64, 1, 8])
@each(CASES, "expm")
def test_accuracy(case, size):
    """The exponential's condition number is at least ‖a‖, so the bound has that factor."""
    stack = Stress(case, reach=0)
    a = size * stack.a
    term = expected = precise(np.eye(case.rows))
    for order in range(1, 20):
        term = term @ a / (16 * order)
        expected = expected + term
    expected = np.linalg.matrix_power(expected, 16)
    error = norm(stack.run(size * stack.given)[0] - expected)
    stack.assert_small(error, np.maximum(norm(a), 1) * norm(expected))


@pytest.mark.parametrize(("time", "tolerance"), [(1e3, 1e-11), (1e6, 1e-8)])
def test_a_chain_reaches_its_stationary_state(engine, time, tolerance):
    assert_close(dl.expm(time * np.array([[-3, 3], [1, -1]])), [[0.25, 0.75]] * 2, tolerance)


@pytest.mark.parametrize("unit", [1e8, 1e100])
def test_each_entry_is_accurate_in_any_units(engine, unit):
    units = np.array([1, unit, 1 / unit])
    ratios = units[:, None] / units
    assert_allclose(dl.expm(ratios * MIXED), ratios * in_many_digits(MIXED), 1e-14)


@pytest.mark.parametrize(
    "a",
    [
        [[-1e12, 0, 0], [1e12, -1e-3, 0], [0, 1e-3, -5]],
        [[1, 1e17, 0], [0, -1, 0], [0, 0, -40]],
        [[-49, 24, 0], [-64, 31, 0], [0, 0, 1e-20]],
        [[0, 1e150, 0], [0, 0, 1e150], [0, 0, 0]],
        -100 * np.eye(3) + MIXED,
    ],
    ids=["decay chain", "large corner", "hump", "nilpotent", "all tiny"],
)
def test_each_entry_of_hard_matrices(engine, a):
    a = np.array(a, float)
    assert_allclose(dl.expm(a), in_many_digits(a), 1e-12)


def test_the_widest_units_in_single_precision(engine):
    units = np.array([1, 2.0**41, 2.0**-42])
    ratios = units[:, None] / units
    assert_allclose(dl.expm(np.float32(ratios * MIXED)), ratios * in_many_digits(MIXED), 1e-5)


def test_huge_and_tiny_matrices_are_as_if_alone(engine):
    a = np.stack([1e-300 * MIXED, -1e300 * (np.eye(3) + 0.1), MIXED, 1e3 * MIXED, 0 * MIXED])
    results, status = dl.expm(a, return_status=True)
    assert_array_equal(status, [0, 0, 0, Status.OVERFLOW, 0])
    assert_allclose(results[0], np.eye(3) + a[0], 1e-15)
    assert_array_equal(results[[1, 4]], [np.zeros((3, 3)), np.eye(3)])
    assert_same_bits(results[2], dl.expm(MIXED))


def test_a_large_matrix_and_an_empty_one():
    a = np.random.default_rng(0).normal(size=(2, 257, 257)) / 4
    assert_close(dl.expm(a), scipy.linalg.expm(a), 1e-13)
    assert dl.expm(np.zeros((2, 0, 0))).shape == (2, 0, 0)


def test_inside_a_vectorized_function(engine):
    evolve = dl.vectorize(lambda t: dl.expm(t * MIXED)[0], signature="()->(n)")
    rows, status = evolve(np.array([0.5, np.nan, 1e3]), return_status=True)
    assert_array_equal(status, [0, Status.NON_FINITE_INPUT, Status.OVERFLOW])
    assert_allclose(rows[0], in_many_digits(MIXED / 2)[0], 1e-14)
