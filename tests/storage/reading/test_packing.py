"""Packed and missing values come out as xarray decodes them."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import distlin as dl
from tests.storage.stores import write

VALUES = np.array([[0.0, 1.0, np.nan], [100.0, 120.0, 2.0]])
ENCODINGS = [
    {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -32768},
    {"dtype": "int16", "scale_factor": 0.5, "add_offset": -1.0, "_FillValue": 0},
    {"dtype": "int32", "scale_factor": 0.25, "missing_value": -1},
    {"dtype": "int8", "scale_factor": 0.5, "_Unsigned": "true", "_FillValue": -1},
    {"dtype": "uint8", "add_offset": 50.0, "_Unsigned": "false", "_FillValue": 100},
    {"dtype": "int16", "_FillValue": -9},
    {"dtype": "int64", "_FillValue": -9},
    {"dtype": "float32", "_FillValue": 1e20},
    {"dtype": "float32", "scale_factor": 2.0},
    {"dtype": "float32", "scale_factor": 0.3, "add_offset": 0.1, "_FillValue": -9.0},
    {"dtype": "float64"},
]


def decoded_by_xarray(path):
    return xr.open_zarr(path, consolidated=False).v.values


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_as_xarray_decodes(encoding, zarr_format):
    variable = xr.Variable(("t", "x"), VALUES, encoding=encoding)
    xr.Dataset({"v": variable}).to_zarr("a.zarr", zarr_format=zarr_format, consolidated=False)
    expected = decoded_by_xarray("a.zarr")
    assert np.isnan(expected[0, 2])
    assert_array_equal(dl.open("a.zarr").compute(), expected, strict=True)
    assert dl.open("a.zarr", decode=False).dtype == encoding["dtype"]

    dl.rechunk("a.zarr", "copy.zarr", 0)
    assert_array_equal(dl.open("copy.zarr").compute(), expected, strict=True)
    assert_array_equal(decoded_by_xarray("copy.zarr"), expected, strict=True)


@pytest.mark.parametrize(
    ("fill_value", "attributes"), [(0, {"_ARRAY_DIMENSIONS": ["i", "j"]}), (0, {}), (1, {})]
)
def test_a_fill_value_of_format_2_is_not_always_a_gap(fill_value, attributes):
    write("a.zarr", np.eye(3), zarr_format=2, fill_value=fill_value, attributes=attributes)
    assert_array_equal(dl.open("a.zarr"), np.eye(3))


def test_several_missing_values():
    write("a.zarr", np.arange(4, dtype="i2"), attributes={"missing_value": [1, 3]})
    assert_array_equal(dl.open("a.zarr").compute(), np.float32([0, np.nan, 2, np.nan]), strict=True)


def test_packing_that_is_no_number_is_refused():
    write("a.zarr", np.eye(3), attributes={"scale_factor": "much"})
    with pytest.raises(dl.StoreError, match="packing attributes"):
        dl.open("a.zarr")
    assert_array_equal(dl.open("a.zarr", decode=False), np.eye(3))
