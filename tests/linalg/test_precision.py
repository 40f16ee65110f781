"""What stands in for NumPy computes single precision in double, as does `nnls` like SciPy."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status, linalg
from tests.ops.checks import as_tuple, computed

pytestmark = pytest.mark.usefixtures("engine")
EPS = np.finfo("float32").eps
# Its condition number is 5e5, so single precision would leave two digits of a result.
HILBERT = np.float32([scipy.linalg.hilbert(5), 3 * scipy.linalg.hilbert(5)])
CALLS = """
    la.inv(a); la.solve(a, a[..., ::-1] ** 2); la.det(a); la.slogdet(a).logabsdet; la.cholesky(a)
    la.eigvalsh(a); la.eigh(a).eigenvalues; abs(la.eigvals(a)).min(-1); la.qr(a, "r"); la.svdvals(a)
    la.svd(a).S; la.svd(a, hermitian=True).S; la.pinv(a); la.cond(a); la.cond(a, 1)
    la.matrix_norm(a, ord=-2); la.matrix_power(a, -1); la.inv(a * (1 + 1j))
"""


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS.strip().replace("\n", ";").split(";"))
def test_float32_has_numpys_digits_and_dtypes(call):
    def of(a, la=np.linalg):
        return eval(call.strip(), {"la": la, "a": a})

    expected = of(HILBERT)
    lazy = pickle.loads(pickle.dumps(of(da.from_array(HILBERT, (1, 5, 5)), linalg)))
    traced = dl.vectorize(of, signature=f"(n,n)->({','.join('n' * (expected.ndim - 1))})")
    for found in (of(HILBERT, linalg), lazy.compute(), traced(HILBERT)):
        assert_allclose(found, expected, 4 * EPS, strict=True)


def test_a_design_in_mixed_units_keeps_its_rank():
    """A signal's logarithm is quadratic in b, whose square is in the millions."""
    b = np.linspace(0, 3000, 30)
    design = np.float32(np.column_stack([np.ones_like(b), -b, b**2 / 6]))
    y = np.float32(design @ [5, 1e-3, 1e-6])
    expected = np.linalg.lstsq(design, y)
    assert_allclose(expected[0], [5, 1e-3, 1e-6], 1e-5)
    traced = dl.vectorize(np.linalg.lstsq, signature="(m,n),(m)->(n),(k),(),(n)")
    lazy = computed(linalg.lstsq(design, da.from_array(y)))
    for results in (linalg.lstsq(design, y), lazy, traced(design, y)):
        for found, wanted in zip(as_tuple(results), expected, strict=True):
            assert_allclose(found, wanted, 4 * EPS, strict=True)
    # Unlike that of lstsq, this cut-off is NumPy's for float32.
    assert linalg.matrix_rank(design) == np.linalg.matrix_rank(design) == 2


def test_distlins_own_names_keep_single_precision_in_the_same_graph():
    lazy = da.from_array(HILBERT)
    own, numpys = dask.compute(dl.det(lazy), linalg.det(lazy))
    assert_allclose(numpys, np.linalg.det(HILBERT), 4 * EPS)
    assert_array_equal(own, dl.det(HILBERT))
    assert not np.allclose(own, numpys, 100 * EPS, 0)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_result_that_only_double_precision_holds_is_an_overflow(dtype):
    a = np.array([np.eye(2), 1e30 * np.eye(2)], dtype)
    traced = dl.vectorize(np.linalg.det, signature="(n,n)->()")
    for det in (linalg.det, traced):
        result, status = det(a, return_status=True)
        assert list(status) == [Status.OK, Status.OVERFLOW]
        assert_array_equal(result, np.array([1, np.nan], dtype), strict=True)


@pytest.mark.slow
def test_nnls_with_a_heavy_row_for_a_sum_of_one():
    rng = np.random.default_rng(0)
    spectra = rng.uniform(0, 1, (6, 4))
    pixels = rng.dirichlet(np.ones(4), 50) @ spectra.T + rng.normal(0, 0.02, (50, 6))
    a = np.float32(np.vstack([spectra, np.full(4, 1e5)]))
    b = np.float32(np.column_stack([pixels, np.full(50, 1e5)]))
    expected = np.float32([scipy.optimize.nnls(a, one)[0] for one in b])
    traced = dl.vectorize(dl.nnls, signature="(m,n),(m)->(n),()")
    for fit in (dl.nnls(a, b), dl.nnls(a, da.from_array(b, (20, 7))), traced(a, b)):
        assert_allclose(np.asarray(fit.x), expected, 0, 2 * EPS, strict=True)
        assert fit.rss.dtype == np.float32
