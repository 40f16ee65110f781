"""Dimension names, coordinates and attributes survive."""

import json
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import distlin as dl
from distlin._jobs import RefusedError, with_source_labels
from tests.storage.stores import spd


def tensors(**coordinates):
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=4),
        "site": ["a", "bb", "çç"],
        "height": (("time", "site"), np.arange(12.0).reshape(4, 3), {"units": "m"}),
        "run": 0,
        "i": [0, 1, 2],
        **coordinates,
    }
    return xr.Dataset({"a": (("time", "site", "i", "j"), spd(4, 3))}, coordinates)


def save(dataset, path, zarr_format=3):
    dataset.assign_coords(site=dataset.site.astype(object)).to_zarr(
        path, zarr_format=zarr_format, consolidated=False
    )


def stored(path):
    dataset = xr.open_zarr(path).load()
    for holder in (dataset, *dataset.variables.values()):
        holder.attrs.pop("distlin")
    return dataset


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset_comes_back_identical(lazy):
    dataset = tensors(other=("k", [1.5, np.nan])).assign(count=("time", np.arange(4)))
    dataset.attrs["title"], dataset.a.attrs["units"] = "tensors", "Pa"
    dl.store(dataset.chunk(time=3) if lazy else dataset, "out.zarr")
    xr.testing.assert_identical(stored("out.zarr"), dataset)
    assert not dl.verify("out.zarr").damaged


def test_a_data_array_and_a_named_tuple_of_them():
    a = tensors().a
    dl.store(a, "named.zarr")
    xr.testing.assert_identical(stored("named.zarr").a, a)
    dl.store(a.rename(None), "unnamed.zarr")
    xr.testing.assert_equal(stored("unnamed.zarr").result, a)
    dl.store(namedtuple("Result", "x y z")(a, a.sum("j"), None), "tuple.zarr")
    xr.testing.assert_identical(stored("tuple.zarr"), xr.Dataset({"x": a, "y": a.sum("j")}))


def test_data_arrays_with_unequal_coordinates_are_refused():
    with pytest.raises(ValueError, match="align"):
        dl.store({"x": tensors().a, "y": tensors(i=[3, 4, 5]).a}, "out.zarr")
    assert not Path("out.zarr").exists()


def test_attributes_become_strict_json():
    attributes = {"nan": np.nan, "range": np.float32([0, np.inf]), "_FillValue": -9.0}
    dl.store(xr.DataArray([1.0, -9.0], dims="x", name="v", attrs=attributes), "out.zarr")
    json.loads(Path("out.zarr/zarr.json").read_text(), parse_constant=pytest.fail)
    assert stored("out.zarr").v.attrs == {"nan": "nan", "range": [0.0, "inf"]}
    np.testing.assert_array_equal(stored("out.zarr").v, [1.0, np.nan])


def test_other_coordinates_are_another_job():
    dl.store(tensors(), "out.zarr")
    with pytest.raises(RefusedError, match="coordinate i differs"):
        dl.store(tensors(i=[3, 4, 5]), "out.zarr", resume=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_labels_come_from_opened_stores(zarr_format):
    save(tensors().transpose("i", "j", ...), "a.zarr", zarr_format)
    dl.store(with_source_labels(dl.eigh(dl.open("a.zarr", core_axes=(0, 1)))), "out.zarr")
    result = stored("out.zarr")
    assert result.eigenvectors.dims == ("time", "site", "i", "mode")
    xr.testing.assert_identical(result.coords.to_dataset(), tensors().coords.to_dataset())


@pytest.mark.slow
def test_labels_do_not_need_xarray():
    save(tensors(), "a.zarr")
    script = (
        "import sys; sys.modules['xarray'] = None\n"
        "import distlin as dl; from distlin._jobs import with_source_labels\n"
        "dl.store(with_source_labels({'t': dl.matrix_diag_part(dl.open('a.zarr'))}), 'out.zarr')"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
    xr.testing.assert_identical(stored("out.zarr").height, tensors().height)


@pytest.mark.parametrize(
    ("other", "text"),
    [
        (tensors(site=["x", "y", "z"]), "coordinate site"),
        (tensors().rename(time="site", site="time"), "same place"),
    ],
)
def test_inputs_that_disagree_are_refused(other, text):
    save(tensors(), "a.zarr")
    other.drop_vars("time").assign_coords(site=other.site.astype(str).astype(object)).to_zarr(
        "b.zarr", consolidated=False
    )
    with pytest.raises(RefusedError, match=text):
        with_source_labels({"x": dl.solve(dl.open("a.zarr"), dl.open("b.zarr"))})


def test_rechunk_keeps_labels():
    dataset = tensors().assign_attrs(title="tensors")
    dataset.a.attrs["units"] = "Pa"
    save(dataset.chunk(time=1), "a.zarr", zarr_format=2)
    dl.rechunk("a.zarr", "out.zarr", 0)
    xr.testing.assert_identical(stored("out.zarr"), dataset)


def test_a_resume_takes_the_same_times_in_other_units():
    def job(units, shift=0):
        dataset = tensors(time=pd.date_range("2020-01-01", periods=4) + pd.Timedelta(days=shift))
        dataset.time.encoding["units"] = units
        return dl.store(dataset, "out.zarr", resume=True)

    job("days since 2020-01-01")
    assert job("hours since 2019-01-01").blocks_computed == 0
    assert (xr.open_zarr("out.zarr").time == tensors().time).all()
    with pytest.raises(RefusedError, match="the coordinate time differs"):
        job("days since 2020-01-02", shift=1)
