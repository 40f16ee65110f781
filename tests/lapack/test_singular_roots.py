"""Square roots of singular matrices that are not Hermitian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.lapack.samples import adjoint, assert_small, norm, random

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])


@pytest.mark.parametrize("scale", [1, 2.0**-1001, 1e300])
def test_a_matrix_of_rank_one(scale):
    a = np.array([[4, 8, 8], [8, 16, 16], [12, 24, 24]])
    assert_allclose(dl.sqrtm(scale * a), np.sqrt(scale / 44) * a, rtol=1e-14)


@DTYPES
def test_an_outer_product_with_any_entry_off_by_an_ulp(dtype):
    outer = np.outer([1, 2, 2], [1, 2, 2])
    a = np.tile(outer, (2, 6, 1, 1)).astype(dtype)
    entries = slice(None), range(6), *np.nonzero(1 - np.eye(3))
    a[entries] = np.nextafter(a[entries].real, np.array([[0], [9]], a.real.dtype))
    assert_small(dl.sqrtm(a) - (outer / 3).astype(dtype), 3, 3)


@DTYPES
@pytest.mark.parametrize(("n", "ranks"), [(3, (2, 2)), (3, (3, 1)), (8, (2, 6)), (30, (15, 15))])
def test_the_product_of_two_covariances(dtype, n, ranks):
    x, y = random(dtype, 50, n, ranks[0]), random(dtype, 51, n, ranks[1])[1:]
    a = (x @ adjoint(x)) @ (y @ adjoint(y))
    root = dl.sqrtm(a)
    assert_small(root @ root - a, norm(root) ** 2, n)
    # The Fréchet distance needs this trace, which is the sum of the singular values of xᴴ y.
    expected = np.linalg.svdvals(adjoint(x) @ y).sum(axis=-1)
    assert_allclose(dl.trace(root), expected, rtol=2 * np.sqrt(np.finfo(dtype).eps))


@DTYPES
def test_covariances_whose_eigenvalues_fall_through_the_noise(dtype):
    x, y = np.linalg.qr(random(dtype, 2, 50, 12, 12)).Q * np.geomspace(1, 1e-8, 12, dtype=dtype)
    a = (x @ adjoint(x)) @ (y @ adjoint(y))
    root = dl.sqrtm(a)
    assert_small(root @ root - a, norm(root) ** 2, 12)


@DTYPES
@pytest.mark.parametrize(
    "a",
    [
        [[0, 1], [0, 0]],
        [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        [[0, 1, 0], [0, 0, 0], [0, 0, 1]],
        [[0, 1, 0], [0, 0, 0], [0, 0, 0]],
    ],
)
def test_fewer_null_vectors_than_zero_eigenvalues_in_any_basis(dtype, a):
    bases = np.linalg.qr(random(dtype, 50, len(a), len(a))).Q
    bases[0] = np.eye(len(a))
    status = dl.sqrtm(bases @ np.array(a, dtype) @ adjoint(bases), return_status=True).status
    assert_array_equal(status, dl.Status.NO_SOLUTION)


@pytest.mark.parametrize(
    "a",
    [
        [[1, 1, 0], [0, 0, 0], [0, 0, -1e-9]],
        [[1, 1], [0, -1e-20]],
        [[1, 1e10], [4e-10, 1]],
        [[-1, -2], [-1, -2]],
    ],
)
def test_a_negative_eigenvalue_that_is_not_noise(a):
    assert dl.sqrtm(a, return_status=True).status == dl.Status.NO_SOLUTION


@pytest.mark.parametrize(
    "root",
    [
        [[1, 1], [0, 1e-10]],
        [[1e-10, 1], [0, 1e-10]],
        [[2, 1e10], [1e-10, 2]],
        [[1, 1e10, 0], [0, 1, 0], [0, 0, 0]],
    ],
)
def test_a_badly_scaled_matrix_keeps_its_small_parts(root):
    assert_allclose(dl.sqrtm(np.linalg.matrix_power(root, 2)), root, rtol=1e-14)


def test_every_kind_of_matrix_in_one_stack():
    a = np.array(
        [[[4, 0], [0, 9]], [[1, 2], [3, 6]], [[4, 4], [0, 4]], [[0, 1], [0, 0]]] * 2, float
    )
    a[-1] = np.nan
    root, status = dl.sqrtm(a, return_status=True)
    assert status.tolist() == [0, 0, 0, dl.Status.NO_SOLUTION, 0, 0, 0, dl.Status.NON_FINITE_INPUT]
    assert_allclose(root[:3], [np.diag([2, 3]), a[1] / np.sqrt(7), [[2, 1], [0, 2]]], rtol=1e-14)
