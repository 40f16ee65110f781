import numpy as np
import rasterio
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl


def test_each_sea_pixel_has_the_fit_of_statsmodels(example):
    maps, cube = example.maps.load(), example.cube.values.astype(float)
    days = (example.cube.time.values - example.cube.time.values[0]) / np.timedelta64(1, "D")
    years = days / 365.25
    angle = 2 * np.pi * years
    design = np.column_stack([np.ones(54), years, np.cos(angle), np.sin(angle)])
    sea = np.isfinite(cube).any(axis=0)
    fits = [sm.OLS(series, design, missing="drop").fit() for series in cube[:, sea].T]

    assert len(fits) == 5721
    assert len({fit.nobs for fit in fits}) > 10
    assert_array_equal(maps.nobs.values[sea], [fit.nobs for fit in fits])
    assert_allclose(maps.coef.values[sea], [fit.params for fit in fits], rtol=0, atol=1e-10)
    assert_allclose(maps.stderr.values[sea], [fit.bse for fit in fits], rtol=1e-10)
    assert_allclose(maps.rss.values[sea], [fit.ssr for fit in fits], rtol=1e-10)


def test_land_is_flagged_and_blank(example):
    land = example.cube.isnull().all("time")
    assert_array_equal(example.maps.status, land * dl.Status.TOO_FEW_OBSERVATIONS)
    assert_array_equal(example.trend.isnull(), land)
    assert example.report.failures == {dl.Status.TOO_FEW_OBSERVATIONS: 2055}


def test_the_store_keeps_the_coordinates(example):
    assert example.maps.coef.dims == ("latitude", "longitude", "term")
    assert example.maps.term.values.tolist() == ["level", "trend", "cos", "sin"]
    assert_array_equal(example.maps.latitude, example.cube.latitude)
    assert_array_equal(example.maps.longitude, example.cube.longitude)


def test_the_geotiff_has_the_trend_in_its_place(example):
    pixel = example.trend.sel(latitude=2, longitude=200, method="nearest")
    with rasterio.open("trend.tif") as file:
        assert (file.crs.is_geographic, file.units) == (True, ("K/year",))
        assert next(file.sample([(pixel.longitude, pixel.latitude)])) == pixel.values
