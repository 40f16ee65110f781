"""Inputs are known by the values that were read, and never by sizes and times."""

import os
import shutil
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._io.opened import OpenedArray
from distlin._jobs import RefusedError
from tests.storage.stores import write


@pytest.fixture
def a(a):
    write("a.zarr", a, compressors=None)  # So an edit keeps the sizes.
    return a


@contextmanager
def keeping_times(path):
    before = os.stat(path)
    yield
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_only_an_update_passes(source, expected):
    with pytest.raises(RefusedError, match=r"differs.*use update"):
        dl.store(dl.open(source), "out.zarr", resume=True)
    assert dl.store(dl.open(source), "out.zarr", update=True).blocks_computed == 1
    assert_array_equal(dl.open("out.zarr"), expected)


@pytest.mark.parametrize("place", ["folder", "web", "web, with too many chunks to ask for"])
def test_a_chunk_that_keeps_its_size_and_time(place, a, web, monkeypatch):
    if "too many" in place:
        monkeypatch.setattr("distlin._io.fingerprint._MOST_UNLISTED_CHUNKS", 2)
    source = "a.zarr" if place == "folder" else f"{web.url}/a.zarr"
    dl.store(dl.open(source), "out.zarr")
    with keeping_times("a.zarr/c/2/0/0"):
        a[25] = zarr.open_array("a.zarr")[25] = 1
    assert_only_an_update_passes(source, a)


def test_a_file_that_is_edited_through_a_memory_map():
    values = np.ones((45, 10, 10))
    np.save("a.npy", values)
    mapped = np.load("a.npy", mmap_mode="r+")
    mapped[25] = 1  # Only the first write to a page changes the file's times.
    dl.store(dl.open("a.npy", chunks=(10, 10, 10)), "out.zarr")
    values[25] = mapped[25] = 2
    assert_only_an_update_passes("a.npy", values)


def test_an_input_that_changes_in_mid_run_and_is_restored(a):
    shutil.copytree("a.zarr", "backup.zarr")

    def changing_and_stopping(graph, keys, **options):
        zarr.open_array("a.zarr")[25] = 1
        dask.get(graph, keys, **options)
        raise KeyboardInterrupt

    with dask.config.set(scheduler=changing_and_stopping), pytest.raises(KeyboardInterrupt):
        dl.store(dl.open("a.zarr"), "out.zarr")
    shutil.copytree("backup.zarr", "a.zarr", dirs_exist_ok=True)
    assert_only_an_update_passes("a.zarr", a)


def test_a_copy_without_its_times_is_read_once_and_nothing_is_computed(a, kernel_runs, monkeypatch):
    dl.store(dl.inv(dl.open("a.zarr")), "out.zarr")
    shutil.copytree("a.zarr", "b.zarr", copy_function=shutil.copy)
    before, reads, read = kernel_runs(), [], OpenedArray.read
    monkeypatch.setattr(OpenedArray, "read", lambda *given: reads.append(1) or read(*given))
    for _ in range(2):
        assert dl.store(dl.inv(dl.open("b.zarr")), "out.zarr", resume=True).blocks_computed == 0
        assert (len(reads), kernel_runs()) == (5, before)


def test_a_reader_of_a_member_never_gets_old_and_new_values(a):
    dl.store({"x": dl.open("a.zarr")}, "out.zarr")
    reader = dl.open("out.zarr", "x")
    assert_array_equal(reader[:20], a[:20])
    zarr.open_array("a.zarr")[10:] = 1
    dl.store({"x": dl.open("a.zarr")}, "out.zarr", update=True)
    with pytest.raises(dl.StoreError, match="open it again"):
        reader[20:].compute()
