import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.data import camera
from skimage.feature import structure_tensor, structure_tensor_eigenvalues


@pytest.fixture(scope="module")
def entries():
    return structure_tensor(camera(), sigma=2, mode="reflect", order="rc")


def test_the_eigenvalues_are_scikit_images(example, entries):
    strong, weak = structure_tensor_eigenvalues(entries)
    assert_allclose(example.strong, strong, rtol=0, atol=1e-13)
    assert_allclose(example.weak, weak, rtol=0, atol=1e-13)


def test_the_angle_of_edges_has_its_closed_form(example, entries):
    down, mixed, across = entries
    doubled = (example.strong - example.weak) * np.exp(2j * example.angle)
    assert_allclose(doubled, down - across - 2j * mixed, rtol=0, atol=1e-13)


def test_the_corners_are_the_peaks_that_scipy_finds(example, entries):
    weak = structure_tensor_eigenvalues(entries)[1]
    expected = np.argwhere((weak == ndimage.maximum_filter(weak, 9)) & (weak > 0.2))
    assert len(expected) > 20
    assert_array_equal(example.corners, expected)
