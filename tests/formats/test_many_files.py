"""Many NetCDF files are one array, in the order of their coordinate."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from tests.formats.files import IRIS, OSTIA, assert_same, write_netcdf

COUNTS = np.arange(90, dtype="i2").reshape(6, 3, 5)


def test_order_epochs_and_packings_are_each_file_s_own():
    paths = [
        write_netcdf("c.nc", COUNTS[:3], [0, 1, 2], scale_factor=0.5, _FillValue=4),
        write_netcdf("a.nc", COUNTS[3:4], [0], time={"units": "hours since 2000-01-09 06:00"}),
        write_netcdf("b.nc", COUNTS[4:], [20, 21], add_offset=9.0, format="NETCDF3_CLASSIC"),
    ]
    expected = xr.concat([xr.load_dataset(path).v for path in paths], "time")
    for given in ("*.nc", Path("[abc].nc"), sorted(paths)):
        xr.testing.assert_identical(dl.open(given, labelled=True, chunks=(2, 2, 5)), expected)


def test_tiles_of_a_descending_latitude():
    write_netcdf("a.nc", COUNTS[:, 1:], lat=[0, -10])
    write_netcdf("b.nc", COUNTS[:, :1], lat=[10])
    assert_same(dl.open("?.nc", "v", core_axes="lat"), COUNTS.transpose(0, 2, 1))


def test_the_nemo_samples_whose_time_is_beside_a_counter():
    paths = sorted(IRIS.glob("NEMO/*.nc"))
    found = dl.open(paths[::-1], "tos", labelled=True)
    months = [xr.load_dataset(path).tos for path in paths]
    assert_same(found, np.concatenate(months))
    assert_array_equal(found.time_centered, np.concatenate([m.time_centered for m in months]))
    assert_array_equal(found.nav_lat, months[0].nav_lat)


@pytest.mark.parametrize(
    ("times", "changes", "text"),
    [
        ([2, 3, 4], {}, "overlap in time"),
        ([0.5, 1.5, 2.5], {}, "overlap in time"),
        ([0, 1, 2], {}, "overlap"),
        ([5, 4, 6], {}, "out of order"),
        ([3, 4, 5], {"lat": [0, 1, 2.5]}, "unequal grids"),
        ([3, 4, 5], {"values": COUNTS[3:, :, :4]}, "unequal grids: lon has 5 and 4"),
        ([3, 4, 5], {"time": {"calendar": "360_day"}}, "calendars"),
        ([3, 4, 5], {"units": "K"}, "differ in their units"),
    ],
)
def test_files_that_do_not_continue_one_another(times, changes, text):
    write_netcdf("a.nc", COUNTS[:3])
    write_netcdf("b.nc", **{"values": COUNTS[3:], "times": times, **changes})
    with pytest.raises(dl.StoreError, match=rf"b\.nc.*{text}"):
        dl.open("*.nc")


def test_no_file_and_a_changed_file():
    with pytest.raises(dl.StoreError, match="no file matches"):
        dl.open("*.nc")
    for day in range(3):
        write_netcdf(f"{day}.nc", COUNTS[day : day + 1], [day])
    opened = dl.open("*.nc")
    dl.store(opened, "out.zarr")
    assert not dl.store(dl.open(["2.nc", "0.nc", "1.nc"]), "out.zarr", resume=True).blocks_computed
    write_netcdf("1.nc", COUNTS[:1], [1])
    with pytest.raises(dl.StoreError, match=r"1\.nc is not as it was"):
        opened.compute()
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.open("*.nc"), "out.zarr", resume=True)


@pytest.mark.parametrize("has_time_axis", [True, False])
def test_a_file_for_each_step_reaches_a_trend_map_in_two_commands(has_time_axis):
    cube = xr.load_dataset(OSTIA, decode_coords="all").surface_temperature[:24, :, :100]
    cube.time.encoding.pop("bounds"), cube.forecast_reference_time.encoding.pop("bounds")
    os.mkdir("days")
    for step in range(len(cube)):
        one = cube[[step] if has_time_axis else step]
        one.to_netcdf(f"days/{step}.nc")
    design = np.column_stack([np.ones(len(cube)), np.arange(len(cube))])
    np.save("design.npy", design)
    pattern, flags = "days/*.nc/surface_temperature", ["--core-axes", "time"]
    assert main(["rechunk", pattern, "series.zarr", *flags, "--block-size", "30kB"]) == 0
    flags += ["--missing", "omit", "--on-error", "nan"]
    assert main(["run", "regress", "design.npy", "series.zarr", "-o", "fit.zarr", *flags]) == 0
    assert not [file for file in psutil.Process().open_files() if "days" in file.path]

    coef = xr.open_zarr("fit.zarr").coef
    expected = np.tensordot(np.linalg.pinv(design)[1], cube, 1)
    assert_allclose(coef[..., 1], expected, atol=1e-10)
    assert_array_equal(xr.open_zarr("series.zarr").time, cube.time)
    assert_array_equal(coef.longitude, cube.longitude)
    assert coef[coef.grid_mapping].grid_mapping_name == "latitude_longitude"
    assert dl.info("days/*.nc")["arrays"]["surface_temperature"]["shape"] == list(cube.shape)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("epoch", "hours"),
    [
        ("2000-01-02 12", 36),
        ("2000-01-02T12Z", 36),
        ("2000-01-02_12:00:00", 36),
        ("2000-1-2  6:30 UTC", 30.5),
        ("2000-01-02 12:00:00.0 -6:00", 42),
        ("2000-01-02 12:00:00+0530", 30.5),
        ("2000-01-02 12:00:00 0:00", 36),
        ("20000102T1230", 36.5),
        ("2000-02", 31 * 24),
    ],
)
def test_every_spelling_of_an_epoch(epoch, hours, calendar):
    for name, since in {"a.nc": "2000-01-01", "b.nc": epoch}.items():
        write_netcdf(name, COUNTS[:2], time={"units": f"hours since {since}", "calendar": calendar})
    time = dl.open("?.nc", labelled=True).time
    elapsed = (time - time[0]).values.astype("m8[s]") / np.timedelta64(1, "h")
    assert_array_equal(elapsed, [0, 1, hours, hours + 1])


def test_an_epoch_that_is_not_understood():
    write_netcdf("a.nc", COUNTS[:2])
    write_netcdf("b.nc", COUNTS[:2], time={"units": "days since 2000-02-01 6 pm"})
    with pytest.raises(dl.StoreError, match="6 pm' is not understood"):
        dl.open("?.nc")


def forecasts(levels, steps):
    start = np.datetime64("2000-01-01", "ns")
    for day, level in enumerate(levels):
        coordinates = {
            "time": start + np.array([24 * day, 24 * day + 6], "m8[h]"),
            "start": start + np.timedelta64(day, "D"),
            "level": ((), level, {"units": "hPa"}),
        }
        array = xr.DataArray(COUNTS[day : day + 2], coordinates, ("time", "y", "x"))[steps]
        xr.Dataset({"v": array}).to_netcdf(f"{day}.nc")


@pytest.mark.parametrize("steps", [0, slice(None)])
def test_files_at_two_levels_are_no_series(steps):
    forecasts([500, 850], steps)
    with pytest.raises(dl.StoreError, match="differ in level as well as time"):
        dl.open("?.nc")
    forecasts([500, 500], steps)
    files = [xr.load_dataset(f"{day}.nc").v for day in range(2)]
    expected = xr.concat(files, "time", coords="different", compat="equals")
    xr.testing.assert_equal(dl.open("?.nc", labelled=True), expected)


def test_info_with_a_variable_that_has_no_time(capsys):
    for day in range(2):
        with netCDF4.Dataset(write_netcdf(f"{day}.nc", COUNTS[:1], [day]), "a") as file:
            file.createVariable("land", "i1", ("lat", "lon"))[:] = 1
            file.createVariable("snow", "i1", ("time", "lat")).units = "cm"[day:]
    arrays = dl.info("*.nc")["arrays"]
    shapes = [arrays[name]["shape"] for name in ("v", "land", "snow")]
    assert shapes == [[2, 3, 5], [2, 3, 5], [1, 3]]
    assert arrays["land"]["dims"] == ["file", "lat", "lon"]
    assert main(["info", "*.nc"]) == 0
    assert "differ in their units: cm and m" in capsys.readouterr().out
