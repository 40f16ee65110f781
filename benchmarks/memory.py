"""Measures a job's peak memory and time at two sizes, and compares it with the dry run's estimate.

Each job has a fresh process. The peak is the sum of each process's highest resident size, so
libraries that processes share are counted in each. It needs Linux or macOS.
"""

import multiprocessing
import resource
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import dask
from common import stacks_on_disk as stacks
from common.publishing import publish, table
from distributed import Client, LocalCluster

import distlin as dl
from distlin._jobs import dry_run

THREADS = 2


def peak_of_this_process():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def job(op, source, target, workers):
    """The seconds, the measured peak and the estimated one."""
    estimate = dry_run(stacks.OURS[op](dl.open(source)), target, threads=THREADS, workers=workers)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(num_workers=THREADS))
        if workers:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=THREADS // workers,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        seconds = stacks.run(op, source, target).seconds
        others = sum(client.run(peak_of_this_process).values()) if workers else 0
        return seconds, peak_of_this_process() + others, estimate.peak_bytes


def in_fresh_process(function, *arguments):
    # On Linux a child's peak starts at its parent's size. The fork server is small.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    arguments = stacks.parse_arguments(__doc__, "4 GiB")
    sizes = (arguments.size // 10, arguments.size)
    cases = [(op, workers) for op in ("cholesky", "eigh") for workers in (0, 2)]
    found = {}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        target = f"{folder}/out.zarr"
        tiny = stacks.write_stack(f"{folder}/tiny.zarr", 2**16)
        for op in ("cholesky", "eigh"):  # This fills the cache of compiled kernels.
            in_fresh_process(stacks.run, op, tiny, f"{folder}/tiny-{op}.zarr")
        for size in sizes:
            source = f"{folder}/in.zarr"
            in_fresh_process(stacks.write_stack, source, size)
            for op, workers in cases:
                found[op, workers, size] = in_fresh_process(job, op, source, target, workers)
                in_fresh_process(stacks.check, op, source, target)
                shutil.rmtree(target)
            shutil.rmtree(source)

    rows = []
    for op, workers in cases:
        small_seconds, small_peak, _ = found[op, workers, sizes[0]]
        for size in sizes:
            seconds, peak, estimate = found[op, workers, size]
            where = f"{workers} workers" if workers else f"{THREADS} threads"
            ratios = (estimate / peak, peak / small_peak, seconds / small_seconds)
            figures = (f"{size / 2**30:.3g}", f"{seconds:.1f}", peak >> 20, estimate >> 20)
            rows.append([op, where, *figures, *(f"{x:.2f}" for x in ratios)])
    header = ["Operation", "On", "Input, GiB", "Time, s", "Peak, MiB", "Estimate, MiB"]
    ratios = ["Estimate / peak", "Peak / smaller job's", "Time / smaller job's"]
    publish("memory", table([*header, *ratios], rows, labels=2))
    if any(not 0.7 <= estimate / peak <= 1.5 for _, peak, estimate in found.values()):
        sys.exit("An estimate is not between 0.7 and 1.5 times the measured peak.")


if __name__ == "__main__":
    main()
