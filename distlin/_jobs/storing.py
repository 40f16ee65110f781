"""`dl.store`, and its dry run."""

import math
import time
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import CPU_COUNT

from distlin._io.places.locate import Location, Options, locate
from distlin._io.target.output import StoredOutput
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.record import identify
from distlin._jobs.outputs.layout import lay_out
from distlin._jobs.outputs.results import as_results
from distlin._jobs.planning.plan import Plan, Resume, make_plan, with_digests
from distlin._jobs.running.checking import probe
from distlin._jobs.running.job import Job, StoreReport

# Measured by the benchmarks: Python with the libraries and a kernel loaded, what each worker adds,
# and what Dask keeps for each task, on threads and on a cluster.
_PROCESS_BYTES = 240 * 2**20
_WORKER_BYTES = 190 * 2**20
_TASK_BYTES = 4 * 2**10
_CLUSTER_TASK_BYTES = 8 * 2**10


def store(
    results: Any,
    target: Location,
    *,
    resume: Resume = False,
    overwrite: bool = False,
    update: bool = False,
    chunks: Any = None,
    compressors: Any = "auto",
    storage_options: Options = None,
    progress: bool | None = None,
) -> StoreReport:
    """Compute arrays in one pass and write them to Zarr, on threads or on the active Client.

    Args:
        results: One array, which becomes a Zarr array. A mapping, a named tuple, an
            `xarray.Dataset` or a `DataArray` becomes a group that `xarray.open_zarr` opens.
        target: A path or a URL.
        resume: Start the job, or compute the blocks that it still lacks. It is refused if the
            job has changed. Where the graph holds steps other than distlin's, finished blocks are
            first computed again and compared. "unchecked" skips that, for a job with random steps.
        overwrite: Replace the Zarr array or group at `target`.
        update: Resume, and also compute again the blocks whose input objects have changed. It is
            refused unless each input comes through `dl.open` and steps that work entry by entry.
        chunks: The batch shape of the chunks that readers want, or lengths by dimension name. Each
            block is then one shard of such chunks. By default each block is one chunk. A resumed
            job keeps the chunks that it began with.
        compressors: "auto" compresses the chunks that shrink by a fifth, with a fast Blosc. Or
            None, or a `BloscCodec`, `GzipCodec` or `ZstdCodec` of `zarr.codecs`. Every chunk gets
            a checksum. A resumed job keeps the codecs that it began with.
        storage_options: Options for the fsspec file system of a URL, such as credentials.
        progress: Whether to show a progress bar. By default, only a terminal gets one.

    Returns:
        A report with `blocks_total`, `blocks_computed`, `seconds` and `failures`.

    Raises:
        StoreError: The target exists or overlaps an input, or a read or a write failed.
        MatrixError: A matrix failed. Finished blocks are kept for `resume`.
    """
    began = time.perf_counter()
    plan = _plan(results, target, resume, overwrite, update, chunks, compressors, storage_options)
    job = Job(plan, began)
    probe(plan, progress)
    return job.run(progress)


@dataclass(frozen=True)
class Estimate:
    """What a job would do.

    Attributes:
        outputs: Each has `shape`, `dtype`, `dims`, `chunks` and `nbytes`.
        blocks_done: The blocks that a resumed job would skip.
        input_bytes: The size of the opened inputs, once decoded.
        output_bytes: The size of the outputs, before compression.
        block_bytes: The memory that one task takes.
        peak_bytes: The expected peak memory of all processes together.
    """

    target: str
    operations: tuple[str, ...]
    outputs: dict[str, StoredOutput]
    matrices: int
    blocks_total: int
    blocks_done: int
    input_bytes: int
    output_bytes: int
    block_bytes: int
    peak_bytes: int


def dry_run(
    results: Any,
    target: Location,
    *,
    resume: Resume = False,
    overwrite: bool = False,
    update: bool = False,
    chunks: Any = None,
    compressors: Any = "auto",
    storage_options: Options = None,
    threads: int | None = None,
    workers: int = 0,
) -> Estimate:
    """Plan a job as `store` would, but compute and write nothing. So no block is compared.

    Args:
        threads: How many tasks run at once, over all workers. By default, one for each core.
        workers: How many worker processes there are beside this one.
    """
    plan = _plan(results, target, resume, overwrite, update, chunks, compressors, storage_options)
    left = plan.progress.blocks_total - plan.progress.blocks_done
    at_once = min(left, threads or dask.config.get("num_workers", None) or CPU_COUNT)
    fixed = _PROCESS_BYTES + workers * _WORKER_BYTES
    task_bytes = _CLUSTER_TASK_BYTES if workers else _TASK_BYTES
    return Estimate(
        target=plan.target.name,
        operations=plan.operations,
        outputs=plan.manifest.outputs,
        matrices=plan.matrices,
        blocks_total=plan.progress.blocks_total,
        blocks_done=plan.progress.blocks_done,
        input_bytes=sum(math.prod(s.shape) * s.dtype.itemsize for s, _ in plan.identity.sources),
        output_bytes=sum(output.nbytes for output in plan.manifest.outputs.values()),
        block_bytes=plan.block_bytes,
        peak_bytes=fixed + at_once * plan.block_bytes + left * task_bytes,
    )


def _plan(
    given: Any,
    target: Location,
    resume: Resume,
    overwrite: bool,
    update: bool,
    chunks: Any,
    compressors: Any,
    options: Options,
) -> Plan:
    place = locate(target, options, "store: target")
    results = as_results(given)
    graph = JobGraph(results.arrays)
    outputs = lay_out(results, graph, compressors, chunks)
    identity = identify(graph, results.originals)
    plan = make_plan(results, graph, identity, outputs, place, resume, overwrite, bool(update))
    return with_digests(plan)
