"""GeoTIFFs as GDAL writes them."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

import distlin as dl
from tests.formats.files import NORTH_UP, assert_same, write_geotiff

NAN = np.nan
BANDS = np.random.default_rng(0).integers(1, 200, (3, 45, 70))
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 16}


@pytest.mark.parametrize("layout", [{"blockysize": 7}, TILES])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"compress": "packbits"}),
        ("i2", {"endianness": "big"}),
        ("u2", {"compress": "lzw", "predictor": 2, "endianness": "big"}),
        ("u2", {"nbits": 12}),
        ("i4", {"compress": "zstd", "bigtiff": "yes"}),
        ("f4", {"compress": "deflate", "predictor": 3}),
        ("f8", {"compress": "lerc"}),
        ("i8", {"compress": "lzma"}),
        ("c8", {}),
    ],
)
def test_layouts_and_compressions(layout, interleave, dtype, options):
    values = BANDS.astype(dtype)
    path = write_geotiff("a.tif", values, interleave=interleave, **layout, **options)
    assert_same(dl.open(path, chunks=(2, 25, 50)), values)


def test_tiles_that_were_never_written_are_nodata():
    values = np.where(np.arange(70) < 32, 7, BANDS[0]).astype("i2")
    path = write_geotiff("a.tif", values, nodata=7, sparse_ok=True, **TILES)
    assert_array_equal(dl.open(path), np.where(values == 7, NAN, values))


@pytest.mark.parametrize("options", [{}, {"compress": "jpeg"}, {"compress": "webp"}])
def test_a_cog_with_overviews(options):
    values = np.kron(BANDS, np.ones((4, 4))).astype("u1")
    path = write_geotiff("a#1 [b]?.TIF", values, driver="COG", blocksize=64, **options)
    with rasterio.open(os.path.abspath(path)) as file:
        assert file.overviews(1)
        assert_same(dl.open(path), file.read())


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326"])
def test_labels_are_those_of_rioxarray(crs):
    tags = {"descriptions": ("red", "green", "nir"), "units": ["W"] * 3}
    path = write_geotiff("a.tif", BANDS.astype("i2"), tags, nodata=7, crs=crs)
    found = dl.open(path, labelled=True)
    with rioxarray.open_rasterio(path, masked=True) as expected:
        xr.testing.assert_equal(found.drop_vars("band_name"), expected)
        assert dl.matmul(found, expected.rename(y="z"), dims=[("y", "x"), ("x", "z")]).any()
    assert (found.rio.crs, found.rio.transform(), found.units) == (crs, NORTH_UP, "W")
    assert list(found.band_name) == ["red", "green", "nir"]
    assert_array_equal(dl.open(path, "nir"), found[2])
    assert dl.open(path, "2", labelled=True).dims == ("y", "x")
    assert_same(dl.open(path, decode=False), BANDS.astype("i2"))
    with pytest.raises(dl.StoreError, match=r"no array 'blue'; it holds .*green"):
        dl.open(path, "blue")


def test_each_band_has_its_own_scale():
    path = write_geotiff("a.tif", np.int16([[[10, 0]]] * 2), {"scales": (0.1, 2)}, nodata=0)
    assert_array_equal(dl.open(path), [[[1, NAN]], [[20, NAN]]])
    assert_array_equal(dl.open(path, chunks=(1, 1, 1))[1], [[20, NAN]])


@pytest.mark.parametrize("nodata", [NAN, -9999.9, float(np.finfo("f4").min), -np.inf])
def test_nodata_of_floats(nodata):
    path = write_geotiff("a.tif", np.float32([[1, nodata]]), {"offsets": [0.5]}, nodata=nodata)
    assert_array_equal(dl.open(path), [[1.5, NAN]])


@pytest.mark.parametrize("nodata", [None, 9])
def test_an_alpha_band_is_a_mask(nodata):
    path = write_geotiff("a.tif", np.uint8([[[0, 7]], [[255, 0]]]), alpha="yes", nodata=nodata)
    assert_array_equal(dl.open(path), [[0, NAN]])
    assert_array_equal(dl.open(path, "2"), [[255, 0]])


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_mask_in_the_file_or_beside_it(is_inside):
    path = write_geotiff("a.tif", BANDS.astype("u1"), **TILES)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_inside), rasterio.open(path, "r+") as file:
        file.write_mask(BANDS[0] > 50)
    opened = dl.open(path, chunks=(1, 30, 40))
    assert_array_equal(opened, np.where(BANDS[0] > 50, BANDS, NAN))
    os.remove(path if is_inside else "a.tif.msk")
    with pytest.raises(dl.StoreError, match="is gone"):
        opened.compute()


def test_rows_that_ascend_and_pixels_that_are_points():
    ones = np.ones((2, 2), "u1")
    path = write_geotiff("a.tif", ones, transform=Affine(10, 0, 100, 0, 10, 500))
    assert_array_equal(dl.open(path, labelled=True).y, [505, 515])

    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 2, 3072, 0, 1, 32633)  # 1025 = 2: a point
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 100, 500, 0))]
    tifffile.imwrite("b.tif", ones, extratags=[*tags, (34735, "H", len(keys), keys)])
    point = dl.open("b.tif", labelled=True)
    assert (point.x[0], point.y[0], point.rio.transform() @ (0, 0)) == (100, 500, (95, 505))


def test_a_world_file_and_no_place_at_all():
    write_geotiff("a.tif", BANDS[0].astype("u1"), profile="baseline", tfw="yes")
    os.remove("a.tif.aux.xml")
    assert dl.open("a.tif", labelled=True).rio.transform() == NORTH_UP
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        write_geotiff("b.tif", np.uint8([[1, 2]]), crs=None, transform=None, nodata=2)
    found = dl.open("b.tif", labelled=True)
    assert not found.coords
    assert_array_equal(found, [[1, NAN]])


def test_a_rotated_grid_follows_slices():
    rotated = NORTH_UP @ Affine.rotation(30)
    path = write_geotiff("a.tif", BANDS.astype("f4"), transform=rotated)
    part = dl.open(path, labelled=True)[:, 4:, 10::2]
    dl.store(part, "part.zarr")
    expected = rotated @ Affine.translation(9.5, 4) @ Affine.scale(2, 1)
    again = dl.open("part.zarr", labelled=True)
    assert_allclose(again.rio.transform(), expected)
    dl.store(again[:, 1:], "less.zarr")
    found = dl.open("less.zarr", labelled=True).rio.transform()
    assert_allclose(found, expected @ Affine.translation(0, 1))


def test_truncated_damaged_and_disguised_files():
    data = Path(write_geotiff("a.tif", BANDS.astype("f4"), compress="deflate")).read_bytes()
    Path("a.tif").write_bytes(data[:-100])
    with pytest.raises(dl.StoreError, match=r"a\.tif is truncated"):
        dl.open("a.tif")
    Path("a.tif").write_bytes(data[:-6000] + bytes(5900) + data[-100:])
    with pytest.raises(dl.StoreError, match=r"a\.tif is damaged"):
        dl.open("a.tif").compute()
    Path("a.tif").write_text('<VRTDataset rasterXSize="1" rasterYSize="1"></VRTDataset>')
    with pytest.raises(dl.StoreError, match="not TIFF"):
        dl.open("a.tif")


def test_nodata_that_arcgis_rounded_masks_the_least_float32():
    values = np.float32([[np.finfo("f4").min, -1e30, 1]])
    with rasterio.open(write_geotiff("a.tif", values, nodata=-3.40282306074e38)) as file:
        assert file.read_masks(1).tolist() == [[0, 255, 255]]
    assert_array_equal(dl.open("a.tif"), np.float32([[NAN, -1e30, 1]]))
