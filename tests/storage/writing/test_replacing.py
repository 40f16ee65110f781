"""`overwrite=True` keeps the old store for as long as the job might read it."""

import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._io.places.folder import Folder
from distlin._io.target.lease import WriteLease
from tests.storage import crashing
from tests.storage.stores import files, record

OLD = np.arange(1.0, 7.0)


@pytest.fixture(autouse=True)
def _old_store():
    dl.store({"t": da.from_array(OLD, 3)}, "out.zarr")


def through(read):
    return da.arange(6, chunks=3).map_blocks(read, meta=OLD[:0])


def closure():
    array = zarr.open_array("out.zarr/t", mode="r")
    return through(lambda index: array[index])


def linked():
    shutil.copytree("out.zarr/t", "a.zarr", ignore=shutil.ignore_patterns("1"))
    Path("a.zarr/c/1").symlink_to(Path("out.zarr/t/c/1").resolve())
    return dl.open("a.zarr")


READERS = {
    "a lazy DataArray": lambda: dl.open(xr.open_zarr("out.zarr", chunks=None).t, chunks=3),
    "a closure": closure,
    "a function": lambda: through(lambda index: zarr.open_array("out.zarr/t", mode="r")[index]),
    "a link": linked,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_job_that_reads_its_target_unseen_gets_the_old_values(reader):
    dl.store({"u": 2 * READERS[reader]()}, "out.zarr", overwrite=True)
    assert_array_equal(xr.open_zarr("out.zarr").u, 2 * OLD)
    assert {key.split("/")[0] for key in files("out.zarr")} == {"u", "zarr.json"}
    assert not dl.verify("out.zarr").damaged


def test_an_error_leaves_the_old_store_and_a_resume_replaces_it():
    def first_block_only(graph, keys, **options):
        dask.get(graph, keys[:1], **options)
        raise MemoryError

    with dask.config.set(scheduler=first_block_only), pytest.raises(MemoryError):
        dl.store({"t": -closure()}, "out.zarr", overwrite=True)
    assert_array_equal(xr.open_zarr("out.zarr").t, OLD)
    assert_array_equal(dl.open("out.zarr"), OLD)
    assert dl.store({"t": -closure()}, "out.zarr", resume=True).blocks_computed == 1
    assert_array_equal(dl.open("out.zarr"), -OLD)


def test_a_kill_before_each_change_loses_neither_store():
    for _ in crashing.each_state(crashing.negate, overwrite=True):
        if record("out.zarr")["state"] == "replacing":
            with pytest.raises(dl.StoreError):
                dl.open("out.zarr", "t")
            dl.verify("out.zarr", repair=True)
        else:
            assert_array_equal(dl.open("out.zarr", "t"), OLD)
            has_begun = Path("out.zarr/__replacement__/store/zarr.json").exists()
            crashing.negate("out.zarr", resume=has_begun, overwrite=not has_begun)
        assert_array_equal(dl.open("out.zarr", "t"), -OLD)


def test_a_deletion_that_has_passed_its_check_cannot_land_in_a_newer_store():
    with pytest.raises(dl.MatrixError):
        dl.store(dl.inv(da.from_array(np.zeros((2, 2)))), "out.zarr", overwrite=True)
    lease = WriteLease(Folder(str(Path("out.zarr").resolve())), record("out.zarr")["run"])

    def suspended_after_the_check():
        lease.check()
        dl.store(np.eye(2), "out.zarr", overwrite=True)

    with pytest.raises(dl.StoreError, match="another"):
        lease.objects.delete(["c/0/0"], suspended_after_the_check)
    assert_array_equal(dl.open("out.zarr"), np.eye(2))
