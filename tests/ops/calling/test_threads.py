"""A large call on NumPy arrays uses several threads, and gives the bits of one."""

import os
import subprocess
import sys
import threading

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

import distlin as dl
from distlin._arrays import settings
from distlin._engines import computing
from tests.ops.cases import ONE_EACH, each
from tests.ops.checks import assert_close, assert_same_bits

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(100, 500, 3, 3)) + 5 * np.eye(3)
SHARED = RNG.normal(size=(40, 40)) + 20 * np.eye(40)
WIDE = RNG.normal(size=(20, 100, 100)) + 30 * np.eye(100)
TWICE = dl.vectorize(lambda a: np.linalg.inv(np.linalg.inv(a)), signature="(n,n)->(n,n)")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("distlin._engines.pieces._THREAD_EFFORT", 1 << 19)


@pytest.fixture
def pieces(monkeypatch):
    """The thread and the number of matrices of each piece that reaches a kernel."""
    seen, compute = [], computing._compute_piece

    def watched(*arguments):
        seen.append((threading.current_thread(), arguments[-1].size))
        compute(*arguments)

    monkeypatch.setattr(computing, "_compute_piece", watched)
    return seen


def on_threads(count, function, *inputs, **keywords):
    with dask.config.set({"distlin.threads": count}):
        return function(*inputs, **keywords)


CALLS = {
    "contiguous": (dl.inv, np.linalg.inv, [STACK]),
    "a view": (dl.inv, np.linalg.inv, [STACK[::-1, 1:].mT]),
    "converted": (dl.inv, np.linalg.inv, [(9 * np.eye(3) + np.sign(STACK)).astype("i1")]),
    "shared by all": (dl.solve, np.linalg.solve, [SHARED, RNG.normal(size=(9001, 40, 1))]),
    "shared by rows": (dl.solve, np.linalg.solve, [STACK[:3, :1], STACK.reshape(3, -1, 3, 1)]),
    "vectorized": (TWICE, np.array, [STACK]),
}


@pytest.mark.parametrize(("function", "reference", "inputs"), CALLS.values(), ids=CALLS)
def test_any_number_of_threads_gives_the_same_bits(engine, pieces, function, reference, inputs):
    alone = on_threads(1, function, *inputs, on_error="nan")
    assert {thread for thread, _ in pieces} <= {threading.current_thread()}
    assert_close(alone, reference(*inputs), 1e-9)
    pieces.clear()
    assert_same_bits(on_threads(3, function, *inputs, on_error="nan"), alone)
    threads = {thread for thread, _ in pieces}
    assert len(pieces) > 1
    assert len(threads) <= 3
    assert not any(thread.is_alive() for thread in threads)


@each(ONE_EACH, where=lambda case: case.name != "matmul" and not case.can_fail)
def test_moving_entries_uses_threads_too(monkeypatch, case):
    (a,), seen, share_out = case.inputs([30, 40]), [], computing.share_out

    def watched(jobs, threads):
        seen.append((len(jobs := list(jobs)), threads))
        share_out(jobs, threads)

    for given in (a, a[::-1, 1:]):
        alone = on_threads(1, case.run, given)
        with monkeypatch.context() as patch:
            patch.setattr(computing, "MOVED_BYTES", 1 << 12)
            patch.setattr(computing, "COPIED_BYTES", 1 << 12)
            patch.setattr(computing, "share_out", watched)
            assert_same_bits(on_threads(3, case.run, given), alone)
        count, threads = seen.pop()
        assert count > threads == 3


def test_two_pieces_run_at_once(monkeypatch):
    meeting, compute, waited = threading.Barrier(2), computing._compute_piece, set()

    def once_both_are_there(*arguments):
        if threading.current_thread() not in waited:
            waited.add(threading.current_thread())
            meeting.wait(20)
        compute(*arguments)

    monkeypatch.setattr(computing, "_compute_piece", once_both_are_there)
    on_threads(2, dl.eigh, STACK, where=np.arange(500) % 3 == 0)
    assert len(waited) == 2


def test_the_first_failure_is_the_one_raised():
    a = STACK.copy()
    a[70, 3] = a[99, 0] = 0
    with pytest.raises(dl.MatrixError) as raised:
        on_threads(4, dl.inv, a)
    assert raised.value.index == (70, 3)


def test_large_matrices_share_the_cores_with_blas(monkeypatch):
    def blas_threads():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    alone, seen, compute = on_threads(1, dl.inv, WIDE), set(), computing._compute_piece
    before = blas_threads()
    monkeypatch.setattr(
        computing, "_compute_piece", lambda *given: (seen.update(blas_threads()), compute(*given))
    )
    assert_same_bits(on_threads(2, dl.inv, WIDE), alone)
    assert seen <= {1}
    assert blas_threads() == before
    seen.clear()
    on_threads(2, dl.inv, WIDE[:15].mT)
    assert seen == before


@pytest.mark.parametrize(
    ("variable", "expected"), [("1", 1), ("3,1", 3), ("99", 8), ("", 8), ("0", 8)]
)
def test_the_default_follows_the_cores_and_openmp(monkeypatch, variable, expected):
    monkeypatch.setattr(settings, "CPU_COUNT", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert settings.threads() == expected
    assert on_threads(5, settings.threads) == 5


@pytest.mark.parametrize("value", [0, -1, 1.5, "many", None])
def test_a_bad_setting_is_named(value):
    with pytest.raises(ValueError, match=r"distlin\.threads must be 'auto' or a positive integer"):
        on_threads(value, dl.inv, STACK)


def test_a_dask_task_has_one_thread(pieces):
    lazy = da.from_array(STACK, chunks=-1, name=False)
    with dask.config.set({"distlin.threads": 4}):
        dask.compute(dl.inv(lazy), lazy.map_blocks(dl.inv, meta=STACK), scheduler="sync")
        assert {thread for thread, _ in pieces} == {threading.current_thread()}
        assert dask.delayed(settings.threads)().compute(scheduler="threads") == 1
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
        with Client(processes=False, n_workers=1, **local) as client:
            assert client.submit(settings.threads).result() == 1


_FORK = """
import multiprocessing, numpy as np, distlin as dl
a = np.broadcast_to(2 * np.eye(3), (200_000, 3, 3)).copy()
def total():
    return dl.inv(a).sum()
assert total() == 300_000
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(total).get(60) == 300_000
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_threads_work_after_a_fork():
    environment = os.environ | {"DASK_DISTLIN__THREADS": "2"}
    subprocess.run([sys.executable, "-c", _FORK], env=environment, check=True)
