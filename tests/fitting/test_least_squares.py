"""The solver inside functions, and derivatives through it. The answers are by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distlin as dl
from tests.derivatives.differences import assert_close, differences
from tests.fitting.models import START, TIMES, decay, decays


def test_it_solves_keplers_equation(engine):
    @dl.vectorize(signature="(),()->(),()")
    def anomaly(mean, e):
        return dl.least_squares(lambda angle: angle - e * np.sin(angle) - mean, mean)

    angles, e = np.linspace(0, 3, 30), np.array([[0.0], [0.5], [0.99]])
    found = anomaly(angles - e * np.sin(angles), e)
    assert found._fields == ("x", "rss")
    assert_allclose(found.x, np.broadcast_to(angles, (3, 30)), 0, 1e-12)
    assert found.rss.max() < 1e-28


def test_plain_values_of_any_shape_and_complex_residuals():
    a = np.array([[4.0, 1], [2, 3]])
    root = dl.least_squares(lambda x: x @ x - a @ a, np.eye(2, dtype=np.float32))
    assert root.x.dtype == np.float32
    assert_allclose(root.x, a)
    polar = dl.least_squares(lambda p: p[0] * np.exp(1j * p[1]) - (3 + 4j), [1, 0], bounds=(0, 4))
    assert_allclose([*polar.x, polar.rss], [4, np.arctan2(4, 3), 1])
    with pytest.raises(dl.MatrixError, match="least_squares"):
        dl.least_squares(lambda x: np.exp(x), 1.0, max_steps=5)


def test_bounds_may_differ_between_matrices(engine):
    nearest = dl.vectorize(
        lambda c, top: dl.least_squares(lambda x: x - c, 0.0, bounds=(0, top)).x,
        signature="(),()->()",
    )
    found = nearest([2.0, 2, -1, 2], [1.0, 3, 3, -1], return_status=True)
    assert_allclose(found.result, [1, 2, 0, np.nan])
    assert found.status[3] == dl.Status.NO_SOLUTION


@pytest.mark.slow
def test_derivatives_are_the_minimisers_even_from_a_perfect_start(engine):
    def cube_root(c):
        return dl.least_squares(lambda x: x**3 - c, 2.0).x

    orders = dl.jacobian(cube_root), dl.hessian(cube_root), dl.jacobian(dl.hessian(cube_root))
    c = np.array([8.0, 1, 27])
    found = dl.vectorize(lambda c: tuple(f(c) for f in orders), signature="()->(),(),()")(c)
    assert_allclose(
        found, [c ** (-2 / 3) / 3, -2 / 9 * c ** (-5 / 3), 10 / 27 * c ** (-8 / 3)], 1e-10
    )


def test_derivatives_with_large_residuals():
    """The point of the unit circle nearest to p has the angle of p, and is |p| - 1 away."""

    def nearest(p):
        return tuple(dl.least_squares(lambda t: np.stack([np.cos(t), np.sin(t)]) - p, 0.5))

    angle, rss = dl.jacobian(nearest)(np.array([0.9, 1.2]))
    assert_allclose(angle, np.array([-1.2, 0.9]) / 1.5**2, 1e-6)
    assert_allclose(rss, np.array([0.9, 1.2]) / 1.5, 1e-6)


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        ([2, 1], [[0, 1], [0.5, -0.5]]),
        ([2, 5], [[1, 0], [0, 0]]),
        ([2, 2], np.full((2, 2), np.nan)),
    ],
)
def test_derivatives_on_a_bound(p, expected):
    def bounded(p):
        residuals = lambda x: np.stack([x[0] + x[1] - p[0], x[1]])  # noqa: E731
        return dl.least_squares(residuals, [0, 0], bounds=(-np.inf, np.stack([p[1], np.inf]))).x

    assert_allclose(dl.jacobian(bounded)(np.array(p, float)), expected, 0, 1e-12)


def test_a_minimiser_that_is_not_unique_has_no_derivative():
    def split(c):
        return dl.least_squares(lambda x: np.stack([x[0] * x[1] - c, x[2] - 2 * c]), [1, 2, 3]).x

    assert_allclose(dl.jacobian(split)(3.0), [np.nan, np.nan, 2])


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_derivatives_of_a_curve_fit_by_its_data(loss):
    y, way = decays(seed=4), np.random.default_rng(5).normal(size=16)

    def fit(t):
        return dl.curve_fit(decay, TIMES, y + t * way, START, loss=loss)[:3]

    assert_close(dl.jacobian(fit)(0.0), differences(fit, step=0.02)(0.0), 1e-3)
