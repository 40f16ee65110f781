"""Ctrl-C at the worst moments, while threads are at work."""

import signal
import subprocess
import sys

import pytest

from distlin._core.threads import InterruptiblePool
from tests.cluster.harness import PATIENCE

INTERRUPTED_WITH_A_LOCK_TAKEN = """
import queue, signal, sys, threading
import dask, dask.array as da, numpy as np
import distlin as dl

def interrupt_inside_queue_get(frame, event, argument):
    if event == "return" and frame.f_code is threading.Condition.__enter__.__code__:
        caller = frame.f_back
        if caller.f_code is queue.Queue.get.__code__ and not caller.f_locals["self"].queue:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
result = dl.det(da.from_array(np.tile(2 * np.eye(2), (40, 1, 1)), chunks=(1, 2, 2)))
result = result.map_blocks(abs)  # With this step, Dask runs a task for each block.
with dask.config.set(num_workers=2):
    try:
        sys.setprofile(interrupt_inside_queue_get)
        dl.store(result, "out.zarr")
    except KeyboardInterrupt:
        report = dl.store(result, "out.zarr", resume=True)
        assert report.blocks_computed > 0
        np.testing.assert_allclose(dl.open("out.zarr").compute(), np.full(40, 4.0))
        print("resumed")
"""


@pytest.fixture
def default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_job_interrupted_while_dask_holds_its_queue_stops_and_resumes(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED_WITH_A_LOCK_TAKEN]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout == "resumed\n", done.stderr


@pytest.mark.parametrize(("presses", "expected"), [(1, ["went on"]), (2, [])])
def test_the_first_interrupt_waits_and_the_second_does_not(default_handler, presses, expected):
    steps = []

    def work():
        with InterruptiblePool(1) as pool:
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            steps.append("went on")
            pool.submit(steps.append, "started a task")

    with pytest.raises(KeyboardInterrupt):
        work()
    assert steps == expected
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_handler_of_the_program_is_left_in_charge(default_handler):
    seen = []
    signal.signal(signal.SIGINT, lambda number, frame: seen.append(number))
    with InterruptiblePool(1) as pool:
        signal.raise_signal(signal.SIGINT)
        assert pool.submit(abs, -1).result() == 1
    signal.raise_signal(signal.SIGINT)
    assert seen == [signal.SIGINT] * 2
