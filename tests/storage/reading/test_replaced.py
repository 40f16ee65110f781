"""An opened array notices that its store was replaced, and only that."""

import os
import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import MemoryStore

import distlin as dl
from tests.storage.stores import write

VALUES = np.arange(1.0, 41.0).reshape(20, 2)
REPLACEMENTS = {
    "dtype": {"data": VALUES.astype("i8")},
    "chunks": {"chunks": (5, 2)},
    "shape": {"data": VALUES[:10]},
    "packing": {"attributes": {"scale_factor": 2}},
    "values": {"data": -VALUES},
    "values and attributes": {"data": -VALUES, "attributes": {"title": "newer"}},
}


def write_a(data=VALUES, **options):
    write("a.zarr", data, **{"compressors": None, **options})


def assert_noticed(opened, text="open it again"):
    for handle in (opened[:3], pickle.loads(pickle.dumps(opened))):
        with pytest.raises(dl.StoreError, match=text):
            handle.compute()
    with pytest.raises(dl.StoreError, match=text):
        dl.store(opened, "out.zarr")
    assert not Path("out.zarr").exists()


@pytest.fixture(params=["folder", "web"])
def source(request):
    return "a.zarr" if request.param == "folder" else f"{request.getfixturevalue('web').url}/a.zarr"


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("change", REPLACEMENTS)
def test_a_replaced_array(change, zarr_format, source):
    write_a(zarr_format=zarr_format)
    opened = dl.open(source)
    assert_array_equal(opened, VALUES)
    write_a(zarr_format=zarr_format, **REPLACEMENTS[change])
    assert_noticed(opened)


def test_an_array_whose_first_chunk_was_never_written(source):
    write_a(VALUES * (VALUES > 20))
    opened = dl.open(source)
    write_a(-VALUES * (VALUES > 20))
    assert_noticed(opened)


def test_a_replacement_with_the_same_times_and_sizes():
    write_a(zarr_format=2, fill_value=None)
    before = {path: path.stat().st_mtime_ns for path in Path("a.zarr").iterdir()}
    opened = dl.open("a.zarr")
    write_a(VALUES.astype("i8"), zarr_format=2, fill_value=None)
    for path, time in before.items():
        os.utime(path, ns=(time, time))
    assert_noticed(opened)


@pytest.mark.parametrize("results", [VALUES, {"a": VALUES}], ids=["array", "group"])
def test_a_store_that_another_job_overwrote(results, source):
    dl.store(results, "a.zarr")
    opened = dl.open(source)
    dl.store({"a": -VALUES} if isinstance(results, dict) else -VALUES, "a.zarr", overwrite=True)
    assert_noticed(opened)


def test_an_edit_of_attributes_or_an_append_is_no_replacement(source):
    write_a(attributes={"note": float("nan")})
    opened = pickle.loads(pickle.dumps(dl.open(source)))
    assert_array_equal(opened, VALUES)
    array = zarr.open_array("a.zarr")
    array.attrs["title"] = "added later"
    array.append(-VALUES)
    assert_array_equal(opened, VALUES)


def test_a_job_may_go_on_while_its_store_is_open():
    values = np.stack([np.eye(2)] * 3 + [np.zeros((2, 2))])
    lazy = da.from_array(values, chunks=(1, 2, 2))
    with pytest.raises(dl.MatrixError):
        dl.store(dl.inv(lazy), "out.zarr")
    opened = dl.open("out.zarr", allow_incomplete=True)
    dl.store(dl.inv(lazy, on_error="nan"), "out.zarr", resume=True)
    assert_array_equal(opened[:3], values[:3])


def test_a_replaced_zip_file():
    write_a()
    opened = dl.open(shutil.make_archive("a", "zip", "a.zarr"))
    assert_array_equal(opened, VALUES)
    write_a(-VALUES)
    shutil.make_archive("a", "zip", "a.zarr")
    assert_noticed(opened)


def test_a_replaced_array_in_memory():
    store = MemoryStore()
    opened = dl.open(zarr.create_array(store, data=VALUES))
    zarr.create_array(store, data=VALUES.astype("i8"), overwrite=True)
    assert_noticed(opened)


@pytest.mark.parametrize("new", [VALUES.astype("i8"), -VALUES, VALUES[:1], VALUES.T])
def test_a_replaced_npy_file(new):
    np.save("a.npy", VALUES)
    os.utime("a.npy", (1e9, 1e9))
    opened = dl.open("a.npy")
    np.save("a.npy", new)
    assert_noticed(opened)
    Path("a.npy").unlink()
    assert_noticed(opened, "is gone|no such file")
