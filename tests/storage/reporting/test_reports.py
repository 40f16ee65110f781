"""`report.failures` counts each failed matrix, whether or not the job stores a status."""

from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import distlin as dl
from distlin import Status
from distlin._cli import main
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
    assert sorted(files("out.zarr")) == ["c/0", "ledger/table", "zarr.json"]


def test_a_status_beside_an_operation_without_one_hides_nothing():
    w, v, status = dl.eigh(dl.open("a.zarr"), return_status=True)
    report = dl.store({"w": w, "v": v, "status": status, "x": inverse()}, "out.zarr")
    assert report.failures == FOUND
    assert report.failures_by_operation["inv"][Status.SINGULAR] == 3
    assert dl.failures("out.zarr").index.tolist() == [[1], [2], [31], [44]]


@pytest.mark.parametrize("between", [lambda x: x, np.transpose], ids=["fused", "run by Dask"])
def test_a_matrix_counts_once_by_its_first_failure_whose_operation_is_named(between, capsys):
    x, first = dl.inv(dl.open("a.zarr"), return_status=True)
    x = x.map_blocks(lambda block: between(between(block))) if between is np.transpose else x
    det, second = dl.det(x, return_status=True)
    report = dl.store({"det": det, "inv_status": first, "det_status": second}, "out.zarr")
    assert (report.failures, report.failures_by_operation) == (FOUND, {"inv": FOUND})
    counts = dl.info("out.zarr")["job"]["failures_by_operation"]
    assert counts == {"inv": {"NON_FINITE_INPUT": 1, "SINGULAR": 3}}
    assert dl.failures("out.zarr").operation.tolist() == ["inv"] * 4
    assert main(["info", "out.zarr"]) == 0
    assert "1 NON_FINITE_INPUT in inv, 3 SINGULAR in inv" in capsys.readouterr().out


@pytest.mark.parametrize("after", [lambda x: x, lambda x: x.sum(0)], ids=["fused", "run by Dask"])
def test_the_matrix_that_stopped_a_job_is_counted_until_it_is_mended(after, a, capsys):
    a[[1, 2, 31]] = np.eye(3)
    write("a.zarr", a)
    with pytest.raises(dl.MatrixError):
        dl.store(after(dl.inv(dl.open("a.zarr"))), "out.zarr")
    assert dl.info("out.zarr")["job"]["failures_by_operation"] == {"inv": {"SINGULAR": 1}}
    assert main(["failures", "out.zarr"]) == 0
    assert "(44,)" in capsys.readouterr().out
    zarr.open_array("a.zarr")[44] = np.eye(3)
    assert not dl.store(after(dl.inv(dl.open("a.zarr"))), "out.zarr", update=True).failures
    assert dl.info("out.zarr")["job"]["failures"] == {}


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
    found = dl.store(stored, "status.zarr").failures_by_operation
    assert found == {"inv": FOUND, "qc_status": {Status.SINGULAR: 41}}
