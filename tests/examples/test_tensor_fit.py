import numpy as np
import pytest
import scipy.optimize
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.io.gradients import read_bvals_bvecs
from dipy.io.image import load_nifti
from dipy.reconst.dti import TensorModel
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def reference():
    scan, b_values, directions = get_fnames(name="small_64D")
    b, g = read_bvals_bvecs(b_values, directions)
    return TensorModel(gradient_table(b, bvecs=g), fit_method="NLLS").fit(load_nifti(scan)[0])


def test_the_tensors_are_dipys(example, reference):
    """DIPY raises negative eigenvalues, and stops at a relative gain of 1.5e-8."""
    positive = reference.evals[..., -1] > 2e-9
    assert positive.sum() > 950
    found = np.asarray(example.params)[positive, 1:]
    assert_allclose(found, reference.lower_triangular()[positive], 0, 1e-7)
    assert_allclose(np.asarray(example.fa)[positive], reference.fa[positive], 0, 1e-4)


def test_the_error_follows_from_scipys_covariance(example):
    signal = np.asarray(example.signal[2, 7, 5], float)
    start = np.asarray(example.params[2, 7, 5]) * 1.1
    params, cov = scipy.optimize.curve_fit(example.model, example.products, signal, start)
    slopes = scipy.optimize.approx_fprime(params, example.anisotropy, 1e-6 * abs(params))
    assert_allclose(example.error[2, 7, 5], np.sqrt(slopes @ cov @ slopes), 1e-4)
