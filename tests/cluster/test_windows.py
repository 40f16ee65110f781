"""Windows give the same bits on a cluster, and never travel between its workers."""

import dask
import dask.array as da
import numpy as np
from distributed import get_task_stream

import distlin as dl
from tests.ops.checks import assert_same_bits
from tests.storage.stores import write
from tests.windows.reference import placed, total


def test_a_chain_of_windows_gives_the_same_bits(client, tmp_path):
    def job(a):
        return total(dl.windows(placed(dl.windows(a, (3, 3))) ** 2, (9, 9), mode="wrap"))

    a = np.random.default_rng(0).normal(size=(60, 60))
    result = job(dl.open(write(tmp_path / "a.zarr", a, (20, 20)), chunks=(20, 20)))
    dl.store(result, tmp_path / "out.zarr")
    assert_same_bits(dl.open(tmp_path / "out.zarr").compute(), job(a))
    assert_same_bits(result.compute(), job(a))


def test_no_task_gives_windows_though_two_calls_use_them(client):
    w = dl.windows(da.ones((60, 60), chunks=20), (9, 9))
    with get_task_stream(client) as stream:
        sums, _ = dask.compute(total(w), placed(w))
    assert (sums == 81).all()
    assert max(task["nbytes"] for task in stream.data) < 3 * sums.nbytes
