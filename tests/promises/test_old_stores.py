"""Stores of format 1 keep opening, verifying and resuming."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.promises.old_jobs import JOBS, SMALL_BLOCKS, restore_input_times

each_job = pytest.mark.parametrize("name", JOBS)
each_state = pytest.mark.parametrize("state", ["finished", "unfinished"])


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_stores(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    restore_input_times()
    with dask.config.set(SMALL_BLOCKS):
        yield


def contents(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


def assert_finished_and_right(store, name):
    job = dl.info(store)["job"]
    assert (job["state"], job["blocks_done"]) == ("finished", job["blocks_total"])
    assert job["failures"] == JOBS[name].failures
    assert not dl.verify(store).damaged
    for array, expected in JOBS[name].expected.items():
        assert_allclose(dl.open(store, array or None), expected, rtol=1e-14)
        assert_allclose(zarr.open_array(store, path=array, mode="r")[...], expected, rtol=1e-14)


@each_job
def test_a_finished_store_opens_and_has_nothing_left_to_compute(name):
    store = f"{name}.finished.zarr"
    assert_finished_and_right(store, name)
    before = contents(store)
    assert JOBS[name].run(store, resume=True).blocks_computed == 0
    assert contents(store) == before


@each_job
@each_state
def test_info_and_verify_describe_the_store(name, state):
    store = f"{name}.{state}.zarr"
    found, verified = dl.info(store), dl.verify(store)
    shapes = {array: tuple(entry["shape"]) for array, entry in found["arrays"].items()}
    assert shapes == {array: np.shape(values) for array, values in JOBS[name].expected.items()}
    assert (found["job"]["format"], found["job"]["state"]) == (1, state)
    assert (verified.state, verified.damaged) == (state, {})
    assert verified.chunks_checked > 0


@each_job
def test_an_unfinished_store_resumes_with_the_blocks_that_it_lacks(name):
    store = f"{name}.unfinished.zarr"
    job = dl.info(store)["job"]
    assert 0 < job["blocks_done"] < job["blocks_total"]
    report = JOBS[name].run(store, resume=True)
    assert report.blocks_computed == job["blocks_total"] - job["blocks_done"]
    assert {status.name: n for status, n in report.failures.items()} == JOBS[name].failures
    assert_finished_and_right(store, name)
    assert JOBS[name].run(store, resume=True).blocks_computed == 0


def test_an_unfinished_store_opens_only_on_request():
    with pytest.raises(dl.StoreError, match="unfinished"):
        dl.open("in_memory.unfinished.zarr", "result")
    status = dl.open("in_memory.unfinished.zarr", "status", allow_incomplete=True)
    assert_array_equal(status, [0, 2, 255, 255, 255])


@pytest.mark.parametrize(("name", "key"), [("opened", "c/1/0/0"), ("dask_step", "w/c/0/0")])
def test_a_damaged_chunk_is_found_and_computed_again(name, key):
    store = f"{name}.finished.zarr"
    chunk = Path(store, key)
    chunk.write_bytes(chunk.read_bytes()[:-1])
    assert list(dl.verify(store, repair=True).damaged) == [key]
    assert JOBS[name].run(store, resume=True).blocks_computed == 1
    assert_finished_and_right(store, name)


@pytest.mark.parametrize("name", ["opened", "operands", "dask_step"])
def test_a_changed_input_is_still_refused(name):
    store = f"{name}.unfinished.zarr"
    zarr.open_array("a.zarr")[4] = np.eye(2)
    before = contents(store)
    with pytest.raises(dl.StoreError, match=r"a\.zarr"):
        JOBS[name].run(store, resume=True)
    assert contents(store) == before


def test_an_update_is_refused_for_lack_of_digests():
    with pytest.raises(dl.StoreError, match=r"cannot update .* format 1"):
        JOBS["opened"].run("opened.finished.zarr", update=True)
