"""Python calls, memory, block sizes and BLAS threads."""

import math
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import distlin as dl
from distlin._arrays import task
from tests.ops.cases import CASES, ONE_EACH, each
from tests.ops.checks import assert_close, assert_same_bits, computed

MIB = 2**20


def calls_made(function):
    events = []
    function()  # Compiling is not counted.
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(previous)
    return len(events)


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        results = function()
        return tracemalloc.get_traced_memory()[1], results
    finally:
        tracemalloc.stop()


def repeated(inputs, times):
    return [np.concatenate([array] * times) for array in inputs]


@each(ONE_EACH + [case for case in CASES if case.rows == 32 and case.dtype == "float64"])
def test_no_python_loop_over_matrices(case, monkeypatch):
    monkeypatch.setattr("distlin._engines.pieces._THREAD_EFFORT", 1 << 60)  # no pieces for threads
    few = case.inputs([4])
    few[0][1], few[0][2] = np.nan, 0
    many = repeated(few, 50)
    keywords = {"on_error": "nan"} if case.can_fail else {}
    base = calls_made(lambda: case.run(*few, **keywords))
    assert calls_made(lambda: case.run(*many, **keywords)) < base + 100


@each(ONE_EACH)
def test_scratch_memory_does_not_grow_with_the_batch(case):
    def scratch_bytes(hundreds):
        inputs = repeated(case.inputs([100]), hundreds)
        with dask.config.set({"distlin.threads": 1}):  # Each thread has scratch of its own.
            peak, results = peak_bytes(lambda: case.run(*inputs))
        return peak - sum(result.nbytes for result in results) - 4 * len(inputs[0])

    # An operation that runs step by step holds the values of one piece of the batch.
    is_composed = case.name == "polar" or "extras" in case.options
    piece = scratch_bytes(400) if is_composed and case.engine == "lapack" else 0
    assert scratch_bytes(800 if piece else 200) < piece + MIB / 4


@pytest.mark.parametrize("by_view", [False, True], ids=["shared", "broadcast_to"])
@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_a_shared_matrix_is_never_expanded(engine, dtype, lazy, by_view):
    count, a, b = 2000, 2 * np.eye(32, dtype=dtype), np.ones((2000, 32, 2))
    a = np.broadcast_to(a, (count, 32, 32)) if by_view else a
    b = da.from_array(b, (500, 32, 2)) if lazy else b
    peak, (x,) = peak_bytes(lambda: dask.compute(dl.solve(a, b), scheduler="sync"))
    assert_close(x, np.full((count, 32, 2), 0.5), 1e-15)
    assert peak < 3 * x.nbytes


def test_a_graph_holds_a_shared_matrix_once():
    a, b = np.random.default_rng(0).normal(size=(100, 100)), da.ones((400, 100), chunks=(4, 100))
    for shared in (a, np.broadcast_to(a, (400, 100, 100))):
        assert len(cloudpickle.dumps(dl.solve(shared, b, vector=True))) < 2 * a.nbytes


def largest_block(array):
    return math.prod(array.chunksize) * array.dtype.itemsize


@pytest.fixture
def small_blocks():
    with dask.config.set({"distlin.block-size": "1 MiB"}):
        yield


def test_block_sizes_count_the_outputs(small_blocks):
    assert MIB / 4 < largest_block(dl.matrix_diag(da.ones((10_000, 50), chunks=-1))) <= MIB
    tall = da.ones((10_000, 100, 1), chunks=-1)
    assert MIB / 4 < largest_block(dl.qr(tall, mode="complete").Q) <= MIB


def test_block_sizes_count_the_broadcast_batch(small_blocks):
    x = dl.solve(da.ones((2000, 1, 3, 3), chunks=-1), da.ones((2000, 3, 1), chunks=-1))
    assert MIB / 16 < largest_block(x) <= MIB


def test_joining_chunks_that_cut_matrices_keeps_blocks_small(small_blocks):
    assert largest_block(dl.inv(da.ones((10_000, 20, 20), chunks=(-1, 1, 20)))) <= MIB


def test_costly_matrices_make_smaller_blocks(small_blocks):
    a, b = np.ones((64, 100, 100)), da.ones((100, 1))
    assert dl.lstsq(a, b).x.chunksize[0] < dl.solve_triangular(a, b).chunksize[0]


def test_a_costly_shared_matrix_does_not_make_small_blocks(small_blocks):
    x = dl.solve(da.ones((300, 300), chunks=-1), np.ones((1000, 300)), vector=True)
    assert x.chunksize[0] > 100


def test_split_blocks_give_the_same_results():
    d = np.arange(7 * 13 * 3.0).reshape(7, 13, 3)
    with dask.config.set({"distlin.block-size": 500}):
        result = dl.matrix_diag(da.from_array(d, chunks=((5, 2), 13, 1)))
    assert largest_block(result) <= 500
    assert_same_bits(computed(result), dl.matrix_diag(d))


@each(ONE_EACH, "eigh", "solve", "lstsq")
def test_calls_from_many_threads_at_once(case):
    jobs = [case.inputs([500], seed) for seed in range(8)]
    function = partial(getattr(dl, case.name), **case.options)
    with dask.config.set({"distlin.engine": case.engine}), ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: function(*inputs), jobs))
    for results, inputs in zip(together, jobs, strict=True):
        assert_same_bits(results, case.run(*inputs))


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_blas_has_one_thread_in_tasks_and_its_own_afterwards(monkeypatch, lapack):
    """The first task to start ends first, so another thread has to lift the limit."""
    first_started, second_started, seen = threading.Event(), threading.Event(), []
    a = da.from_array(np.eye(3, dtype=complex))
    dl.inv(a).compute()

    def kernel(call, blocks, offset):
        if first_started.is_set():
            second_started.set()
            first.result(timeout=60)
        else:
            first_started.set()
            assert second_started.wait(60)
        seen.append(blas_threads())
        return blocks

    monkeypatch.setattr(task, "run", kernel)
    # A thread that set limits for good keeps them to itself, so this one must end.
    with ThreadPoolExecutor(1) as setter:
        limits = setter.submit(threadpool_limits, 2, "blas").result()
    try:
        before = blas_threads()
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(dl.inv(a).compute, scheduler="sync")
            assert first_started.wait(60)
            pool.submit(dl.inv(a).compute, scheduler="sync").result()
            assert blas_threads() == before
        assert all(threads <= {1} for threads in seen)
    finally:
        with ThreadPoolExecutor(1) as setter:
            setter.submit(limits.restore_original_limits).result()
