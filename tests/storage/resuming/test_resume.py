"""Resuming computes only what is missing, and only for the same job."""

import os
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import distlin as dl
from distlin._jobs import RefusedError, dry_run
from tests.storage.stores import files, write


@pytest.mark.parametrize("block_size", [1, 1000, "1 MiB"])
@pytest.mark.parametrize("own_code", [False, True])
def test_a_stop_at_a_bad_matrix_resumes_on_the_recorded_grid(block_size, own_code, a, kernel_runs):
    a[25] = -a[25]
    write("a.zarr", a)

    def job(**options):
        lazy = dl.open("a.zarr")
        factor = dl.cholesky(lazy.map_blocks(lambda x: x) if own_code else lazy, **options)
        return {"l": factor, "x": dl.solve_triangular(factor, np.ones((45, 3, 1)), **options)}

    dl.store(job(on_error="nan"), "clean.zarr")
    with dask.config.set(scheduler="sync"), pytest.raises(dl.MatrixError):
        dl.store(job(), "out.zarr")
    left = 5 - dl.info("out.zarr")["job"]["blocks_done"]
    before = kernel_runs()
    with dask.config.set({"distlin.block-size": block_size}):
        assert dry_run(job(on_error="nan"), "out.zarr", resume=True).blocks_done == 5 - left
        report = dl.store(job(on_error="nan"), "out.zarr", resume=True, compressors=None)
    assert (report.blocks_total, report.blocks_computed) == (5, left)
    assert 0 < left < 5
    runs = 5 if own_code else left  # Own code has the finished blocks compared.
    assert kernel_runs() - before == {"cholesky": runs, "solve_triangular": runs}
    resumed, clean = files("out.zarr"), files("clean.zarr")
    # The table also has the blocks of the steps that Dask runs.
    assert {key for key in clean if resumed[key] != clean[key]} <= {"l/ledger/table"}


def test_resume_starts_a_job_and_leaves_a_finished_one_alone(a):
    assert dl.store(dl.inv(dl.open("a.zarr")), "out.zarr", resume=True).blocks_computed == 5
    before = os.stat("out.zarr/zarr.json")
    assert dl.store(dl.inv(dl.open("a.zarr")), "out.zarr", resume=True).blocks_computed == 0
    assert os.stat("out.zarr/zarr.json").st_ino == before.st_ino


def test_failures_are_counted_over_the_whole_store(a):
    a[[1, 2, 30]], a[31] = 0, np.nan

    def job():
        lazy = dl.open("a.zarr")
        inverse, status = dl.inv(lazy, return_status=True)
        return {"inv": inverse, "status": status, "det_status": dl.det(lazy, return_status=True)[1]}

    write("a.zarr", a)
    expected = {dl.Status.SINGULAR: 3, dl.Status.NON_FINITE_INPUT: 1}
    assert dl.store(job(), "out.zarr").failures == expected
    Path("out.zarr/inv/c/3/0/0").unlink()
    for computed in (1, 0):
        report = dl.store(job(), "out.zarr", resume=True)
        assert (report.blocks_computed, report.failures) == (computed, expected)
    assert dl.info("out.zarr")["job"]["failures"] == {"SINGULAR": 3, "NON_FINITE_INPUT": 1}


def solved(first="a.zarr", second="b.zarr", shift=1.0, **options):
    return dl.solve(dl.open(first), dl.matmul(dl.open(second) + 0, shift * np.eye(3)), **options)


def edit():
    zarr.open_array("b.zarr")[20] = np.eye(3)
    return solved()


def set_attribute():
    zarr.open_array("a.zarr").attrs["scale_factor"] = 2.0
    return solved()


def lose_chunk():
    Path("a.zarr/c/1/0/0").unlink()
    return solved()


def other_engine():
    with dask.config.set({"distlin.engine": "lapack"}):
        return solved()


@pytest.mark.parametrize(
    ("changed", "text"),
    [
        (edit, r"input \S*b.zarr differs in its objects"),
        (lose_chunk, r"input \S*a.zarr differs in its objects"),
        (set_attribute, r"input \S*a.zarr differs in its metadata"),
        (other_engine, "distlin.engine was simd"),
        (lambda: solved("b.zarr", "a.zarr"), r"b.zarr differs from \S*a.zarr"),
        (lambda: solved(shift=2.0), r"<NumPy array> \(\w of \w+\) differs in its values"),
        (lambda: solved(adjoint=True), "option adjoint of solve was False, and is now True"),
        (lambda: dl.inv(solved()), "operations were matmul, solve, and are now matmul, solve, inv"),
        (lambda: solved()[:40], r"shape of result was \(45, 3, 3\)"),
        (lambda: solved().astype("f4"), "dtype of result"),
        (lambda: {"x": solved()}, "outputs were result, and are now x"),
        (lambda: {"result": solved()}, "of result was"),
    ],
)
def test_another_job_is_refused_by_name(changed, text, a):
    write("b.zarr", a + 1)
    dl.store(solved(), "out.zarr")
    before = files("out.zarr")
    with pytest.raises(RefusedError, match=text):
        dl.store(changed(), "out.zarr", resume=True)
    assert files("out.zarr") == before


def test_outputs_that_swap_names_are_refused(a):
    q, r = dl.qr(dl.open("a.zarr"))
    dl.store({"x": q + 0, "y": r + 0}, "out.zarr")
    with pytest.raises(RefusedError, match=r"x came from operations\[0\].Q"):
        dl.store({"x": r + 0, "y": q + 0}, "out.zarr", resume=True)


def test_a_changed_npy_file_is_refused_even_with_its_old_time(a):
    np.save("a.npy", a)
    dl.store(dl.open("a.npy"), "out.zarr")
    time = os.stat("a.npy").st_mtime_ns
    np.save("a.npy", a + 1)
    os.utime("a.npy", ns=(time, time))
    with pytest.raises(RefusedError, match=r"a\.npy differs"):
        dl.store(dl.open("a.npy"), "out.zarr", resume=True)


def test_inputs_and_target_may_move(a):
    dl.store(dl.inv(dl.open("a.zarr")), "out.zarr")
    Path("out.zarr/c/0/0/0").unlink()
    Path("a.zarr").rename("b.zarr")
    Path("out.zarr").rename("moved.zarr")
    assert dl.store(dl.inv(dl.open("b.zarr")), "moved.zarr", resume=True).blocks_computed == 1


def test_dask_keeps_a_block_that_two_arrays_need_in_one_task():
    calls = []

    def costly(block):
        calls.append(block.shape)
        return block

    shared = da.ones((6, 2, 2), chunks=2).map_blocks(costly, meta=np.empty((0, 0, 0)))
    results = {"x": shared + 1, "y": dl.trace(shared)}
    dl.store(results, "out.zarr")
    Path("out.zarr/y/c/1").unlink()
    dl.store(results, "out.zarr", resume="unchecked")
    assert len(calls) == 3 + 1
