"""Stores of format 2 keep opening, verifying and resuming."""

import shutil
from pathlib import Path

import dask
import pytest
from numpy.testing import assert_allclose

import distlin as dl
from tests.promises.format_2_jobs import JOBS
from tests.promises.old_jobs import SMALL_BLOCKS, restore_input_times


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_stores(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    restore_input_times()
    with dask.config.set(SMALL_BLOCKS):
        yield


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_store_opens_and_verifies(name):
    store = f"{name}.finished.zarr"
    assert not dl.verify(store).damaged
    for array, expected in JOBS[name].expected.items():
        assert_allclose(dl.open(store, array or None), expected, rtol=1e-14)
