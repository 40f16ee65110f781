"""A file's labels reach the result, on threads and on a cluster."""

import json
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.formats.files import DIPY, IRIS, OSTIA


@pytest.mark.filterwarnings("ignore:Use `@` matmul")  # inside rioxarray
@pytest.mark.parametrize("opener", ["distlin", "xarray"])
def test_a_result_can_be_placed_on_a_map(opener):
    path = IRIS / "toa_brightness_stereographic.nc"
    given = xr.load_dataset(path, decode_coords="all")["data"]
    image = dl.open(path, labelled=True) if opener == "distlin" else given
    result = dl.det(image.expand_dims(["i", "j"], (2, 3)), on_error="nan")
    dl.store(result, "out.zarr")
    for found in (result, xr.open_zarr("out.zarr").result):
        assert given.rio.crs is not None
        assert (found.rio.crs, found.rio.transform()) == (given.rio.crs, given.rio.transform())
        assert found.x.attrs["standard_name"] == "projection_x_coordinate"
    root = json.loads(Path("out.zarr/zarr.json").read_text())
    members = list(root["consolidated_metadata"]["metadata"])
    assert members.index("stereographic") < members.index("result")  # as GDAL needs


def test_a_calendar_and_its_units_survive_an_operation_and_the_store():
    path = IRIS / "A1B_north_america.nc"
    expected = xr.load_dataset(path).time
    result = dl.regress(np.ones((49, 1)), dl.open(path, labelled=True), dims="longitude")
    dl.store(result, "out.zarr")
    for time in (result.coef.time, xr.open_zarr("out.zarr").time):
        assert_array_equal(time, expected)
        assert (time.encoding["calendar"], time.standard_name) == ("360_day", "time")
        assert time.encoding["units"].startswith("hours since 1970-01-01")
        assert time.encoding["dtype"] == expected.encoding["dtype"]


def test_an_encoding_that_no_longer_holds_the_values_is_dropped():
    times = np.array(["2000-01-01T06", "2000-01-02T07"], "M8[ns]")
    array = xr.DataArray([1.0, 2], {"time": times, "depth": ("time", [0.5, 4e4])}, "time", "v")
    array.time.encoding = {"units": "days since 2000-01-01", "dtype": np.dtype("i4")}
    array.depth.encoding = {"scale_factor": 0.5, "dtype": np.dtype("i2")}
    dl.store(array, "out.zarr")
    xr.testing.assert_equal(xr.open_zarr("out.zarr").v, array)


def test_naming_the_core_in_the_operation_reads_it_whole_from_the_file():
    cube = dl.open(OSTIA, labelled=True)
    named = dl.regress(np.ones((54, 1)), cube, dims="time", missing="omit", on_error="nan").coef
    assert not any("rechunk" in name or "transpose" in name for name in named.data.dask.layers)
    assert_allclose(named[..., 0], cube.astype(float).mean("time"))
    with pytest.raises(ValueError, match=r"names 'day', but .* has the dimensions time, latitude"):
        dl.open(OSTIA, core_axes="day")


@pytest.mark.slow
def test_files_on_a_cluster():
    arrays = {
        "netcdf": dl.open(OSTIA, core_axes="time"),
        "classic": dl.open(IRIS / "space_weather.nc", "Ne"),
        "many": dl.open(IRIS / "NEMO" / "*.nc", "tos"),
        "nifti": dl.open(DIPY / "S0_10slices.nii.gz"),
    }
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **where) as cluster, Client(cluster):
        dl.store(arrays, "out.zarr")
    for name, array in arrays.items():
        assert_array_equal(dl.open("out.zarr", name), array)
