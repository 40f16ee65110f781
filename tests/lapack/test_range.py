"""Numbers near the ends of the range, at sizes that reach LAPACK itself."""

import numpy as np
import pytest

import distlin as dl
from tests.lapack.samples import TWO_DTYPES


def test_a_subnormal_pivot_in_a_large_matrix(dtype):
    # getrf would multiply the column by 1/tiny, which is inf, or else leave it undivided.
    tiny = np.finfo(dtype).smallest_normal / 16
    a = np.eye(40, dtype=dtype)
    a[5, 5], a[6, 5] = tiny, tiny / 2
    expected = a.copy()
    expected[6, 5] = 0.5
    np.testing.assert_array_equal(dl.lu(a).lu, expected)


@TWO_DTYPES
def test_a_determinant_whose_partial_products_overflow(dtype):
    large = 2.0 ** (np.finfo(dtype).maxexp - 10)
    assert dl.det(np.diag([large] * 20 + [1 / large] * 20).astype(dtype)) == 1


def test_an_overflow_inside_potrf_is_not_positive_definite(dtype):
    limits = np.finfo(dtype)
    a = np.eye(40, dtype=dtype)
    a[0, 0], a[39, 0] = limits.smallest_normal, limits.max / 4
    assert dl.cholesky(a, return_status=True).status == dl.Status.NOT_POSITIVE_DEFINITE


@pytest.mark.parametrize("fast", [False, True])
def test_a_penalty_that_dwarfs_the_matrix(fast):
    # x = a b / (a² + l2)
    fit = dl.lstsq(1e-300 * np.eye(2), np.array([1e300, 2e300]), l2=1e100, fast=fast)
    np.testing.assert_allclose(fit.x, [1e-100, 2e-100], rtol=1e-14)
    assert fit.rank == (-1 if fast else 2)


def test_a_residual_far_below_its_right_hand_side():
    a, b = np.array([[1.0], [0.0]]), np.array([1e200, 3.0])
    assert dl.lstsq(a, b).rss == 9
    assert dl.regress(a, b).rss == 9


def test_a_reflection_of_entries_whose_squares_underflow(dtype):
    tiny = np.finfo(dtype).smallest_normal * 1024
    r = dl.qr(np.array([[1, 1], [0, 3 * tiny], [0, 4 * tiny]], dtype)).R
    np.testing.assert_array_equal(r, [[1, 1], [0, -5 * tiny]])


@TWO_DTYPES
@pytest.mark.parametrize("adjoint", [False, True])
def test_one_triangular_system_is_scaled_and_checked_where_it_needs_to_be(dtype, adjoint):
    limits, x = np.finfo(dtype), np.array([0, *[4, -4] * 9, 1])
    t = np.stack([np.tri(20, dtype=dtype)] * 5)
    t[1, -1] *= 2.0 ** (limits.maxexp - 2)  # Its products overflow.
    t[2] *= limits.smallest_subnormal
    b = np.cumsum(x) * t[..., 0]
    t[3, 9, 0], t[4, 9, 9] = np.inf, np.inf  # The first meets an unknown of zero.
    t = t.mT.copy() if adjoint else t
    found, status = dl.solve_triangular(
        t, b.astype(dtype), lower=not adjoint, adjoint=adjoint, vector=True, return_status=True
    )
    assert list(status) == [0, 0, 0, *[dl.Status.NON_FINITE_INPUT] * 2]
    np.testing.assert_array_equal(found[:3], [x] * 3)
