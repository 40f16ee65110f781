import numpy as np
import pytest
import zarr
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.io.gradients import read_bvals_bvecs
from dipy.io.image import load_nifti
from dipy.reconst.dti import TensorModel
from numpy.testing import assert_allclose

# Noise makes some eigenvalues negative. The script raises them to this, and DIPY to nearly this.
FLOOR = 1e-9


@pytest.fixture(scope="module")
def reference():
    scan, b_values, directions = get_fnames(name="small_64D")
    b, g = read_bvals_bvecs(b_values, directions)
    return TensorModel(gradient_table(b, bvecs=g), fit_method="WLS").fit(load_nifti(scan)[0])


def test_the_stored_tensors_are_dipys(example, reference):
    positive = reference.evals[..., -1] > 2 * FLOOR
    assert positive.sum() > 950
    tensors = zarr.open_array("maps.zarr/tensor", mode="r")[...]
    assert_allclose(tensors[positive], reference.quadratic_form[positive], rtol=0, atol=1e-13)


def test_the_stored_eigenvalues_are_dipys(example, reference):
    values = zarr.open_array("maps.zarr/eigenvalues", mode="r")[...]
    expected = reference.evals[..., ::-1]
    assert_allclose(values.clip(2 * FLOOR), expected.clip(2 * FLOOR), rtol=0, atol=1e-13)


def test_the_maps_are_dipys(example, reference):
    assert float(example.anisotropy.mean()) == pytest.approx(0.3930722336, abs=1e-7)
    positive = reference.evals[..., -1] > 2 * FLOOR
    assert_allclose(np.asarray(example.anisotropy)[positive], reference.fa[positive], atol=1e-10)
    assert_allclose(np.asarray(example.colour)[positive], reference.color_fa[positive], atol=1e-9)


def test_the_nifti_lies_on_the_scan(example):
    values, affine = load_nifti("anisotropy.nii.gz")
    assert_allclose(values, example.anisotropy)
    assert_allclose(affine, load_nifti(example.scan)[1])
