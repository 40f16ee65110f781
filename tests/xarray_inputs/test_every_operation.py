"""Each operation gives a DataArray the numbers that it gives the bare array, rightly labelled."""

import dask
import numpy as np
import pytest
import xarray as xr

import distlin as dl
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from tests.support import called

LABELS = {
    "site": ["north", "south", "east", "west", "centre"],
    "i": [10, 20, 30, 40],
    "j": ["a", "b", "c", "d"],
    "n": [0.1, 0.2, 0.3],
    "k": [-1, -2],
    "band": ["super", "main", "sub"],
    "entry": list(range(6)),
}

# The operation, its options, the core dimensions of its inputs, and those of its results.
CASES = [
    ("cholesky", {}, ["i j"], {"result": "i j"}),
    ("cholesky_grad", {}, ["i j", "i j"], {"result": "i j"}),
    ("cholesky_solve", {}, ["i j", "i k"], {"result": "i k"}),
    ("cond", {}, ["i n"], {"result": ""}),
    ("det", {}, ["i j"], {"result": ""}),
    ("eig", {}, ["i j"], {"eigenvalues": "mode", "eigenvectors": "i mode"}),
    ("eigvals", {}, ["i j"], {"result": "mode"}),
    (
        "eigh",
        {"subset_by_index": (2, 3)},
        ["i j"] * 2,
        {"eigenvalues": "mode", "eigenvectors": "i mode"},
    ),
    ("eigh", {}, ["i j"], {"eigenvalues": "mode", "eigenvectors": "i mode"}),
    ("eigvalsh", {"return_status": True}, ["i j"], {"result": "mode", "status": ""}),
    ("expm", {}, ["i j"], {"result": "i j"}),
    ("expm_hermitian", {}, ["i j"], {"result": "i j"}),
    ("inv", {}, ["i j"], {"result": "j i"}),
    ("inv", {"adjoint": True}, ["i j"], {"result": "i j"}),
    ("logm_hermitian", {}, ["i j"], {"result": "i j"}),
    ("lstsq", {}, ["i n", "i k"], {"x": "n k", "rss": "k", "rank": ""}),
    ("lstsq", {"vector": True}, ["i n", "i"], {"x": "n", "rss": "", "rank": ""}),
    ("lu", {}, ["i j"], {"lu": "pivot j", "perm": "pivot"}),
    ("matmul", {}, ["i n", "n k"], {"result": "i k"}),
    ("matrix_diag", {}, ["i"], {"result": "i i_2"}),
    ("matrix_diag_part", {}, ["i n"], {"result": "diagonal"}),
    ("matrix_rank", {}, ["i n"], {"result": ""}),
    ("matrix_transpose", {}, ["i n"], {"result": "n i"}),
    ("nnls", {}, ["i n", "i"], {"x": "n", "rss": ""}),
    ("pack_symmetric", {"order": "lower"}, ["i j"], {"result": "packed"}),
    ("pinv", {}, ["i n"], {"result": "n i"}),
    ("polar", {}, ["i n"], {"u": "i n", "p": "n n_2"}),
    ("powm_hermitian", {"p": -0.5}, ["i j"], {"result": "j i"}),
    ("powm_hermitian", {"p": 0.5}, ["i j"], {"result": "i j"}),
    ("qr", {}, ["i n"], {"Q": "i mode", "R": "mode n"}),
    ("qr", {"mode": "complete"}, ["i n"], {"Q": "i mode", "R": "mode n"}),
    ("regress", {}, ["i n", "i", "i"], {"coef": "n", "stderr": "n", "rss": "", "nobs": ""}),
    (
        "regress",
        {"extras": ["cov", "residuals"]},
        ["i n", "i"],
        {"coef": "n", "stderr": "n", "rss": "", "nobs": "", "cov": "n n_2", "residuals": "i"},
    ),
    ("slogdet", {}, ["i j"], {"sign": "", "logabsdet": ""}),
    ("solve", {}, ["i j", "i k"], {"result": "j k"}),
    ("solve", {"adjoint": True}, ["i j", "j k"], {"result": "i k"}),
    ("solve_banded", {"l_and_u": (1, 1)}, ["band i", "i k"], {"result": "i k"}),
    ("solve_triangular", {}, ["i j", "i k"], {"result": "j k"}),
    ("solve_tridiagonal", {}, ["i", "i", "i", "i k"], {"result": "i k"}),
    ("sqrtm", {}, ["i j"], {"result": "i j"}),
    ("svd", {}, ["i n"], {"U": "i mode", "S": "mode", "Vh": "mode n"}),
    (
        "svd",
        {"full_matrices": True},
        ["i n"],
        {"U": "i left_mode", "S": "mode", "Vh": "right_mode n"},
    ),
    ("svdvals", {}, ["i n"], {"result": "mode"}),
    ("trace", {}, ["i j"], {"result": ""}),
    ("unpack_symmetric", {"order": "upper"}, ["entry"], {"result": "row column"}),
]
OPERATORS = [
    ("MatrixSolve", {}, ["i j", "i k"], {"result": "j k"}),
    ("MatrixSolveLs", {}, ["i n", "i k"], {"result": "n k"}),
    ("Svd", {}, ["i n"], {"sigma": "mode", "u": "i mode", "v": "n mode"}),
    ("TridiagonalSolve", {}, ["band i", "i k"], {"result": "i k"}),
]


def make_inputs(cores):
    rng = np.random.default_rng(0)
    inputs = []
    for core in cores:
        dims = ["site", *core.split()]
        values = rng.uniform(0.5, 1.5, [len(LABELS[dim]) for dim in dims])
        if core == "i j":
            values = values @ values.mT + np.eye(4)
        inputs.append(xr.DataArray(values, {dim: LABELS[dim] for dim in dims}, dims))
    return inputs


def check(results, plain, expected):
    results, plain = ([r] if len(expected) == 1 else r for r in (results, plain))
    assert [result.name for result in results] == list(expected)
    for result, values in zip(results, plain, strict=True):
        dims = ("site", *expected[result.name].split())
        labels = {dim: LABELS[name] for dim in dims if (name := dim.removesuffix("_2")) in LABELS}
        xr.testing.assert_identical(result, xr.DataArray(values, labels, dims, result.name))
        assert result.dtype == values.dtype
    assert set(xr.Dataset({result.name: result for result in results})) == set(expected)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("building the graph computed something")


def test_the_table_has_every_function():
    assert {case[0] for case in CASES} == set(OPERATIONS) - set(dl.raw_ops.__all__)


@pytest.mark.parametrize(("name", "options", "cores", "expected"), CASES + OPERATORS)
def test_the_core_is_last_by_default(name, options, cores, expected):
    inputs = make_inputs(cores)
    l2 = [0.5] if name == "MatrixSolveLs" else []
    plain = called(FUNCTIONS[name], [*(array.values for array in inputs), *l2], options)
    check(called(FUNCTIONS[name], [*inputs, *l2], options), plain, expected)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("name", "options", "cores", "expected"), CASES)
def test_dims_finds_the_core_anywhere(name, options, cores, expected, lazy):
    inputs = make_inputs(cores)
    plain = called(FUNCTIONS[name], [array.values for array in inputs], options)
    reversed_inputs = [array.T.chunk(2) if lazy else array.T for array in inputs]
    with dask.config.set(scheduler=refuse_to_compute):
        results = called(
            FUNCTIONS[name], reversed_inputs, options | {"dims": [c.split() for c in cores]}
        )
    for result in results if len(expected) > 1 else [results]:
        assert (result.chunks is not None) == lazy
    check(results, plain, expected)
