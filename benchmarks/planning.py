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
import stacks_on_disk as stacks
import zarr
from memory import in_fresh_process, peak_of_this_process
from publishing import publish, table

import distlin as dl
from distlin._jobs import dry_run

CHUNK = 2**24 // stacks.MATRIX_BYTES


class Planned(Exception):
    """Stops the job in place of running it."""


def stop(graph, keys, **options):
    raise Planned


def hollow_store(path, count, core, has_chunks):
    zarr.create_array(path, shape=(count, *core), chunks=(CHUNK, *core), dtype="f8")
    for chunk in range(-(-count // CHUNK) if has_chunks else 0):
        os.makedirs(f"{path}/c/{chunk}/0")
        with open(f"{path}/c/{chunk}/0/0", "wb") as file:
            file.write(b"never decoded")


def plan(folder, is_dry):
    import distributed  # noqa: F401  Dask looks for a client, and imports are not planning.

    started = time.perf_counter()
    factor = dl.cholesky(dl.open(f"{folder}/a.zarr"))
    result = dl.solve_triangular(factor, dl.open(f"{folder}/b.zarr"))
    if is_dry:
        dry_run(result, f"{folder}/out.zarr", overwrite=True)
    else:
        with dask.config.set(scheduler=stop), suppress(Planned):
            dl.store(result, f"{folder}/out.zarr", overwrite=True, progress=False)
    return time.perf_counter() - started, peak_of_this_process(), result.npartitions


def main():
    arguments = stacks.parse_arguments(__doc__, "1 TiB")
    cases = [(arguments.size // 4, False), (arguments.size, False), (100 * arguments.size, True)]
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as parent:
        for size, is_dry in cases:
            folder, count = f"{parent}/{size}", size // stacks.MATRIX_BYTES
            hollow_store(f"{folder}/a.zarr", count, (3, 3), not is_dry)
            hollow_store(f"{folder}/b.zarr", count, (3, 1), not is_dry)
            runs = [in_fresh_process(plan, folder, is_dry) for _ in range(arguments.repeats)]
            seconds, peak, blocks = min(runs)
            figures = (f"{seconds:.2f}", f"{seconds / blocks * 1e6:.1f}", peak >> 20)
            rows.append(
                ["dry run" if is_dry else "run", f"{size / 2**40:.3g}", f"{blocks:,}", *figures]
            )
            shutil.rmtree(folder)
    header = ["Plan of a", "Input, TiB", "Blocks", "Time, s", "µs a block", "Peak, MiB"]
    publish("planning", table(header, rows))


if __name__ == "__main__":
    main()
