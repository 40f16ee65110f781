"""Every name beside NumPy's: signatures, lazy and traced input, statuses and masks."""

import inspect
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status, linalg
from tests.ops.checks import as_tuple, computed, computing_forbidden

RNG = np.random.default_rng(0)
A = RNG.normal(size=(5, 3, 3))
ARRAYS = {
    "a": A,
    "spd": A @ A.mT + np.eye(3),
    "z": A + 1j * A[::-1],
    "tall": RNG.normal(size=(5, 4, 2)),
    "v": RNG.normal(size=(5, 3)),
    "whole": RNG.integers(-3, 4, (5, 3, 3), dtype="int8"),
}
# Where signs are distlin's own, a call takes sizes.
CALLS = """
    la.cholesky(spd, upper=True); la.det(whole); la.slogdet(a); la.inv(a); la.solve(a, spd)
    la.solve(a, v[0]); la.eigvalsh(z, "U"); abs(la.eigh(z, UPLO="U").eigenvectors)
    la.eigvals(spd).real.sum(-1); la.eig(z).eigenvalues.sum(-1); la.qr(tall, "complete")
    la.qr(tall, "r"); la.qr(tall, "raw"); la.svd(tall).S; abs(la.svd(a, hermitian=True).Vh)
    la.svd(a, compute_uv=False, hermitian=True); la.svdvals(tall); la.pinv(tall, rtol=None)
    la.pinv(a, abs(v[:, 0]) / 2); la.pinv(a, hermitian=True); la.lstsq(tall[0], tall[1, :, 0])
    la.lstsq(a[0], spd[0]); la.cond(tall); la.cond(a, -2); la.cond(a, "fro"); la.matrix_rank(v[0])
    la.matrix_rank(whole); la.matrix_rank(a, abs(v[:, 0])); la.matrix_rank(a, rtol=0.5)
    la.norm(z); la.norm(whole, 3, -1); la.norm(tall, -2, (2, 1), True); la.norm(a[0], np.inf)
    la.norm(a, axis=(0, 2)); la.vector_norm(z, axis=(0, 1), ord=-np.inf, keepdims=True)
    la.matrix_norm(tall, ord="nuc", keepdims=True); la.matrix_norm(whole, ord=-1)
    la.matrix_power(whole, 0); la.matrix_power(whole, 5); la.matrix_power(spd, -2)
    la.multi_dot([v[0], a[0], a[1], v[1]]); la.multi_dot([tall[0].T, tall[1], tall[2].T])
    la.tensorinv(a[:1]); la.tensorsolve(a[0], v[0], axes=(0,)); la.trace(whole, offset=1)
    la.diagonal(tall, offset=-1); la.matrix_transpose(z); la.outer(v[0], v[:, 1]); la.matmul(a, z)
    la.matmul(a, v[0]); la.tensordot(a, spd, axes=([0, 2], [0, 1])); la.vecdot(z, a, axis=-2)
    la.vecdot(whole, whole); la.cross(a, spd, axis=1); la.cross(v, v[0])
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
FUNCTIONS = [name for name in np.linalg.__all__ if name != "LinAlgError"]


@pytest.fixture(autouse=True)
def one_kernel_for_every_shape():
    with dask.config.set({"distlin.engine": "lapack"}):
        yield


def assert_agree(actual, expected):
    assert type(actual) is type(expected) or not hasattr(expected, "_fields")
    for found, wanted in zip(as_tuple(actual), as_tuple(expected), strict=True):
        assert_allclose(found, wanted, 1e-11, 1e-13, strict=True)


def test_the_names_are_numpys_and_all_are_tried():
    assert sorted(linalg.__all__) == sorted(np.linalg.__all__)
    assert all(f"la.{name}(" in " ".join(CALLS) for name in FUNCTIONS)
    assert linalg.LinAlgError is np.linalg.LinAlgError


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures_are_numpys(name):
    function = getattr(linalg, name)
    ours, numpys = (
        [(p.name, p.kind, p.default) for p in inspect.signature(one).parameters.values()]
        for one in (function, getattr(np.linalg, name))
    )
    assert ours[: len(numpys)] == numpys
    assert [p[0] for p in ours[len(numpys) :]] in ([], ["on_error", "return_status", "where"])
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("call", CALLS)
def test_plain_lazy_and_traced_input(call):
    expected = eval(call, {"la": np.linalg, "np": np} | ARRAYS)
    assert_agree(eval(call, {"la": linalg, "np": np} | ARRAYS), expected)

    lazy = {name: da.from_array(array, 2) for name, array in ARRAYS.items()}
    with computing_forbidden():
        results = eval(call, {"la": linalg, "np": np} | lazy)
    assert_agree(computed(results), tuple(as_tuple(expected)))

    def flat(*arrays):
        results = eval(call, {"la": linalg, "np": np} | dict(zip(ARRAYS, arrays, strict=True)))
        return np.concatenate([np.ravel(result) for result in as_tuple(results)])

    if "raw" not in call:
        cores = ",".join(str(array.shape) for array in ARRAYS.values())
        traced = dl.vectorize(flat, signature=f"{cores}->(k)")
        assert_agree(traced(*ARRAYS.values()), flat(*ARRAYS.values()))


FAILING = """
    la.cholesky(a, **k); la.det(a, **k); la.eig(a, **k); la.eigh(a, "U", **k); la.qr(a, "r", **k)
    la.svd(a, hermitian=True, **k); la.pinv(a, [0.1] * 3, **k); la.lstsq(a, np.ones(2), **k)
    la.cond(a, 1, **k); la.cond(a, -2, **k); la.matrix_rank(a, **k); la.matrix_power(a, -2, **k)
    la.matrix_norm(a, ord=2, **k); la.norm(a, "nuc", (1, 2), **k); la.solve(a, np.ones(2), **k)
"""


@pytest.mark.parametrize("wrap", [np.asarray, da.asarray])
@pytest.mark.parametrize("call", FAILING.strip().replace("\n", ";").split(";"))
def test_failures_and_masks(call, wrap):
    a = np.stack([np.eye(2), np.full((2, 2), np.nan), np.eye(2)])

    def run(**keywords):
        results = eval(call.strip(), {"la": linalg, "np": np, "a": wrap(a), "k": keywords})
        return da.compute(*as_tuple(results))

    with pytest.raises(np.linalg.LinAlgError, match=r"index \(1,\).*NON_FINITE_INPUT"):
        run()
    *results, status = run(return_status=True, where=[True, True, False])
    assert_array_equal(status, [Status.OK, Status.NON_FINITE_INPUT, Status.SKIPPED])
    for result, unmasked in zip(results, run(on_error="nan"), strict=True):
        assert np.all(np.isnan(result[1:]) | (result[1:] == -1))
        assert np.isfinite(result[0]).all()
        assert_array_equal(result[:2], unmasked[:2])


@pytest.mark.parametrize("wrap", [np.asarray, da.asarray])
def test_an_order_that_cannot_fail_has_a_status_too(wrap):
    a, mask = wrap(np.full((2, 2, 2), 0.5)), np.array([False, True])
    for fit in (
        linalg.matrix_norm(a, return_status=True, where=mask),
        linalg.matrix_power(a, 2, return_status=True, where=mask),
    ):
        assert_array_equal(fit.status, np.uint8([Status.SKIPPED, Status.OK]), strict=True)
        assert np.isnan(fit.result[0]).all()
        assert np.isfinite(fit.result[1]).all()


def test_stores_masked_arrays_and_other_classes():
    assert_agree(computed(linalg.inv(zarr.array(A))), (np.linalg.inv(A),))
    for wrap in (np.asanyarray, da.from_array):
        assert np.isnan(linalg.norm(wrap(np.ma.masked_equal([3, -9999], -9999))))
    labelled = xr.DataArray(A, {"site": list("abcde")}, ("site", "i", "j")).chunk(2)
    assert linalg.inv(labelled).chunks
    xr.testing.assert_allclose(linalg.inv(labelled), np.linalg.inv(labelled))


def test_results_pickle_and_batches_may_have_unknown_lengths():
    a = da.from_array(A, (2, 3, 3))[da.ones(5, dtype=bool, chunks=2)]
    results = linalg.cond(a, 1), linalg.matrix_rank(a), *linalg.matrix_norm(a, return_status=True)
    expected = np.linalg.cond(A, 1), np.full(5, 3), np.linalg.matrix_norm(A), np.zeros(5, "uint8")
    assert_agree(computed(pickle.loads(pickle.dumps(results))), expected)


def test_stacks_where_numpy_takes_one_matrix():
    tall = ARRAYS["tall"]
    for i, fit in enumerate(zip(*linalg.lstsq(tall, tall[::-1] ** 2), strict=True)):
        assert_agree(fit, np.linalg.lstsq(tall[i], tall[4 - i] ** 2))
    assert_agree(linalg.multi_dot([tall, tall.mT, tall[0]]), tall @ tall.mT @ tall[0])
