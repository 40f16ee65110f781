"""What the docstrings promise for special matrices, and gradients by finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.cases import ONE_EACH, SMALL, each
from tests.ops.checks import assert_close, assert_same_bits
from tests.ops.matrices import Draw

SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


@each(SMALL, "cholesky_grad", where=lambda case: case.dtype == "float64")
def test_cholesky_grad_against_finite_differences(case):
    draw, step = case.draw([20]), 1e-5
    a, direction, grad = draw.definite(), draw.hermitian(), draw.general()
    (gradient,) = case.run(np.linalg.cholesky(a), grad)
    change = np.linalg.cholesky(a + step * direction) - np.linalg.cholesky(a - step * direction)
    slope = (grad * change).sum(axis=(-2, -1)) / (2 * step)
    assert_close((gradient * direction).sum(axis=(-2, -1)), slope, 1e-8)
    assert_same_bits(gradient, gradient.mT)


@each(SMALL, "powm_hermitian", "logm_hermitian", "expm_hermitian", "sqrtm")
def test_functions_of_hermitian_matrices_are_exactly_hermitian(case):
    (result,) = case.run(case.draw([5]).definite().astype(case.dtype))
    assert_array_equal(result, result.mT.conj())


def test_a_zero_pivot_is_no_failure_for_determinants_and_lu(engine):
    assert dl.det(SINGULAR) == 0
    assert dl.slogdet(SINGULAR) == (0, -np.inf)
    packed, perm = dl.lu(SINGULAR)
    assert_array_equal((np.tril(packed, -1) + np.eye(3)) @ np.triu(packed), SINGULAR[perm])


def test_most_singular_integer_matrices_are_caught(engine):
    rng = np.random.default_rng(0)
    a = rng.integers(-9, 10, (2000, 7, 6)) @ rng.integers(-9, 10, (2000, 6, 7))
    assert np.mean(dl.inv(a, return_status=True).status == Status.SINGULAR) >= 0.9


def test_cond_of_a_zero_singular_value(engine):
    assert_array_equal(dl.cond([np.diag([1, 2, 0]), np.zeros((3, 3))]), np.inf)


def test_ties_in_the_sign_rule_go_to_the_first_component(engine):
    expected = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
    for nudge in (0, 1e-12, -1e-12):
        a = np.array([[2 + nudge, 1], [1, 2]])
        assert_close(dl.eigh(a).eigenvectors, expected, 1e-11)
        assert_close(dl.svd(-a).U, expected[:, ::-1], 1e-11)


def test_qr_keeps_lapacks_signs_where_a_column_needs_no_reflection(engine):
    for a in (np.eye(3), -np.eye(3), np.triu(SINGULAR), np.eye(3)[::-1], np.zeros((3, 3))):
        for actual, expected in zip(dl.qr(a), np.linalg.qr(a), strict=True):
            assert_close(actual, expected, 1e-15)


def test_lu_breaks_ties_towards_the_first_row(engine):
    assert_array_equal(dl.lu([[1, 0, 0], [-1, 1, 0], [1, -1, 1]]).perm, [0, 1, 2])


@pytest.mark.parametrize("p", [-3, -1, 0, 1, 2])
def test_whole_powers_take_negative_eigenvalues(engine, p):
    a = Draw([5], 3, 3, "float64").with_eigenvalues(np.array([-2, 0.5, 1]))
    assert_close(dl.powm_hermitian(a, p), np.linalg.matrix_power(a, p), 1e-13)


@pytest.mark.parametrize("p", [1.5, 2 + 1e-9])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_other_powers_of_negative_eigenvalues_have_no_solution(engine, p, dtype):
    result = dl.powm_hermitian(np.diag([-2, 0.5, 1]).astype(dtype), p, return_status=True)
    assert result.status == Status.NO_SOLUTION


@pytest.mark.parametrize("p", [-1, -0.5, 0, 0.5])
def test_powers_leave_zero_eigenvalues_zero(engine, p):
    outer = np.outer([1, 2, 3], [1, 2, 3])
    assert_close(dl.powm_hermitian(outer, p), 14.0 ** (p - 1) * outer, 1e-14)


def test_powers_and_exponentials_at_the_ends_of_the_range(engine):
    assert dl.powm_hermitian(1e200 * np.eye(3), 2, return_status=True).status == Status.OVERFLOW
    assert_array_equal(dl.powm_hermitian(1e-200 * np.eye(3), 2), 0)
    exponents = np.array([-1e300, -700, 700])
    assert_allclose(dl.expm_hermitian(np.diag(exponents)), np.diag(np.exp(exponents)), rtol=1e-12)


def test_packing_orders():
    a = np.array([["xx", "xy", "xz"], ["xy", "yy", "yz"], ["xz", "yz", "zz"]])
    assert " ".join(dl.pack_symmetric(a, "lower")) == "xx xy yy xz yz zz"
    assert " ".join(dl.pack_symmetric(a, "upper")) == "xx xy xz yy yz zz"


@each(
    ONE_EACH, where=lambda case: not case.options.keys() & {"rcond", "min_obs", "subset_by_index"}
)
def test_matrices_without_rows_or_columns(case):
    empty = replace(case, rows=0, columns=0)
    inputs = empty.inputs([2])
    results = empty.run(*inputs)
    declared = dl.infer(case.name, *(array.shape for array in inputs), **case.options)
    assert [(result.shape, result.dtype) for result in results] == list(declared.values())
    first = 1 if case.name in ("det", "slogdet") else 0
    last = -1 if case.options.get("fast") else 0
    for result, expected in zip(results, [first, 0, last, 0], strict=False):
        assert_array_equal(result, expected)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3)])
def test_matrices_with_one_empty_side(engine, shape):
    a, (rows, columns) = np.zeros(shape), shape
    assert_array_equal(dl.qr(a, mode="complete").Q, np.eye(rows), strict=True)
    u, _, vh = dl.svd(a, full_matrices=True)
    assert_same_bits((u, vh), (np.eye(rows), np.eye(columns)))
    assert_same_bits(dl.pinv(a), a.T)
    assert (dl.matrix_rank(a), dl.cond(a), dl.trace(a)) == (0, 0, 0)
    assert_same_bits(dl.matmul(a, a.T), np.zeros((rows, rows)))
    for fast in (False, True):
        x, rss, _ = dl.lstsq(a, np.ones(rows), fast=fast)
        assert_array_equal(x, np.zeros(columns), strict=True)
        assert_allclose(rss, rows, rtol=1e-15)


def test_a_system_without_right_hand_sides_still_has_a_status(engine):
    a, b = np.stack([np.eye(3), SINGULAR, np.full((3, 3), np.nan)]), np.ones((3, 0))
    x, status = dl.solve(a, b, return_status=True)
    assert x.shape == (3, 3, 0)
    assert_array_equal(status, [Status.OK, Status.SINGULAR, Status.NON_FINITE_INPUT])
    assert_array_equal(dl.lstsq(a, b, on_error="nan").rank, [3, 2, -1])


def test_a_trace_of_small_integers_is_widened_as_in_numpy():
    a = np.full((2, 2), 200, np.uint8)
    np.testing.assert_array_equal(dl.trace(a), np.trace(a), strict=True)
