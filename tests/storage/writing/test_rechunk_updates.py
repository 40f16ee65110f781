"""`rechunk` takes lazy arrays, and an update reads only what is new."""

import os
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from distlin._io.sources.netcdf.variable import NetcdfVariable
from distlin._io.sources.zarr.array import ZarrArray
from distlin._jobs import RefusedError
from tests.storage import crashing
from tests.storage.resuming.test_growing import CUBE, DAYS, save_day, without_ledger
from tests.storage.stores import files, spd, write


@pytest.fixture
def read(monkeypatch):
    """Gives the files, or the dates of a.zarr, whose values were read since the last call."""
    seen = set()

    def watch(kind):
        def watched(source, region, read=kind.read):
            if len(region) == 3 and kind is NetcdfVariable:
                seen.add(int(Path(source.files[0].path).stem.removeprefix("day-")))
            elif source.name.endswith("a.zarr"):
                seen.update(range(region[0].start, region[0].stop))
            return read(source, region)

        monkeypatch.setattr(kind, "read", watched)

    def since():
        found = sorted(seen)
        seen.clear()
        return found

    watch(NetcdfVariable)
    watch(ZarrArray)
    return since


def update(source="day-*.nc", target="out.zarr"):
    return dl.rechunk(source, target, 0, update=True)


def assert_as_fresh(source="day-*.nc"):
    dl.rechunk(source, "fresh.zarr", 0, overwrite=True)
    assert without_ledger("out.zarr") == without_ledger("fresh.zarr")
    assert update(source).blocks_computed == 0
    assert dl.rechunk(source, "out.zarr", 0, resume=True).blocks_computed == 0


@pytest.mark.parametrize("block_size", [200, 10**6])
def test_only_new_late_and_changed_files_are_read(block_size, read):
    with dask.config.set({"distlin.block-size": block_size}):
        for days in ([0, 1, 3], [4], [2, 5, 6], [1]):
            for day in days:
                save_day(day, CUBE[day] * (2 if days == [1] else 1))
            read()
            update()
            # With all of the cube in one block, a changed file is found by reading that block.
            assert read() == days or (days == [1] and block_size > 200)
            update()
            assert read() == []
            assert_as_fresh()
    expected = CUBE[:7] * np.where(np.arange(7) == 1, 2, 1)[:, None, None]
    assert_array_equal(xr.open_zarr("out.zarr").v, expected)
    assert_array_equal(xr.open_zarr("out.zarr").time, DAYS[:7])


def test_a_zarr_array_that_was_appended_to(read):
    write("a.zarr", CUBE[:5], (2, 6, 8))
    update("a.zarr")
    zarr.open_array("a.zarr").append(CUBE[5:])
    read()
    update("a.zarr")
    assert read() == [4, 5, 6, 7, 8]
    assert_array_equal(dl.open("out.zarr"), CUBE)
    assert_as_fresh("a.zarr")


def test_many_scattered_changes_and_a_batch_that_grows():
    values = np.random.default_rng(0).random((40, 4, 5))
    write("a.zarr", values, (1, 4, 5))
    update("a.zarr")
    zarr.open_array("a.zarr")[3:38:2] = values[3:38:2] = -values[3:38:2]
    update("a.zarr")
    assert_array_equal(dl.open("out.zarr"), values)
    zarr.open_array("a.zarr").append(values, 1)
    update("a.zarr")
    assert_array_equal(dl.open("out.zarr"), np.concatenate([values, values], 1))


def test_an_edit_that_keeps_the_size_and_the_time_is_found():
    for day in range(4):
        save_day(day)
    update()
    status = os.stat("day-1.nc")
    save_day(1, CUBE[8])
    os.utime("day-1.nc", ns=(status.st_atime_ns, status.st_mtime_ns))
    save_day(4)
    update()
    assert_array_equal(dl.open("out.zarr"), CUBE[[0, 8, 2, 3, 4]])


@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_a_file_that_is_edited_through_a_memory_map_is_read_again(suffix):
    save = np.save if suffix == "npy" else tifffile.imwrite
    for day in range(3):
        save(f"day-{day}.{suffix}", CUBE[day])
    mapped = np.load("day-1.npy", "r+") if suffix == "npy" else tifffile.memmap("day-1.tif")
    mapped[...] = 0
    update(f"day-*.{suffix}")
    mapped[...] = CUBE[8]
    save(f"day-3.{suffix}", CUBE[3])
    update(f"day-*.{suffix}")
    assert_array_equal(dl.open("out.zarr"), CUBE[[0, 8, 2, 3]])


def test_refusals():
    for day in range(4):
        save_day(day)
    update()
    before = files("out.zarr")
    save_day(4)
    with pytest.raises(RefusedError, match=r"was \(4, 6, 8\) and is now \(5, 6, 8\)"):
        dl.rechunk("day-*.nc", "out.zarr", 0, resume=True)
    with pytest.raises(RefusedError, match="option core_axes"):
        dl.rechunk("day-*.nc", "out.zarr", 1, update=True)
    shutil.copytree(".", "other")
    with pytest.raises(RefusedError, match=r"did not have the input \S*other"):
        update("other/day-*.nc")
    os.remove("day-1.nc")
    with pytest.raises(RefusedError, match=r"lost 1 of its dates .* 2020-01-02"):
        update()
    os.remove("day-4.nc")
    with pytest.raises(RefusedError, match=r"was \(4, 6, 8\) and is now \(3, 6, 8\)"):
        update()
    assert files("out.zarr") == before


def test_the_command(read):
    for day in range(4):
        save_day(day)
        if day:
            assert main(["rechunk", "day-*.nc", "out.zarr", "--core-axes", "time", "--update"]) == 0
            assert read()[0] == (day if day > 1 else 0)
    assert_array_equal(dl.open("out.zarr"), CUBE[:4])


def test_a_kill_before_each_change_to_the_disk(read):
    write("a.zarr", CUBE[:4], (1, 6, 8))
    crashing.rechunk("out.zarr")
    zarr.open_array("a.zarr").append(CUBE[4:5])
    crashing.rechunk("fresh.zarr")
    for _ in crashing.each_state(crashing.rechunk, update=True):
        if dl.info("out.zarr")["job"]["state"] == "finished":
            copy = dl.open("out.zarr")
            assert_array_equal(copy, CUBE[: len(copy)])
        read()
        update("a.zarr")
        assert read() in ([], [4])
        assert without_ledger("out.zarr") == without_ledger("fresh.zarr")


LAZY = {
    "arithmetic": lambda x: 2 * x[:, 1:] + 1,
    "a reduction": lambda x: x - x.mean(axis=0),
    "an argument for each date": lambda x: x + np.arange(len(x))[:, None, None],
    "a call": lambda x: dl.matmul(x, np.ones((8, 5))),
    "an opaque step": lambda x: x.map_blocks(lambda b: -b) if hasattr(x, "dask") else -x,
}


@pytest.mark.parametrize("step", LAZY)
def test_a_lazy_array(step, read):
    def job(**options):
        return dl.rechunk(LAZY[step](dl.open("a.zarr", chunks=(1, 6, 8))), "out.zarr", 0, **options)

    write("a.zarr", CUBE[:7], (1, 6, 8))
    job()
    assert zarr.open_array("out.zarr").chunks[0] == 7
    report = job(resume=True)
    assert report.blocks_computed == (report.blocks_total if "opaque" in step else 0)
    assert job(resume="unchecked").blocks_computed == 0
    assert_allclose(dl.open("out.zarr"), LAZY[step](CUBE[:7]), atol=1e-14)

    zarr.open_array("a.zarr").append(CUBE[7:])
    if "opaque" in step:
        with pytest.raises(RefusedError, match="cannot describe"):
            job(update=True)
        return
    read()
    job(update=True)
    assert step != "arithmetic" or read() == [7, 8]
    assert_allclose(dl.open("out.zarr"), LAZY[step](CUBE), atol=1e-14)
    assert job(resume=True).blocks_computed == 0
    shutil.copytree("a.zarr", "moved.zarr")
    shutil.rmtree("a.zarr")
    os.rename("moved.zarr", "a.zarr")
    job(resume=True)
    assert_allclose(dl.open("out.zarr"), LAZY[step](CUBE), atol=1e-14)


def test_a_lazy_data_array_keeps_its_labels_and_another_one_is_refused():
    for day in range(9):
        save_day(day)
    cube = dl.open("day-*.nc", labelled=True, chunks={"time": 1})
    dl.rechunk(cube.where(cube > 0), "out.zarr", "time")
    xr.testing.assert_equal(xr.open_zarr("out.zarr").v, cube.where(cube > 0))
    assert xr.open_zarr("out.zarr").v.chunks[0] == (9,)
    for option in ("resume", "update"):
        with pytest.raises(RefusedError, match="a constant in it"):
            dl.rechunk(cube.where(cube > 1), "out.zarr", "time", **{option: True})
    with pytest.raises(TypeError, match="one array"):
        dl.rechunk(cube.to_dataset(), "other.zarr", "time")
    with pytest.raises(TypeError, match="names no axes"):
        dl.rechunk(da.ones((2, 2)), "other.zarr", "time")


def test_the_failures_behind_a_lazy_array_are_counted():
    values = spd(20, 8)
    values[13, 2] = 0
    write("a.zarr", values, (1, 8, 3, 3))
    for _ in range(2):
        inverses = dl.inv(dl.open("a.zarr"), on_error="nan")
        report = dl.rechunk(inverses, "out.zarr", 0, resume=True)
        assert report.failures_by_operation == {"inv": {dl.Status.SINGULAR: 1}}
        assert dl.failures("out.zarr").index.tolist() == [[13, 2]]
