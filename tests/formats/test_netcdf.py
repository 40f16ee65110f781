"""NetCDF files give what xarray gives."""

import os
import re
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from distlin._io.sources.netcdf import groups
from tests.formats.files import IRIS, OSTIA, assert_same, write_netcdf

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
COUNTS = np.arange(-40, 65, dtype="i2").reshape(7, 3, 5)
F4 = np.float32


@pytest.mark.parametrize("path", sorted(IRIS.glob("*.nc")), ids=lambda path: path.stem)
def test_every_sample_of_iris_with_its_labels(path):
    expected = xr.load_dataset(path, decode_coords="all")
    for label in expected.coords.values():  # Some of the space weather's were never written.
        if label.ndim == 2 and label.dtype.kind == "f":
            label.values[label.values > 9e36] = np.nan
    assert dl.info(path)["arrays"].keys() == expected.variables.keys()
    for name, array in expected.data_vars.items():
        if array.ndim and array.dtype.kind in "fi":
            found = dl.open(path, name, labelled=True)
            assert_same(found, array)
            assert found.attrs.pop("grid_mapping", None) == array.encoding.get("grid_mapping")
            array = array.drop_vars("rotated_pole", errors="ignore")  # It is a character.
            xr.testing.assert_equal(found.drop_vars("rotated_pole", errors="ignore"), array)
            np.testing.assert_equal(found.attrs, array.attrs)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"scale_factor": F4(0.01), "add_offset": F4(273.15), "_FillValue": -3}),
        ("i2", {"scale_factor": 0.01, "add_offset": 273.15, "missing_value": np.int16([1, 2])}),
        ("i2", {"scale_factor": F4(0.01), "add_offset": 273.15}),
        ("i2", {"scale_factor": F4(0.01)}),
        ("i2", {"add_offset": F4(0.01)}),
        ("i4", {"scale_factor": F4(0.01), "add_offset": F4(273.15)}),
        ("i4", {"_FillValue": 7}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.5}),
        ("f4", {"missing_value": F4(5), "scale_factor": F4(3)}),
        ("f8", {"_FillValue": np.nan}),
    ],
)
@pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")
def test_packing(format, dtype, attributes):
    path = write_netcdf("a.nc", COUNTS.astype(dtype), format=format, **attributes)
    expected = xr.load_dataset(path).v
    assert_same(dl.open(path, chunks=(2, 2, 3)), expected)
    assert_same(dl.open(path, decode=False), COUNTS.astype(dtype))
    dl.rechunk(path, "copy.zarr", "time")
    assert_allclose(dl.open("copy.zarr"), expected, rtol=2e-7)


@pytest.mark.parametrize("format", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize("records", [["i2"], ["i1", "f4", "i2"]])
def test_records_of_odd_sizes_and_floats_never_written(format, records):
    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        file.title = "odd"
        for dim, length in zip("tyx", (None, 3, 5), strict=True):
            file.createDimension(dim, length)
        for dtype in records:
            file.createVariable(dtype, dtype, tuple("tyx"))[:] = COUNTS
        file.createVariable("gaps", "f4", tuple("yx"))[1] = 2
        file.createVariable("scalar", "f8")[...] = 2.5
    for dtype in records:
        opened = dl.open("a.nc", dtype, core_axes="t", chunks=2)
        assert_same(opened, COUNTS.astype(dtype).transpose(1, 2, 0))
    assert_array_equal(dl.open("a.nc", "gaps")[:, 0], [np.nan, 2, np.nan])
    assert dl.open("a.nc", "scalar").compute() == 2.5


def test_groups_compression_and_a_variable_shorter_than_its_dimension():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("t", "i4", "t")[:] = np.arange(9) * 10
        group = file.createGroup("ocean/deep")
        group.createDimension("x", 15)
        options = {"zlib": True, "chunksizes": (2, 4), "endian": "big"}
        group.createVariable("v", ">f8", ("t", "x"), **options)[:7] = COUNTS.reshape(7, 15)
    expected = np.vstack([COUNTS.reshape(7, 15), np.full((2, 15), np.nan)])
    for name in (None, "ocean/deep/v", "/ocean/deep/v"):
        found = dl.open("a.nc", name, labelled=True, chunks=(3, 5))
        assert_same(found, expected)
        assert_array_equal(found.t, np.arange(9) * 10)
    for name in ("ocean", "absent", "ocean/absent/v"):
        with pytest.raises(dl.StoreError, match=r"a\.nc has no array .* holds ocean/deep/v, t"):
            dl.open("a.nc", name)


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_a_variable_that_shares_its_name_with_a_dimension(compression):
    with netCDF4.Dataset("a.nc", "w") as file:
        for dim, length in zip("tyx", COUNTS.shape, strict=True):
            file.createDimension(dim, length)
        file.createVariable("x", "i2", tuple("tyx"), compression=compression)[:] = COUNTS
    assert_same(dl.open("a.nc", "x", chunks=2), COUNTS)


@pytest.mark.parametrize("format", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize("kept", [0, 3, 70, -1])
def test_a_truncated_file(format, kept):
    path = write_netcdf("a.nc", COUNTS.astype("f4"), format=format)
    os.truncate(path, kept % os.path.getsize(path))
    with pytest.raises(dl.StoreError, match=r"a\.nc is truncated"):
        dl.open(path, "lat")


@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.nii", "a.nii.gz"])
def test_a_wrong_file_an_absent_one_and_an_absent_library(name, monkeypatch):
    with pytest.raises(dl.StoreError, match=f"no file .*{name}"):
        dl.open(name)
    Path(name).write_text("<html>Please log in</html>" * 50)
    with pytest.raises(dl.StoreError, match=f"{name} is truncated, damaged or not"):
        dl.open(name)
    for module in ("netCDF4", "h5py", "nibabel"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dl.StoreError, match=r'pip install "\.\[(netcdf|hdf5|nifti)\]"'):
        dl.open(name)


def test_a_resume_tells_variables_and_files_apart():
    path = write_netcdf("a.nc", COUNTS, format="NETCDF3_CLASSIC")
    opened = dl.open(path, "time")
    dl.store(opened, "out.zarr")
    assert dl.store(dl.open(path, "time"), "out.zarr", resume=True).blocks_computed == 0
    dl.store(dl.open(IRIS / "atlantic_profiles.nc", "theta"), "theta.zarr")
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.open(IRIS / "atlantic_profiles.nc", "salinity"), "theta.zarr", resume=True)
    write_netcdf(path, COUNTS, np.arange(7) + 1, format="NETCDF3_CLASSIC")
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.open(path, "time"), "out.zarr", resume=True)
    with pytest.raises(dl.StoreError, match="not as it was when opened"):
        opened.compute()


def test_threads_share_the_library_with_xarray():
    with xr.open_dataset(OSTIA) as dataset:
        difference = dataset.surface_temperature.chunk(time=1).data - dl.open(
            OSTIA, chunks={"time": 1}
        )
        assert np.nanmax(abs(difference.compute(num_workers=8))) == 0


def test_a_variable_of_netcdf4_keeps_its_mask_wherever_it_is_given():
    path = write_netcdf("a.nc", np.array([[[2, 0], [0, -999]]], "i2"), _FillValue=-999)
    trace = dl.vectorize(lambda a, shift=0: np.trace(a + shift), signature="(n,n)->()")
    captured = dl.vectorize(lambda a, other: np.sum(a + other), signature="(n,n)->()")
    with netCDF4.Dataset(path) as file:
        for given in (file["v"], [file["v"]], dl.open(file["v"])):
            status = dl.det(given, return_status=True).status
            assert np.asarray(status).item() == dl.Status.NON_FINITE_INPUT
            assert np.isnan(trace(given)).all()
        assert np.isnan(captured(np.eye(2), other=file["v"]))


@pytest.mark.parametrize(
    ("path", "text"), [("no.nc/v", "no file "), ("no*.nc/v", "no file matches")]
)
def test_an_absent_file_on_the_command_line(path, text, capsys):
    assert main(["run", "det", path, "-o", "out.zarr"]) == 2
    assert re.search(f"{text}.*nc$", capsys.readouterr().err)


def test_a_coordinate_packed_with_float32_aligns_with_xarray_s():
    with netCDF4.Dataset(write_netcdf("a.nc", COUNTS.astype("f4")), "a") as file:
        lon = file.createVariable("lon", "i2", "lon")
        lon[:] = [1, 3, 7, 1801, 3599]
        lon.setncatts({"scale_factor": F4(0.1), "valid_range": np.int16([-1800, 1800])})
    expected = xr.load_dataset("a.nc").v
    dl.rechunk("a.nc", "copy.zarr", "time")
    dl.store(dl.open("a.nc", labelled=True), "stored.zarr")
    for found in (dl.open("a.nc", labelled=True), *map(xr.open_zarr, ["copy.zarr", "stored.zarr"])):
        assert_same(found.lon, expected.lon)


@pytest.mark.parametrize("name", ["a.nc", "a.h5"])
def test_coordinates_in_other_groups(name):
    with netCDF4.Dataset(name, "w") as file:
        file.createDimension("x", 3), file.createDimension("y", 2)
        file.createVariable("x", "f8", "x")[:] = [10, 20, 30]
        nav, data = file.createGroup("nav"), file.createGroup("data")
        nav.createVariable("lat", "f8", "y")[:] = [50, 51]
        nav.createVariable("lon", "f8", "y")[:] = [3, 4]
        nav.createVariable("crs", "i4")[...] = 0
        data.createDimension("x", 3)
        data.createVariable("v", "f8", ("y", "x"))[:] = 1
        data["v"].setncatts(
            {"coordinates": "/nav/lat ../nav/lon /no/z", "grid_mapping": "/nav/crs"}
        )
    found = dl.open(name, None if name == "a.nc" else "data/v", labelled=True)
    labels = {name: label.values.tolist() for name, label in found.coords.items()}
    assert labels == {"lat": [50, 51], "lon": [3, 4], "crs": 0}
    assert found.grid_mapping == "crs"


def test_complex_numbers():
    values = (COUNTS + 1j * COUNTS[::-1]).ravel()
    with netCDF4.Dataset("a.nc", "w", auto_complex=True) as file:
        file.createDimension("x", values.size)
        file.createVariable("v", "c16", "x")[:] = values
    assert_same(dl.open("a.nc"), values)


def test_a_file_with_text_opens_while_xarray_has_it_open():
    xr.DataArray([1.0, 2.0], {"site": ["a", "bb"]}, name="v").to_netcdf("a.nc")
    with xr.open_dataarray("a.nc") as theirs:
        for _ in range(3):
            xr.testing.assert_equal(dl.open("a.nc", labelled=True), theirs)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")
def test_a_file_that_is_truncated_while_it_opens_is_refused(monkeypatch):
    xr.DataArray(np.zeros(9999), {"x": np.arange(9999.0)}, name="v").to_netcdf("a.nc")
    real = groups.labels_of
    monkeypatch.setattr(groups, "labels_of", lambda v: os.truncate("a.nc", 0) or real(v))
    with pytest.raises(dl.StoreError, match=r"a\.nc is (truncated|not as it was)"):
        dl.open("a.nc", labelled=True)
