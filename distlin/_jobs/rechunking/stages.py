"""The intermediate copies.

A cube stored time first cannot be turned in one pass: every new chunk needs a piece of every old
one. So each stage reads blocks and writes them cut along the batch, and the next stage joins those
pieces along the core. Each stage is a job of its own, which makes the whole resumable.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any

import dask.array as da
from dask.array.core import normalize_chunks

from distlin._arrays.layers import read_blocks
from distlin._io.errors import RefusedError, reported
from distlin._io.grid import Shape, grow
from distlin._io.nodes import find_node
from distlin._io.opened import OpenedArray, as_stored
from distlin._io.places.objects import join
from distlin._io.sources.openers import open_source
from distlin._io.target.failures import BY_DASK, encode_note
from distlin._io.target.lease import zarr_keys
from distlin._io.target.ledger import STAGE, Ledger, read_ledger, read_table
from distlin._jobs.blocks.fusion import fuse
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.identifying import identify
from distlin._jobs.outputs.layout import new_output
from distlin._jobs.outputs.names import output_dims
from distlin._jobs.planning.plan import JobPlan, Request, make_plan
from distlin._jobs.planning.target import WriteMode
from distlin._jobs.results import Results, as_results
from distlin._jobs.running.checking import check_blocks
from distlin._jobs.running.job import Job
from distlin._jobs.watching.progress import Progress

Stage = tuple[Shape, Shape]

# The most pieces that a stage cuts a block into. More would save stages, but make tiny objects.
_MOST_PIECES = 64


def as_lazy(opened: OpenedArray) -> da.Array:
    """One block is enough, because a job reads a source on the grid of the job's outputs."""
    return read_blocks(opened, normalize_chunks(-1, opened.shape) if opened.shape else ())


def copy_request(
    results: Results, stage: Stage, mode: WriteMode, compressors: Any = "auto"
) -> Request:
    (name,), graph = results.arrays, JobGraph(results.arrays)
    output = new_output(results, name, output_dims(results, graph)[name], *stage, compressors)
    return Request(results, graph, identify(graph, results), {name: output}, mode)


def source_table_key(plan: JobPlan) -> str:
    """Where the copy keeps its first stage's table, which has checksums of the source."""
    return join(plan.manifest.ledger_folder, "source")


def has_same_source(plan: JobPlan, first: Request, progress: Progress) -> bool:
    """Reads the source in the first stage's blocks, as one block of the copy may need all of it.

    False if it cannot tell. If the source has changed, it raises unless this is an update.
    """
    ledger = Ledger.empty(first.outputs.values())
    if not (table := read_table(plan.target, source_table_key(plan), ledger.blocks_total)):
        return False
    ledger.rows, ledger.done[...] = table[0], True
    ledger.rows["is_flushed"] = True  # Its chunks are gone, and only the inputs are to be read.
    manifest = replace(plan.manifest, outputs=first.outputs)
    fused = fuse(first.graph, manifest, first.identity.places_of)
    stage = replace(plan, request=first, manifest=manifest, ledger=ledger, fused=fused)
    return bool(check_blocks(stage, progress).done.all())


class StageRunner:
    """Runs stages inside the target of `job`. `is_same` says that the source has not changed."""

    def __init__(self, job: Job, is_same: bool, progress: bool | None) -> None:
        self._job, self._is_same, self._progress, self._count = job, is_same, progress, 0

    def run(self, array: da.Array, stages: list[Stage], is_whole: bool) -> OpenedArray:
        """Passes the source, or a slice of it, through the stages, and opens the last."""
        for number, stage in enumerate(stages):
            sizes = (tuple(map(min, own, array.shape)) for own in stage)
            block, chunks = stage if is_whole else sizes
            mode = WriteMode(resume=self._job.plan.request.mode.resume or True)
            plan = self._run(copy_request(as_results(array), (block, chunks), mode))
            if is_whole and number == 0:
                self._keep_ledger(plan)
            array = as_lazy(opened := as_stored(open_source(plan.target)))
        return opened

    def _run(self, request: Request) -> JobPlan:
        job, self._count = self._job, self._count + 1
        (output,) = job.plan.manifest.outputs.values()
        place = job.plan.target.child(path := join(output.path, f"{STAGE}{self._count}"))
        # A kill while the stages were being deleted may have left chunks without their metadata.
        if find_node(place) is None:
            job.lease.delete(join(path, key) for key in zarr_keys(place))
        with ExitStack() as stack:
            try:
                stage = self._job_for(make_plan(request, place), stack)
            except RefusedError:  # An intermediate copy that does not fit can be made again.
                fresh = replace(request, mode=WriteMode(overwrite=True))
                stage = self._job_for(make_plan(fresh, place), stack)
            stage.run()
        return replace(stage.plan, target=place)

    def _job_for(self, plan: JobPlan, stack: ExitStack) -> Job:
        is_read = self._is_same and bool(plan.earlier and plan.earlier.manifest.state == "finished")
        shown = stack.enter_context(Progress(plan, self._progress))
        return Job(plan, perf_counter(), shown, is_scratch=True, trusts_inputs=is_read)

    def _keep_ledger(self, first: JobPlan) -> None:
        """Copies the first stage's checksums and failures, as the stages will be deleted."""
        plan = self._job.plan
        with reported(f"read {first.name}"):
            kept = {source_table_key(plan): first.target.get(first.manifest.table_key) or b""}
        folder = plan.manifest.ledger_folder
        for note in read_ledger(first.target, first.manifest).notes:
            kept |= encode_note(folder, BY_DASK, note.batch, note.region, note.read())
        self._job.lease.put({key: [content] for key, content in kept.items()}, "now")


def plan_stages(shape: Shape, fast_piece: Shape, core: Shape, most: int) -> Iterator[Stage]:
    """The block that each stage reads and the chunks that it writes. The last is the copy.

    `fast_piece` is the piece of the source that is read at once, and `most` the entries in a block.
    """
    shape, most = tuple(max(1, length) for length in shape), max(1, most)
    batch = [axis for axis in range(len(shape)) if axis not in core]
    order = [*batch, *core]
    read_unit = tuple(map(min, fast_piece, shape))
    while True:
        with_cores = [shape[axis] if axis in core else size for axis, size in enumerate(read_unit)]
        is_last = math.prod(with_cores) <= most or all(read_unit[axis] == 1 for axis in batch)
        unit = with_cores if is_last else read_unit
        grown = grow([shape[axis] for axis in order], [unit[axis] for axis in order], most)
        block = [grown[order.index(axis)] for axis in range(len(shape))]
        if is_last:
            yield tuple(block), tuple(block)
            return
        chunks, pieces = list(block), min(_MOST_PIECES, math.ceil(math.prod(with_cores) / most))
        for axis in batch:
            chunks[axis] = _piece(block[axis], pieces, must_divide=block[axis] < shape[axis])
            count = math.ceil(block[axis] / chunks[axis])
            block[axis], pieces = count * chunks[axis], math.ceil(pieces / count)
        yield tuple(block), tuple(chunks)
        read_unit = tuple(chunks)


def _piece(length: int, pieces: int, must_divide: bool) -> int:
    """About `length / pieces`. A divisor keeps blocks on the edges of the chunks they read."""
    size = max(1, length // pieces)
    divisors = (n for n in range(size, size // 2, -1) if length % n == 0)
    return next(divisors, size) if must_divide else size
