"""Times the planning of a large job: from `open` until the scheduler is handed the graph.

The inputs have metadata and one small object for each chunk, so that listing them is included.
"""

import os
import shutil
import tempfile
import time

import dask
import stacks_on_disk as stacks
import zarr
from memory import in_fresh_process, peak_of_this_process
from publishing import publish, table

import distlin as dl

CHUNK = 2**24 // stacks.MATRIX_BYTES


class Planned(Exception):
    """Stops the job in place of running it."""


def stop(graph, keys, **options):
    raise Planned(len(graph), len(keys))


def hollow_store(path, count, core):
    zarr.create_array(path, shape=(count, *core), chunks=(CHUNK, *core), dtype="f8")
    for chunk in range(-(-count // CHUNK)):
        os.makedirs(f"{path}/c/{chunk}/0")
        with open(f"{path}/c/{chunk}/0/0", "wb") as file:
            file.write(b"never decoded")


def plan(folder):
    import distributed  # noqa: F401  Dask looks for a client, and imports are not planning.

    started = time.perf_counter()
    factor = dl.cholesky(dl.open(f"{folder}/a.zarr"))
    result = dl.solve_triangular(factor, dl.open(f"{folder}/b.zarr"))
    try:
        with dask.config.set(scheduler=stop):
            dl.store(result, f"{folder}/out.zarr", overwrite=True, progress=False)
    except Planned as planned:
        return time.perf_counter() - started, peak_of_this_process(), *planned.args
    raise AssertionError("the job ran")


def main():
    arguments = stacks.parse_arguments(__doc__, "1 TiB")
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as parent:
        for size in (arguments.size // 4, arguments.size // 2, arguments.size):
            folder, count = f"{parent}/{size}", size // stacks.MATRIX_BYTES
            hollow_store(f"{folder}/a.zarr", count, (3, 3))
            hollow_store(f"{folder}/b.zarr", count, (3, 1))
            runs = [in_fresh_process(plan, folder) for _ in range(arguments.repeats)]
            seconds, peak, tasks, blocks = min(runs)
            assert tasks == blocks + 1, "one task for each block, and the program that they share"
            figures = (f"{seconds:.2f}", f"{seconds / blocks * 1e6:.0f}", peak >> 20)
            rows.append([f"{size / 2**30:.4g}", f"{blocks:,}", f"{tasks:,}", *figures])
            shutil.rmtree(folder)
    header = ["Input, GiB", "Blocks", "Tasks", "Time, s", "µs a block", "Peak, MiB"]
    publish("planning", table(header, rows, labels=0))


if __name__ == "__main__":
    main()
