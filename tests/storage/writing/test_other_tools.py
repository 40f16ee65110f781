"""A result serves in xarray's hands, and beside what other tools wrote."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import netCDF4  # noqa: F401  Its first import warns, which would fail a test.
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from tests.storage.stores import files, record

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


def test_a_result_converts_to_netcdf_with_its_record(a):
    dl.store(dl.eigh(dl.open("a.zarr"), return_status=True), "out.zarr")
    xr.open_zarr("out.zarr").to_netcdf("out.nc")
    with xr.open_dataset("out.nc") as converted:
        assert_array_equal(converted.eigenvalues, dl.eigh(a).eigenvalues)
        operations = json.loads(converted.attrs["distlin"])["operations"]
    assert operations == dl.info("out.zarr")["job"]["operations"]
    assert operations[0]["inputs"] == [["inputs[0]"]]


BLANKS = {"f8": np.nan, "c16": complex(np.nan, np.nan), "i4": -1, "bool": False, "u1": 255}


@pytest.mark.parametrize("dtype", BLANKS)
@pytest.mark.parametrize("consolidated", [True, False])
def test_chunks_that_a_copy_omits_are_no_damage(dtype, consolidated):
    values = np.array([BLANKS[dtype]] * 3 + [1] * 3, dtype)
    dl.store({"status": da.from_array(values, chunks=3)}, "out.zarr")
    xr.open_zarr("out.zarr").to_zarr("copy.zarr", consolidated=consolidated)
    assert not dl.verify("copy.zarr").damaged
    assert dl.info("copy.zarr")["job"] is None
    assert_array_equal(dl.open("copy.zarr", "status"), values)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize("edited", ["out.zarr", "out.zarr/v"])
def test_an_edit_of_attributes_does_not_make_a_copy(dtype, edited):
    dl.store({"v": da.ones(6, dtype=dtype, chunks=3)}, "out.zarr")
    zarr.open(edited).attrs["checked"] = True
    Path("out.zarr/v/c/0").unlink()
    assert dl.verify("out.zarr").damaged == {"v/c/0": "it is missing"}
    with pytest.raises(dl.StoreError, match="missing"):
        dl.open("out.zarr", "v").compute()


def write_group(**options):
    xr.Dataset({"old": ("batch_0", np.arange(6, dtype="i2"))}).to_zarr("g.zarr", **options)


def test_a_new_or_replaced_member_shows_in_consolidated_metadata():
    write_group()
    dl.store(da.ones(6, chunks=2), "g.zarr/new")
    dl.store(da.full(6, 0.5, chunks=2), "g.zarr/old", overwrite=True)
    dataset = xr.open_zarr("g.zarr", consolidated=True)
    assert_array_equal(dataset.to_dataarray().sortby("variable"), [[1] * 6, [0.5] * 6])
    assert json.loads(dataset.new.attrs["distlin"])["state"] == "finished"


def test_every_group_above_is_updated_even_if_the_job_stops():
    write_group()
    zarr.open_group("g.zarr").create_group("sub")
    zarr.consolidate_metadata("g.zarr")
    with pytest.raises(dl.MatrixError):
        dl.store({"x": dl.inv(da.zeros((4, 2, 2)))}, "g.zarr/sub/job")
    assert zarr.open_consolidated("g.zarr")["sub/job/x"].shape == (4, 2, 2)
    assert json.loads(Path("g.zarr/sub/zarr.json").read_text()).get("consolidated_metadata") is None


def test_jobs_that_fill_one_group_at_once_all_show():
    write_group()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: dl.store(np.full(6, n), f"g.zarr/v{n}"), range(8)))
    group = zarr.open_consolidated("g.zarr")
    assert all(
        json.loads(group[f"v{n}"].attrs["distlin"]) == record(f"g.zarr/v{n}") for n in range(8)
    )


def test_a_group_without_consolidated_metadata_is_left_alone():
    write_group(consolidated=False)
    before = files("g.zarr")
    dl.store(np.ones(6), "g.zarr/new")
    assert files("g.zarr").items() >= before.items()


def test_a_group_of_format_2_stops_listing_a_replaced_member():
    write_group(zarr_format=2)
    dl.store(np.ones(6), "g.zarr/old", overwrite=True)
    assert "old" not in xr.open_zarr("g.zarr", consolidated=True)


@pytest.mark.parametrize("names", [("S", "s"), ("\u00e9", "e\u0301"), ("x", "Zarr.json")])
def test_names_that_the_file_system_takes_for_one_are_refused(names, monkeypatch):
    results = {name: np.full(2, n) for n, name in enumerate(names)}
    with monkeypatch.context() as patch:
        patch.setattr(
            os.path, "exists", lambda path: os.path.lexists(str(path).replace("PARTIAL", "partial"))
        )
        with pytest.raises(dl.StoreError, match="differ only in case"):
            dl.store(results, "out.zarr")
    assert not list(Path().iterdir())
    Path("case").touch()
    if not Path("CASE").exists():
        dl.store(results, "out.zarr")
        assert [dl.open("out.zarr", name).compute()[0] for name in names] == [0, 1]


def test_the_ledger_is_passed_over_and_replaced(a):
    dl.store(dl.open("a.zarr"), "out.zarr")
    dl.store(dl.open("out.zarr"), "next.zarr")
    Path("out.zarr/ledger/block.9-1-1-1-0").touch()
    assert not dl.verify("out.zarr").damaged
    assert not dl.store(dl.open("a.zarr"), "out.zarr", resume=True).blocks_computed
    assert not dl.store(dl.open("out.zarr"), "next.zarr", resume=True).blocks_computed
    dl.store(np.ones(2), "out.zarr", overwrite=True)
    assert sorted(files("out.zarr")) == ["c/0", "ledger/table", "zarr.json"]
