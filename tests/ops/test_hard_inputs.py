"""Inputs on which other libraries have gone wrong, with answers worked out by hand."""

import dask
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.checks import as_tuple, assert_blank, assert_close, assert_same_bits, pick

pytestmark = pytest.mark.usefixtures("engine")

H = np.array([[1.0, 2, 2], [2, 1, -2], [2, -2, 1]])  # H Hᵀ = 9 I and det H = -27
EPS = np.finfo(np.float64).eps


def outcome(function, *inputs, dtype=None, **options):
    """One matrix's results and status, which must be the same alone and between good ones."""
    inputs = [np.asarray(array, dtype) * 1.0 for array in inputs]
    good = _good_like(function, inputs)
    alone = function(*inputs, return_status=True, **options)
    stacks = [np.stack([g, array, g]) for g, array in zip(good, inputs, strict=True)]
    stacked = function(*stacks, return_status=True, **options)
    neighbour = function(*good, return_status=True, **options)
    assert neighbour.status == Status.OK
    for place, expected in enumerate([neighbour, alone, neighbour]):
        assert_same_bits(pick(stacked, place), expected)
    return alone[:-1], Status(int(alone.status))


def _good_like(function, inputs):
    good = [np.eye(*a.shape, dtype=a.dtype) if a.ndim == 2 else np.ones_like(a) for a in inputs]
    if function is dl.solve_tridiagonal:
        good[1] *= 4
    return good


def answer(function, *inputs, **options):
    results, status = outcome(function, *inputs, **options)
    assert status is Status.OK
    return results if len(results) > 1 else results[0]


def failure(function, *inputs, **options):
    results, status = outcome(function, *inputs, **options)
    assert_blank(results)
    return status


def general_sqrtm_needs_lapack():
    return dask.config.set({"distlin.engine": "lapack"})


def test_solve_flags_only_the_zero_matrix():
    assert failure(dl.solve, np.zeros((3, 3)), np.ones((3, 2))) is Status.SINGULAR


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_pivot_of_rounding_noise_is_singular(dtype):
    a = [[5, 3, 2], [4, 1, 3], [7, 6, 1]]
    assert failure(dl.inv, a, dtype=dtype) is Status.SINGULAR
    assert failure(dl.solve, a, np.ones((3, 2)), dtype=dtype) is Status.SINGULAR


def test_a_small_pivot_is_not_singular():
    assert_allclose(answer(dl.inv, np.diag([1, 1e-20, 1])), np.diag([1, 1e20, 1]), rtol=2 * EPS)


@pytest.mark.parametrize("a", [[[1, 2], [2, 1]], np.zeros((2, 2))])
def test_cholesky_of_a_matrix_that_is_not_definite(a):
    assert failure(dl.cholesky, a) is Status.NOT_POSITIVE_DEFINITE


def test_cholesky_takes_a_kernel_matrix_with_a_small_jitter():
    a = np.ones((3, 3)) + 8 * EPS * np.eye(3)
    l = answer(dl.cholesky, a)
    assert_close(l @ l.T, a, 4 * EPS)


def test_svd_of_inf_returns():
    assert failure(dl.svd, [[inf, 1, 1], [1, 1, 1], [1, 1, 1]]) is Status.NON_FINITE_INPUT


def test_eigvalsh_of_nan():
    assert failure(dl.eigvalsh, [[nan, 3], [3, 1]]) is Status.NON_FINITE_INPUT


def test_triangle_with_a_zero_on_its_diagonal():
    status = failure(dl.solve_triangular, [[1, 1], [0, 0]], [1, 1], lower=False, vector=True)
    assert status is Status.SINGULAR


def test_det_where_cofactors_cancel():
    a = np.full((3, 3), 30000) + 3 * np.eye(3)
    assert_allclose(answer(dl.det, a, dtype="float32"), 9 * 90003, rtol=0.01)


@pytest.mark.parametrize("s", [1e103, 1e-110])
def test_solve_where_the_determinant_leaves_the_range(s):
    x = answer(dl.solve, s * (np.eye(3) + 0.1), np.full(3, s), vector=True)
    assert_allclose(x, np.full(3, 1 / 1.3), rtol=8 * EPS)


def test_solve_scales_rows():
    assert_allclose(answer(dl.solve, [[1, 1e20], [1, 1]], [1e20, 2], vector=True), 1, rtol=4 * EPS)


def test_slogdet_where_the_determinant_overflows():
    sign, logabsdet = answer(dl.slogdet, 1e150 * H)
    assert sign == -1
    assert_allclose(logabsdet, np.log(27) + 450 * np.log(10), rtol=4 * EPS)
    assert failure(dl.det, 1e150 * H) is Status.OVERFLOW


@pytest.mark.parametrize("exponent", [-60, -30, 0, 30, 64, 100])
def test_eigh_is_as_accurate_at_every_scale(exponent):
    a = 2.0**exponent * H @ np.diag([1, 2, 4]) @ H.T
    values, _ = answer(dl.eigh, a, dtype="float32")
    assert_close(values * 2.0**-exponent, [9, 18, 36], 8 * np.finfo(np.float32).eps)


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        (np.eye(3), [1, 1, 1]),
        (np.zeros((3, 3)), [0, 0, 0]),
        (H @ np.diag([1, 1 + 2**-30, 2]) @ H.T, [9, 9 + 9 * 2**-30, 18]),
    ],
)
def test_eigh_of_repeated_and_close_values(a, expected):
    values, vectors = answer(dl.eigh, a)
    assert_allclose(values, expected, rtol=1e-14)
    assert_close(vectors.T @ vectors, np.eye(3), 1e-14)
    assert_close(vectors * values @ vectors.T, a, 1e-14)


@pytest.mark.parametrize("a", [[[0, -1], [1, 0]], [[1, 0], [0, -1]]])
def test_svd_of_a_rotation_and_a_reflection(a):
    u, s, vh = answer(dl.svd, a)
    assert_allclose(s, 1, rtol=2 * EPS)
    assert_close(u * s @ vh, a, 4 * EPS)


@pytest.mark.parametrize("a", [[[0, 1], [0, 2]], np.zeros((2, 2)), [[3e200, 0], [4e200, 5e200]]])
def test_qr_of_zero_and_huge_columns(a):
    q, r = answer(dl.qr, a)
    assert r[1, 0] == 0
    assert_close(q.T @ q, np.eye(2), 4 * EPS)
    assert_close(q @ r, a, 4 * EPS)


def test_tridiagonal_padding_is_never_read():
    x = answer(dl.solve_tridiagonal, [nan, 1, 1], [4, 4, 4], [1, 1, nan], [6, 12, 14], vector=True)
    assert_allclose(x, [1, 2, 3], rtol=4 * EPS)


def test_tridiagonal_system_that_needs_a_pivot():
    system = [0, 1, 1], [0, 1, 2], [1, 1, 0], [2, 6, 8]
    assert_allclose(answer(dl.solve_tridiagonal, *system, vector=True), [1, 2, 3], rtol=4 * EPS)
    assert failure(dl.solve_tridiagonal, *system, vector=True, pivot=False) is Status.SINGULAR


def test_tridiagonal_system_of_one_row():
    assert_array_equal(answer(dl.solve_tridiagonal, [], [2], [], [[6, 8]]), [[3, 4]])
    assert failure(dl.solve_tridiagonal, [], [0], [], [[6, 8]]) is Status.SINGULAR


@pytest.mark.parametrize("pivot", [True, False])
def test_tridiagonal_pivot_of_rounding_noise(pivot):
    system = [1, 1], [5, 1, 5], [3, 2], [1, 1, 1]
    assert failure(dl.solve_tridiagonal, *system, vector=True, pivot=pivot) is Status.SINGULAR


@pytest.mark.parametrize("hermitian", [True, False])
def test_sqrtm_of_semi_definite_matrices(engine, hermitian):
    outer = np.outer([1, 2, 3], [1, 2, 3])
    with dask.config.set({"distlin.engine": engine if hermitian else "lapack"}):
        root = answer(dl.sqrtm, outer, hermitian=hermitian)
        assert_array_equal(answer(dl.sqrtm, np.zeros((3, 3)), hermitian=hermitian), 0)
    assert root.dtype == np.float64
    assert_allclose(root, outer / np.sqrt(14), rtol=0, atol=1e-7)


@pytest.mark.parametrize("a", [np.diag([4, -1, 1]), -np.eye(3)])
def test_hermitian_sqrtm_of_a_negative_eigenvalue(a):
    assert failure(dl.sqrtm, a, hermitian=True) is Status.NO_SOLUTION


@pytest.mark.parametrize("a", [[[0, 1], [0, 0]], np.diag([4, -1]), -np.eye(2), [[-1, 1], [0, -4]]])
def test_sqrtm_without_a_real_principal_root(a):
    with general_sqrtm_needs_lapack():
        assert failure(dl.sqrtm, a) is Status.NO_SOLUTION


@pytest.mark.parametrize(
    ("a", "root"),
    [
        ([[3, 4j], [4j, 3]], [[2, 1j], [1j, 2]]),
        ([[-3, -4], [4, -3]], [[1, -2], [2, 1]]),
        ([[4, 4], [0, 4]], [[2, 1], [0, 2]]),
        ([[-4 + 0j, 0], [0, 9]], [[2j, 0], [0, 3]]),
        ([[complex(-4, -0.0), 3 + 2j], [0, 9]], [[2j, 1], [0, 3]]),
    ],
)
def test_sqrtm_of_general_matrices(a, root):
    with general_sqrtm_needs_lapack():
        assert_close(answer(dl.sqrtm, a), root, 16 * EPS)


def test_lstsq_of_rank_one_beside_full_rank():
    x, rss, rank = answer(dl.lstsq, np.ones((3, 3)), np.ones((3, 2)))
    assert_allclose(x, 1 / 3, rtol=8 * EPS)
    assert_allclose(rss, 0, atol=(16 * EPS) ** 2)
    assert rank == 1


def test_long_float32_fit_keeps_its_rank():
    t = np.arange(10_000)
    design = np.stack([np.ones_like(t), t], axis=-1)
    x, _, rank = answer(dl.lstsq, design, 2020 + 2020 * t, dtype="float32", vector=True)
    assert_allclose(x, 2020, rtol=0.01)
    assert rank == 2


def test_ridge_where_the_normal_equations_fail():
    e = 1e-9
    system = [[1, 1], [e, 0], [0, e]], [4, e, 3 * e]
    assert_allclose(answer(dl.lstsq, *system, l2=1e-18, vector=True)[0], [1.5, 2.5], rtol=1e-6)
    assert failure(dl.lstsq, *system, l2=1e-18, vector=True, fast=True) is Status.SINGULAR


@pytest.mark.parametrize(("function", "options"), [(dl.lstsq, {"vector": True}), (dl.regress, {})])
def test_inf_in_one_series_of_a_shared_design(function, options):
    design = np.array([[1.0, 0], [1, 1], [1, 2], [1, 3]])
    series = np.array([[1, 3, 5, 7], [1, inf, 5, 7], [2, 1, 0, -1]])
    fit = function(design, series, return_status=True, **options)
    assert_array_equal(fit.status, [Status.OK, Status.NON_FINITE_INPUT, Status.OK])
    assert_close(fit[0][::2], [[1, 2], [2, -1]], 16 * EPS)
    assert_blank(pick(fit[:-1], 1))


def test_regress_does_not_depend_on_the_unit_of_time():
    years, nanoseconds_a_year = np.array([2020.0, 2021, 2022, 2023]), 3.15576e16
    design = np.stack([np.ones(4), years * nanoseconds_a_year], axis=-1)
    coef, *_ = answer(dl.regress, design, [1, 3, 4, 8])
    assert_allclose(coef * [1, nanoseconds_a_year], [4 - 2.2 * 2021.5, 2.2], rtol=1e-11)


def test_a_square_b_is_a_matrix_unless_told_otherwise():
    a, b = np.stack([np.eye(2), 2 * np.eye(2)]), np.array([[2.0, 4], [6, 8]])
    assert_same_bits(dl.solve(a, b), np.stack([b, b / 2]))
    assert_same_bits(dl.solve(a, b, vector=True), np.array([[2.0, 4], [3, 4]]))


def test_cholesky_grad_as_in_tensorflow():
    result = answer(dl.cholesky_grad, [[2, 9], [1, 2]], [[1, 9], [2, 3]])
    assert_allclose(result, [[0.1875, 0.125], [0.125, 0.75]], rtol=4 * EPS)


def test_lu_permutation_as_in_tensorflow():
    assert_array_equal(answer(dl.lu, [[1, 2, 3], [4, 5, 6], [7, 8, 10]])[1], [2, 0, 1])


def test_matrix_diag_of_inf():
    assert_same_bits(dl.matrix_diag([1, inf]), np.array([[1, 0], [0, inf]]))


def test_a_subnormal_pivot():
    d = 2.0**-30
    a = 2.0**-996 * np.array([[1, 1, 0], [1, 1 + d, 0], [1, 1 + d / 2, 1]])
    x = np.array([[1.0, 1], [2, 2], [3, 3]])
    assert_allclose(answer(dl.solve, a, a @ x), x, rtol=4 * EPS)
    assert answer(dl.lu, a)[0][2, 1] == 0.5
    assert_allclose(answer(dl.slogdet, a), [1, -(3 * 996 + 30) * np.log(2)], rtol=4 * EPS)


def test_det_of_a_masked_entry():
    a = np.ma.masked_equal([[2, 0], [0, -9999]], -9999)
    assert dl.det(a, return_status=True).status == Status.NON_FINITE_INPUT


def test_logm_of_an_eigenvalue_that_is_only_noise():
    assert failure(dl.logm_hermitian, [[1, 3], [3, 9]]) is Status.NO_SOLUTION


def test_regress_with_a_row_of_weight_zero():
    design = [[1, 0], [1, 1], [1, 2], [1, 3]]
    fit = answer(dl.regress, design, [1, 3, nan, 8], [1, 1, 0, 1])
    expected = np.array([12, 33]) / 14, np.sqrt([10, 3]) / 14, 1 / 14, 3
    for actual, wanted in zip(as_tuple(fit), expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-13)
