"""`dl.failures` says which matrices failed."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import distlin as dl
from distlin import Status
from tests.storage.stores import spd, write

SINGULAR = [(0, 7), (1, 2), (2, 1), (5, 0), (5, 11)]
NON_FINITE = [(1, 11), (3, 5)]
ALL = sorted(SINGULAR + NON_FINITE)


@pytest.fixture
def stored():
    """Blocks of 2 by 4, so their order is not that of the matrices."""
    values = spd(6, 12)
    values[tuple(np.transpose(SINGULAR))], values[tuple(np.transpose(NON_FINITE))] = 0, np.nan
    write("a.zarr", values, (2, 4, 3, 3))
    dl.store(dl.inv(dl.open("a.zarr"), return_status=True), "out.zarr")
    assert dl.info("out.zarr")["arrays"]["status"]["chunks"] == [2, 4]


def listed(*arguments, **keywords):
    return list(map(tuple, dl.failures(*arguments, **keywords).index.tolist()))


def test_every_failure_in_order_with_its_cause(stored):
    index, status = dl.failures("out.zarr")
    assert_array_equal(index, ALL)
    expected = [Status.SINGULAR if at in SINGULAR else Status.NON_FINITE_INPUT for at in ALL]
    assert_array_equal(status, np.uint8(expected), strict=True)
    assert listed("out.zarr/status") == listed("out.zarr", "status", limit=None) == ALL


@pytest.mark.parametrize("limit", range(7))
def test_a_limit_gives_the_first_and_warns(stored, limit):
    with pytest.warns(UserWarning, match=f"more than {limit} failed"):
        assert listed("out.zarr", limit=limit) == ALL[:limit]
    assert listed("out.zarr", limit=7) == ALL


def test_only_the_notes_of_the_failures_asked_for_are_read(stored):
    notes = Path("out.zarr/result/ledger").glob("failed.*")
    for path in (*Path("out.zarr/status/c").glob("*/*"), *notes):
        if "s1x" not in path.name:
            path.write_bytes(b"damaged")
    for status in (Status.NON_FINITE_INPUT, "non_finite_input", [1, Status.OVERFLOW]):
        assert listed("out.zarr", status=status) == NON_FINITE
    assert dl.failures("out.zarr", status=Status.OVERFLOW).index.shape == (0, 2)
    with pytest.raises(dl.StoreError, match="damaged"):
        dl.failures("out.zarr")


def test_an_unfinished_store_has_those_of_its_finished_blocks(stored):
    Path("out.zarr/result/c/0/0/0/0").write_bytes(b"")
    dl.verify("out.zarr", repair=True)
    assert listed("out.zarr") == [at for at in ALL if at != (1, 2)]


def test_copies_that_lack_the_ledger_are_read_whole(stored, web):
    xr.open_zarr("out.zarr").drop_encoding().to_zarr("copy.zarr", consolidated=False)
    shutil.make_archive("out", "zip", "out.zarr")
    assert listed("copy.zarr") == listed("out.zip") == listed(f"{web.url}/out.zarr") == ALL
    shutil.rmtree("out.zarr/result/ledger")
    assert listed("out.zarr") == ALL


def test_name_picks_among_several(stored):
    a = dl.open("a.zarr")
    statuses = {
        "inv_status": dl.inv(a, return_status=True).status,
        "det_status": dl.det(a, return_status=True).status,
    }
    dl.store(statuses, "two.zarr")
    assert (listed("two.zarr", "inv_status"), listed("two.zarr", "det_status")) == (ALL, NON_FINITE)
    assert listed("two.zarr") == ALL
    assert sorted(listed("two.zarr", "inv") + listed("two.zarr", "det")) == ALL
    with pytest.raises(dl.StoreError, match=r"no status 'status'.*; it holds det_status, inv_st"):
        dl.failures("two.zarr", "status")


def test_no_status_needs_to_be_stored(stored):
    dl.store(dl.inv(dl.open("a.zarr"), on_error="nan"), "bare.zarr")
    assert listed("bare.zarr") == ALL


@pytest.mark.parametrize(("batch", "expected"), [((), (1, 0)), ((0, 3), (0, 2))])
def test_one_matrix_and_none(batch, expected):
    with dask.config.set(scheduler="sync"):
        dl.store(dl.inv(np.zeros((*batch, 2, 2)), return_status=True), "out.zarr")
    assert dl.failures("out.zarr").index.shape == expected


def test_refusals(stored):
    np.save("a.npy", np.ones(3))
    for store in ("a.zarr", "a.npy"):
        with pytest.raises(dl.StoreError, match=r"holds no status.*return_status=True"):
            dl.failures(store)
    for status in (Status.OK, Status.NOT_COMPUTED, "bad", 2.5):
        with pytest.raises(ValueError, match="needs to be among NON_FINITE_INPUT, SINGULAR"):
            dl.failures("out.zarr", status=status)
    with pytest.raises(ValueError, match="limit is -1"):
        dl.failures("out.zarr", limit=-1)
