"""How a job scales over workers, and what each block costs beyond its own work.

    python benchmarks/cluster.py [--matrices N] [--size M] [--blocks N] [--folder PATH]

Run it on an idle machine with at least two cores.
"""

import argparse
import logging
import math
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import zarr
from common.publishing import publish, table
from distributed import Client

import distlin as dl
from distlin._jobs.running import job

WARM_UP_BLOCKS = 8
TURNS = 2
IDLE_SECONDS = 5


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Workers of one thread each. The scheduler is a thread of this process."""
    with Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    ) as client:
        yield client


def warm_up(client: Client, size: int, folder: Path) -> None:
    """Loads the kernel, the storage code and the dashboard's page, which a long job does once."""
    stack = np.eye(size) * np.ones((WARM_UP_BLOCKS, 1, 1))
    client.run(dl.eigh, stack)
    small = da.from_array(stack, chunks=(1, size, size))
    dl.store(dl.eigh(small), folder / "warm-up.zarr", overwrite=True, progress=False)


def scaling(matrices: int, size: int, repeats: int, folder: Path) -> None:
    source, target = folder / "stack.zarr", folder / "eigen.zarr"
    chunk = max(1, min(2**22 // (8 * size**2), matrices // 8))
    # eigh reads the lower triangle, so any values will do.
    rng = da.random.default_rng(0)
    dl.store(rng.standard_normal((matrices, size, size), chunks=(chunk, -1, -1)), source)

    best = {1: math.inf, 2: math.inf}
    # Taking turns keeps a slow spell of the machine from falling on one side only.
    for workers in [*best] * TURNS:
        with local_cluster(workers) as client:
            warm_up(client, size, folder)
            for _ in range(repeats):
                report = dl.store(dl.eigh(dl.open(source)), target)
                best[workers] = min(best[workers], report.seconds)
                shutil.rmtree(target)
    rows = [
        [
            workers,
            f"{report.blocks_total:,}",
            f"{s:.2f}",
            f"{matrices / s:,.0f}",
            f"{best[1] / s:.2f}",
        ]
        for workers, s in best.items()
    ]
    title = f"`eigh` of {matrices:,} float64 matrices of {size}x{size}, from Zarr to Zarr:"
    header = ["Workers", "Blocks", "Seconds", "Matrices/s", "Speed-up"]
    publish("workers", f"{title}\n\n{table(header, rows, labels=0)}")


def tiny_blocks(path: Path, blocks: int) -> Path:
    """A store with one matrix in each chunk. zarr-python would take far longer to write them."""
    zarr.create_array(path, shape=(blocks, 3, 3), chunks=(1, 3, 3), dtype="f8", compressors=None)
    for number in range(blocks):
        (folder := path / "c" / str(number) / "0").mkdir(parents=True)
        (folder / "0").write_bytes(np.eye(3).tobytes())
    return path


def clocks() -> np.ndarray:
    """The wall time, and the CPU time of this process, which holds the scheduler and the client."""
    return np.array([time.perf_counter(), time.process_time()])


def cost_of_blocks(blocks: int, folder: Path) -> None:
    source = tiny_blocks(folder / "tiny.zarr", blocks)
    execute, marks, totals = job.execute, [], []

    def timed(*arguments):
        marks.append(clocks())
        totals.append(execute(*arguments))
        marks.append(clocks())
        return totals[0]

    with local_cluster(1) as client, dask.config.set({"distlin.block-size": 160}):
        warm_up(client, 3, folder)
        marks.append(clocks())
        time.sleep(IDLE_SECONDS)
        marks.append(clocks())
        with mock.patch.object(job, "execute", timed):
            report = dl.store(dl.eigh(dl.open(source)), folder / "tiny-blocks.zarr")
        marks.append(clocks())

    assert report.blocks_computed == blocks
    idle, *phases = np.diff(marks, axis=0) * 1e3 / blocks
    rows = [
        [name, f"{wall:.3f}", f"{own:.3f}", f"{own - wall * idle[1] / idle[0]:.3f}"]
        for name, (wall, own) in zip(("Planning", "Blocks", "The finish"), phases, strict=True)
    ]
    (total,) = totals
    work = 1e3 * sum(total.task_seconds.values()) / blocks
    rows.append(["Blocks, beyond their work", f"{phases[1][0] - work:.3f}", "", ""])
    title = (
        f"A job of {blocks:,} blocks, each of one 3x3 matrix, on one worker. A block's work is its "
        "reading, computing and writing. An idle scheduler also takes CPU time, which the last "
        "column leaves out."
    )
    header = ["ms a block", "Wall time", "CPU time of scheduler and client", "Over idle"]
    publish("scheduler", f"{title}\n\n{table(header, rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--matrices", type=int, default=500_000, help="for scaling; 0 skips it")
    parser.add_argument("--size", type=int, default=16, help="the side of each of those")
    parser.add_argument("--repeats", type=int, default=2, help="runs in each turn")
    parser.add_argument("--blocks", type=int, default=20_000, help="for the cost; 0 skips it")
    parser.add_argument("--folder", help="where the stores go (default: the temporary folder)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="distlin-", dir=arguments.folder) as folder:
        if arguments.matrices:
            scaling(arguments.matrices, arguments.size, arguments.repeats, Path(folder))
        if arguments.blocks:
            cost_of_blocks(arguments.blocks, Path(folder))


if __name__ == "__main__":
    main()
