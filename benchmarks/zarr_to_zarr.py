"""Times distlin from Zarr to Zarr on 3x3 matrices, beside Dask with NumPy and a plain copy."""

import asyncio
import os
import shutil
import statistics
import tempfile
import time
import warnings

import dask
import dask.array as da
import numpy as np
import zarr
from common import stacks_on_disk as stacks
from common.publishing import publish, table
from dask.system import CPU_COUNT
from zarr.codecs import Crc32cCodec

import distlin as dl
from distlin._io.places.folder import Folder

OPS = ("cholesky", "inv", "eigh")
# distlin always adds a checksum, so "the same codecs" gives one to the others too.
UNCOMPRESSED = {"compressors": [Crc32cCodec()]}


class EarlyWriteBack(zarr.storage.LocalStore):
    """Has the system start to write each chunk out at once, as distlin does."""

    async def set(self, key, value):
        await super().set(key, value)
        await asyncio.to_thread(self._start_write_back, key)

    def _start_write_back(self, key):
        with open(self.root / key, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def to_zarr(arrays, target, **codecs):
    """Writes chunk for block, all outputs in one pass, and flushes just as distlin does."""
    flushes, sinks = dask.config.get("distlin.flush"), []
    store = EarlyWriteBack(target) if flushes and hasattr(os, "posix_fadvise") else target
    for name, array in arrays.items():
        layout = {"shape": array.shape, "chunks": array.chunksize, "dtype": "f8", **codecs}
        sinks.append(zarr.create_array(store, name=name if len(arrays) > 1 else None, **layout))
    da.store(list(arrays.values()), sinks, lock=False)
    if flushes:
        folder = Folder(os.path.abspath(target))
        folder.flush(entry.key for entry in folder.entries())


def rival(op, source, target, **codecs):
    a = da.from_zarr(source)
    if op == "eigh":
        w, v = da.apply_gufunc(np.linalg.eigh, "(m,m)->(m),(m,m)", a, output_dtypes=("f8", "f8"))
        to_zarr({"eigenvalues": w, "eigenvectors": v}, target, **codecs)
    else:
        to_zarr({"result": a.map_blocks(getattr(np.linalg, op), meta=a._meta)}, target, **codecs)


def copy(op, source, target, **codecs):
    """Reads the input and writes as many bytes as the operation does."""
    a = da.from_zarr(source)
    to_zarr({"a": a, "row": a[:, 0]} if op == "eigh" else {"a": a}, target, **codecs)


def measure(job, op, source, target, repeats, **options):
    """The best time, and the size written."""
    times = []
    for _ in range(repeats):
        os.sync()  # No run pays for the writes of the one before.
        started = time.perf_counter()
        job(op, source, target, **options)
        times.append(time.perf_counter() - started)
        if job is not copy:
            stacks.check(op, source, target)
        size = stacks.size_on_disk(target)
        shutil.rmtree(target)
    return min(times), size


def with_and_without_flush(make_rows):
    rows = []
    for label, flushes in (("yes", True), ("no", False)):
        with dask.config.set({"distlin.flush": flushes}):
            rows += [[first, label, *rest] for first, *rest in make_rows()]
    return rows


def same_codecs(source, target, repeats):
    def rows():
        gains, costs = [], []
        for op in OPS:
            ours, theirs, floor = (
                measure(job, op, source, target, repeats, **UNCOMPRESSED)[0]
                for job in (stacks.run, rival, copy)
            )
            gains.append(theirs / ours)
            costs.append(ours / floor)
            yield op, *(f"{x:.2f}" for x in (ours, theirs, floor, gains[-1], costs[-1]))
        means = (f"{statistics.geometric_mean(ratios):.2f}" for ratios in (gains, costs))
        yield "geometric mean", "", "", "", *means

    header = ["Operation", "Flushed", "distlin, s", "Dask and NumPy, s", "Dask copy, s"]
    publish("same-codecs", table([*header, "Speed-up", "/ copy"], with_and_without_flush(rows)))


def own_defaults(label, source, target, repeats):
    """Both are flushed, as that is distlin's default."""
    rows, gains = [], []
    for op in OPS:
        ours, our_size = measure(stacks.run, op, source, target, repeats)
        theirs, their_size = measure(rival, op, source, target, repeats)
        raw = zarr.open_array(source, mode="r").nbytes * (4 / 3 if op == "eigh" else 1)
        gains.append(theirs / ours)
        figures = (ours, theirs, gains[-1], our_size / raw, their_size / raw)
        rows.append([op, *(f"{x:.2f}" for x in figures)])
    rows.append(["geometric mean", "", "", f"{statistics.geometric_mean(gains):.2f}", "", ""])
    header = [f"{label.capitalize()} data", "distlin, s", "Dask and NumPy, s", "Speed-up"]
    publish(f"defaults-{label}", table([*header, "distlin size", "Zarr size"], rows))


def threads(size, repeats):
    """Processor time over wall time shows how many threads were busy, BLAS's included."""
    rows = []
    for n, count in ((3, size // stacks.MATRIX_BYTES), (256, max(4, size // 2**22))):
        values = stacks.noisy(count, 0, n)
        blocks = (-(-count // 32), n, n)
        result = dl.eigh(da.from_array(values, chunks=blocks).persist())
        one_thread = None
        for workers in sorted({1, 2, CPU_COUNT}):
            runs = []
            for _ in range(1 + repeats):
                wall, processor = time.perf_counter(), time.process_time()
                w, v = dask.persist(*result, num_workers=workers)
                runs.append((time.perf_counter() - wall, time.process_time() - processor))
                np.testing.assert_allclose(w[:4], np.linalg.eigvalsh(values[:4]), rtol=1e-9)
                del w, v  # Freeing them is no part of the next run.
            wall, processor = min(runs)
            one_thread = one_thread or wall
            figures = (wall, one_thread / wall, processor / wall)
            rows.append([f"{count:,} of {n}x{n}", workers, *(f"{x:.2f}" for x in figures)])
    header = ["Matrices", "Dask threads", "Time, s", "Speed-up", "Busy cores"]
    publish("threads", table(header, rows))


def main():
    arguments = stacks.parse_arguments(__doc__, "1 GiB")
    warnings.simplefilter("error")
    print(f"{arguments.size / 2**30:.3g} GiB of float64 3x3 matrices, {CPU_COUNT} cores")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        target = f"{folder}/out.zarr"
        tiny = stacks.write_stack(f"{folder}/tiny.zarr", 2**16)
        for op in OPS:  # This compiles the kernels.
            measure(stacks.run, op, tiny, target, 1)
        for make in (stacks.noisy, stacks.compressible):
            source = stacks.write_stack(f"{folder}/in.zarr", arguments.size, make)
            if make is stacks.noisy:
                same_codecs(source, target, arguments.repeats)
            own_defaults(make.__name__, source, target, arguments.repeats)
            shutil.rmtree(source)
    threads(arguments.size, arguments.repeats)


if __name__ == "__main__":
    main()
