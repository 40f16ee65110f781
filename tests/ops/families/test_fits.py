"""Least squares and regression: certified values, statsmodels, gaps and lost rank."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.checks import assert_blank, assert_close, assert_same_bits, pick
from tests.ops.matrices import Draw

pytestmark = pytest.mark.usefixtures("engine")

LINE = np.array([[1.0, 0], [1, 1], [1, 2], [1, 3]])


@pytest.fixture(scope="module")
def longley():
    """J. W. Longley's 1967 employment data (public domain), and its fit in 50 digits."""
    data = sm.datasets.longley.load()
    design, y = sm.add_constant(np.asarray(data.exog)), np.asarray(data.endog)
    with mpmath.workdps(50):
        a, b = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        covariance = (a.T * a) ** -1
        coef = covariance * a.T * b
        rss = mpmath.norm(a * coef - b) ** 2
        stderr = [mpmath.sqrt(covariance[i, i] * rss / 9) for i in range(7)]
    return design, y, [float(c) for c in coef], [float(s) for s in stderr]


def test_longley_to_ten_digits(longley):
    design, y, coef, stderr = longley
    fit = dl.regress(design, y)
    assert_allclose(fit.coef, coef, rtol=1e-10)
    assert_allclose(fit.stderr, stderr, rtol=1e-10)
    assert_allclose(fit.rss, 836424.055505915, rtol=1e-10)  # NIST's certified value


def test_longley_by_lstsq(longley):
    design, y, coef, _ = longley
    x, rss, rank = dl.lstsq(design, y)
    assert_allclose(x, coef, rtol=1e-9)
    assert_allclose(rss, 836424.055505915, rtol=1e-10)
    assert rank == 7


@pytest.mark.parametrize("weight_batch", [(), (20,)], ids=["shared weights", "own weights"])
@pytest.mark.parametrize("design_batch", [(), (20,)], ids=["shared design", "own designs"])
def test_regress_agrees_with_statsmodels(design_batch, weight_batch):
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(*design_batch, 9, 5)), rng.normal(size=(20, 9))
    weights = rng.uniform(0.1, 10, (*weight_batch, 9))
    for series in range(20):
        y[series, rng.choice(9, series % 4, replace=False)] = np.nan
    fit = dl.regress(design, y, weights, missing="omit")
    designs, weights = np.broadcast_to(design, (20, 9, 5)), np.broadcast_to(weights, y.shape)
    for series, used in enumerate(~np.isnan(y)):
        model = sm.WLS(y[series, used], designs[series, used], weights[series, used]).fit()
        expected = model.params, model.bse, model.ssr, model.nobs
        for actual, wanted in zip(pick(fit, series), expected, strict=True):
            assert_close(actual, wanted, 1e-11)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -1e308])
def test_nothing_else_is_read_in_a_row_that_is_left_out(junk):
    y, weights = np.array([1.0, 3, 4, 8]), np.array([1.0, 2, 0, 3])
    expected = dl.regress(LINE, y, weights, missing="omit")
    spoiled = np.arange(4) == 2
    design = np.where(spoiled[:, None], junk, LINE)
    assert_same_bits(dl.regress(design, np.where(spoiled, junk, y), weights), expected)
    omitted = np.where(spoiled, np.nan, y), np.where(spoiled, junk, weights)
    assert_same_bits(dl.regress(design, *omitted, missing="omit"), expected)


def test_a_bad_row_of_a_shared_design_fails_only_the_series_that_use_it():
    design = np.where(np.arange(4)[:, None] == 2, np.nan, LINE)
    fit = dl.regress(design, [[1, 3, np.nan, 7], [1, 3, 5, 7]], missing="omit", return_status=True)
    assert_array_equal(fit.status, [Status.OK, Status.NON_FINITE_INPUT])
    assert_close(fit.coef[0], [1, 2], 1e-15)


@pytest.mark.parametrize(
    ("y", "weights", "status"),
    [
        ([np.inf, 1, 1, 1], [1, -1, 0, 0], Status.NON_FINITE_INPUT),
        ([1, 1, 1, 1], [np.nan, -1, 0, 0], Status.NON_FINITE_INPUT),
        ([1, 1, 1, 1], [1, -1, 0, 0], Status.NO_SOLUTION),
        ([1, 1, 1, 1], [1, 1, 0, 0], Status.TOO_FEW_OBSERVATIONS),
        ([1, 1, np.nan, np.nan], [1, 1, 1, 1], Status.TOO_FEW_OBSERVATIONS),
        ([np.nan] * 4, [1, 1, 1, 1], Status.TOO_FEW_OBSERVATIONS),
        ([1, 1, 1, 1], [1, 1, 1, 0], Status.SINGULAR),
    ],
)
def test_the_order_of_regress_statuses(y, weights, status):
    dependent = np.array([[1.0, 0.1], [2, 0.2], [3, 0.3], [4, 0.4]])
    *fit, actual = dl.regress(dependent, y, weights, missing="omit", min_obs=3, return_status=True)
    assert actual == status
    assert_blank(tuple(fit))


@pytest.mark.parametrize(
    ("min_obs", "statuses"),
    [
        (None, ["OK", "TOO_FEW_OBSERVATIONS", "TOO_FEW_OBSERVATIONS"]),
        (0, ["OK", "SINGULAR", "SINGULAR"]),
        (10**30, ["TOO_FEW_OBSERVATIONS"] * 3),
    ],
)
def test_min_obs(min_obs, statuses):
    weights = [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    fit = dl.regress(LINE, [1, 3, 5, 7], weights, min_obs=min_obs, return_status=True)
    assert [Status(code).name for code in fit.status] == statuses


def test_stderr_is_nan_with_no_degree_of_freedom():
    fit = dl.regress(LINE, [1, np.nan, np.nan, 7], missing="omit")
    assert_close(fit.coef, [1, 2], 1e-15)
    assert np.isnan(fit.stderr).all()
    assert fit.nobs == 2


def test_regress_with_fewer_rows_than_terms():
    fit = dl.regress(LINE.T, [1, 2], return_status=True)
    assert fit.status == Status.TOO_FEW_OBSERVATIONS


def test_columns_may_be_at_both_ends_of_the_range():
    units, y = np.array([1e300, 1e-300]), [1, 3, 4, 8]
    fit, expected = dl.regress(LINE * units, y), dl.regress(LINE, y)
    assert_allclose(fit.coef * units, expected.coef, rtol=1e-13)
    assert_allclose(fit.stderr * units, expected.stderr, rtol=1e-13)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [(4, 2), (2, 4), (7, 7), (9, 5)])
def test_lstsq_of_every_rank(rows, columns, shared):
    most = min(rows, columns)
    draw = Draw([most + 1], rows, columns, "float64")
    ranks = np.arange(most + 1)
    a = draw.with_singular_values(draw.spaced(1, 2) * (np.arange(most) < ranks[:, None]))
    b = draw.right_hand_sides()
    if shared:
        a, ranks = a[:, None], np.broadcast_to(ranks[:, None], (most + 1, most + 1))
    x, rss, rank = dl.lstsq(a, b)
    expected = np.linalg.pinv(a, rtol=1e-9) @ b
    assert_array_equal(rank, ranks)
    assert_close(x, expected, 1e-14)
    assert_close(rss, ((a @ expected - b) ** 2).sum(axis=-2), 1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_default_rcond_is_sixteen_eps_of_the_input(dtype):
    eps = np.finfo(dtype).eps
    a = np.stack([np.diag([1, 1, size * eps]) for size in (12, 20)]).astype(dtype)
    assert_array_equal(dl.matrix_rank(a), [2, 3])
    assert_array_equal(dl.lstsq(a, np.ones((3, 2), dtype)).rank, [2, 3])
    assert_array_equal(dl.pinv(a)[:, 2, 2] > 0, [False, True])
    assert_array_equal(dl.powm_hermitian(a, -0.5)[:, 2, 2] > 0, [False, True])
    assert_array_equal(dl.logm_hermitian(a, return_status=True).status, [Status.NO_SOLUTION, 0])
    roots = dl.sqrtm(a * np.array([1, 1, -1], dtype), hermitian=True, return_status=True)
    assert_array_equal(roots.status, [0, Status.NO_SOLUTION])


def test_rcond_of_zero_keeps_all_but_exact_zeros():
    a = np.diag([1, 1e-30, 0])
    assert dl.matrix_rank(a, rcond=0) == 2
    assert_allclose(dl.pinv(a, rcond=0), np.diag([1, 1e30, 0]), rtol=1e-15)
    x, _, rank = dl.lstsq(a, np.ones((3, 2)), rcond=0)
    assert_allclose(x[:, 0], [1, 1e30, 0], rtol=1e-15)
    assert rank == 2
