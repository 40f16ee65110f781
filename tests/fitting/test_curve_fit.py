"""Results against SciPy, statsmodels and answers by hand."""

import numpy as np
import pytest
import scipy.optimize
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.fitting.models import POSITIVE, START, TIMES, decay, decays
from tests.vectorize.comparing import on

T = np.arange(5.0)
EXACT = 3 * np.exp(-T / 2)
THREE_POINTS = np.array([-1.0, 0, 1]), np.array([-1.0, -2, 3])
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def exponential(t, a, k):
    return a * np.exp(-k * t)


def line(x, slope, intercept):
    return slope * x + intercept


def test_gaps_weights_and_extras_match_scipy(engine):
    y, weights = decays(9), np.random.default_rng(1).uniform(0.5, 2, (9, 16))
    y[2, 5], y[3, 0], weights[3, 0], weights[2, 5] = np.nan, np.inf, 0, np.nan
    extras = ["residuals", "steps", "cov"]
    fit = dl.curve_fit(decay, TIMES, y, START, weights, missing="omit", extras=extras)
    assert fit._fields == ("params", "stderr", "rss", "nobs", *extras)
    assert fit.nobs.dtype == fit.steps.dtype == np.int32
    assert ((fit.steps > 1) & (fit.steps < 20)).all()
    for i, used in enumerate(np.isfinite(y)):
        sigma = weights[i, used] ** -0.5
        params, cov = scipy.optimize.curve_fit(
            decay, TIMES[used], y[i, used], START, sigma, **TIGHT
        )
        residuals = np.where(used, y[i] - decay(TIMES, *params), np.nan)
        assert_allclose(fit.params[i], params, 1e-6)
        assert_allclose(fit.cov[i], cov, 1e-4)
        assert_allclose(fit.stderr[i], np.sqrt(np.diag(cov)), 1e-4)
        assert_allclose(fit.residuals[i], residuals, 0, 1e-4)
        assert_allclose(fit.rss[i], np.nansum(weights[i] * residuals**2), 1e-10)
        assert fit.nobs[i] == used.sum()


def test_a_start_on_the_bounds_where_a_column_is_zero(engine):
    assert_allclose(dl.curve_fit(exponential, T, EXACT, [0, 0], bounds=POSITIVE).params, [3, 0.5])


@pytest.mark.parametrize(
    ("t_unit", "y_unit"), [(1e11, 1), (1e-170, 1e-130), (1, 1e200), (1, 1e-250)]
)
def test_units_do_not_matter(engine, t_unit, y_unit):
    y, units = EXACT + np.array([1, -2, 3, 0, 1]) / 100, np.array([y_unit, 1 / t_unit])
    params, cov = scipy.optimize.curve_fit(exponential, T, y, [1, 1], **TIGHT)
    fit = dl.curve_fit(exponential, T * t_unit, y * y_unit, units, bounds=POSITIVE)
    assert_allclose(fit.params / units, params, 1e-7)
    assert_allclose(fit.stderr / units, np.sqrt(np.diag(cov)), 1e-6)


def test_the_others_make_up_for_a_parameter_on_its_bound(engine):
    fit = dl.curve_fit(line, T, 2 * T + 1, [0, 0], bounds=(-np.inf, [1, np.inf]))
    assert fit.params[0] == 1
    assert_allclose(fit.params[1], 3)


def test_equal_bounds_fix_a_parameter(engine):
    x, y = THREE_POINTS
    bounds = scipy.optimize.Bounds([-np.inf, 1], [np.inf, 1])
    fit = dl.curve_fit(line, x, y, [0, 5], bounds=bounds, extras=["cov"])
    assert_allclose(fit.params, [2, 1])
    assert_allclose(fit.rss, 9)
    assert_allclose(fit.cov, [[9 / 2 / 2, 0], [0, 0]])
    assert_allclose(dl.curve_fit(line, x, y, [0, 5], bounds=([2, 1], [2, 1])).rss, 9)


def test_errors_do_not_depend_on_a_parameters_size(engine):
    fit = dl.curve_fit(line, *THREE_POINTS, [1, 1])
    assert_allclose(fit.params, [2, 0], 0, 1e-12)
    assert_allclose(fit.stderr**2, [3, 2])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("slope", [np.add, np.multiply, lambda a, b: a])
def test_a_parameter_that_the_data_do_not_determine(rows, slope):
    x = np.linspace(-1, 1, rows)
    y = 2 * x + np.random.default_rng(0).normal(size=(8, rows))
    fit = dl.curve_fit(lambda x, a, b, c: slope(a, b) * x + c, x, y, [1, 3, 1])
    assert_allclose(slope(*fit.params.T[:2]), y @ x / (x @ x), 1e-6)
    assert np.isinf(fit.stderr[:, 1]).all()
    assert rows == 3 or np.isfinite(fit.stderr[:, 2]).all()


def test_only_the_bad_series_are_flagged(engine):
    y, weights, starts = np.tile(np.float32(EXACT), (7, 1)), np.ones((7, 5), "f"), np.ones((7, 2))
    y[0, 2], y[1], y[2, 0], weights[3, 1], starts[4, 0], starts[5, 1] = (
        np.nan,
        np.nan,
        np.inf,
        -1,
        np.nan,
        -1e3,
    )
    fit = dl.curve_fit(
        exponential, np.float32(T), y, starts, weights, missing="omit", return_status=True
    )
    assert [Status(code).name for code in fit.status] == [
        "OK",
        "TOO_FEW_OBSERVATIONS",
        "NON_FINITE_INPUT",
        "NO_SOLUTION",
        "NON_FINITE_INPUT",
        "NO_CONVERGENCE",
        "OK",
    ]
    assert fit.params.dtype == fit.rss.dtype == np.float32
    assert_allclose(fit.params[[0, 6]], [[3, 0.5]] * 2, 1e-6)
    assert np.isnan(fit.params[1:6]).all()


@pytest.mark.parametrize(
    ("y", "start", "max_steps"),
    [
        (EXACT, [1, 3], 2),  # too few steps
        (np.eye(5)[0], [1, 1], 20),  # the best rate is infinite
        (EXACT, [1, 1e4], 200),  # the model is 0 all around the start
    ],
)
def test_a_fit_that_does_not_settle_fails(y, start, max_steps):
    with pytest.raises(dl.MatrixError, match=r"curve_fit.*max_steps") as caught:
        dl.curve_fit(exponential, T + 1, y, start, max_steps=max_steps)
    assert caught.value.status == Status.NO_CONVERGENCE


def test_a_step_that_overflows_or_fails_an_operation_is_only_rejected(engine):
    def steep(x, k):
        return np.exp(np.exp(k) * x)

    def factored(x, a):
        return dl.cholesky(a * np.eye(2))[0, 0] * x

    assert_allclose(dl.curve_fit(steep, T, steep(T, 1.0), -20).params, [1])
    assert_allclose(dl.curve_fit(factored, T, 1e-3 * T, [100]).params, [1e-6])


def test_several_predictors_and_a_guess(engine):
    def spot(xy, height, x0, y0, width):
        x, y = xy
        return height * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / width**2)

    def guess(xy, z):
        return [np.nanmax(z), *xy[:, np.nanargmax(z)], 1]

    grid, truth = (
        np.mgrid[:5, :4].reshape(2, -1) * 1.0,
        np.array([[9, 0.3, 2.2, 1], [2e6, 3.6, 0, 2]]),
    )
    z = spot(grid, *truth.T[..., None])
    grid[0, 7] = np.nan
    fit = dl.curve_fit(spot, tuple(grid), z, guess, missing="omit-any")
    assert_allclose(fit.params, truth, 1e-12, 1e-12)
    assert_array_equal(fit.nobs, 19)


def test_huber_matches_statsmodels_on_a_line(engine):
    x, y = np.arange(20.0), np.random.default_rng(2).standard_t(2, (5, 20)) + 3
    fit = dl.curve_fit(lambda x, a, b: np.exp(a) + b * x, x, y, [0, 1], loss="huber")
    for i, series in enumerate(y):
        theirs = sm.RLM(series, sm.add_constant(x)).fit(maxiter=500, tol=1e-13, conv="coefs")
        level = np.exp(fit.params[i, 0])
        assert_allclose([level, fit.params[i, 1]], theirs.params, 0, 1e-5)
        assert_allclose(fit.stderr[i] * [level, 1], theirs.bse, 1e-5)
        assert_allclose(fit.rss[i], theirs.resid @ theirs.resid, 1e-5)


def test_huber_on_exact_data_with_an_outlier():
    y = np.tile(decay(TIMES, 900, 50, 20), (3, 1))
    y[1, 7], y[2] = 5000, 0
    fit = dl.curve_fit(decay, TIMES, y, START, loss="huber")
    assert_allclose(fit.params[:2], [[900, 50, 20]] * 2, 1e-9)
    assert_allclose(decay(TIMES, *fit.params[2]), 0, 0, 1e-9)


@pytest.mark.slow
def test_poisson_matches_statsmodels(engine):
    rng, x = np.random.default_rng(3), np.linspace(0, 4, 24)
    counts, weights = rng.poisson(20 * np.exp(-x), (6, 24)), rng.integers(0, 4, 24)
    fit = dl.curve_fit(
        lambda x, a, b: np.exp(a + b * x), x, counts, [0, 0], weights, loss="poisson"
    )
    for i, series in enumerate(counts):
        theirs = sm.GLM(
            series, sm.add_constant(x), sm.families.Poisson(), freq_weights=weights
        ).fit(tol=1e-13)
        assert_allclose(fit.params[i], theirs.params, 1e-6)
        assert_allclose(fit.stderr[i], theirs.bse, 1e-6)
        assert_allclose(fit.rss[i], weights @ theirs.resid_response**2, 1e-5)


def test_poisson_where_the_best_mean_is_zero():
    """A line through (0, 0) is the most likely one, and its slope is the counts over the x."""
    counts = np.array([[0, 0, 3, 9, 8], [0] * 5, [0, 1, -1, 2, 3]])
    for bounds, tolerance in [(POSITIVE, 1e-7), (None, 1e-5)]:
        fit = dl.curve_fit(
            line, T, counts, [5, 5], bounds=bounds, loss="poisson", return_status=True
        )
        assert_allclose(fit.params[:2], [[2, 0], [0, 0]], 0, tolerance)
        assert fit.status[2] == Status.NO_SOLUTION


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"p0": [1, 2]}, dl.ShapeError, r"2 parameters.*\(t, amplitude, tau, floor\)"),
        ({"y": np.ones(15)}, dl.ShapeError, "y has shape"),
        ({"y": np.ones(16) * 1j}, TypeError, "y has dtype complex128"),
        ({"bounds": (1, 0)}, ValueError, "parameter 0 has the bounds 1.0 and 0.0"),
        ({"bounds": (0, np.nan)}, ValueError, "no number between"),
        ({"bounds": (0, None)}, TypeError, "np.inf"),
        ({"bounds": [(0, 1)] * 3}, ValueError, "a pair"),
        ({"bounds": (0, [1, 2])}, dl.ShapeError, "one for each parameter"),
        ({"loss": "l1"}, ValueError, "'poisson'"),
        ({"max_steps": -1}, ValueError, "max_steps"),
        ({"x": TIMES.astype("M8[D]")}, TypeError, "count from the first date"),
        ({"x": np.eye(2, 16), "model": lambda x, *p: p[0] * x[1]}, dl.ShapeError, "as a tuple"),
        ({"p0": [np.ones(3), 60, 0]}, dl.ShapeError, "stack them"),
        ({"sigma": 1}, TypeError, "sigma"),
        ({"model": "decay"}, TypeError, "needs to be a function"),
        ({"model": lambda t, *p: None}, TypeError, "returned None"),
        ({"model": lambda t, *p: t[:, None] * p[0]}, dl.ShapeError, r"shape \(16, 1\)"),
        ({"model": lambda t, a, b, c: t * a if b > 0 else t}, TypeError, "test_curve_fit.py"),
        ({"p0": lambda x, y: np.eye(3)}, TypeError, "one real number for each"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        dl.curve_fit(**{"model": decay, "x": TIMES, "y": decays(), "p0": START} | changes)


def test_a_table_is_shifted_from_a_start_on_its_knots():
    def shifted(x, height, shift):
        return height * np.interp(x - shift, T, [0, 1, 3, 1, 0])

    with on("lapack"):
        assert_allclose(dl.curve_fit(shifted, T, shifted(T, 2, 0.3), [1, 0]).params, [2, 0.3], 1e-9)


def test_a_start_with_equal_rates_gives_no_runaway_that_is_ok():
    def mixture(t, size, share, fast, slow):
        return size * (share * np.exp(-fast * t) + (1 - share) * np.exp(-slow * t))

    t, truth = np.linspace(0, 8, 30), [1, 0.3, 3, 0.3]
    y = mixture(t, *truth) + np.random.default_rng(0).normal(0, 0.01, (4, 1, 30))
    best = np.square(y - mixture(t, *truth)).sum(axis=-1)
    with on("lapack"):
        fit = dl.curve_fit(
            mixture, t, y, [[1, 0.5, 1, 1], [1, 0.5, 1, 1 + 1e-13]], return_status=True
        )
    assert (fit.status[:, 0] == Status.OK).all()
    assert ((fit.status == Status.NO_CONVERGENCE) | (fit.rss < best)).all()


def wave(t, size, w):
    return size * np.cos(w * t)


@pytest.mark.parametrize(
    ("options", "sign"),
    [({}, 1), ({"loss": "huber"}, 1), ({"bounds": ([0, -1], [9, 0])}, -1), ({"bounds": (0, 9)}, 1)],
)
def test_a_fit_leaves_a_hilltop(options, sign):
    t = np.linspace(0, 6, 12)
    with on("lapack"):
        fit = dl.curve_fit(wave, t, wave(t, 2, 0.3), [1, 0], **options)
    assert_allclose(fit.params, [2, sign * 0.3], 1e-7)


def test_a_fit_stays_at_a_minimum_with_no_slope(engine):
    t = np.linspace(0, 6, 12)
    y = np.stack([1 + t * t, np.full_like(t, 0.3), wave(t, 2, 0.3)])
    fit = dl.curve_fit(wave, t, y, [1, 0])
    assert_allclose(fit.params, [[y[0].mean(), 0], [0.3, 0], [2, 0.3]], 1e-7)
    assert np.isinf(fit.stderr[:, 1]).tolist() == [True, True, False]
