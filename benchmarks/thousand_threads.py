"""A simulation: a real scheduler and real workers, whose tasks only sleep.

    python benchmarks/thousand_threads.py [--threads N] [--workers N] [--seconds S]

The job is planned, cut into ranges and watched as any other. Nothing is read or written, so the
planning and the finish of a real job are left out; `cluster.py` has their cost for each block. The
threads count as busy for 44 ms of each block, and for no longer if a sleep ends late.
"""

import argparse
import logging
import tempfile
import time

import dask
import zarr
from common.publishing import publish, table
from dask.task_spec import DataNode
from distributed import Client

import distlin as dl
from distlin._io.places.locate import locate
from distlin._jobs.blocks.report import Report
from distlin._jobs.destinations import Destination
from distlin._jobs.planning.plan import make_plan
from distlin._jobs.planning.target import WriteMode
from distlin._jobs.requesting import make_request
from distlin._jobs.results import as_results
from distlin._jobs.running.actions import make_orders
from distlin._jobs.running.execute import execute
from distlin._jobs.running.tasks import build_tasks
from distlin._jobs.watching.progress import Progress

BLOCK_SECONDS = 0.044


class Sleeper:
    """Stands in for the runner of blocks. A few cores could not wake a thread for each of them."""

    at_once = 1

    def check(self):
        pass

    def run(self, orders, given, on_report, threads, at_once):
        numbers = [order[0] for order in orders]
        time.sleep(BLOCK_SECONDS * len(numbers))
        on_report(Report(len(numbers), len(numbers), numbers))


def plan_of(blocks, folder):
    zarr.create_array(f"{folder}/a.zarr", shape=(blocks, 3, 3), chunks=(1, 3, 3), dtype="f8")
    with dask.config.set({"distlin.block-size": 150}):
        results = as_results(dl.inv(dl.open(f"{folder}/a.zarr")))
    target = locate(f"{folder}/out.zarr", None, "target")
    return make_plan(make_request(results, Destination(target), WriteMode(), "auto", None), target)


def run(plan):
    tasks = build_tasks(plan, make_orders(~plan.ledger.done), "sleep", Sleeper())
    tasks.graph = {key: DataNode(key, Sleeper()) for key in tasks.graph}
    with Progress(plan, show=False) as progress:
        return execute(tasks, progress, "running")


def cpu_seconds(client):
    """Of this process, which holds the scheduler and the client, and of all workers."""
    return time.process_time(), sum(client.run(time.process_time).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1000, help="over all workers")
    parser.add_argument("--workers", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=120, help="of sleep for each thread")
    arguments = parser.parse_args()
    threads = arguments.threads // arguments.workers * arguments.workers
    with (
        tempfile.TemporaryDirectory(prefix="distlin-") as folder,
        # Dask's profiler samples each thread 100 times a second, too much for a few cores.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        Client(
            n_workers=arguments.workers,
            threads_per_worker=threads // arguments.workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=None,
            silence_logs=logging.ERROR,
        ) as client,
    ):
        run(plan_of(2 * threads, f"{folder}/warm-up"))  # Imports, and the dashboard's page.
        plan = plan_of(round(threads * arguments.seconds / BLOCK_SECONDS), folder)
        before, started = cpu_seconds(client), time.perf_counter()
        blocks = run(plan).blocks
        seconds = time.perf_counter() - started
        own, workers = (b - a for a, b in zip(before, cpu_seconds(client), strict=True))
    assert blocks == plan.ledger.blocks_total
    rows = [
        ["Wall time", f"{seconds:.1f} s"],
        ["The threads are busy", f"{blocks * BLOCK_SECONDS / threads / seconds:.1%}"],
        ["CPU time of the scheduler and the client, a block", f"{1e3 * own / blocks:.3f} ms"],
        ["CPU time of the workers, a block", f"{1e3 * workers / blocks:.3f} ms"],
    ]
    title = (
        f"A simulation of {threads:,} threads in {arguments.workers} workers, on {blocks:,} blocks "
        f"that each sleep for {1e3 * BLOCK_SECONDS:.0f} ms:"
    )
    publish("simulation", f"{title}\n\n{table(['Measure', 'Result'], rows)}")


if __name__ == "__main__":
    main()
