"""Windows hold what `np.pad` and `sliding_window_view` give, for every kind of array."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import distlin as dl
from tests.ops.checks import assert_same_bits, computed, computing_forbidden
from tests.storage.stores import spd, write
from tests.windows.reference import MODES, by_numpy, image, placed, total


@pytest.mark.parametrize("mode", MODES)
def test_any_window_on_any_chunks(mode):
    rng = np.random.default_rng(0)
    for _ in range(40):
        a = image(*rng.integers(1, 7, 3))
        axes = rng.permutation(3)[: rng.integers(1, 4)].tolist()
        sizes = {axis: int(rng.integers(1, 16 if len(axes) == 1 else 8)) for axis in axes}
        steps = {axis: int(rng.choice([1, 1, 2, 5])) for axis in axes}
        expected = by_numpy(a, sizes, mode, -7, steps)
        options = {"mode": mode, "fill": -7, "step": steps}
        assert_array_equal(dl.windows(a, sizes, **options), expected, strict=True)
        lazy = dl.windows(da.from_array(a, rng.integers(1, 5, 3).tolist()), sizes, **options)
        assert_array_equal(computed(lazy)[0], expected, strict=True)


@pytest.mark.parametrize(("mode", "sums"), [("symmetric", [18, 16, 15]), ("wrap", [15, 16, 18])])
@pytest.mark.parametrize("engine", ["simd", "lapack"])
def test_a_window_may_be_longer_than_a_chunk_and_than_the_axis(mode, sums, engine):
    values, add = np.array([1.0, 2, 4]), dl.vectorize(np.sum, signature="(n)->()")
    stored = dl.open(write("a.zarr", values, (1,)), chunks=1)
    with dask.config.set({"distlin.engine": engine}):
        for a in (values, da.from_array(values, 1), stored):
            result = add(dl.windows(a, (7,), mode=mode))
            dl.store(result, "out.zarr", overwrite=True)
            assert np.asarray(result).tolist() == dl.open("out.zarr").compute().tolist() == sums


@pytest.mark.parametrize(
    ("mode", "theirs"),
    list(zip(MODES, ["mirror", "reflect", "nearest", "wrap", "constant"], strict=True)),
)
def test_even_windows_lie_as_those_of_ndimage(mode, theirs):
    a = image(9, 12)
    expected = ndimage.correlate(a, np.arange(1, 13).reshape(4, 3), mode=theirs, cval=2)
    assert_array_equal(placed(dl.windows(a, (4, 3), mode=mode, fill=2)), expected)


def test_the_forms_of_shape_and_step():
    a = image(6, 7, 2)
    expected = by_numpy(a, {0: 3, 1: 5}, steps={0: 2, 1: 2})
    stored = zarr.open_array(write("a.zarr", a, dimension_names=["y", "x", "band"]))
    assert_array_equal(dl.windows(a, (3, 5), step=2), expected)
    assert_array_equal(dl.windows(a.tolist(), {-2: 5, 0: 3}, step=[2, 2]), expected)
    assert_array_equal(dl.windows(stored, {"x": 5, "y": 3}, step={"x": 2, 0: 2}), expected)
    assert_array_equal(dl.windows(a, np.int8(3)), by_numpy(a, {0: 3}))
    assert_array_equal(dl.windows(a, (3, 5), step={1: 3}), by_numpy(a, {0: 3, 1: 5}, steps={1: 3}))


@pytest.mark.parametrize("wrap", [np.asanyarray, lambda a: da.from_array(a, 2, asarray=False)])
def test_dtypes_masked_entries_and_empty_arrays(wrap):
    counts = np.array([1, 2, 3], np.uint8)
    assert dl.windows(wrap(counts), 3).dtype == np.uint8
    zeros = np.asarray(dl.windows(wrap(counts), 2, mode="constant", fill=0))
    assert_array_equal(zeros, np.array([[0, 1], [1, 2], [2, 3]], np.uint8), strict=True)
    assert_array_equal(dl.windows(wrap(counts), 2, mode="constant")[0], [np.nan, 1])
    assert_array_equal(dl.windows(wrap(counts * 1j), 2, mode="constant", fill=2j)[0], [2j, 1j])
    gaps = wrap(np.ma.masked_equal(counts, 3))
    assert_array_equal(dl.windows(gaps, 2), [[2, 1], [1, 2], [2, np.nan]])
    assert np.asarray(dl.windows(wrap(np.zeros((0, 4))), (3, 3))).shape == (0, 4, 3, 3)


def test_the_windows_of_a_numpy_array_cannot_change_it():
    a = image(4, 4)
    with pytest.raises(ValueError, match="read-only"):
        dl.windows(a, (1, 1))[0] = 0


@pytest.mark.parametrize(
    ("shape", "options", "error", "text"),
    [
        ((3, 3, 3), {}, dl.ShapeError, "at most 2 lengths"),
        ({"y": 3}, {}, dl.ShapeError, "2 axes without names"),
        ({2: 3}, {}, dl.ShapeError, "2 axes without names"),
        ({1: 3, -1: 3}, {}, ValueError, "one length of 1 or more"),
        ((3, 0), {}, ValueError, "one length of 1 or more"),
        ((2.5,), {}, TypeError, "needs integers"),
        ((), {}, ValueError, "at least one"),
        ((3, 3), {"step": -1}, ValueError, "step is -1"),
        ((3, 3), {"step": (2,)}, ValueError, "the same axes"),
        (3, {"step": {1: 2}}, ValueError, "the same axes"),
        (3, {"mode": "mirror"}, ValueError, "mode is 'mirror'"),
        (3, {"mode": "constant", "fill": 0.5}, ValueError, "fill is 0.5"),
        (3, {"mode": "constant", "fill": 300}, ValueError, "fill is 300"),
        (3, {"mode": "constant", "fill": (1, 2)}, ValueError, "one value"),
        ((10**6, 10**6), {}, dl.StoreError, "one window .* use a smaller window"),
    ],
)
def test_bad_arguments(shape, options, error, text):
    for a in (np.zeros((4, 4), np.uint8), da.zeros((4, 4), dtype=np.uint8)):
        with pytest.raises(error, match=f"windows: .*{text}"):
            dl.windows(a, shape, **options)


def test_what_is_too_large_or_of_unknown_size_is_refused_at_once():
    deep = dl.windows(da.zeros((10**4, 10**4, 10**5), chunks=(10**3, 10**3, -1)), (1000, 1000))
    with computing_forbidden(), pytest.raises(dl.StoreError, match="a block with its halo"):
        dl.matrix_diag_part(deep)
    with pytest.raises(dl.StoreError, match="with its padding"):
        dl.windows(np.broadcast_to(0.0, (10**6, 10**6)), 3)
    with pytest.raises(dl.ShapeError, match="compute_chunk_sizes"):
        dl.windows((x := da.arange(5))[x > 1], 3)


@pytest.mark.parametrize("engine", ["simd", "lapack"])
def test_operations_take_windows_as_cores_or_as_batches(engine):
    a, matrices = image(6, 7), spd(5, 4)
    for make in (np.asarray, lambda values: da.from_array(values, 2)):
        with dask.config.set({"distlin.engine": engine}):
            patches, around = dl.windows(make(a), (3, 4)), dl.windows(make(matrices), (3, 2))
            hankel = dl.svdvals(dl.windows(make(a[0]), 3))
            results = dl.svdvals(patches), dl.trace(patches), dl.det(around), hankel
        expected = (
            np.linalg.svdvals(by_numpy(a, {0: 3, 1: 4})),
            np.linalg.trace(by_numpy(a, {0: 3, 1: 4})),
            np.linalg.det(by_numpy(matrices, {0: 3, 1: 2})),
            np.linalg.svdvals(by_numpy(a[0], {0: 3})),
        )
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-12, atol=1e-12)


def test_masks_of_each_kind_with_arrays_of_each_kind():
    a, mask = image(12, 10), image(12, 10, seed=1) > 60
    mask[:6] = False
    expected = np.where(mask, ndimage.uniform_filter(a, 3, mode="mirror") * 9, np.nan)
    for array in (a, da.from_array(a, 4), dl.open(write("a.zarr", a, (4, 4)), chunks=(4, 4))):
        for where in (mask, da.from_array(mask, 4)):
            result = total(dl.windows(array, (3, 3)), where=where)
            dl.store(result, "out.zarr", overwrite=True)
            assert_allclose(result, expected, atol=1e-11)
            assert_same_bits(dl.open("out.zarr"), result)


@dl.vectorize(signature="(y_window,x_window,date)->(date)")
def first_date(w):
    return w[0, -1]


def labelled(values):
    coords = {"date": [10, 20], "y": np.arange(8) * 3.0, "x": np.arange(9)}
    coords["lat"] = (("y", "x"), image(8, 9, seed=2))
    return xr.DataArray(values, coords, ("date", "y", "x"), "echo", {"units": "dB"})


@pytest.mark.parametrize("kind", ["memory", "dask", "stored"])
def test_labels_follow(kind):
    a = given = labelled(image(2, 8, 9))
    if kind != "memory":
        given = a.chunk(date=1, y=3, x=4)
    if kind == "stored":
        dl.store(given, "a.zarr")
        given = dl.open("a.zarr", labelled=True)
    with computing_forbidden():
        w = dl.windows(given, {"x": 3, "y": 5}, step={"y": 2})
        result = first_date(w)
    assert w.dims == ("date", "y", "x", "y_window", "x_window")
    xr.testing.assert_identical(w.isel(y_window=2, x_window=1), a[:, ::2])
    expected = by_numpy(a.values, {1: 5, 2: 3}, steps={1: 2})[..., 0, -1]
    xr.testing.assert_equal(result.transpose(*a.dims), a[:, ::2].copy(data=expected))
    with pytest.raises(dl.ShapeError, match="a new name for each"):
        dl.windows(w, {"y": 3})


def test_packed_values_are_decoded_before_they_are_padded():
    a = xr.DataArray(np.array([2, -1, 6], "i2"), dims="x")
    a.attrs = {"scale_factor": 0.5, "_FillValue": -1}
    w = dl.windows(a, {"x": 2}, mode="constant", fill=0)
    assert_array_equal(w, [[0, 1], [1, np.nan], [np.nan, 3]])
    assert not w.attrs


def test_without_labels_a_core_that_is_not_last_is_refused():
    a = image(2, 8, 9)
    write("a.zarr", a, dimension_names=["date", "y", "x"])
    with pytest.raises(dl.ShapeError, match="core_axes"):
        first_date(dl.windows(dl.open("a.zarr"), {"y": 3, "x": 3}))
    w = dl.windows(dl.open("a.zarr", core_axes="date"), {"y": 3, "x": 3})
    assert_array_equal(first_date(w), by_numpy(a.transpose(1, 2, 0), {0: 3, 1: 3})[:, :, 0, -1])


def test_the_place_in_the_world_follows_a_step():
    rioxarray = pytest.importorskip("rioxarray")
    coords = {"y": 495 - 10.0 * np.arange(8), "x": 105 + 10.0 * np.arange(9)}
    xr.DataArray(image(8, 9), coords).rio.write_crs(32633).rio.to_raster("a.tif")
    result = total(dl.windows(dl.open("a.tif", labelled=True), (3, 3), step=3))
    dl.store(result, "out.zarr")
    stored = dl.open("out.zarr", labelled=True)
    # The first pixel is three times as wide, about the same centre.
    assert stored.spatial_ref.GeoTransform == "90.0 30.0 0.0 510.0 0.0 -30.0"
    assert stored.rio.crs == rioxarray.crs.crs_from_user_input(32633)

    elsewhere = {"y": coords["y"], "x": coords["x"] + 5}
    xr.DataArray(image(8, 9), elsewhere).rio.write_crs(32633).rio.to_raster("b.tif")
    with pytest.raises(ValueError, match="lies elsewhere"):
        total(dl.windows(dl.open("a.tif"), (3, 3)), where=dl.open("b.tif"))
