import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose
from scipy import ndimage


def by_svd(coherency):
    """The entropy and alpha of each matrix."""
    u, s, _ = scipy.linalg.svd(coherency)
    alpha = np.average(np.degrees(np.arccos(np.abs(u[..., 0, :]))), -1, s)
    return scipy.stats.entropy(s, base=3, axis=-1), alpha


def test_the_maps_are_those_from_scipys_filter_and_svd(example):
    pixels = example.scene.values
    products = pixels[..., :, None] * pixels[..., None, :].conj()
    coherency = ndimage.uniform_filter(products, 9, mode="mirror", axes=(0, 1))
    entropy, alpha = by_svd(coherency[::4, ::4])
    assert_allclose(example.maps.entropy, entropy, rtol=1e-11)
    assert_allclose(example.maps.alpha, alpha, rtol=1e-9)


@pytest.mark.parametrize(("number", "name"), list(enumerate(["water", "forest", "town"])))
def test_each_ground_has_about_the_values_that_it_was_drawn_from(example, number, name):
    entropy, alpha = by_svd(example.GROUNDS[name])
    is_inside = example.ground[::4, ::4] == number
    assert np.median(example.maps.entropy.values[is_inside]) == pytest.approx(entropy, abs=0.03)
    assert np.median(example.maps.alpha.values[is_inside]) == pytest.approx(alpha, abs=3)
