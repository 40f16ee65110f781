"""Non-negative least squares: optimality, units, and dependent or nearly dependent columns."""

import itertools

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.ops.cases import CASES, each
from tests.ops.checks import assert_close
from tests.ops.stress import Stress, norm, precise

A, B = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 2], [1, 0, 1]]), np.array([4.0, 1, 3, 2])


def scipys(a, b):
    fits = [scipy.optimize.nnls(*pair, maxiter=1000) for pair in zip(a, b, strict=True)]
    return np.array([fit[0] for fit in fits]), np.array([fit[1] ** 2 for fit in fits])


@pytest.mark.parametrize("is_exact", [False, True])
@each(CASES, "nnls")
def test_the_gradient_is_zero_or_points_outside(case, is_exact):
    stack = Stress(case, reach=0.85 if case.eps < 1e-10 else 0.5)
    a, wanted = stack.a, np.maximum(stack.draw.normal(case.columns, 1), 0)
    given = stack.scaled(a @ wanted if is_exact else stack.draw.normal(case.rows, 1))
    x, b = precise(stack.run(stack.given, given[..., 0])[0][..., None]), stack.unscaled(given)
    assert not np.signbit(x).any()
    gradient, size = a.mT @ (a @ x - b), norm(a) * norm(x) + norm(b)
    stack.assert_small(norm(np.where(x > 0, gradient, np.minimum(gradient, 0))), norm(a.mT) * size)
    if is_exact:
        stack.assert_small(norm(a @ x - b), size)


@pytest.mark.parametrize(("s", "u"), [(1, 1), (1e-18, 1e-9), (1e-170, 1e-170), (1e200, 1e-100)])
def test_no_tolerance_is_absolute(engine, s, u):
    assert_allclose(dl.nnls(s * A, u * B).x, u / s * np.array([1.5, 0, 1]), 1e-15)


def test_the_units_of_the_columns_do_not_matter(engine):
    units = np.array([1e-200, 1, 1e200])
    assert_allclose(dl.nnls(A * units, B).x * units, [1.5, 0, 1], 1e-15)


@pytest.mark.parametrize("shape", [(9, 5), (3, 6)])
def test_dependent_columns_give_a_minimiser(engine, shape):
    rng = np.random.default_rng(0)
    a = rng.integers(-2, 3, (300, shape[0], 2)) @ rng.integers(-2, 3, (300, 2, shape[1]))
    b = rng.integers(-3, 4, (300, shape[0]))
    x, rss = dl.nnls(a, b)
    residual = b - (a @ x[..., None])[..., 0]
    assert 0 <= x.min() <= x.max() < 1e3
    assert_close(rss, (residual**2).sum(axis=1), 1e-13)
    assert (residual[:, None] @ a).max() < 1e-11
    assert_close((residual * (b - residual)).sum(axis=1), np.zeros(300), 1e-11, least_size=1)


def test_nearly_dependent_columns_are_told_apart(engine):
    a = np.exp(-(((np.arange(9)[:, None] - np.arange(5) / 4) / 8) ** 2))
    assert np.linalg.cond(a) > 1e7
    x = np.random.default_rng(0).uniform(1, 2, (20, 5))
    assert_close(dl.nnls(a, x @ a.T).x, x, 1e-6)


@pytest.mark.parametrize("shape", [(60, 40), (25, 40)])
def test_larger_problems_against_scipy(shape):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(10, *shape)), rng.uniform(size=(10, shape[0]))
    for actual, expected in zip(dl.nnls(a, b), scipys(a, b), strict=True):
        assert_close(actual, expected, 1e-12)


def test_empty_problems():
    assert_array_equal(dl.nnls(np.zeros((0, 2)), np.zeros(0)).x, [0, 0])
    assert dl.nnls(np.zeros((2, 0)), [3, 4]).rss == 25


def test_inside_a_vectorized_function(engine):
    def shares(spectrum):
        x = dl.nnls(A, spectrum).x
        return x / x.sum()

    assert_allclose(dl.vectorize(shares, signature="(m)->(n)")([B, 2 * B]), [[0.6, 0, 0.4]] * 2)


def _best_fractions(a, b, total):
    """Tries every set of free columns, each by its Lagrange equations."""
    n, best = a.shape[1], (np.inf, None)
    for free in itertools.product([False, True], repeat=n):
        if (count := sum(free)) and (part := a[:, list(free)]).size:
            system = np.block([[part.T @ part, np.ones((count, 1))], [np.ones(count), 0]])
            x = np.zeros(n)
            x[list(free)] = np.linalg.solve(system, [*(b @ part), total])[:-1]
            if (x >= 0).all() and (rss := np.square(a @ x - b).sum()) < best[0]:
                best = rss, x
    return best


@pytest.mark.slow
@pytest.mark.parametrize(("total", "unit"), [(1, 1), (100, 1e-9), (0.5, 1e30)])
def test_entries_add_up_to_a_given_sum(engine, total, unit):
    rng = np.random.default_rng(5)
    a, b = rng.uniform(size=(7, 4)), total * rng.uniform(size=(20, 7))
    rss, x = zip(*(_best_fractions(a, one, total) for one in b), strict=True)
    found = dl.nnls(a * unit, b * unit, sum_to=total)
    np.testing.assert_allclose(found.x, x, 0, 1e-13 * total)
    np.testing.assert_allclose(found.rss, np.array(rss) * unit**2, 1e-12)
    assert ((found.x == 0) == (np.array(x) == 0)).all()


def test_a_pure_pixel_is_all_of_one_kind(engine):
    a = np.random.default_rng(6).uniform(size=(7, 4)).astype(np.float32)
    np.testing.assert_allclose(dl.nnls(a, a.T, sum_to=1).x, np.eye(4), 0, 1e-7)
