"""Long chains and loops take bounded memory, and a record that grows only with their length."""

import tracemalloc
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import distlin as dl
from distlin._jobs import RefusedError, dry_run
from tests.storage.stores import spd, write


def test_a_long_chain_takes_the_memory_of_a_short_one():
    values = spd(10_000)
    write("a.zarr", values, (10_000, 3, 3), compressors=None)

    def peak_and_estimate(length):
        x = dl.open("a.zarr")
        for _ in range(length):
            x = dl.inv(x, return_status=True).result
        estimate = dry_run(x, "out.zarr", overwrite=True).block_bytes
        tracemalloc.start()
        dl.store(x, "out.zarr", overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, estimate

    with dask.config.set({"distlin.block-size": "32 MiB", "scheduler": "sync"}):
        peak_and_estimate(1)  # It loads the kernel.
        (_, short), (peak, estimate) = peak_and_estimate(2), peak_and_estimate(50)
    assert estimate == short < 2.1 * values.nbytes
    assert peak < estimate + values.nbytes
    assert_allclose(dl.open("out.zarr"), values, atol=1e-10)


def looped(steps, changed_step=None):
    x = dl.open("a.zarr")
    for step in range(steps):
        x = x + dl.inv(x, adjoint=step == changed_step) / 1000
    return x


@pytest.mark.slow
def test_the_record_of_a_loop_grows_with_its_length():
    write("a.zarr", spd(4))
    sizes = []
    for steps in (50, 100, 150):
        dl.store(looped(steps), "out.zarr", overwrite=True)
        sizes.append(Path("out.zarr/zarr.json").stat().st_size)
    assert max(np.diff(sizes)) < 50 * 110
    assert len(dl.info("out.zarr")["job"]["operations"]) == 150
    assert dl.store(looped(150), "out.zarr", resume=True).blocks_computed == 0
    with pytest.raises(RefusedError, match="option adjoint"):
        dl.store(looped(150, changed_step=100), "out.zarr", resume=True)


def test_metadata_that_could_not_be_opened_is_not_written():
    huge = xr.Dataset({"x": ("n", np.ones(2))}, attrs={"history": "x" * 2**24})
    with pytest.raises(RefusedError, match="move large attributes"):
        dl.store(huge, "out.zarr")
    assert not Path("out.zarr").exists()
