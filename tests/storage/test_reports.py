"""`report.failures` counts each failed matrix, whether or not the job stores a status."""

from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import distlin as dl
from distlin import Status
from tests.storage.stores import files, spd, write

FOUND = {Status.NON_FINITE_INPUT: 1, Status.SINGULAR: 3}


@pytest.fixture(autouse=True)
def _bad_matrices(a):
    a[[1, 2, 44]], a[31] = 0, np.nan
    write("a.zarr", a)


def inverse(step=lambda x: x):
    return dl.inv(step(dl.open("a.zarr")), on_error="nan")


def unknown_sizes():
    kept = dl.inv(dl.open("a.zarr")[da.ones(45, dtype=bool, chunks=10)], on_error="nan")
    return kept.sum(axis=0)


JOBS = {
    "one array": inverse,
    "a group": lambda: {"x": inverse(), "copy": dl.open("a.zarr")},
    "a status that is dropped": lambda: dl.inv(dl.open("a.zarr"), return_status=True).result,
    "a chain": lambda: dl.det(inverse(), on_error="nan"),
    "a step before": lambda: inverse(lambda x: x * 2),
    "a step after": lambda: inverse() * 2,
    "a step between": lambda: dl.det(inverse() * 2, on_error="nan"),
    "two uses": lambda: {"x": (x := inverse()), "y": x[::-1]},
    "a reduction": lambda: inverse().sum(axis=0),
    "two batch axes": lambda: inverse(lambda x: x.reshape(9, 5, 3, 3)) + 1,
    "unknown sizes": unknown_sizes,
    "vectorized": lambda: dl.vectorize(lambda m: 2 * dl.inv(m), signature="(n,n)->(n,n)")(
        dl.open("a.zarr"), on_error="nan"
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_without_a_stored_status_the_operations_are_counted_over_all_runs(job):
    assert dl.store(JOBS[job](), "out.zarr").failures == FOUND
    assert not dl.verify("out.zarr").damaged
    min(path for path in Path("out.zarr").rglob("c/**/0") if path.is_file()).unlink()
    for computed in (1, 0):
        with dask.config.set({"distlin.block-size": 200}):  # Dask's tasks now cover other regions.
            report = dl.store(JOBS[job](), "out.zarr", resume=True)
        assert (report.blocks_computed, report.failures) == (computed, FOUND)
    assert dl.info("out.zarr")["job"]["failures"] == {"NON_FINITE_INPUT": 1, "SINGULAR": 3}
    assert not dl.store(np.ones(3), "out.zarr", overwrite=True).failures
    assert sorted(files("out.zarr")) == ["c/0", "zarr.json"]


def test_a_matrix_counts_once_for_each_cause():
    lazy = dl.open("a.zarr")
    results = {"x": inverse(), "l": dl.cholesky(lazy, on_error="nan") + 0, "y": inverse() + 0}
    assert dl.store(results, "out.zarr").failures == {**FOUND, Status.NOT_POSITIVE_DEFINITE: 3}


def test_only_what_a_slice_needs_is_computed_and_counted():
    assert dl.store(inverse()[:10], "out.zarr").failures == {Status.SINGULAR: 2}


def test_a_shared_matrix_counts_once():
    factor = dl.cholesky(da.from_array(-spd()), on_error="nan")
    report = dl.store(dl.matmul(factor, dl.open("a.zarr")), "out.zarr")
    assert report.failures == {Status.NOT_POSITIVE_DEFINITE: 1}


def test_a_run_that_finished_no_block_leaves_no_count():
    def crash(block):
        raise MemoryError

    with pytest.raises(MemoryError):
        dl.store(inverse(lambda x: x + 0).sum(axis=0).map_blocks(crash, meta=np.eye(0)), "out.zarr")
    mended = inverse(lambda x: da.nan_to_num(x) + np.eye(3)).sum(axis=0)
    assert not dl.store(mended, "out.zarr", resume=True).failures


def test_only_uint8_is_taken_for_a_status():
    flags = da.full(45, 2, dtype="i4", chunks=10)
    assert not dl.store({"qc_status": flags}, "own.zarr").failures
    assert dl.store({"qc_status": flags, "x": inverse()}, "both.zarr").failures == FOUND
    stored = {"qc_status": flags.astype("u1"), "x": inverse()}
    assert dl.store(stored, "status.zarr").failures == {Status.SINGULAR: 45}
