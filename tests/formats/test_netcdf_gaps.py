"""What is missing in a NetCDF file is NaN, as netCDF4 masks it."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.formats.files import assert_same, write_netcdf

F4, NAN = np.float32, np.nan
CODES = np.array([[[-32767, -127, -3, -1], [0, 7, 100, 101]]])


def masked_by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][...].astype("f8").filled(NAN)


def assert_reads_and_copies(path, expected):
    assert_allclose(dl.open(path, "v"), expected, rtol=1e-6)
    dl.rechunk(path, "copy.zarr", 0, name="v")
    assert_allclose(dl.open("copy.zarr"), expected, rtol=1e-6)
    assert_allclose(xr.open_zarr("copy.zarr").v, expected, rtol=1e-6)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("u1", {"valid_range": np.uint8([0, 100]), "scale_factor": 0.1, "_FillValue": 255}),
        ("u1", {"valid_range": np.int32([1, 100]), "scale_factor": F4(0.1)}),
        ("u2", {"scale_factor": 0.1}),
        ("i2", {"scale_factor": F4(0.01), "add_offset": F4(273.15)}),
        ("i2", {"valid_max": np.int16(100)}),
        ("i4", {"valid_min": np.int32(-1), "scale_factor": -2.0}),
        ("f4", {"valid_range": F4([-3, 7]), "valid_min": F4(0)}),
        ("f8", {"valid_min": 0.0, "valid_max": 100.0, "add_offset": 500.0}),
        ("i1", {"_Unsigned": "true", "missing_value": np.int8(-1)}),
        ("i1", {"_Unsigned": "True", "valid_range": np.int8([1, -3]), "_FillValue": -1}),
    ],
)
def test_as_netcdf4_masks(format, dtype, attributes):
    path = write_netcdf("a.nc", CODES.astype(dtype), format=format, **attributes)
    expected = masked_by_netcdf4(path)
    assert 0 < np.isnan(expected).sum() < expected.size
    assert_reads_and_copies(path, expected)


@pytest.mark.parametrize(
    ("valid_range", "expected"),
    [
        (F4([185.16, 331.16]), [NAN, 185.16, 280, 331.16, NAN]),
        (F4([150, 350]), [NAN, 185.16, 280, 331.16, NAN]),
        (F4([-30000, -10000]), [NAN, 185.16, 280, 331.16, NAN]),  # These are stored units.
        (np.int32([200, 100_000]), [NAN, NAN, 280, 331.16, 500]),
        ("150 to 350", [149.99, 185.16, 280, 331.16, 500]),
        (np.int16([0, -1]), [149.99, 185.16, 280, 331.16, 500]),
    ],
)
def test_a_range_in_other_units_hides_no_good_data(valid_range, expected):
    stored = np.int16([[[-32766, -29249, -19765, -14649, 2235]]])
    packing = {"scale_factor": F4(0.01), "add_offset": F4(477.65), "_FillValue": 32766}
    path = write_netcdf("a.nc", stored, valid_range=valid_range, **packing)
    assert_allclose(dl.open(path)[0, 0], expected, rtol=1e-6)


def test_a_range_through_labels_series_and_xarray_s_stores():
    stored, attributes = CODES.astype("u1"), {"scale_factor": 0.5, "_FillValue": 255}
    write_netcdf("a.nc", stored, [0], valid_range=np.uint8([0, 100]), **attributes)
    write_netcdf("b.nc", stored, [1], valid_max=np.uint8(7), **attributes)
    first = masked_by_netcdf4("a.nc")
    assert_array_equal(dl.open("?.nc"), np.vstack([first, masked_by_netcdf4("b.nc")]))
    assert not dl.open("a.nc", labelled=True).attrs
    assert_same(dl.open("a.nc", decode=False), stored)
    dataset = xr.load_dataset("a.nc")
    dataset["more"] = (dataset.v + 1000).assign_attrs(dataset.v.attrs)
    dataset.to_zarr("a.zarr", consolidated=False)
    assert_array_equal(dl.open("a.zarr", "v"), first)
    assert_array_equal(dl.open("a.zarr", "more"), dataset.more)


@pytest.mark.parametrize(("text", "masked"), [("N/A", 0), ("none", 0), ("", 0), ("-3", 1)])
def test_a_missing_value_of_text(text, masked):
    found = dl.open(write_netcdf("a.nc", CODES.astype("f4"), missing_value=text)).compute()
    assert np.isnan(found).sum() == masked
    assert_array_equal(np.nan_to_num(found, nan=-3), CODES)


def test_plain_integers_and_packed_bytes_keep_every_value():
    assert_same(dl.open(write_netcdf("a.nc", CODES.astype("u2"))), CODES.astype("u2"))
    path = write_netcdf("b.nc", CODES.astype("u1"), scale_factor=2.0)
    assert_array_equal(dl.open(path), 2.0 * CODES.astype("u1"))


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
@pytest.mark.parametrize(("dtype", "fill"), [("f4", None), ("i2", -9), ("i4", None), ("f8", False)])
def test_a_variable_that_ends_before_a_later_dimension(compression, dtype, fill):
    written = np.array([[1, 2], [11, 12], [21, 22]])
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("station", None), file.createDimension("time", None)
        file.createVariable("time", "f8", "time")[:] = range(4)
        file.createVariable("station", "i4", "station")[:] = range(4)
        dims, options = ("station", "time"), {"compression": compression, "fill_value": fill}
        file.createVariable("v", dtype, dims, chunksizes=(3, 2), **options)[:3, :2] = written
        file.createVariable("height", "f8", dims)[:3, :2] = written / 2
        file.createVariable("name", str, dims)[:3, :2] = written.astype(str)
        file["v"].coordinates = "height name"
    expected = np.pad(written.astype(float), [(0, 1), (0, 2)], constant_values=NAN)
    for chunks in (None, 1, 3):
        assert_array_equal(dl.open("a.nc", chunks=chunks), expected)
    found = dl.open("a.nc", labelled=True)
    assert_array_equal(found.height, expected / 2)
    assert found["name"].values[1].tolist() == ["11", "12", "", ""]


@pytest.mark.parametrize(("dtype", "fill"), [("i2", None), ("f4", False)])
def test_chunks_that_were_never_written(dtype, fill):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("v", dtype, "x", chunksizes=(2,), fill_value=fill)[2:] = 5
    assert_array_equal(dl.open("a.nc"), [NAN, NAN, 5, 5])


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_file_that_this_process_is_still_writing(format):
    with netCDF4.Dataset(write_netcdf("a.nc", CODES.astype("f4"), format=format), "a") as file:
        file["v"][0] = 5
        with pytest.raises(dl.StoreError, match=r"a\.nc is open for writing"):
            dl.open("a.nc")
    assert (dl.open("a.nc") == 5).all()
