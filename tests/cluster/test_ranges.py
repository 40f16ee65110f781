"""Tasks that run ranges of blocks: their sizes, and workers that die in the middle of one."""

import asyncio
import heapq
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
from dask.task_spec import Task, TaskRef
from distributed import Client, Worker, get_client, get_task_stream, get_worker

import distlin as dl
from distlin._cluster.sizing import RangeCutter
from distlin._jobs.blocks.report import Report
from distlin._jobs.running.actions import BlockWriter
from tests.cli.stacks import assert_same_bits, chunk_files, positive_definite, read, write
from tests.cluster.harness import PATIENCE, Cluster, wait_until

# A worker that is forked with its imports done starts at once.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["distlin", "distributed", "scipy.linalg"])


def simulate(costs, threads):
    """When each thread ends, and the seconds of each task, if blocks take these times."""
    ends, cutter = np.concatenate([[0], np.cumsum(costs)]), RangeCutter(len(costs))
    now, running, last, lengths, runs = 0.0, [], [], [], np.zeros(len(costs), int)
    while cutter.left or running:
        while cutter.left and len(running) < threads:
            taken, limit = cutter.cut(threads)
            stop = min(taken.stop, np.searchsorted(ends, ends[taken.start] + limit))
            lengths.append(seconds := ends[stop] - ends[taken.start])
            runs[taken.start : stop] += 1
            report = Report(stop - taken.start, seconds=seconds)
            heapq.heappush(running, (now + seconds, len(lengths), taken, report))
        now, _, taken, report = heapq.heappop(running)
        cutter.finish(taken, report)
        last.append(now)
    assert set(runs) == {1}
    return last[-threads:], lengths


@pytest.mark.parametrize(("threads", "each"), [(2, 0.001), (16, 0.044), (1000, 0.044), (8, 3.0)])
def test_tasks_are_few_and_short_and_all_threads_end_together(threads, each):
    costs = np.random.default_rng(0).uniform(0.5, 1.5, int(threads * 120 / each)) * each
    ends, lengths = simulate(costs, threads)
    assert costs.sum() / threads > 0.97 * max(ends)
    assert max(lengths) < 15
    assert len(lengths) < 50 * threads
    assert len(lengths) / max(ends) < 250  # A scheduler takes about 500 a second.


def test_even_the_first_task_over_a_network_is_long():
    """Nothing overlaps with a task's first read and its last write."""
    assert RangeCutter(1000, is_over_a_network=True).cut(1) == (range(200), 20)


def test_ranges_that_were_sized_on_masked_blocks_are_cut_short():
    costs = np.concatenate([np.full(100_000, 1e-4), np.full(4000, 0.5), np.full(100_000, 1e-4)])
    ends, lengths = simulate(costs, 16)
    assert costs.sum() / 16 > 0.9 * max(ends)
    assert max(lengths) < 21


@pytest.fixture
def values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.zarr", stack := positive_definite(6000))
    with dask.config.set({"distlin.block-size": 2000}):
        yield stack


def test_both_workers_run_ranges(client, values):
    shared = np.arange(9.0).reshape(3, 3)
    with get_task_stream(client) as stream:
        report = dl.store(dl.matmul(dl.open("a.zarr"), shared), "out.zarr")
    np.testing.assert_allclose(dl.open("out.zarr"), values @ shared, atol=1e-12)
    tasks = [task for task in stream.data if task["key"][0].startswith("matmul-store")]
    assert report.blocks_computed == 600 > 5 * len(tasks)
    assert len({task["worker"] for task in tasks}) == 2


def test_dask_runs_first_the_key_that_sorts_last():
    """The short ranges come last only because of this."""
    keys = [("range", 10**9 - 1 - n) for n in range(30)]
    places = dask.order.order({key: Task(key, print, TaskRef("recipe")) for key in keys})
    assert sorted(keys, key=places.get) == keys


def serve(address, folder, before_block):
    write_block = BlockWriter.__call__

    def disturbed(self, recipe, region, order, *rest):
        before_block(Path(folder), order[0])
        return write_block(self, recipe, region, order, *rest)

    async def work():
        where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
        async with Worker(address, nthreads=1, **where) as worker:
            await worker.finished()

    BlockWriter.__call__ = disturbed
    asyncio.run(work())


@pytest.fixture
def start_worker(processes, tmp_path):
    """On a new cluster, whose workers call a function before each block."""
    cluster, started = Cluster(processes, "--no-dashboard"), []

    def start(before_block):
        arguments = (cluster.address, str(tmp_path), before_block)
        started.append(worker := CONTEXT.Process(target=serve, args=arguments))
        worker.start()
        return worker

    with Client(cluster.address):
        yield start
    for worker in started:
        worker.kill()
        worker.join()


def eigh(target="out.zarr"):
    return dl.store(dl.eigh(dl.open("a.zarr"), return_status=True), target)


def slow_while_told(folder, number):
    time.sleep(0.05 * (folder / "slow").exists())


def test_workers_are_killed_at_random_throughout_a_job(start_worker, values, background):
    expected, rng = dl.eigh(values, return_status=True)._asdict(), random.Random(0)
    Path("slow").touch()
    workers = [start_worker(slow_while_told) for _ in range(3)]
    running = background(eigh)
    for kills in range(1, 21):
        written = lambda: len(chunk_files(Path("out.zarr/status"))) >= 20 * kills  # noqa: B023, E731
        wait_until(lambda: running.done() or written(), "the job gets on")  # noqa: B023
        time.sleep(rng.uniform(0, 0.1))
        assert not running.done(), running.exception()
        workers.pop(rng.randrange(3)).kill()
        workers.append(start_worker(slow_while_told))
    Path("slow").unlink()
    assert running.result(PATIENCE).blocks_computed == 600
    assert_same_bits(read("out.zarr"), expected)


def die_while_told(folder, number):
    if number == 3 and (lives := sorted(folder.glob("life-*"))):
        lives[0].unlink()
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("deaths", [5, 20])
def test_only_a_block_that_keeps_killing_stops_the_job(start_worker, values, background, deaths):
    for life in range(deaths):
        Path(f"life-{life}").touch()
    worker, running = start_worker(die_while_told), background(eigh)
    while not running.done():
        wait_until(lambda: running.done() or not worker.is_alive(), "it ends")  # noqa: B023
        worker = worker if worker.is_alive() else start_worker(die_while_told)
    if deaths == 5:
        assert running.result().blocks_computed == 600
        assert_same_bits(read("out.zarr"), dl.eigh(values, return_status=True)._asdict())
    else:
        with pytest.raises(dl.ClusterError, match="4 workers died on one task"):
            running.result()


def fail_elsewhere(folder, number):
    """The first range waits in its first block until a later one has failed."""
    if number == 0:
        worker = get_worker()
        wait_until(lambda: all(t.state == "cancelled" for t in list(worker.state.executing)), "")
    elif number >= 20:
        raise ValueError("a later block")


def test_an_error_stops_the_other_ranges_after_their_block(start_worker, values):
    for _ in range(2):
        start_worker(fail_elsewhere)
    get_client().wait_for_workers(2, PATIENCE)
    with (
        mock.patch.object(RangeCutter, "cut", with_an_hour),
        pytest.raises(ValueError, match="later"),
    ):
        eigh()
    assert Path("out.zarr/status/c/0").exists()
    assert not Path("out.zarr/status/c/1").exists()


def with_an_hour(cutter, threads, cut=RangeCutter.cut):
    return cut(cutter, threads)[0], 3600
