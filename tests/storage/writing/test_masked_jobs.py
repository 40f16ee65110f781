"""Jobs with `where`: empty blocks read nothing, and skipped matrices are no failures."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.storage.stores import files, write

MASK = np.isin(np.arange(45), [1, 2, 3, 41])


@pytest.fixture(autouse=True)
def _stores(a):
    a[[2, 5]] = 0  # Only the first of them is selected.
    write("a.zarr", a)
    write("mask.zarr", 3 * MASK.astype("i2"))
    for block in (1, 2, 3):
        Path(f"a.zarr/c/{block}/0/0").write_bytes(b"damaged")


MASKS = {
    "in memory": lambda: MASK,
    "opened": lambda: dl.open("mask.zarr"),
    "compared": lambda: dl.open("mask.zarr") > 0,
}
JOBS = {
    "one call": lambda x, mask: dl.inv(x, where=mask, on_error="nan"),
    "a step after": lambda x, mask: dl.inv(x, where=mask, on_error="nan") + 0,
    "a step before": lambda x, mask: dl.inv(x + 0, where=mask, on_error="nan"),
    "a chain": lambda x, mask: dl.pinv(
        dl.pinv(dl.inv(x, where=mask, on_error="nan"), where=mask, on_error="nan"),
        where=mask,
        on_error="nan",
    ),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("job", JOBS)
def test_a_block_with_nothing_selected_is_not_read(job, mask, a):
    report = dl.store(JOBS[job](dl.open("a.zarr"), MASKS[mask]()), "out.zarr")
    expected = np.full_like(a, np.nan)
    expected[[1, 3, 41]] = np.linalg.inv(a[[1, 3, 41]])
    assert_allclose(dl.open("out.zarr"), expected, atol=1e-13)
    assert report.failures == {Status.SINGULAR: 1}


def test_nor_is_it_read_for_a_step_that_takes_no_mask(a):
    x = dl.open("a.zarr")
    dl.store(dl.det(dl.matmul(x, x), where=dl.open("mask.zarr")), "out.zarr")
    assert_allclose(dl.open("out.zarr"), np.where(MASK, np.linalg.det(a) ** 2, np.nan))


def test_skipped_matrices_are_stored_as_such_and_reported_nowhere():
    def job():
        return dl.inv(dl.open("a.zarr"), where=dl.open("mask.zarr") > 0, return_status=True)

    assert dl.store(job(), "out.zarr").failures == {Status.SINGULAR: 1}
    expected = np.where(MASK, 0, Status.SKIPPED)
    expected[2] = Status.SINGULAR
    assert_array_equal(dl.open("out.zarr", "status"), expected)
    assert dl.info("out.zarr")["job"]["failures"] == {"SINGULAR": 1}
    assert dl.failures("out.zarr").index.tolist() == [[2]]
    assert not dl.verify("out.zarr").damaged

    zarr.open_array("mask.zarr")[2] = 0
    report = dl.store(job(), "out.zarr", update=True)
    assert (report.blocks_computed, report.failures) == (1, {})
    dl.store(job(), "fresh.zarr")
    assert files("out.zarr") == files("fresh.zarr")
    with pytest.raises(dl.StoreError, match=r"no longer has the input \S*mask.zarr"):
        dl.store(dl.inv(dl.open("a.zarr"), return_status=True), "out.zarr", resume=True)


def _store_with_a_mask(target):
    """Dask computes the matrices, so the mask is looked at before the run."""
    x = dl.open("a.zarr").map_blocks(np.copy)
    dl.store(dl.inv(x, where=dl.open("mask.zarr") > 0, on_error="nan"), target)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_forked_child():
    _store_with_a_mask("parent.zarr")
    dl.open("mask.zarr").compute()  # Dask's own pool now has threads, which a child lacks.
    child = multiprocessing.get_context("fork").Process(
        target=_store_with_a_mask, args=["out.zarr"]
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert_array_equal(dl.open("out.zarr"), dl.open("parent.zarr"))
