"""Stores of formats 1 and 2 keep opening, verifying and resuming."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.promises import format_2_jobs, old_jobs
from tests.promises.old_jobs import SMALL_BLOCKS, restore_input_times

# The folder of each format is the first part of a name.
JOBS = {f"format_1/{name}": job for name, job in old_jobs.JOBS.items()}
JOBS |= {f"format_2/{name}": job for name, job in format_2_jobs.JOBS.items()}

each_job = pytest.mark.parametrize("name", JOBS)
each_state = pytest.mark.parametrize("state", ["finished", "unfinished"])


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_stores(name, tmp_path, monkeypatch):
    folder, job = name.split("/")

    def other_stores(parent, names):
        return [n for n in names if n.endswith("finished.zarr") and not n.startswith(f"{job}.")]

    shutil.copytree(Path(__file__).parent / folder, tmp_path / folder, ignore=other_stores)
    monkeypatch.chdir(tmp_path / folder)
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
    store = f"../{name}.finished.zarr"
    if name != "format_2/beside":  # The release noted none of its failures.
        assert_finished_and_right(store, name)
    before = contents(store)
    assert JOBS[name].run(store, resume=True).blocks_computed == 0
    assert_finished_and_right(store, name)
    chunks = {path: data for path, data in before.items() if "c" in path.parts}
    assert chunks
    assert chunks.items() <= contents(store).items()
    assert dl.info(store)["job"]["format"] == 3


@each_job
@each_state
def test_info_and_verify_describe_the_store(name, state):
    store = f"../{name}.{state}.zarr"
    found, verified = dl.info(store), dl.verify(store)
    shapes = {array: tuple(entry["shape"]) for array, entry in found["arrays"].items()}
    assert shapes == {array: np.shape(values) for array, values in JOBS[name].expected.items()}
    assert (found["job"]["format"], found["job"]["state"]) == (int(name[len("format_")]), state)
    assert (verified.state, verified.damaged) == (state, {})
    assert verified.chunks_checked > 0


@each_job
def test_an_unfinished_store_resumes_with_the_blocks_that_it_lacks(name):
    store = f"../{name}.unfinished.zarr"
    job = dl.info(store)["job"]
    assert 0 < job["blocks_done"] < job["blocks_total"]
    report = JOBS[name].run(store, resume=True)
    assert report.blocks_computed == job["blocks_total"] - job["blocks_done"]
    assert {status.name: n for status, n in report.failures.items()} == JOBS[name].failures
    assert_finished_and_right(store, name)
    assert JOBS[name].run(store, resume=True).blocks_computed == 0


@pytest.mark.parametrize("name", ["format_1/in_memory"])
def test_an_unfinished_store_opens_only_on_request(name):
    with pytest.raises(dl.StoreError, match="unfinished"):
        dl.open("in_memory.unfinished.zarr", "result")
    status = dl.open("in_memory.unfinished.zarr", "status", allow_incomplete=True)
    assert_array_equal(status, [0, 2, 255, 255, 255])


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("format_1/opened", "c/1/0/0"),
        ("format_1/dask_step", "w/c/0/0"),
        ("format_2/noted", "c/0/0/0"),
    ],
)
def test_a_damaged_chunk_is_found_and_computed_again(name, key):
    store = f"../{name}.finished.zarr"
    chunk = Path(store, key)
    chunk.write_bytes(chunk.read_bytes()[:-1])
    assert list(dl.verify(store, repair=True).damaged) == [key]
    assert JOBS[name].run(store, resume=True).blocks_computed == 1
    assert_finished_and_right(store, name)


@pytest.mark.parametrize(
    "name", ["format_1/opened", "format_1/operands", "format_1/dask_step", "format_2/vectorized"]
)
def test_a_changed_input_is_still_refused(name):
    store = f"../{name}.unfinished.zarr"
    zarr.open_array("a.zarr")[:] = old_jobs.A + 1
    before = contents(store)
    with pytest.raises(dl.StoreError, match=r"a\.zarr"):
        JOBS[name].run(store, resume=True)
    assert contents(store) == before


@pytest.mark.parametrize("name", ["format_1/opened", "format_2/dask_step"])
def test_an_update_equals_a_fresh_run(name):
    store = f"../{name}.finished.zarr"
    zarr.open_array("a.zarr")[4] = 7 * np.eye(2)
    report = JOBS[name].run(store, update=True)
    assert report.blocks_computed  # Also those that today's kernels round otherwise.
    JOBS[name].run("fresh.zarr")
    assert_allclose(dl.open(store), dl.open("fresh.zarr"), rtol=1e-14)


@pytest.mark.parametrize("name", ["format_2/labelled"])
def test_a_store_resumes_with_the_labels_that_it_has(name):
    JOBS[name].run("labelled.unfinished.zarr", resume=True)
    JOBS[name].run("fresh.zarr")
    dims = [
        dl.info(store)["arrays"]["inverse"]["dims"]
        for store in ("labelled.unfinished.zarr", "fresh.zarr")
    ]
    assert dims == [["site", "i", "j"], ["site", "j", "i"]]


FIXES = {
    "signature_names_a_dimension": "a name in its signature means that dimension",
    "single_precision": "computes single precision in double",
    "narrow_trace": "trace now widens",
    "packed": "packed DataArrays",
    "valid_range": "valid ranges",
    "singular_covariance": "a b that is singular",
}


@each_state
@pytest.mark.parametrize("name", [f"format_2/{job}" for job in FIXES])
def test_values_that_a_fix_changes_are_never_mixed(name, state):
    store, job = f"../{name}.{state}.zarr", name.split("/")[1]
    run, before = format_2_jobs.WRONG_JOBS[job].run, contents(store)
    assert not dl.verify(store).damaged
    with pytest.raises(dl.StoreError, match=FIXES[job]):
        run(store, resume=True)
    assert contents(store) == before
