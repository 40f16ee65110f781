"""Jobs that run in a process of their own, so that it can be killed."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import zarr

import distlin as dl
from tests.storage.stores import files

_CHANGES = ("os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["distlin", "distributed", "scipy.linalg"])


def two_outputs(target, **options):
    with dask.config.set({"distlin.engine": "lapack"}):
        a = dl.open("a.zarr")
        status = (a[:, 0, 0] > 5).astype("u1")
        return dl.store({"square": dl.matmul(a, a), "status": status}, target, **options)


def eigh(target, **options):
    return dl.store(dl.eigh(dl.open("a.zarr"), return_status=True), target, **options)


def negate(target, **options):
    """Reads its own target."""

    def read(index):
        return -zarr.open_array(f"{target}/t", mode="r")[index]

    values = da.arange(6, chunks=3).map_blocks(read, meta=np.empty(0))
    return dl.store({"t": values}, target, **options)


def rechunk(target, **options):
    return dl.rechunk("a.zarr", target, 0, **options)


def each_state(job, **options):
    """Runs a job into out.zarr, and then puts back in turn each state that a kill could leave.

    That is much quicker than a process for each. Temporary files alone make no new state.
    """
    states, watched = {}, {}

    def keep(change, *arguments, **keywords):
        now = files("out.zarr")
        lasting = frozenset(item for item in now.items() if ".partial" not in item[0])
        states.setdefault(lasting, now)
        return change(*arguments, **keywords)

    for name in ("link", "rename", "replace", "unlink"):
        watched[name] = partial(keep, getattr(os, name))
    with mock.patch.multiple(os, **watched), dask.config.set(scheduler="sync"):
        job("out.zarr", **options)
    assert len(states) > 5
    for state in states.values():
        shutil.rmtree("out.zarr")
        for key, content in state.items():
            Path("out.zarr", key).parent.mkdir(parents=True, exist_ok=True)
            Path("out.zarr", key).write_bytes(content)
        yield


def run_until(job, change, how, **options):
    """Runs a job into out.zarr, disturbs it just before its nth change to the disk, and waits."""
    process = _CONTEXT.Process(target=_disturbed, args=(os.getcwd(), job, change, how, options))
    process.start()
    process.join()
    return process.exitcode


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    """The system may give the signal to any thread, but only the main one can handle it."""
    handler = signal.getsignal(signal.SIGINT)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    deadline = time.monotonic() + 30
    while signal.getsignal(signal.SIGINT) == handler and time.monotonic() < deadline:
        time.sleep(0.01)


def fill_disk():
    """From now on, writes fail partway as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


def _disturbed(folder, job, change, how, options):
    changes, others_wait = itertools.count(), threading.Lock()

    def watch(event, arguments):
        is_change = event in _CHANGES or (event == "open" and arguments[1] == "x")
        if is_change and "out.zarr" in str(arguments[0]):
            with others_wait:
                if next(changes) == change:
                    how()

    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(watch)
    try:
        with dask.config.set({"distlin.block-size": 1000, "num_workers": 2}):
            job("out.zarr", **options)
    except KeyboardInterrupt:
        os._exit(130)
    except dl.StoreError as error:
        os._exit(28 if "cannot write" in str(error) else 1)
