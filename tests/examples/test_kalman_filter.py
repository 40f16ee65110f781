import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import distlin as dl


def test_sea_pixels_have_the_filter_of_statsmodels(example):
    filtered, cube = example.filtered.load(), example.cube.values.astype(float)
    weights = example.OBSERVATION
    pixels = np.argwhere(np.isfinite(cube).any(axis=0))[::19]
    assert len(pixels) > 300
    for y, x in pixels:
        # By default, statsmodels stops updating a covariance that seems to have settled.
        model = KalmanFilter(1, 4, tolerance=0, design=weights, obs_cov=[[example.NOISE]])
        model["transition"], model["state_cov"] = example.TRANSITION, example.DISTURBANCE
        model["selection"] = np.eye(4)
        model.bind(cube[:, y, x].copy())
        model.initialize_known(*example.PRIOR)
        expected = model.filter()
        variance = np.einsum("i,ijt,j->t", weights, expected.filtered_state_cov, weights)
        assert_allclose(filtered.estimate.values[y, x], weights @ expected.filtered_state, 1e-13)
        assert_allclose(filtered.anomaly.values[y, x], expected.filtered_state[1], 0, 1e-10)
        assert_allclose(filtered.error.values[y, x] ** 2, variance, 1e-10)
        assert_allclose(filtered.loglike.values[y, x], expected.llf, 1e-10)


def test_land_is_flagged_and_the_sea_has_no_gaps(example):
    land = example.cube.isnull().all("time")
    assert example.filtered.estimate.dims == ("latitude", "longitude", "time")
    assert_array_equal(example.filtered.status, land * dl.Status.TOO_FEW_OBSERVATIONS)
    assert_array_equal(example.filtered.estimate.isnull().sum("time"), land * 54)
