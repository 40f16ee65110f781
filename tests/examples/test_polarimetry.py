import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose


def by_svd(factors):
    """The entropy and alpha of each matrix `factors @ factorsᴴ`."""
    u, s, _ = np.linalg.svd(factors, full_matrices=False)
    alpha = np.average(np.degrees(np.arccos(np.abs(u[..., 0, :]))), -1, s**2)
    return scipy.stats.entropy(s**2, base=3, axis=-1), alpha


def test_the_maps_are_those_from_the_svd_of_the_looks(example):
    looks = example.scene.values.reshape(90, 8, 120, 8, 3).transpose(0, 2, 4, 1, 3)
    entropy, alpha = by_svd(looks.reshape(90, 120, 3, 64))
    assert_allclose(example.maps.entropy, entropy, rtol=1e-11)
    assert_allclose(example.maps.alpha, alpha, rtol=1e-9)


@pytest.mark.parametrize(("number", "name"), list(enumerate(["water", "forest", "town"])))
def test_each_ground_has_about_the_values_that_it_was_drawn_from(example, number, name):
    entropy, alpha = by_svd(np.linalg.cholesky(example.GROUNDS[name]))
    is_inside = example.ground[4::8, 4::8] == number
    assert np.median(example.maps.entropy.values[is_inside]) == pytest.approx(entropy, abs=0.03)
    assert np.median(example.maps.alpha.values[is_inside]) == pytest.approx(alpha, abs=3)
