"""A dry run of `dl.store`."""

import math
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import CPU_COUNT

from distlin._io.errors import RefusedError, reported
from distlin._io.exports.contents import ByOutput
from distlin._io.nodes import METADATA
from distlin._io.places.locate import Location, Options, locate
from distlin._io.target.output import StoredOutput
from distlin._jobs.destinations import FileDestination, choose_destination
from distlin._jobs.planning.plan import make_plan
from distlin._jobs.planning.target import WriteMode
from distlin._jobs.requesting import make_request
from distlin._jobs.results import as_results
from distlin._jobs.running.checking import check_blocks
from distlin._jobs.running.ranges import blocks_at_once
from distlin._jobs.watching.progress import Progress

# Measured by the benchmarks: Python with the libraries and a kernel loaded, what each worker adds,
# what the client keeps for each block, and what Dask keeps for each task, on threads and a cluster.
_PROCESS_BYTES = 180 * 2**20
_WORKER_BYTES = 140 * 2**20
_LEDGER_BYTES = 600
_TASK_BYTES = 4 * 2**10
_CLUSTER_TASK_BYTES = 8 * 2**10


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
    chunks: Any = None,
    attributes: ByOutput = None,
    encoding: ByOutput = None,
    storage_options: Options = None,
    threads: int | None = None,
    workers: int = 0,
    **if_exists: Any,
) -> Estimate:
    """Plan a job as `store` would, but write nothing.

    Finished blocks are checked only for an update, or if an input seems to have changed.

    Args:
        threads: How many tasks run at once, over all workers. By default, one for each core.
        workers: How many worker processes there are beside this one.
        if_exists: `resume`, `overwrite` and `update`.
    """
    place, mode = locate(target, storage_options, "store: target"), WriteMode(**if_exists)
    destination = choose_destination(place, mode, encoding)
    is_file = isinstance(destination, FileDestination)
    with reported(f"read {place.name}", RefusedError):  # Listing the inputs may take minutes.
        lists = mode.carries_on and (is_file or place.has(METADATA))
    results = as_results(results, attributes)
    request = make_request(results, destination, mode, compressors=None, chunks=chunks, lists=lists)
    plan = make_plan(request, destination.store, is_dry_run=True)

    done = plan.ledger.blocks_done
    if plan.earlier and (mode.update or plan.earlier.resumption.changed_input):
        with Progress(plan, show=False) as shown:
            done = int(check_blocks(plan, shown).done.sum())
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
