"""How dimensions are found and matched, and what is said when they cannot be."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import distlin as dl

RNG = np.random.default_rng(0)
A = xr.DataArray(RNG.normal(size=(2, 3, 3)) + 4 * np.eye(3), dims=("x", "i", "j"))
B = xr.DataArray(RNG.normal(size=(2, 3)), dims=("x", "i"))
DESIGN = np.stack([np.ones(6), np.arange(6.0)], axis=-1)
SLOPES = xr.DataArray(RNG.normal(size=(2, 4)), dims=("lat", "lon"))
CUBE = 7 + xr.DataArray(np.arange(6.0), dims="time") * SLOPES


@pytest.mark.parametrize(
    "dims", ["i", ("i",), [("i", "j"), ("i",)], (("i", "j"), "i"), [None, "i"]], ids=str
)
def test_one_name_for_b_means_a_vector(dims):
    x = dl.solve(A, B.T, dims=dims)
    assert x.dims == ("x", "j")
    assert_allclose(xr.dot(A, x, dim="j"), B, rtol=1e-13)


def test_a_one_dimensional_b_is_a_vector():
    x = dl.solve(A.transpose("i", "j", "x"), B[0], dims=("i", "j"))
    assert_allclose(x, np.linalg.solve(A.values, B.values[0]), rtol=1e-13)


def test_the_order_in_dims_says_which_is_the_row():
    assert_allclose(dl.inv(A, dims=("j", "i")), np.linalg.inv(A.values.mT), rtol=1e-13)


def test_batch_dimensions_match_by_name():
    a = xr.DataArray(RNG.normal(size=(2, 2, 3, 3)), dims=("x", "y", "i", "j"))
    b = xr.DataArray(RNG.normal(size=(2, 3, 5, 2, 4)), dims=("y", "j", "z", "x", "k"))
    expected = xr.dot(a, b, dim="j").transpose("y", "z", "x", "i", "k")
    for left in (a, a.chunk(1)):
        product = dl.matmul(left, b, dims=[("i", "j"), ("j", "k")])
        xr.testing.assert_allclose(product, expected, rtol=1e-12)


def test_batches_without_a_common_dimension_make_every_pair():
    x = dl.solve(A, B.rename(x="y"), vector=True)
    assert x.dims == ("x", "y", "j")
    assert_allclose(x[1, 0], np.linalg.solve(A.values[1], B.values[0]), rtol=1e-13)


@pytest.mark.parametrize(
    "design", [DESIGN, DESIGN.tolist(), da.from_array(DESIGN), xr.DataArray(DESIGN)], ids=type
)
def test_a_design_without_the_name_of_time_fits_a_time_first_cube(design):
    fit = dl.regress(design, CUBE, weights=np.ones(6), dims="time")
    term = "dim_1" if isinstance(design, xr.DataArray) else "term"
    assert fit.coef.dims == ("lat", "lon", term)
    assert_allclose(fit.coef[..., 1], SLOPES, rtol=1e-12)


def test_dims_can_name_the_core_of_a_plain_array():
    fit = dl.regress(DESIGN, CUBE, dims=[("time", "power"), "time"])
    assert fit.coef.dims == ("lat", "lon", "power")


def test_a_plain_batch_broadcasts_from_the_right():
    x = dl.solve(A.values, B, vector=True)
    assert x.dims == ("x", "i")
    assert_allclose(np.einsum("xij,xj->xi", A, x), B, rtol=1e-13)


def test_new_axes_avoid_the_names_in_use():
    a = A.rename(x="mode")
    assert dl.eigvalsh(a).dims == ("mode", "mode_2")
    assert dl.matmul(dl.matrix_transpose(A), A).dims == ("x", "j", "j_2")
    fit = dl.lstsq(A, A)
    assert (fit.x.dims, fit.rss.dims) == (("x", "j", "j_2"), ("x", "j_2"))


def test_a_failure_is_indexed_in_the_order_of_the_batch():
    cube = CUBE.copy()
    cube[3, 1, 2] = np.nan
    with pytest.raises(dl.MatrixError) as caught:
        dl.regress(DESIGN, cube, dims="time")
    assert caught.value.index == (1, 2)


def test_inputs_in_the_right_order_add_nothing_to_the_graph():
    a, b = A.chunk(x=1), B[0].chunk()
    assert dl.solve(a, b).data.name == dl.solve(a.data, b.data).name


REFUSALS = [
    (lambda: dl.inv(A.to_dataset(name="t")), TypeError, r"inv: a is a Dataset.*\['t'\]"),
    (lambda: dl.inv(A.values, dims=("i", "j")), TypeError, "no input is an xarray.DataArray"),
    (lambda: dl.inv(A, dims={"i", "j"}), TypeError, "needs tuples of dimension names"),
    (lambda: dl.inv(A, dims="i"), dl.ShapeError, r"gives a the core \('i',\).*2 different names"),
    (lambda: dl.inv(A, dims=("i", "i")), dl.ShapeError, "2 different names"),
    (lambda: dl.inv(A, dims=("i", "k")), dl.ShapeError, r"\('x', 'i', 'j'\), but dims names 'k'"),
    (lambda: dl.inv(A, dims=("x", "j")), dl.ShapeError, r"a has shape \(3, 2, 3\), but needs"),
    (lambda: dl.inv(B[0]), dl.ShapeError, r"a has dimensions \('i',\), but needs \(..., M, M\)"),
    (lambda: dl.solve(A, B, dims=[("i", "j")]), ValueError, "one entry for each input: a, b"),
    (lambda: dl.solve(A, B), dl.ShapeError, "'x' is a core dimension of b.*batch dimension of a"),
    (lambda: dl.solve(A, B[:1], dims="i"), dl.ShapeError, "b has length 1 along 'x'.* 2 as in a"),
    (lambda: dl.solve(A, B[:, :2], dims="i"), dl.ShapeError, "M = 3 as in a"),
    (lambda: dl.solve(A, np.ones((4, 2, 3, 1))), dl.ShapeError, "make it a DataArray"),
    (lambda: dl.solve(A[:1], np.ones((4, 3, 1))), dl.ShapeError, r"broadcasts to \{'x': 1\}"),
    (lambda: dl.solve(A, "b.zarr"), TypeError, "dl.open opens a store"),
    (
        lambda: dl.solve(A, B, vector=True, dims=[("i", "j"), ("i", "x")]),
        dl.ShapeError,
        r"gives b the core \('i', 'x'\), but \(..., M\) needs one name",
    ),
    (
        lambda: dl.regress(xr.DataArray(DESIGN, dims=("time", "term")), CUBE),
        dl.ShapeError,
        "'time' is a core dimension of design.*batch dimension of y.*dims=",
    ),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_a_repeated_dimension_is_refused():
    with pytest.raises(dl.ShapeError, match="a different name for each"):
        dl.det(xr.DataArray(np.eye(3), dims=("i", "i")))


SQUARE_CUBE = xr.DataArray(RNG.normal(size=(3, 3, 3)), dims=("time", "y", "x"))


@pytest.mark.parametrize("cube", [SQUARE_CUBE, SQUARE_CUBE.chunk(2)], ids=["eager", "lazy"])
def test_a_name_in_a_signature_means_that_dimension(cube):
    running = dl.vectorize(np.cumsum, signature="(time)->(time)")
    xr.testing.assert_allclose(running(cube), cube.cumsum("time").transpose("y", "x", "time"))
    xr.testing.assert_allclose(running(cube, dims="x"), cube.cumsum("x"))
    first = dl.vectorize(lambda a: a[0], signature="(time,n)->(n)")
    xr.testing.assert_equal(first(cube), cube.isel(time=0))
    weights = xr.DataArray([1.0, 2, 4], dims="dim_0")
    found = dl.vectorize(np.dot, signature="(time),(time)->()")(weights, cube)
    assert_allclose(found, np.tensordot(weights, cube, 1))


@pytest.mark.parametrize("core", ["y", "x,y", "time,time"])
def test_a_name_that_may_or_may_not_mean_a_dimension_asks_for_dims(core):
    function = dl.vectorize(np.sum, signature=f"({core})->()")
    with pytest.raises(dl.ShapeError, match=r"the default would take .*'x',?\).* with dims="):
        function(SQUARE_CUBE)
    dims = ["time", "y"][: core.count(",") + 1]
    xr.testing.assert_allclose(function(SQUARE_CUBE, dims=dims), SQUARE_CUBE.sum(dims))


@pytest.mark.parametrize("core", ["x", "y,x", "x,x", "n,m"])
def test_a_letter_that_agrees_with_the_default_is_taken(core):
    found = dl.vectorize(np.sum, signature=f"({core})->()")(SQUARE_CUBE)
    assert found.dims == ("time", "y")[: 2 - core.count(",")]


def test_a_store_that_was_opened_without_labels_is_not_worked_along_another_dimension(tmp_path):
    dl.store(SQUARE_CUBE.rename("cube"), path := tmp_path / "cube.zarr")
    total = dl.vectorize(np.sum, signature="(time)->()")
    with pytest.raises(dl.ShapeError, match=r"core \('time',\).* labelled=True or core_axes="):
        total(dl.open(path))
    for cube in (dl.open(path, core_axes=[0]), dl.open(path, labelled=True)):
        assert_allclose(total(cube), SQUARE_CUBE.sum("time"))
    assert_allclose(total(dl.open(path, core_axes="x")), SQUARE_CUBE.sum("x"))
