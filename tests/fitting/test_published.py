"""Hard problems with published answers, and a noisy one on which SciPy sets the mark."""

import numpy as np
import pytest
import scipy.optimize

import distlin as dl
from tests.fitting import models, nist
from tests.fitting.more_garbow_hillstrom import PROBLEMS
from tests.support import needs


@pytest.mark.parametrize("name", nist.MODELS)
def test_nists_certified_values_from_both_starts(name):
    needs(nist.FOLDER.exists(), "`make .venv/nist` fetches the data")
    problem = nist.load(name)
    fit = dl.curve_fit(nist.MODELS[name], problem.x, problem.y, problem.starts, max_steps=2000)
    # ENSO has parameters that are smaller than their errors.
    assert min(nist.digits(fit.params, problem.params)) >= (5 if name == "ENSO" else 6)
    # The residuals of Lanczos1 are 1e-13 of its data, and so have three digits in double precision.
    assert min(nist.digits(fit.stderr, problem.stderr)) >= (2 if name == "Lanczos1" else 4)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_problems_of_more_garbow_and_hillstrom(name):
    residuals, start, minima = PROBLEMS[name]
    solve = dl.vectorize(
        lambda x0: dl.least_squares(residuals, x0, max_steps=1000), signature="(n)->(n),()"
    )
    assert np.isclose(solve(np.array(start, float)).rss, minima, 1e-5, 1e-20).any()


def test_bounded_diffusion_signals_end_as_low_as_scipys():
    signals, start, bounds = models.ivim_signals(400), models.IVIM_START, models.IVIM_BOUNDS
    fit = dl.curve_fit(models.ivim, models.B_VALUES, signals, start, bounds=bounds, on_error="nan")
    theirs = [
        scipy.optimize.curve_fit(
            models.ivim, models.B_VALUES, y, start, bounds=bounds, maxfev=9999
        )[0]
        for y in signals
    ]
    rss = np.square(models.ivim(models.B_VALUES, *np.transpose(theirs)[..., None]) - signals).sum(1)
    assert np.mean(fit.rss <= 1.01 * rss) >= 0.98
