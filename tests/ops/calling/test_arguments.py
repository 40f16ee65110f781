"""Lists, masks and scalars, and what bad arguments are told."""

import re
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from numpy import ones

import distlin as dl
from tests.ops.cases import ONE_EACH, each
from tests.ops.checks import assert_same_bits, computed, computing_forbidden

EYE = np.eye(3)


def refused(kind, message):
    return pytest.raises(kind, match=f"^{re.escape(message)}")


@each(ONE_EACH)
def test_lists_are_arrays_and_one_number_is_a_scalar(case):
    inputs = case.inputs([])
    results = case.run(*(array.tolist() for array in inputs))
    assert_same_bits(results, case.run(*inputs))
    assert all(isinstance(r, np.ndarray if r.ndim else np.generic) for r in results)


@each(ONE_EACH)
def test_a_masked_entry_counts_as_nan(case):
    keywords = {"return_status": True} if case.can_fail else {}
    for position in range(len(case.inputs([]))):
        inputs = case.inputs([3])
        masked = np.ma.array(inputs[position].copy())
        masked[1] = np.ma.masked
        inputs[position][1] = np.nan
        expected = case.run(*inputs, **keywords)
        for form in (masked, list(masked)):
            inputs[position] = form
            assert_same_bits(case.run(*inputs, **keywords), expected)
        inputs[position] = da.from_array(masked, 2)
        assert_same_bits(computed(case.run(*inputs, **keywords)), expected)


def test_masked_integers_become_float64_to_hold_nan():
    d, expected = np.ma.array([1, 2], mask=[0, 1]), np.diag([1, np.nan])
    assert_same_bits(dl.matrix_diag(d), expected)
    assert_same_bits(dl.matrix_diag([[[1, np.ma.masked]]])[0, 0], expected)
    assert_same_bits(computed(dl.matrix_diag(da.from_array(d, 1))), expected)


def test_a_masked_array_with_nothing_masked_keeps_its_dtype():
    flags = np.ma.masked_equal(np.uint8([[5, 6]]), 0)
    assert dl.matrix_diag(flags).dtype == dl.open(flags).dtype == np.uint8
    assert_same_bits(dl.vectorize(np.invert, signature="(n)->(n)")(flags), np.uint8([[250, 249]]))


def test_masked_entries_that_cannot_be_nan():
    d = np.ma.array(["a", "b"], mask=[0, 1])
    with refused(TypeError, "matrix_diag: d has masked entries and dtype <U1"):
        dl.matrix_diag(d)
    with refused(TypeError, "matrix_diag: d has masked entries and dtype <U1"):
        dl.matrix_diag(da.from_array(d)).compute()


def test_a_list_of_lazy_arrays_stays_lazy():
    with computing_forbidden():
        result = dl.trace([[da.eye(3), EYE], [2 * da.eye(3), zarr.array(EYE)]])
    assert_same_bits(computed(result), np.array([[3.0, 3], [6, 3]]))


def test_options_may_be_numpy_scalars():
    b = ones((3, 2))
    result = dl.lstsq(EYE, b, l2=np.array(3), fast=np.True_, return_status=np.True_)
    assert_same_bits(result, dl.lstsq(EYE, b, l2=3.0, fast=True, return_status=True))


@pytest.mark.parametrize("make", [np.ones, da.ones])
@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("inv", [(4, 2, 3)], "a has shape (4, 2, 3), but needs (..., M, M)"),
        ("det", [(3,)], "a has shape (3,), but needs (..., M, M), of rank 2 or more"),
        ("matrix_diag", [()], "d has shape (), but needs (..., M), of rank 1 or more"),
        ("solve", [(3, 3), (1, 2)], "b has shape (1, 2), but needs (..., M, K) with M = 3 as in a"),
        ("solve", [(3, 3), (4,)], "b has shape (4,), but needs (..., M) with M = 3 as in a"),
        (
            "solve",
            [(5, 3, 3), (5, 3)],
            "b has shape (5, 3), but needs (..., M, K) with M = 3 as in a; vector=True",
        ),
        (
            "lstsq",
            [(5, 3, 2), (4, 3, 1)],
            "b has shape (4, 3, 1), but needs (..., M, K) with a batch that broadcasts with (5,)",
        ),
        ("matmul", [(2, 3), (2, 3)], "b has shape (2, 3), but needs (..., N, K) with N = 3"),
        ("matmul", [(2, 3), (3,)], "b has shape (3,), but needs (..., N, K), of rank 2 or more"),
        ("regress", [(4, 2), (4,), (3,)], "weights has shape (3,), but needs (..., M) with M = 4"),
        (
            "solve_tridiagonal",
            [(1,), (3,), (2,), (3,)],
            "sub has shape (1,), but needs (..., M-1 or M) with M = 3 as in diag",
        ),
    ],
)
def test_bad_shapes(make, name, shapes, message):
    assert issubclass(dl.ShapeError, ValueError)
    with computing_forbidden(), refused(dl.ShapeError, f"{name}: {message}"):
        getattr(dl, name)(*map(make, shapes))


def test_a_length_that_packs_no_triangle():
    with refused(dl.ShapeError, "unpack_symmetric: v has shape (5,), but needs (..., M(M+1)/2)"):
        dl.unpack_symmetric(ones(5), "lower")


def test_a_ragged_list():
    with refused(dl.ShapeError, "solve: b is a list whose items need equal shapes"):
        dl.solve(EYE, [[1, 2], [3], [4, 5]])


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("inv", [EYE.astype("U1")], "a has dtype <U1, but needs float16, float32, float64, comp"),
        ("inv", [EYE.astype(object)], "a has dtype object"),
        ("solve", [EYE, ones(3, "m8[s]")], "b has dtype timedelta64[s]"),
        ("regress", [EYE, ones(3, complex)], "y has dtype complex128, but needs float16, float32,"),
        ("cholesky_grad", [EYE * 1j, EYE], "l has dtype complex128"),
        ("trace", [EYE.astype("U1")], "a has dtype <U1, but needs a numeric dtype"),
        ("inv", ["a.zarr"], "a is 'a.zarr', but needs to be an array; dl.open opens a store"),
        ("inv", [Path("a.zarr")], "a is "),
        ("solve", [EYE, None], "b is None, but needs to be an array"),
        ("inv", [scipy.sparse.eye_array(3)], "a is <"),
    ],
)
def test_bad_types(name, inputs, message):
    with refused(TypeError, f"{name}: {message}"):
        getattr(dl, name)(*inputs)


@pytest.mark.parametrize(
    ("name", "options", "kind", "message"),
    [
        ("qr", {"mode": "r"}, ValueError, "mode must be 'reduced' or 'complete', not 'r'"),
        ("inv", {"adjoint": "no"}, TypeError, "adjoint must be True or False, not 'no'"),
        ("pinv", {"rcond": -1}, ValueError, "rcond must be a finite number that is not negative"),
        ("pinv", {"rcond": ones(2)}, TypeError, "rcond must be a finite number"),
        ("powm_hermitian", {"p": np.nan}, ValueError, "p must be a finite number, not nan"),
        ("powm_hermitian", {"p": 10**400}, ValueError, "p must be a finite number"),
        ("powm_hermitian", {"p": 1j}, TypeError, "p must be a finite number, not 1j"),
        ("pack_symmetric", {"order": "L"}, ValueError, "order must be 'lower' or 'upper'"),
        ("inv", {"on_error": "ignore"}, ValueError, "on_error must be 'raise' or 'nan'"),
        ("inv", {"return_status": "no"}, TypeError, "return_status must be True or False"),
        ("inv", {"on_error": "raise", "return_status": True}, ValueError, "return_status=True"),
        ("inv", {"dims": ("i", "j")}, TypeError, "dims names dimensions, but no input is an xarr"),
    ],
)
def test_bad_options(name, options, kind, message):
    with refused(kind, f"{name}: {message}"):
        getattr(dl, name)(EYE, **options)


@pytest.mark.parametrize(
    ("setting", "value"), [("engine", "gpu"), ("block-size", "big"), ("block-size", 0)]
)
def test_bad_settings(setting, value):
    with dask.config.set({f"distlin.{setting}": value}), refused(ValueError, f"distlin.{setting}"):
        dl.inv(da.eye(3))


@pytest.mark.parametrize(
    ("name", "a", "message"),
    [
        ("sqrtm", da.eye(3), "takes square roots only with hermitian=True"),
        ("inv", da.eye(257), "takes matrices of at most 65536 entries"),
    ],
)
def test_naming_an_engine_that_cannot_do_the_job(name, a, message):
    assert getattr(dl, name)(a).shape == a.shape
    refusal = refused(ValueError, f"{name}: engine 'simd' {message}")
    with dask.config.set({"distlin.engine": "simd"}), refusal:
        getattr(dl, name)(a)


def test_simd_takes_no_integer_product():
    refusal = refused(ValueError, "matmul: engine 'simd' needs floats of single or double")
    with dask.config.set({"distlin.engine": "simd"}), refusal:
        dl.matmul(np.eye(3, dtype=int), np.eye(3, dtype=int))
