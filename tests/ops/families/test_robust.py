"""Robust regression, the further results of any regression, and gaps in the predictors."""

import dask.array as da
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from distlin._ops.regression import tails
from tests.ops.checks import assert_blank, assert_close, assert_same_bits, computed, pick

NORMS = {"huber": sm.robust.norms.HuberT(), "bisquare": sm.robust.norms.TukeyBiweight()}
EXTRAS = "cov", "pvalue", "residuals", "converged"
ROWS = 20
LINE = np.column_stack([np.ones(ROWS), np.arange(ROWS)])
each_loss = pytest.mark.parametrize("loss", NORMS)


def fit(design, y, weights=None, *, loss, **keywords):
    """Every option at once, so that each loss is compiled only once."""
    weights = np.ones(ROWS) if weights is None else weights
    return dl.regress(design, y, weights, missing="omit-any", loss=loss, extras=EXTRAS, **keywords)


def noisy(count):
    return LINE @ [3, 0.1] + np.random.default_rng(0).standard_t(2, (count, ROWS))


def nine_rows(y):
    return np.pad(np.asarray(y, float), [(0, 0), (0, ROWS - 9)], constant_values=np.nan)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", *NORMS])
def test_against_statsmodels_with_gaps_and_weights(engine, loss):
    rng, y = np.random.default_rng(1), noisy(12)
    design, weights = np.tile(LINE, (12, 1, 1)), rng.uniform(0.5, 2, y.shape)
    y[::2, 3], design[::3, 7, 1], weights[::4, 11] = np.nan, np.nan, 0
    actual = fit(design, y, weights, loss=loss)
    for i, used in enumerate(~np.isnan(y + design[..., 1]) & (weights > 0)):
        roots = np.sqrt(weights[i, used])
        problem = y[i, used] * roots, design[i, used] * roots[:, None]
        model = (
            sm.RLM(*problem, NORMS[loss]).fit(tol=0) if loss in NORMS else sm.OLS(*problem).fit()
        )
        residuals = np.where(used, y[i] - design[i] @ model.params, np.nan)
        expected = model.params, model.bse, model.resid @ model.resid, used.sum()
        expected += model.cov_params(), model.pvalues, residuals
        for found, wanted in zip(pick(actual[:-1], i), expected, strict=True):
            assert_close(found, wanted, 1e-6 if loss in NORMS else 1e-13)
    assert actual.converged.dtype == bool
    assert actual.converged.sum() >= 10


@each_loss
def test_a_fit_that_has_not_settled_keeps_its_fiftieth_estimate(engine, loss):
    y = noisy(1500)
    actual = fit(LINE, y, loss=loss)
    late = np.flatnonzero(~actual.converged)
    assert 0 < len(late) < 75
    for i in late[:3]:
        model = sm.RLM(y[i], LINE, NORMS[loss]).fit(tol=0)
        assert model.fit_history["iteration"] == 50
        assert_close(actual.coef[i], model.params, 1e-12)


@each_loss
def test_a_scale_of_zero(engine, loss):
    t = np.arange(9)
    y = nine_rows([5 - 2 * t, np.where(t == 3, 60, 5 - 2 * t), 0 * t, 0 * t + 271.35])
    actual = fit(LINE, y, loss=loss)
    assert_close(actual.coef[:3], [[5, -2], [5, -2], [0, 0]], 1e-14)
    assert actual.converged.all()
    assert np.all(actual.stderr < 1e-10)
    assert np.all(actual.pvalue[2:, 1] > 0.3), "a constant has no significant trend"


@each_loss
@pytest.mark.parametrize(("y_unit", "t_unit"), [(1e-120, 1), (1e100, 3e16), (1e-200, 1e-200)])
def test_the_units_do_not_matter(engine, loss, y_unit, t_unit):
    y, units = noisy(20), np.array([max(y_unit, 1e-100), t_unit])
    actual, expected = fit(LINE * units, y * y_unit, loss=loss), fit(LINE, y, loss=loss)
    assert_allclose(actual.coef * units / y_unit, expected.coef, 1e-10)
    assert_allclose(actual.pvalue, expected.pvalue, 1e-9)


@each_loss
def test_failures_and_neighbours(engine, loss):
    y = noisy(6)
    y[1, 2], y[2, 1:], y[3, 2:] = np.inf, np.nan, np.nan
    *results, status = fit(LINE, y, loss=loss, return_status=True)
    assert_array_equal(status, [0, Status.NON_FINITE_INPUT, Status.TOO_FEW_OBSERVATIONS, 0, 0, 0])
    assert_blank(pick(results[:-1], [1, 2]))
    assert not results[-1][1:3].any()
    assert_close(results[0][3], np.linalg.solve(LINE[:2], y[3, :2]), 1e-14)
    assert np.isnan(results[1][3]).all(), "there is no degree of freedom"
    assert_same_bits(pick(results, [4, 5]), fit(LINE, y[4:], loss=loss))


def test_a_term_that_only_outliers_determine_keeps_its_last_estimate(engine):
    design, y = np.column_stack([np.ones(ROWS), np.arange(ROWS) < 2]), np.sin(np.arange(ROWS))
    y[:2] = 100, -100
    actual = fit(design, y, loss="bisquare")
    assert not actual.converged
    assert_close(actual.coef, np.linalg.lstsq(design, y)[0], 1e-14, least_size=y.max())


def test_single_precision_and_lazy_input(lapack):
    y = noisy(20)
    single = (array.astype("float32") for array in (LINE, da.from_array(y, (7, 5)), np.ones(ROWS)))
    actual, expected = computed(fit(*single, loss="huber")), fit(LINE, y, loss="huber")
    assert [array.dtype.char for array in actual] == list("fffifff?")
    for found, wanted in zip(actual[:-1], expected[:-1], strict=True):
        assert_close(found, wanted, 1e-4)


def test_inside_a_vectorized_function(lapack):
    slope = dl.vectorize(lambda y: fit(LINE, y, loss="huber").coef[1], signature="(t)->()")
    assert_close(slope(noisy(3)), fit(LINE, noisy(3), loss="huber").coef[:, 1], 1e-13)


def test_omit_any_still_refuses_an_infinite_predictor(engine):
    design = np.tile(LINE, (2, 1, 1))
    design[:, 4, 1] = np.nan, np.inf
    status = fit(design, noisy(2), loss="squared", return_status=True).status
    assert_array_equal(status, [Status.OK, Status.NON_FINITE_INPUT])


@pytest.mark.parametrize("freedom", [1, 2, 5, 9, 30, 10_000, tails.NORMAL])
def test_p_values_keep_their_digits_in_the_far_tail(engine, freedom):
    t = np.array([0, 1e-9, *np.linspace(0.5, 4, 36), 10, 30])
    with mpmath.workdps(40):
        ends = [freedom / (freedom + mpmath.mpf(one) ** 2) for one in t]
        expected = (
            [mpmath.erfc(one / mpmath.sqrt(2)) for one in t]
            if freedom == tails.NORMAL
            else [mpmath.betainc(freedom / 2, 0.5, 0, end, regularized=True) for end in ends]
        )
    actual = dl.vectorize(tails.two_sided, signature="(),()->()")(-t, float(freedom))
    assert_allclose(actual, np.array(expected, float), 1e-12)


def test_extras_come_in_the_order_given():
    assert list(dl.infer("regress", (9, 2), (9,), extras=["pvalue", "cov"]))[4:] == [
        "pvalue",
        "cov",
    ]
    assert dl.infer("regress", (9, 2), (5, 9), extras="cov")["cov"][0] == (5, 2, 2)
    for extras, kind in [(["covariance"], ValueError), ([1], ValueError), (True, TypeError)]:
        with pytest.raises(kind, match="regress: extras must be any of 'cov', 'pvalue', "):
            dl.regress(LINE, noisy(1), extras=extras)
