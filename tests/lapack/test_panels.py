"""One matrix against more right-hand sides than fit in a panel, a few of them bad."""

import numpy as np
import pytest

import distlin as dl
from tests.lapack.samples import TWO_DTYPES, adjoint, assert_small, norm, random

COUNT, BAD = 1501, [0, 777, 1500]
GOOD = np.setdiff1d(np.arange(COUNT), BAD)


def spoiled(dtype, *core):
    b = random(dtype, COUNT, *core)
    b[BAD, -1] = np.inf
    return b


def assert_only_bad_ones_fail(status, others=dl.Status.OK):
    assert np.all(status[BAD] == dl.Status.NON_FINITE_INPUT)
    assert np.all(status[GOOD] == others)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("name", ["solve", "cholesky_solve", "solve_tridiagonal"])
@TWO_DTYPES
def test_square_systems(dtype, name, columns):
    n = 20
    a, b = random(dtype, n, n), spoiled(dtype, n, columns)
    given = [a]
    if name == "cholesky_solve":
        given = [np.tril(a) + n * np.eye(n, dtype=dtype)]
        a = given[0] @ adjoint(given[0])
    elif name == "solve_tridiagonal":
        given = [a.diagonal(k) for k in (-1, 0, 1)]
        a = np.triu(np.tril(a, 1), -1)
    x, status = getattr(dl, name)(*given, b, return_status=True)
    assert_only_bad_ones_fail(status)
    assert_small(a @ x[GOOD] - b[GOOD], norm(a) * norm(x[GOOD]), n)


@TWO_DTYPES
def test_a_bad_right_hand_side_comes_before_a_singular_matrix(dtype):
    status = dl.solve(np.ones((20, 20), dtype), spoiled(dtype, 20, 1), return_status=True).status
    assert_only_bad_ones_fail(status, dl.Status.SINGULAR)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 5), (5, 40)])
@pytest.mark.parametrize("options", [{}, {"l2": 2.0}, {"fast": True}, {"l2": 2.0, "fast": True}])
@TWO_DTYPES
def test_lstsq(dtype, shape, options):
    a, b = random(dtype, *shape), spoiled(dtype, shape[0], 2)
    x, rss, _, status = dl.lstsq(a, b, **options, return_status=True)
    assert_only_bad_ones_fail(status)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    expected = adjoint(vh) * (s / (s**2 + options.get("l2", 0))) @ adjoint(u) @ b[GOOD]
    assert_small(x[GOOD] - expected, norm(b[GOOD]), 40)
    squares = np.sum(np.abs(a @ expected - b[GOOD]) ** 2, axis=1)
    assert_small((rss[GOOD] - squares)[:, None], norm(b[GOOD]) ** 2, 40)


@pytest.mark.parametrize("missing", ["error", "omit"])
def test_regress(missing):
    design, y = random(float, 40, 5), spoiled(float, 40)
    weights = np.arange(40.0)
    if missing == "omit":
        y[::3, 7] = np.nan
    fit = dl.regress(design, y, weights, missing=missing, return_status=True)
    assert_only_bad_ones_fail(fit.status)
    for i in GOOD[::49]:
        kept = np.isfinite(y[i]) & (weights > 0)
        roots = np.sqrt(weights[kept])
        a = design[kept] * roots[:, None]
        coef, (rss,), *_ = np.linalg.lstsq(a, y[i, kept] * roots)
        variances = np.linalg.inv(a.T @ a).diagonal() * rss / (kept.sum() - 5)
        np.testing.assert_allclose(fit.coef[i], coef, atol=1e-13)
        np.testing.assert_allclose(fit.stderr[i] ** 2, variances, rtol=1e-12)
        np.testing.assert_allclose(fit.rss[i], rss, rtol=1e-12)
        assert fit.nobs[i] == kept.sum()
