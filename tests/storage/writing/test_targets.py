"""No existing target and no input is ever harmed."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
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
from distlin._jobs import RefusedError
from tests.storage.stores import files, record, spd, write


def assert_refused(results, target, text, **options):
    before = files(".")
    with pytest.raises(RefusedError, match=text):
        dl.store(results, target, **options)
    assert files(".") == before


def test_an_existing_store_is_refused(a):
    assert_refused(a, "a.zarr", "resume.*overwrite")
    assert_refused(a, "a.zarr", "no job record", resume=True)


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
@pytest.mark.parametrize("target", ["papers", "papers/thesis.tex"])
def test_what_is_no_store_is_never_touched(target, options):
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("years of work")
    assert_refused(np.eye(2), target, "not a Zarr store", **options)


def test_an_empty_folder_is_free():
    Path("out").mkdir()
    dl.store(np.eye(2), "out")
    assert_array_equal(dl.open("out"), np.eye(2))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_overwrite_replaces_the_node_and_nothing_else(zarr_format, a):
    group = zarr.create_group("out.zarr", zarr_format=zarr_format)
    group.create_group("sub").create_array("old", data=a, chunks=(10, 3, 3))
    Path("out.zarr/notes.txt").write_text("mine")
    Path("out.zarr/sub/2024").write_text("mine too")
    Path("out.zarr/link").symlink_to(Path("a.zarr").resolve())
    dl.store({"link": np.ones(3)}, "out.zarr", overwrite=True)
    expected = [
        "link/c/0",
        "link/ledger/table",
        "link/zarr.json",
        "notes.txt",
        "sub/2024",
        "zarr.json",
    ]
    assert sorted(files("out.zarr")) == expected
    assert_array_equal(dl.open("a.zarr"), a)


def test_overwrite_leaves_no_old_chunk_to_be_read_as_new(a):
    dl.store(dl.open("a.zarr"), "out.zarr")
    with pytest.raises(dl.MatrixError):
        dl.store(dl.cholesky(-dl.open("a.zarr")), "out.zarr", overwrite=True)
    assert np.isnan(zarr.open_array("out.zarr")[:]).all()
    dl.store(np.ones(3), "out.zarr", overwrite=True)  # c/0 was a folder, and is now a file.
    assert sorted(files("out.zarr")) == ["c/0", "ledger/table", "zarr.json"]


def opened_by_xarray(**options):
    return xr.open_zarr("g.zarr", consolidated=False, **options)


READERS = {
    "open": lambda: dl.inv(dl.open("g.zarr")),
    "open, then own code": lambda: dl.open("g.zarr") + 1,
    "optimized": lambda: dask.optimize(dl.open("g.zarr") + 1)[0],
    "zarr": lambda: dl.inv(zarr.open_array("g.zarr/a")),
    "from_zarr": lambda: dl.inv(da.from_zarr("g.zarr/a")),
    "from_zarr inline": lambda: da.from_zarr("g.zarr", "a", inline_array=True) + 1,
    "xarray": lambda: dl.inv(opened_by_xarray().a.data),
    "xarray without dask": lambda: opened_by_xarray(chunks=None),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_target_that_overlaps_an_input_is_refused(reader):
    xr.Dataset({"a": (("n", "i", "j"), spd(4))}).to_zarr("g.zarr", consolidated=False)
    Path("link").symlink_to("g.zarr")
    for target in ("g.zarr", "g.zarr/a", "g.zarr/a/new", "link/a/", "link/a/../a", "."):
        assert_refused(READERS[reader](), target, "inside the input", overwrite=True)
    dl.store(READERS[reader](), "g.zarr2")


def test_files_that_are_inputs_are_protected_too(a):
    dl.store(a, "out.zarr")
    np.save("out.zarr/a.npy", a)
    shutil.make_archive("out.zarr/a", "zip", "a.zarr")
    for array in (dl.open("out.zarr/a.npy"), dl.open("out.zarr/a.zip")):
        assert_refused(array, "out.zarr", "inside the input", overwrite=True)


def test_of_jobs_that_start_together_exactly_one_writes():
    barrier = threading.Barrier(4)

    def job(value):
        barrier.wait()
        try:
            dl.store(da.full(20, value, chunks=2), "out.zarr")
        except RefusedError:
            return None
        return value

    with ThreadPoolExecutor(4) as pool:
        (winner,) = (value for value in pool.map(job, range(4)) if value is not None)
    assert_array_equal(dl.open("out.zarr"), np.full(20, winner))


def test_a_job_that_is_overwritten_stops_writing():
    def overwritten_meanwhile(block):
        dl.store(da.full(4, 2.0, chunks=2), "out.zarr", overwrite=True)
        return block

    first = da.ones(4, chunks=2).map_blocks(overwritten_meanwhile, meta=np.empty(0))
    with dask.config.set(scheduler="sync"), pytest.raises(dl.StoreError, match="another"):
        dl.store(first, "out.zarr")
    assert_array_equal(dl.open("out.zarr"), np.full(4, 2.0))


def test_a_write_that_has_passed_its_check_cannot_land_in_a_newer_store():
    with pytest.raises(dl.MatrixError):
        dl.store(dl.inv(da.zeros((2, 2))), "out.zarr")
    hold = WriteLease(Folder(str(Path("out.zarr").resolve())), record("out.zarr")["run"])

    def overwritten_after_the_check():
        hold.check()
        dl.store(np.eye(2), "out.zarr", overwrite=True)

    with pytest.raises(dl.StoreError, match="another"):
        hold.objects.put({"c/0/0": [b"stale"]}, overwritten_after_the_check)
    assert_array_equal(dl.open("out.zarr"), np.eye(2))


def test_a_store_is_finished_only_if_the_client_sees_every_chunk(a):
    def losing_a_chunk(graph, keys, **options):
        reports = dask.get(graph, keys, **options)
        Path("out.zarr/c/2/0/0").unlink()
        return reports

    with dask.config.set(scheduler=losing_a_chunk), pytest.raises(dl.StoreError, match="1 of 5"):
        dl.store(dl.open("a.zarr"), "out.zarr")
    assert record("out.zarr")["state"] == "unfinished"


@pytest.mark.parametrize("chunk", [0, 2])
def test_an_input_that_changes_during_the_run_is_noticed(chunk, a):
    def changing_the_input(graph, keys, **options):
        zarr.open_array("a.zarr")[10 * chunk] = 0
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=changing_the_input), pytest.raises(dl.StoreError, match="chang"):
        dl.store(dl.open("a.zarr"), "out.zarr")
    assert record("out.zarr")["state"] == "unfinished"


def test_an_input_replaced_since_it_was_opened_is_refused(a):
    opened = dl.open("a.zarr")
    write("a.zarr", a, (5, 3, 3))
    with pytest.raises(dl.StoreError, match="open it again"):
        dl.store(opened, "out.zarr")
    assert not Path("out.zarr").exists()
