"""The workers list, flush and tidy a large store, and miss nothing that the client would see."""

import os
import shutil
from pathlib import Path

import dask
import pytest

import distlin as dl
from distlin._io.places.folder import Folder
from distlin._jobs.running import finishing, job
from tests.storage.stores import files, spd, write


@pytest.fixture(autouse=True)
def _many_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("_io.target.ledger", "_io.sources.zarr.array", "_jobs.running.finishing"):
        monkeypatch.setattr(f"distlin.{module}.OBJECTS_PER_TASK", 7)
    values = spd(300)
    values[17] = 0
    write("a.zarr", values)
    with dask.config.set({"distlin.block-size": 1000}):
        yield


def invert(target="out.zarr", **options):
    return dl.store(dl.inv(dl.open("a.zarr"), return_status=True), target, **options)


def after_the_blocks(monkeypatch, disturb):
    execute = job.execute
    monkeypatch.setattr(job, "execute", lambda *given: [execute(*given), disturb()][0])


def test_the_client_neither_lists_nor_deletes_for_each_block(client, monkeypatch):
    with dask.config.set(scheduler="threads"):
        expected = invert("on-threads.zarr")
    changes, replace = [], os.replace

    def watch():
        monkeypatch.setattr(Folder, "listing", None)
        monkeypatch.setattr(os, "replace", lambda *paths: changes.append(replace(*paths)))

    after_the_blocks(monkeypatch, watch)
    assert invert().failures == expected.failures == {dl.Status.SINGULAR: 1}
    assert len(changes) < 10
    assert files("out.zarr") == files("on-threads.zarr")


@pytest.mark.parametrize(
    ("disturb", "message"),
    [
        (lambda: os.remove("out.zarr/result/c/12/0/0"), "still lacks 1 of 30"),
        (lambda: shutil.copy("a.zarr/c/3/0/0", "a.zarr/c/12/0/0"), "changed while the job ran"),
    ],
)
def test_a_lost_chunk_and_a_changed_input(client, monkeypatch, disturb, message):
    after_the_blocks(monkeypatch, disturb)
    with pytest.raises(dl.StoreError, match=message):
        invert()
    assert dl.info("out.zarr")["job"]["state"] == "unfinished"


def test_the_client_finishes_alone_if_workers_do_not_see_its_mark(client, monkeypatch):
    attempts, call_on_workers = [], finishing.call_on_workers

    def without_the_mark(*given):
        (mark,) = Path("out.zarr").glob("*.partial")
        attempts.append(mark.unlink())
        return call_on_workers(*given)

    monkeypatch.setattr(finishing, "call_on_workers", without_the_mark)
    invert()
    assert len(attempts) == 1
    assert not list(Path("out.zarr").rglob("block.*"))
    assert invert(resume=True).blocks_computed == 0
