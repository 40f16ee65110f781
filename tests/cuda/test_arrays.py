"""Arrays go to the GPU and back, and every thread gets its own matrix."""

import json
import os
import sys
import warnings
from argparse import Namespace

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.special
import xarray as xr
from distributed import get_client

import distlin as dl
from distlin import Status
from distlin._cli import main
from distlin._cli.scheduler import chosen_scheduler
from tests.cuda.cases import QUIETLY
from tests.ops.checks import assert_blank, assert_close, assert_same_bits
from tests.simd.test_elementary import SPECIAL
from tests.vectorize.comparing import check, on
from tests.vectorize.expressions import LINES, as_function, inputs

pytestmark = [QUIETLY, pytest.mark.usefixtures("cupy")]

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(300, 3, 3)) + 5 * np.eye(3)
INVERSES = np.linalg.inv(STACK)


@pytest.mark.parametrize("count", [1, 127, 128, 129, 300])
@pytest.mark.parametrize("n", [3, 7])
def test_the_last_block_may_be_ragged(cupy, engine, monkeypatch, count, n):
    """Each output gets room for more matrices, which no thread may touch."""
    a, rooms = RNG.normal(size=(count, n, n)) + 9 * np.eye(n), []
    a[-1] = 0

    def with_room(shape, dtype):
        rooms.append(cupy.array(np.full((shape[0] + 128, *shape[1:]), 7, dtype)))
        rooms[-1][: shape[0]] = 0
        return rooms[-1][: shape[0]]

    monkeypatch.setattr(cupy, "empty", with_room)
    monkeypatch.setattr(cupy, "zeros", with_room)
    inverse, status = dl.inv(a, return_status=True)
    assert status.tolist() == [Status.OK] * (count - 1) + [Status.SINGULAR]
    assert_close(inverse[:-1], np.linalg.inv(a[:-1]), 1e-14)
    assert [np.unique(room.get()[count:]).tolist() for room in rooms] == [[7], [7]]


def test_cupy_in_gives_cupy_out(cupy):
    a = cupy.array(STACK)
    for results, expected in [
        (dl.inv(a, return_status=True), (INVERSES, np.zeros(300))),
        ([dl.solve(a, np.eye(3))], [INVERSES]),
        ([dl.trace(a)], [np.linalg.trace(STACK)]),
        ([dl.det(a[0])], [np.linalg.det(STACK[0])]),
        ([dl.inv(a[:0])], [INVERSES[:0]]),
        ([dl.inv(xr.DataArray(a)).data], [INVERSES]),
    ]:
        for result, wanted in zip(results, expected, strict=True):
            assert type(result) is cupy.ndarray
            assert_close(result.get(), wanted, 1e-14)
    with on("simd"):
        assert_same_bits(dl.inv(a).get(), dl.inv(STACK))


def test_entries_are_moved_without_leaving_the_device(cupy, monkeypatch):
    a = cupy.array(STACK)
    with monkeypatch.context() as patch:
        patch.setattr("distlin._engines.driver.to_host", None)
        diagonal = dl.matrix_diag_part(a[::-1])
        results = diagonal, dl.matrix_diag(diagonal), dl.matrix_transpose(a)
    expected = STACK[::-1].diagonal(0, 1, 2), np.where(np.eye(3), STACK[::-1], 0), STACK.mT
    assert_same_bits(tuple(result.get() for result in results), expected)


def test_views_on_the_device_are_read_in_place(cupy):
    a = cupy.array(STACK.reshape(20, 15, 3, 3))
    view = a[::-1, 1:].transpose(1, 0, 3, 2)
    assert_same_bits(dl.inv(view).get(), dl.inv(view.copy()).get())
    assert_close(dl.inv(view).get(), np.linalg.inv(view.get()), 1e-14)


def test_a_failure_on_the_device_is_raised_with_its_index(cupy):
    a = STACK.reshape(20, 15, 3, 3).copy()
    a[13, 2] = a[19, 14] = 0
    with pytest.raises(dl.MatrixError, match=r"index \(13, 2\) is singular"):
        dl.inv(cupy.array(a))


@pytest.mark.parametrize("kind", ["host", "device", "lazy"])
def test_masks_and_dask_blocks(cupy, kind):
    selected = (np.arange(300) % 3 == 0) & (np.arange(300) >= 100)
    a = cupy.array(np.where(selected[:, None, None], STACK, 0))
    mask = selected if kind == "host" else cupy.array(selected.astype("i2"))
    mask = da.from_array(mask, 100, asarray=False) if kind == "lazy" else mask
    for stack in (a, da.from_array(a, (100, 3, 3), asarray=False)):
        results = dask.compute(*dl.inv(stack, where=mask, return_status=True), scheduler="sync")
        inverse, status = (result.get() for result in results)
        np.testing.assert_array_equal(status, np.where(selected, Status.OK, Status.SKIPPED))
        assert_close(inverse[selected], INVERSES[selected], 1e-14)
        assert_blank(inverse[~selected])


def test_blocks_on_the_device_can_be_stored(cupy, tmp_path):
    a = da.from_array(cupy.array(STACK * (np.arange(300) != 7)[:, None, None]), 100, asarray=False)
    report = dl.store(dl.inv(a, on_error="nan"), tmp_path / "out")
    assert report.failures == {Status.SINGULAR: 1}
    assert_close(dl.open(tmp_path / "out").compute()[8:], INVERSES[8:], 1e-14)


def test_from_zarr_to_zarr(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dl.store(STACK, "a.zarr")
    np.save("mask.npy", np.arange(300) > 0)
    line = "run inv a.zarr -o out.zarr --engine cuda --where mask.npy --json"
    assert main(line.split()) == 0
    assert json.loads(capsys.readouterr().out)["failures"] == {}
    assert dl.info("out.zarr")["job"]["operations"][0]["engine"] == "cuda"
    assert_close(dl.open("out.zarr", "result").compute()[1:], INVERSES[1:], 1e-14)


@pytest.mark.parametrize("family", ["entry by entry", "order"])
def test_vectorized_functions(family):
    lines = [line for line in LINES[family][::4] if "complex" not in line and "1j" not in line]
    check(as_function(*lines), *inputs("float64", count=11), engines=["cuda"], names=lines)


def test_dates():
    dates = np.array([["2020-01-05", "NaT"], ["2021-03-01", "2020-01-01"]], "M8[D]")
    check(lambda t: t.max().astype("M8[M]"), dates, engines=["cuda"])


def test_threads_that_loop_for_different_times():
    def root(x):
        def step(y):
            return (y + x / y) / 2, abs(y * y - x) < 1e-12 * x

        return dl.iterate(step, x, max_steps=12), dl.scan(
            lambda c, v: (c + v, c), x, x * STACK[0, 0]
        )[1]

    statuses = check(root, np.tile([1, 4, 1e30, 100.0], 40), engines=["cuda"])
    assert statuses[:4].tolist() == [0, 0, Status.NO_CONVERGENCE, 0]


def test_a_long_output_that_is_computed_as_it_is_written():
    x = np.random.default_rng(0).normal(size=(35, 5, 9))
    check(lambda x: np.exp(x * x[0, 1]), x, engines=["cuda"], ulps=4)


def test_special_functions_convolutions_and_medians():
    def function(x):
        special = (getattr(scipy.special, name)(x[0]) for name in SPECIAL)
        return *special, np.convolve(x, x[:5]), np.median(x)

    check(function, np.random.default_rng(0).uniform(-12, 12, (70, 11)), engines=["cuda"], ulps=8)


def test_sizes_that_do_not_suit_a_thread_are_refused(cupy):
    with pytest.raises(ValueError, match=r"takes at most 8192 bytes .*, not 8464"):
        dl.inv(cupy.zeros((2, 23, 23)))
    wide = dl.vectorize(lambda v: np.sort(np.outer(v, v)).sum(), signature="(n)->()")
    with pytest.raises(ValueError, match="gives a thread at most 32768 bytes"):
        wide(cupy.zeros((2, 80)))


def test_it_warns_that_it_has_never_run_and_auto_never_picks_it(cupy):
    for _ in range(2):
        with on("cuda"), pytest.warns(UserWarning, match="has never run on a GPU"):
            assert type(dl.inv(STACK)) is np.ndarray
    with pytest.warns(UserWarning, match="has never run on a GPU"):
        dl.inv(cupy.array(STACK))
    with warnings.catch_warnings(action="error"):
        dl.inv(STACK)


def test_without_cupy_or_a_gpu_the_error_says_so(cupy, engine, monkeypatch, tmp_path, capsys):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", no_device)
    with pytest.raises(
        OSError, match="needs an NVIDIA GPU, but CuPy finds none: cudaErrorNoDevice"
    ):
        dl.inv(STACK)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs CuPy.*pip install ..\[cuda12\]"):
        dl.inv(STACK)
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", STACK)
    assert main(["run", "inv", "a.npy", "-o", "out.zarr", "--engine", "cuda"]) == 1
    assert "needs CuPy" in capsys.readouterr().err
    assert not os.path.exists("out.zarr")


def test_each_local_worker_gets_one_of_the_visible_gpus(cupy, engine, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr("distlin._cli.scheduler._DASHBOARD", "127.0.0.1:0")
    with chosen_scheduler(Namespace(op=None, workers=2, scheduler=None)):
        seen = get_client().run(os.getenv, "CUDA_VISIBLE_DEVICES")
    assert sorted(seen.values()) == ["4", "6"]
