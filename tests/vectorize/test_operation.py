"""A vectorized function behaves like any operation."""

import pickle
import subprocess
import sys
from collections import namedtuple

import dask
import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr

import distlin as dl
from distlin._arrays import settings
from distlin._core.call import Policy, bind
from distlin._engines import choose_engine
from distlin._ops.vectorize.function import Invocation
from tests.vectorize.comparing import ENGINES, check, on, positive_definite

RNG = np.random.default_rng(0)
A, B = positive_definite(12, 3), RNG.normal(size=(12, 3))
Fit = namedtuple("Fit", "x size")


def fit(a, b, scale=1.0):
    x = scale * np.linalg.solve(a, b)
    return Fit(x, x @ x)


FIT = dl.vectorize(fit, signature="(n,n),(n)->(n),()")
REFERENCE = np.vectorize(fit, signature="(n,n),(n)->(n),()")


def call_of(function, *arrays, **constants):
    """Bound, and with its engine settled, but not run."""
    shapes, dtypes = [a.shape for a in arrays], [a.dtype for a in arrays]
    call = bind(Invocation(function, constants, Policy()).spec(), shapes, dtypes, {}, Policy())
    return choose_engine(call, settings.engine())


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(one, other, 1e-12)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "arrays",
    [(A, B), (A[0], B), (A, B[0]), (A[0], B[0]), (A[:, None], B[:5]), (A.mT, B.astype(">f4"))],
    ids=["stacks", "shared matrix", "shared vector", "one", "outer", "strided and swapped"],
)
def test_batches_broadcast(arrays, engine):
    with on(engine):
        assert_close(FIT(*arrays), REFERENCE(*arrays))


def test_empty_batches_and_cores():
    assert [r.shape for r in FIT(A[:0], B[:0])] == [(0, 3), (0,)]
    assert FIT(A[:, :0, :0], B[:, :0]).size.tolist() == [0] * 12


def test_large_complex_and_half_precision_matrices_are_interpreted():
    large = positive_definite(3, 70), RNG.normal(size=(3, 70))
    assert call_of(FIT, *large).engine == "lapack"
    assert_close(FIT(*large), REFERENCE(*large))
    with on("lapack"):
        assert_close(FIT(A, B * 1j), REFERENCE(A, B * 1j))
    check(lambda b: (b * 3.3 + 1, b.mean(), b.sum()), B.astype("f2"), engines=["auto"], ulps=0)


def test_a_long_program_that_does_not_repeat_is_interpreted():
    def long(b):
        for i in range(400):
            b = (np.sin, np.tanh)[i.bit_count() % 2](b) + b[::-1] / 3
        return b

    assert call_of(dl.vectorize(long, signature="(n)->(n)"), B).engine == "lapack"
    check(long, B[:2], engines=["auto"])


def test_the_result_is_of_the_kind_that_the_function_returns():
    def returning(make, signature="(n)->(n),()"):
        function = dl.vectorize(lambda b: make(b, b[0]), signature=signature)
        with on("lapack"):
            return function(B), function(B, return_status=True)

    plain, with_status = returning(Fit)
    assert (type(plain), with_status._fields) == (Fit, ("x", "size", "status"))
    plain, with_status = returning(lambda *both: both)
    assert [(type(r), len(r)) for r in (plain, with_status)] == [(tuple, 2), (tuple, 3)]
    plain, with_status = returning(lambda b, x: {"all of it": b, "x": x})
    assert (list(plain), list(with_status)) == (["all of it", "x"], ["all of it", "x", "status"])
    plain, with_status = returning(lambda b, x: [x, 1], "(n)->(2)")
    assert (plain.shape, with_status._fields) == ((12, 2), ("result", "status"))
    assert isinstance(FIT(A[0], B[0]).size, np.float64)
    with pytest.raises(ValueError, match="an output is named 'status'"):
        returning(lambda b, x: {"status": b, "x": x})


def test_a_new_captured_value_is_seen_and_compiles_nothing():
    weights = np.ones(3)
    function = dl.vectorize(lambda b, *, shift: weights @ b * 2.0 + shift, signature="(n)->()")
    first = call_of(function, B, shift=2.0)
    weights[0] = 5
    second = call_of(function, B, shift=0.25)
    assert first.form.kernel is second.form.kernel
    assert first.options != second.options
    np.testing.assert_allclose(function(B, shift=0.25), B @ weights * 2 + 0.25, 1e-13)


def test_an_array_that_changes_while_it_is_traced_is_captured_each_time():
    def function(b):
        weights, total = np.zeros(3), 0
        for i in range(3):
            weights[i] = i + 1
            total = total + weights @ b
        return total

    check(function, B, engines=["lapack"])


@pytest.mark.slow
def test_the_digest_is_the_same_in_another_process():
    script = "from tests.vectorize.test_operation import *; print(call_of(FIT, A, B).options)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.strip() == str(call_of(FIT, A, B).options), printed.stderr


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("this should have been lazy")


def test_it_is_lazy_with_one_task_for_each_block_and_needs_no_function():
    a, b = da.from_array(A, (4, 3, 3)), da.from_array(B, (4, 3))
    function = dl.vectorize(lambda a, b: fit(a, b, 2.0), signature=FIT.signature)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = function(a, b)
        with pytest.raises(dl.ShapeError, match=r"b has shape \(12, 2\), .* n = 3 as in a"):
            function(a, b[:, :2])
    assert len(lazy.x.dask) == 4 * 3  # For each block: a, b, the call, and picking x from it.
    assert lazy.x.name == function(a, b).x.name != FIT(a, b).x.name
    assert FIT(a, b).x.name != FIT(a, b, scale=2.0).x.name
    copy = pickle.loads(pickle.dumps(lazy))  # Plain pickle would refuse the lambda.
    assert_close(dask.compute(*copy), REFERENCE(A, B * 2))


def test_a_store_gets_the_names_and_a_resume_knows_the_function(tmp_path):
    dl.store(A, tmp_path / "a.zarr")
    a, target = dl.open(tmp_path / "a.zarr"), tmp_path / "fit.zarr"
    dl.store(FIT(a, B, scale=2.0, return_status=True), target)
    assert_close([dl.open(target / name).compute() for name in Fit._fields], REFERENCE(A, B * 2))
    again = dl.store(FIT(a, B, scale=2.0, return_status=True), target, resume=True)
    assert again.blocks_computed == 0
    edited = dl.vectorize(lambda a, b: fit(a.T, b, 2.0), signature=FIT.signature)
    edited.__name__ = "fit"
    for other in (FIT(a, B, scale=3.0, return_status=True), edited(a, B, return_status=True)):
        with pytest.raises(dl.StoreError, match="function fit, or a value that it uses, has"):
            dl.store(other, target, resume=True)


def test_dimensions_and_coordinates_follow_the_signature():
    labels = {"site": np.arange(12), "row": list("xyz"), "column": list("uvw")}
    a = xr.DataArray(A, labels, ("site", "row", "column"))
    b = xr.DataArray(B.T, {"band": [1, 2, 3]}, ("band", "site"))
    weight = xr.DataArray([1.0, 2], dims="trial")

    @dl.vectorize(signature="(n,n),(n),()->(n),(n,n),(k),(2)")
    def function(a, b, weight):
        return {"x": weight * a @ b, "a": a, "ends": b[::2], "pair": b[:2]}

    found = function(a.chunk(site=5), b, weight, dims=[None, ("band",), None], return_status=True)
    assert {name: array.dims[2:] for name, array in found.items()} == {
        **{"x": ("row",), "a": ("row", "column")},
        **{"ends": ("k",), "pair": ("axis_of_2",), "status": ()},
    }
    expected = np.einsum("t,sij,sj->sti", weight, A, B)
    np.testing.assert_allclose(found["x"].transpose("site", "trial", "row"), expected, 1e-12)
    assert {name: list(c.values) for name, c in xr.Dataset(found).coords.items()} == {
        name: list(values) for name, values in labels.items()
    }
    outer = dl.vectorize(lambda b: np.outer(b, b), signature="(n)->(n,n)")(b, dims="band")
    assert outer.dims == ("site", "band", "band_2")
    assert list(outer.band_2) == [1, 2, 3]
    with pytest.raises(ValueError, match="coordinate 'row' of b differs"):
        FIT(a, b.T.rename(band="row"))


def test_masked_entries_are_nan(tmp_path):
    masked = np.ma.masked_equal([[1, 2, 3], [4, 0, 6]], 0)
    mean = dl.vectorize(np.nanmean, signature="(n)->()")
    with netCDF4.Dataset(tmp_path / "masked.nc", "w") as file:
        variable = file.createVariable(
            "v", "i2", [file.createDimension(*d) for d in (("x", 2), ("y", 3))]
        )
        variable[:] = masked
        for given in (masked, da.from_array(masked, 1, asarray=False), variable):
            assert np.asarray(mean(given)).tolist() == [2, 5]
        assert np.isnan(dl.matrix_diag_part(variable)).tolist() == [False, True]
