"""`dl.store`, and its dry run."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import dask
from dask.system import CPU_COUNT

from distlin._io.errors import RefusedError, reported
from distlin._io.exports.contents import ByOutput, by_output
from distlin._io.nodes import METADATA
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import WritableObjects
from distlin._io.target.output import StoredOutput
from distlin._io.target.replacing import is_half_replaced, move_into_place
from distlin._jobs.blocks.ranges import blocks_at_once
from distlin._jobs.blocks.stamps import take_stamps
from distlin._jobs.exporting import FileTarget, is_exported
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.identifying import identify
from distlin._jobs.outputs.layout import lay_out
from distlin._jobs.outputs.names import with_source_labels
from distlin._jobs.outputs.results import as_results
from distlin._jobs.planning.plan import Request, Resume, make_plan
from distlin._jobs.running.checking import check_blocks
from distlin._jobs.running.job import Job, StoreReport
from distlin._jobs.watching.progress import Progress

# Measured by the benchmarks: Python with the libraries and a kernel loaded, what each worker adds,
# what the client keeps for each block, and what Dask keeps for each task, on threads and a cluster.
_PROCESS_BYTES = 180 * 2**20
_WORKER_BYTES = 140 * 2**20
_LEDGER_BYTES = 600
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
    attributes: ByOutput = None,
    encoding: ByOutput = None,
    storage_options: Options = None,
    progress: bool | None = None,
) -> StoreReport:
    """Compute arrays in one pass into Zarr or a file, on threads or on the active Client.

    Args:
        results: One array, which becomes a Zarr array. A mapping, a named tuple, an
            `xarray.Dataset` or a `DataArray` becomes a group that `xarray.open_zarr` opens.
        target: A path or a URL. If it names a file that `export` writes, the job runs in a store
            beside it, which is exported and then deleted.
        resume: Start the job, or compute the blocks that it still lacks. It is refused if the
            job has changed. If a Dask step runs code that distlin cannot describe, every finished
            block is first computed again and compared. "unchecked" skips that, as a job with
            random steps needs.
        overwrite: Replace the Zarr array or group at `target`. If the job might read that, it is
            kept until the new one is finished.
        update: Resume, and also follow inputs that have changed or grown. It is refused if an
            input has shrunk or lost dates, or a Dask step runs code that distlin cannot describe.
        chunks: The batch shape of the chunks that readers want, or lengths by dimension name. Each
            block is then one shard of such chunks. By default each block is one chunk. A resumed
            job keeps the chunks that it began with.
        compressors: "auto" compresses the chunks that shrink by a fifth, with a fast Blosc. Or
            None, or a `BloscCodec`, `GzipCodec` or `ZstdCodec` of `zarr.codecs`. Every chunk gets
            a checksum. A resumed job keeps the codecs that it began with.
        attributes: Such as `{"units": "K"}` for every output, or `{"trend": {"units": "K"}}`.
        encoding: For a file: packing, and the value of a blank, as in `export`.
        storage_options: Options for the fsspec file system of a URL, such as credentials.
        progress: Whether to show a progress bar. By default, only a terminal gets one.

    Returns:
        A report with `blocks_total`, `blocks_computed`, `seconds` and `failures`.

    Raises:
        StoreError: The target exists or overlaps an input, or a read or a write failed.
        MatrixError: A matrix failed. Finished blocks are kept for `resume`.
    """
    began = time.perf_counter()
    place = locate(target, storage_options, "store: target")
    choices = resume, overwrite, update, chunks, compressors, attributes, encoding
    request, file = _request(results, place, *choices)
    name, place = place.name, file.store if file else place
    if (resume or update or overwrite) and is_half_replaced(place):
        move_into_place(place)
    with Progress(plan := make_plan(request, place), progress) as shown:
        report = Job(plan, began, shown).run()
    if file:
        file.finish()
    return replace(report, target=name, seconds=time.perf_counter() - began)


@dataclass(frozen=True)
class Estimate:
    """What a job would do.

    Attributes:
        outputs: Each has `shape`, `dtype`, `dims`, `chunks` and `nbytes`.
        blocks_done: The blocks that a resumed job would skip.
        input_bytes: The size of the opened inputs, once decoded.
        output_bytes: The size of the outputs, before compression.
        block_bytes: The memory that one block takes.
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
    storage_options: Options = None,
    threads: int | None = None,
    workers: int = 0,
    **choices: Any,
) -> Estimate:
    """Plan a job as `store` would with these `choices`, but write nothing.

    Finished blocks are checked only for an update, or if an input seems to have changed.

    Args:
        threads: How many tasks run at once, over all workers. By default, one for each core.
        workers: How many worker processes there are beside this one.
    """
    place = locate(target, storage_options, "store: target")
    carries_on = bool(choices.get("resume") or choices.get("update"))
    with reported(f"read {place.name}", RefusedError):  # Listing the inputs may take minutes.
        lists = carries_on and (is_exported(place, carries_on) or place.has(METADATA))
    request, file = _request(results, place, **choices, lists=lists)
    plan = make_plan(request, file.store if file else place)
    done = plan.ledger.blocks_done
    if plan.earlier and (request.update or plan.earlier.resumption.changed_input):
        stamps = take_stamps(request.graph, request.identity, plan.manifest.outputs)
        with Progress(plan, show=False) as shown:
            done = int(check_blocks(plan, stamps, shown).done.sum())
    left = plan.ledger.blocks_total - done
    threads = threads or dask.config.get("num_workers", None) or CPU_COUNT
    at_once = min(left, threads * (1 if plan.is_local else blocks_at_once(plan.block_bytes)))
    kept = _PROCESS_BYTES + workers * _WORKER_BYTES + plan.ledger.blocks_total * _LEDGER_BYTES
    kept += min(left, plan.blocks_of_dask) * (_CLUSTER_TASK_BYTES if workers else _TASK_BYTES)
    return Estimate(
        target=place.name,
        operations=plan.operations,
        outputs=plan.manifest.outputs,
        matrices=plan.matrices,
        blocks_total=plan.ledger.blocks_total,
        blocks_done=done,
        input_bytes=sum(math.prod(s.shape) * s.dtype.itemsize for s, _ in request.identity.opened),
        output_bytes=sum(output.nbytes for output in plan.manifest.outputs.values()),
        block_bytes=plan.block_bytes,
        peak_bytes=kept + at_once * plan.block_bytes,
    )


def _request(
    given: Any,
    target: WritableObjects,
    resume: Resume = False,
    overwrite: bool = False,
    update: bool = False,
    chunks: Any = None,
    compressors: Any = "auto",
    attributes: ByOutput = None,
    encoding: ByOutput = None,
    lists: bool = True,
) -> tuple[Request, FileTarget | None]:
    results = as_results(given)
    if is_file := is_exported(target, bool(resume or update)):
        results = replace(results, is_group=True)
        # A file needs to know where it lies, even if its inputs were opened without labels.
        results = results if results.dims else with_source_labels(results)
    elif encoding:
        raise ValueError(f"store: encoding is for files, but {target.name} is a Zarr store")
    if attributes:
        added = by_output(attributes, results.arrays).items()
        merged = {name: {**results.attributes.get(name, {}), **own} for name, own in added}
        results = replace(results, attributes=merged)
    graph = JobGraph(results.arrays)
    outputs = lay_out(results, graph, compressors, chunks)
    identity = identify(graph, results.originals, lists)
    request = Request(results, graph, identity, outputs, resume, overwrite, bool(update))
    file = FileTarget(target, request, encoding) if is_file else None
    return file.request if file else request, file
