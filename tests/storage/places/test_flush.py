"""A finished store is on the disk, and a resume mends what a power cut has torn."""

import os
from pathlib import Path

import dask
import pytest

import distlin as dl
from distlin._io.target.output import StoredOutput
from tests.storage.stores import files, write


@pytest.fixture(autouse=True)
def _a_failure(a):
    a[7] = 0
    write("a.zarr", a)


def job(**options):
    return dl.store(dl.inv(dl.open("a.zarr"), return_status=True), "out.zarr", **options)


@pytest.fixture
def flushed(monkeypatch):
    """The numbers of the files and folders that were flushed before the store was finished."""
    numbers, fsync = set(), os.fsync

    def noting(descriptor):
        root = Path("out.zarr/zarr.json")
        if not root.exists() or "unfinished" in root.read_text():
            numbers.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    return numbers


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_every_file_and_folder_is_flushed_before_the_store_is_finished(
    scheduler, flushed, monkeypatch
):
    # These make two ranges that flush their own blocks, and leave a single block to the client.
    monkeypatch.setattr("distlin._jobs.running.execute._MOST_FIXED_RANGES", 3)
    with dask.config.set(scheduler=scheduler):
        job()
    assert [path for path in Path("out.zarr").rglob("*") if path.stat().st_ino not in flushed] == []


def test_scratch_data_is_not_flushed_until_a_resume_does_it(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", calls.append)
    with dask.config.set({"distlin.flush": False}):
        job()
    assert len(calls) < 10 <= len([key for key in files("out.zarr") if "/c/" in key])
    calls.clear()
    assert job(resume=True).blocks_computed == 0
    assert len(calls) > 10
    with dask.config.set({"distlin.flush": "never"}), pytest.raises(ValueError, match="true or"):
        job(overwrite=True)


@pytest.mark.parametrize("torn", ["result/c/2/0/0", "result/ledger/failed.*"])
def test_a_resume_reads_what_is_not_known_to_be_flushed(torn):
    job()
    clean = files("out.zarr")
    with dask.config.set({"distlin.flush": False}):
        job(overwrite=True)
    (path,) = Path("out.zarr").glob(torn)
    path.write_bytes(bytes(path.stat().st_size))
    assert job(resume=True).blocks_computed == 1
    assert files("out.zarr") == clean


def test_a_resume_checks_only_the_size_of_flushed_chunks(monkeypatch):
    job()
    clean, regions, read = files("out.zarr"), [], StoredOutput.read

    def noting(output, target, region):
        regions.append(region)
        return read(output, target, region)

    monkeypatch.setattr(StoredOutput, "read", noting)
    os.truncate("out.zarr/result/c/2/0/0", 100)
    assert job(resume=True).blocks_computed == 1
    assert regions == [(slice(20, 30),)]
    assert files("out.zarr") == clean
