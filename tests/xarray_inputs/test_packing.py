"""DataArrays that are still packed, as rioxarray opens them."""

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status, linalg

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # inside rioxarray
CODES = np.random.default_rng(0).integers(100, 200, (4, 2, 3))
CODES[1, 0, 0] = 7  # nodata
MEAN = np.ones((4, 1))


@pytest.fixture
def raster(tmp_path):
    def opened(dtype, scales=(1,) * 4, offset=0, nodata=7, values=CODES, **keywords):
        count, height, width = values.shape
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        transform = rasterio.Affine(10, 0, 500, 0, -10, 900)
        layout = "GTiff", width, height, count, "EPSG:32632", transform, dtype, nodata
        with rasterio.open(path, "w", *layout) as file:
            file.write(values.astype(dtype))
            file.scales, file.offsets = scales[:count], (offset,) * count
        return rioxarray.open_rasterio(path, **keywords)

    return opened


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize(("dtype", "scale", "offset"), [("int16", 0.5, -3), ("float32", 1, 0)])
def test_every_way_in_decodes(raster, dtype, scale, offset, chunks):
    cube = raster(dtype, (scale,) * 4, offset, chunks=chunks)
    real = np.where(CODES == 7, np.nan, CODES * scale + offset)
    fit = dl.regress(MEAN, cube, dims="band", missing="omit")
    assert_allclose(fit.coef[..., 0], np.nanmean(real, axis=0), 1e-12)
    assert_array_equal(dl.vectorize(np.max, signature="(band)->()")(cube), real.max(axis=0))
    assert_array_equal(dl.trace([cube, cube]), np.linalg.trace([real, real]))
    assert_allclose(linalg.vector_norm(cube, axis=0), np.linalg.norm(real, axis=0), 1e-6)
    assert_array_equal(dl.open(cube.compute()), real)
    assert_array_equal(cube, CODES)


def test_a_result_of_linalg_is_not_packed_again():
    a = xr.DataArray(np.int16([[20, 0], [0, 40]]), attrs={"scale_factor": 0.1, "units": "m"})
    assert_allclose(linalg.inv(linalg.inv(a)), [[2, 0], [0, 4]])


def test_dtypes_stay_where_nothing_is_packed(raster):
    flags = raster("uint8", nodata=None)
    found = dl.vectorize(lambda v: v[0] & 3, signature="(band)->()")(flags)
    assert_array_equal(found, np.uint8(CODES[0] & 3), strict=True)
    assert dl.trace(raster("float32")).dtype == np.float32


def test_nodata_in_a_mask_selects_nothing(raster):
    mask = raster("uint8", nodata=255, values=np.array([[[255, 1, 0], [1, 1, 255]]]))
    fit = dl.regress(MEAN, raster("int16"), dims="band", where=mask, return_status=True)
    assert_array_equal(fit.status == Status.OK, [[0, 1, 0], [1, 1, 0]])


def test_floats_with_a_scale_are_refused_and_both_ways_out_work(raster):
    scales = (0.5,) * 4
    scaled = raster("int16", scales, masked=True) * 0.5
    with pytest.raises(ValueError, match=r"y holds float32 .* scale_factor.*mask_and.*drop_attrs"):
        dl.regress(MEAN, scaled, dims="band")
    for cube in (scaled.drop_attrs(deep=False), raster("int16", scales, mask_and_scale=True)):
        assert_allclose(dl.regress(MEAN, cube[:, 1], dims="band").coef.T, [CODES[:, 1].mean(0) / 2])


@pytest.mark.filterwarnings("ignore:Scales differ")
def test_a_scale_for_each_band_is_refused(raster):
    with pytest.raises(ValueError, match="has the attribute scales"):
        dl.regress(MEAN, raster("int16", (1, 2, 3, 4)), dims="band")


def test_a_valid_range_that_xarray_left_on_decoded_values_is_not_applied():
    a = xr.DataArray(np.diag([0.5, 2]), attrs={"valid_range": np.int16([100, 3000])})
    assert dl.det(a) == 1
