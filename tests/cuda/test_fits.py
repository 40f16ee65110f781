"""Fits and derivatives on the GPU, against SciPy and answers by hand."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import distlin as dl
from tests.cuda.cases import QUIETLY
from tests.fitting.models import POSITIVE, START, TIMES, decay, decays

pytestmark = [QUIETLY, pytest.mark.usefixtures("engine")]


def test_a_bounded_fit():
    y = decays(5)
    y[2, 3] = np.nan
    fit = dl.curve_fit(decay, TIMES, y, START, bounds=POSITIVE, return_status=True)
    assert fit.status.tolist() == [0, 0, dl.Status.NON_FINITE_INPUT, 0, 0]
    for i in (0, 1, 3, 4):
        params, cov = scipy.optimize.curve_fit(decay, TIMES, y[i], START)
        assert_allclose(fit.params[i], params, 1e-5)
        assert_allclose(fit.stderr[i], np.sqrt(np.diag(cov)), 1e-4)


def test_the_derivative_of_a_log_determinant():
    a = np.random.default_rng(0).normal(size=(5, 3, 3)) + 4 * np.eye(3)
    slopes = dl.vectorize(dl.jacobian(lambda a: dl.slogdet(a)[1]), signature="(n,n)->(n,n)")
    assert_allclose(slopes(a), np.linalg.inv(a).mT, 0, 1e-14)
