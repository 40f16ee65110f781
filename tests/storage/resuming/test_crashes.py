"""After any crash, resuming gives the store of an undisturbed run, to the bit."""

import itertools
import random
import shutil
import signal
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from tests.storage import crashing
from tests.storage.stores import files, spd, write


def blocks_done():
    return dl.info("out.zarr")["job"]["blocks_done"] if Path("out.zarr/zarr.json").exists() else 0


def assert_resumes(job, block_size=1000):
    done = blocks_done()
    if not done:  # Nothing is recorded yet that would fix the grid.
        block_size = 1000
    with dask.config.set({"distlin.block-size": block_size, "scheduler": "sync"}):
        report = job("out.zarr", resume=True)
    assert report.blocks_computed == report.blocks_total - done
    assert files("out.zarr") == files("clean.zarr")
    shutil.rmtree("out.zarr")


def test_a_kill_before_each_change_to_the_disk():
    write("a.zarr", spd(15))
    assert crashing.two_outputs("clean.zarr").failures
    for change in itertools.count():
        if crashing.run_until(crashing.two_outputs, change, crashing.kill) == 0:
            break
        with pytest.raises(dl.StoreError):
            dl.open("out.zarr", "square")
        assert_resumes(crashing.two_outputs, "1 MiB")
    assert change > 20


def test_kills_at_random_moments_one_after_another():
    values = spd(400)
    values[::37] = np.nan
    write("a.zarr", values)
    crashing.eigh("clean.zarr")
    for change in random.Random(0).sample(range(20, 90), 4):
        code = crashing.run_until(crashing.eigh, change, crashing.kill, resume=True)
        assert code == -signal.SIGKILL
    assert 0 < blocks_done() < 40
    assert_resumes(crashing.eigh, 5000)


def test_a_kill_while_overwriting_never_shows_old_chunks_as_new():
    old = -dl.open(write("a.zarr", spd(15)))
    crashing.two_outputs("clean.zarr")
    for change in range(2, 22, 2):
        dl.store({"square": old}, "out.zarr")
        code = crashing.run_until(crashing.two_outputs, change, crashing.kill, overwrite=True)
        assert code == -signal.SIGKILL
        if dl.info("out.zarr")["job"]["state"] == "finished":
            assert_array_equal(dl.open("out.zarr"), old)
            shutil.rmtree("out.zarr")
            continue
        with pytest.raises(dl.StoreError):
            dl.open("out.zarr/square")
        assert_resumes(crashing.two_outputs)


@pytest.mark.parametrize(("how", "code"), [(crashing.interrupt, 130), (crashing.fill_disk, 28)])
def test_ctrl_c_and_a_full_disk(how, code):
    write("a.zarr", spd(400))
    crashing.two_outputs("clean.zarr")
    assert crashing.run_until(crashing.two_outputs, 60, how) == code
    assert not any(key.endswith(".partial") for key in files("out.zarr"))
    assert not dl.verify("out.zarr").damaged
    assert 0 < blocks_done() < 40
    assert_resumes(crashing.two_outputs)


def test_rechunk_resumes_in_every_stage():
    cube = np.random.default_rng(0).random((4, 10, 12))
    write("a.zarr", cube, (1, 10, 12))
    crashing.rechunk("clean.zarr")
    for change in itertools.count(5, 11):
        if crashing.run_until(crashing.rechunk, change, crashing.kill) == 0:
            break
        done = blocks_done()
        with dask.config.set({"distlin.block-size": "1 MiB"}):
            report = crashing.rechunk("out.zarr", resume=True)
        assert report.blocks_computed == report.blocks_total - done
        assert files("out.zarr") == files("clean.zarr")
        shutil.rmtree("out.zarr")
    assert change > 60
    assert_array_equal(zarr.open_array("out.zarr")[:], cube)
