"""Times the planning of large jobs, from `open` on.

A run is planned until the scheduler is handed the graph. Its inputs have one small object for each
chunk, so that listing them is included. A dry run lists nothing, so its inputs are only metadata.
"""

import os
import shutil
import tempfile
import time
from contextlib import suppress

import dask
import zarr
from common import stacks_on_disk as stacks
from common.publishing import publish, table
from memory import in_fresh_process, peak_of_this_process

import distlin as dl
from distlin._jobs import dry_run

MIB = 2**20


class Planned(Exception):
    """Stops the job in place of running it."""


def stop(graph, keys, **options):
    raise Planned


def hollow_store(path, size, core, chunk_bytes, has_chunks):
    count, chunk = size // stacks.MATRIX_BYTES, chunk_bytes // stacks.MATRIX_BYTES
    zarr.create_array(path, shape=(count, *core), chunks=(chunk, *core), dtype="f8")
    for number in range(-(-count // chunk) if has_chunks else 0):
        os.makedirs(f"{path}/c/{number}/0")
        with open(f"{path}/c/{number}/0/0", "wb") as file:
            file.write(b"never decoded")


def plan(folder, job, is_dry):
    import distributed  # noqa: F401  Dask looks for a client, and imports are not planning.

    started = time.perf_counter()
    a = dl.open(f"{folder}/a.zarr")
    if job == "svd":
        results = dl.svd(a)._asdict()
    else:
        results = {"x": dl.solve_triangular(dl.cholesky(a), dl.open(f"{folder}/b.zarr"))}
    if is_dry:
        dry_run(results, f"{folder}/out.zarr", overwrite=True)
    else:
        with dask.config.set(scheduler=stop), suppress(Planned):
            dl.store(results, f"{folder}/out.zarr", overwrite=True, progress=False)
    blocks = max(result.npartitions for result in results.values())
    return time.perf_counter() - started, peak_of_this_process(), blocks


def main():
    arguments = stacks.parse_arguments(__doc__, "0.5 TiB")
    size, rows = arguments.size, []
    cases = [
        ("solve", size // 4, 16 * MIB, False),
        ("solve", size, 16 * MIB, False),
        ("solve", 200 * size, 16 * MIB, True),
        ("svd", 200 * size, MIB, True),
    ]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as parent:
        for job, size, chunk, is_dry in cases:
            folder = f"{parent}/{len(rows)}"
            hollow_store(f"{folder}/a.zarr", size, (3, 3), chunk, not is_dry)
            hollow_store(f"{folder}/b.zarr", size, (3, 1), chunk, not is_dry)
            runs = [in_fresh_process(plan, folder, job, is_dry) for _ in range(arguments.repeats)]
            seconds, peak, blocks = min(runs)
            given = ("dry run" if is_dry else "run", job, f"{size / 2**40:.3g}", chunk // MIB)
            figures = (f"{seconds:.2f}", f"{seconds / blocks * 1e6:.1f}", peak // MIB)
            rows.append([*given, f"{blocks:,}", *figures])
            shutil.rmtree(folder)
    header = ["Plan of a", "Job", "Input, TiB", "Chunks, MiB", "Blocks"]
    publish("planning", table([*header, "Time, s", "µs a block", "Peak, MiB"], rows, labels=2))


if __name__ == "__main__":
    main()
