"""Which coordinates results keep, and which disagreements are refused."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl

A = xr.DataArray(
    np.broadcast_to(np.diag([1.0, 2.0, 4.0]), (2, 4, 3, 3)),
    dims=("y", "x", "i", "j"),
    coords={
        "x": ("x", [0.0, 0.5, 1.0, 1.5], {"units": "km"}),
        "i": ["u", "v", "w"],
        "j": ["p", "q", "r"],
        "height": (("y", "x"), np.arange(8.0).reshape(2, 4)),
        "row_unit": ("i", ["m", "s", "kg"]),
        "column_unit": ("j", ["K", "A", "cd"]),
        "run": 7,
    },
    attrs={"units": "Pa"},
)
B = A.sum("j")


def test_coordinates_stay_where_their_axes_do():
    values, vectors = dl.eigh(A)
    assert set(values.coords) == {"x", "height", "run"}
    assert set(vectors.coords) == {"x", "height", "run", "i", "row_unit"}
    for name in vectors.coords:
        assert vectors[name].variable.identical(A[name].variable)
    assert set(vectors.xindexes) == {"x", "i"}


def test_attributes_are_dropped_because_units_change():
    assert dl.det(A).attrs == {}


def test_a_solution_is_labelled_by_the_columns():
    x = dl.solve(A, B, dims="i")
    assert set(x.coords) == {"x", "height", "run", "j", "column_unit"}
    assert_array_equal(x.sel(j="q"), np.ones((2, 4)))


def test_with_a_plain_matrix_it_is_labelled_as_b():
    x = dl.solve(np.diag([1.0, 2.0, 4.0]), B, dims="i")
    xr.testing.assert_equal(x, xr.ones_like(B))


def test_coordinates_come_from_whichever_input_has_them():
    bare = xr.DataArray(A.values, dims=A.dims)
    x = dl.cholesky_solve(bare, B.rename(i="equation"), vector=True)
    assert set(x.coords) == {"x", "height", "run", "i", "row_unit"}
    assert_array_equal(x.sel(i="w"), np.full((2, 4), 0.25))


def test_a_renamed_axis_keeps_its_labels():
    gram = dl.matmul(dl.matrix_transpose(A), A)
    assert_array_equal(gram.sel(j="r", j_2="r"), np.full((2, 4), 16))
    assert gram.column_unit.dims == ("j",)


def test_stacked_dimensions_can_be_unstacked_again():
    stacked = A.stack(pixel=("y", "x"))
    x = dl.solve(stacked, B.stack(pixel=("y", "x")), dims=[("i", "j"), "i"])
    assert x.unstack().sizes == {"j": 3, "y": 2, "x": 4}
    diagonal = dl.matrix_diag(stacked.sum(["i", "j"]))
    assert diagonal.dims == ("pixel", "pixel_2")
    assert diagonal.sel(y=0, x=0.5).values.tolist() == [0, 7, 0, 0, 0, 0, 0, 0]


def test_scalars_that_differ_or_take_an_axis_name_are_dropped():
    assert "run" not in dl.solve(A, B.assign_coords(run=8), dims="i").coords
    assert "mode" not in dl.eigvalsh(A.assign_coords(mode="fast")).coords
    assert_array_equal(dl.solve(A.isel(x=0), B, dims="i").x, A.x)


@pytest.mark.parametrize(
    ("b", "name"),
    [
        (B.assign_coords(x=B.x + 1), "x"),
        (B.isel(x=slice(None, None, -1)), "x"),
        (B.sel(i=["w", "v", "u"]), "i"),
        (B.rename(i="equation").assign_coords(equation=[1, 2, 3]), "equation"),
        (B.assign_coords(height=-B.height), "height"),
    ],
)
def test_unequal_coordinates_are_refused(b, name):
    with pytest.raises(ValueError, match=f"solve: coordinate '{name}' of b differs from .* of a"):
        dl.solve(A, b, vector=True)


def test_equal_coordinates_may_be_transposed_or_hold_nan():
    height = A.height.where(A.height > 0)
    x = dl.solve(A.assign_coords(height=height), B.assign_coords(height=height).T, dims="i")
    assert_array_equal(x.height, height)


def test_lazy_coordinates_are_not_read():
    def unreadable(block):
        raise AssertionError("a coordinate was read")

    def with_lazy_height(array, chunks):
        height = da.zeros((2, 4), chunks=chunks).map_blocks(unreadable, meta=np.empty((0, 0)))
        return array.assign_coords(height=(("y", "x"), height))

    x = dl.solve(with_lazy_height(A, 1), with_lazy_height(B, 2), dims="i")
    assert dask.is_dask_collection(x.height)


def test_off_diagonals_are_compared_with_the_rows_only_when_padded():
    diag = xr.DataArray([4.0, 4, 4], {"z": [5, 15, 25]})
    b, ones = diag.copy(data=[6.0, 12, 14]), xr.ones_like(diag)
    expected = diag.copy(data=[1.0, 2, 3])
    xr.testing.assert_allclose(dl.solve_tridiagonal(ones[1:], diag, ones[:-1], b), expected)
    assert_allclose(dl.solve_tridiagonal(ones, diag, ones, b), expected)
    with pytest.raises(ValueError, match="'z' of diag differs from 'z' of sub"):
        dl.solve_tridiagonal(ones[::-1], diag, ones, b)


def test_xarray_pairs_an_inverse_with_the_right_labels():
    a = xr.DataArray([[2, 1j], [-1j, 3]], {"i": ["u", "v"], "j": ["p", "q"]})
    b = xr.DataArray([1.0, 5.0], {"i": a.i})
    expected = xr.DataArray(np.linalg.solve(a.values, b.values), {"j": a.j})
    by_signature = dl.vectorize(np.linalg.inv, signature="(i,j)->(j,i)")
    for inverse in (dl.inv(a), dl.pinv(a), dl.powm_hermitian(a, -1), by_signature(a)):
        xr.testing.assert_allclose(xr.dot(inverse, b), expected)
    assert_allclose(xr.dot(dl.inv(a, adjoint=True).conj(), b), expected)


def test_the_exchanged_rows_of_lu_lose_their_labels():
    a = xr.DataArray([[1.0, 2], [4, 4]], {"i": ["u", "v"], "j": ["p", "q"]})
    lu, perm = dl.lu(a)
    assert set(lu.coords) == {"j"}
    assert_array_equal(a.isel(i=perm).isel(pivot=0), lu.isel(pivot=0))
