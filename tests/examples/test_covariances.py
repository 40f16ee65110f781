import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from skimage.data import astronaut


@pytest.fixture(scope="module")
def patches():
    """(patch, channel, pixel)"""
    return astronaut().reshape(64, 8, 64, 8, 3).transpose(0, 2, 4, 1, 3).reshape(-1, 3, 64)


@pytest.fixture(scope="module")
def ranks(patches):
    return np.linalg.matrix_rank(patches - patches.mean(axis=-1, keepdims=True))


def test_covariances_and_their_ranks_are_numpys(example, patches, ranks):
    expected = [np.cov(patch) for patch in patches]
    assert_allclose(example.covariance.values.reshape(-1, 3, 3), expected, rtol=1e-14)
    assert_array_equal(example.rank.values.ravel(), ranks)
    assert set(ranks) == {0, 1, 2, 3}


def test_whitened_patches_are_the_polar_factors(example, patches, ranks):
    u, _, vh = np.linalg.svd(patches - patches.mean(axis=-1, keepdims=True), full_matrices=False)
    kept = np.arange(3) < ranks[:, None]
    expected = np.sqrt(63) * (u * kept[:, None, :]) @ vh
    assert_allclose(example.white.values.reshape(-1, 3, 64), expected, rtol=0, atol=1e-9)


def test_the_mean_is_scipys_over_the_patches_of_full_rank(example, patches, ranks):
    values, vectors = scipy.linalg.eigh([np.cov(patch) for patch in patches[ranks == 3]])
    logarithms = (vectors * np.log(values)[:, None, :]) @ vectors.mT
    assert_allclose(example.log_mean, scipy.linalg.expm(logarithms.mean(axis=0)), rtol=1e-11)
    # Unlike the arithmetic mean, it does not swell: its determinant is the geometric mean.
    assert np.linalg.slogdet(example.log_mean)[1] == pytest.approx(np.log(values).sum(1).mean())
