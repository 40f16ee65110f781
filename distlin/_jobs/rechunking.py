"""Copies a store so that its cores are whole in each chunk, with only a block in memory at a time.

A cube stored time first cannot be turned in one pass: every new chunk needs a piece of every old
one. So each stage reads blocks and writes them cut along the batch, and the next stage joins those
pieces along the core. Each stage is a job of its own, which makes the whole resumable.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from dask.array.core import normalize_chunks

from distlin._arrays import settings
from distlin._arrays.layers import read_blocks
from distlin._arrays.open import check_core_axes
from distlin._io import grid
from distlin._io.coordinates import plain_attributes
from distlin._io.errors import RefusedError, reported
from distlin._io.grid import Shape, grow
from distlin._io.limits import check_block_count
from distlin._io.nodes import find_node
from distlin._io.opened import OpenedArray
from distlin._io.packing import Packing
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import join
from distlin._io.sources.openers import open_source
from distlin._io.sources.series.dates import Time
from distlin._io.sources.source import Source
from distlin._io.target.lease import zarr_keys
from distlin._io.target.ledger import STAGE, Ledger, read_table
from distlin._io.target.replacing import is_half_replaced, move_into_place
from distlin._jobs.blocks.fusion import fuse
from distlin._jobs.blocks.stamps import take_stamps
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.identifying import identify
from distlin._jobs.outputs.layout import new_output
from distlin._jobs.outputs.names import output_dims
from distlin._jobs.outputs.results import SINGLE, Results, as_results
from distlin._jobs.planning.plan import JobPlan, Request, Resume, make_plan
from distlin._jobs.running.checking import check_blocks
from distlin._jobs.running.job import Job, StoreReport
from distlin._jobs.watching.progress import Progress

# The most pieces that a stage cuts a block into. More would save stages, but make tiny objects.
_MOST_PIECES = 64


def rechunk(
    source: Any,
    target: Location,
    core_axes: int | str | Sequence[int | str],
    *,
    name: str | None = None,
    time: Time = None,
    resume: Resume = False,
    overwrite: bool = False,
    compressors: Any = "auto",
    storage_options: Options = None,
    progress: bool | None = None,
) -> StoreReport:
    """Copy a stored array so that the axes `core_axes` are whole in each chunk.

    The copy keeps the order of the axes, packed integers, names and coordinates, so it is opened
    just as the source was. Chunks take about `distlin.block-size`, and a task about three times
    that. While it runs, the target also holds one or two intermediate copies.

    Args:
        source: What `dl.open` takes.
        core_axes: Their numbers, or the names of their dimensions.
        name: The array, if the source holds several.
        time: Gives each file a date, as in `dl.open`.

    The other arguments are those of `store`, and `storage_options` serves both ends.
    """
    began = perf_counter()
    place = locate(target, storage_options, "rechunk: target")
    results, opened = _copy_of(source, name, storage_options, time)
    core = tuple(sorted(check_core_axes(core_axes, opened.stored)))
    (member,) = results.arrays

    block_size = settings.block_size()
    graph = JobGraph(results.arrays)
    identity = identify(graph)
    # The block size is no part of the job's identity: a resume uses the recorded one.
    step = {"name": "rechunk", "options": {"core_axes": list(core)}, "block_size": block_size}
    identity = replace(identity, operations=[{**step, "inputs": [identity.origins[member]]}])
    *_, (block, _) = _stages(opened, core, block_size)
    dims = output_dims(results, graph)[member]
    output = new_output(results, member, dims, block, block, compressors)
    if (resume or overwrite) and is_half_replaced(place):
        move_into_place(place)
    plan = make_plan(Request(results, graph, identity, {member: output}, resume, overwrite), place)

    stages = list(_stages(opened, core, plan.manifest.operations[0]["block_size"]))[:-1]
    for block, _ in stages:
        check_block_count(math.prod(grid.counts(opened.shape, block)), f"a stage of {place.name}")
    with Progress(plan, progress) as shown:
        if not stages:
            return Job(plan, began, shown).run()
        is_same = _check_source(plan, _stage(opened, *stages[0]), shown)
        job = Job(plan, began, shown, trusts_inputs=is_same)
        job.ignore_stamps()
        if job.is_finished:
            return job.run()
        job.start()
        if not job.plan.ledger.done.all():
            for number, stage in enumerate(stages):
                opened = _run_stage(job, _stage(opened, *stage), number, is_same, progress)
            staged = JobGraph({member: _lazy(opened)})
            request = replace(plan.request, graph=staged, identity=identify(staged))
            fused = fuse(staged, plan.manifest, request.identity.places_of)
            job.plan = replace(job.plan, request=request, fused=fused)
        return job.complete()


def _copy_of(
    source: Any, name: str | None, options: Options, time: Time
) -> tuple[Results, OpenedArray]:
    stored = open_source(source, name, options, time=time)
    packing, own_attributes = Packing.of(stored).for_copy(plain_attributes(stored.attributes))
    opened = _as_stored(stored, packing)
    member = stored.membership.name if stored.membership else SINGLE
    results = replace(
        as_results({member: _lazy(opened)}),
        is_group=stored.membership is not None,
        dims={member: opened.dims} if opened.dims else {},
        attributes={member: own_attributes},
    )
    if stored.membership:
        coordinates = {k: v for k, v in opened.coordinates().items() if k != member}
        attributes = plain_attributes(stored.membership.group_attributes)
        attributes.pop("coordinates", None)
        results = replace(results, coordinates=coordinates, group_attributes=attributes)
    return results, opened


def _as_stored(stored: Source, packing: Packing) -> OpenedArray:
    return OpenedArray(stored, tuple(range(len(stored.shape))), packing)


def _lazy(opened: OpenedArray) -> Any:
    """One block is enough, because a job reads a source on the grid of the job's outputs."""
    return read_blocks(opened, normalize_chunks(-1, opened.shape) if opened.shape else ())


def _stage(opened: OpenedArray, block: Shape, chunks: Shape) -> Request:
    results = as_results(_lazy(opened))
    graph = JobGraph(results.arrays)
    output = new_output(results, SINGLE, output_dims(results, graph)[SINGLE], block, chunks, "auto")
    return Request(results, graph, identify(graph), {SINGLE: output}, resume=True)


def _source_key(plan: JobPlan) -> str:
    """Keeps the first stage's table. One block of the copy may need all of the source."""
    return join(plan.manifest.ledger_folder, "source")


def _check_source(plan: JobPlan, first: Request, progress: Progress) -> bool:
    """Raises if the source has changed since the first stage read it. False if that is unknown."""
    ledger = Ledger.empty(first.outputs.values())
    if not (
        plan.earlier and (table := read_table(plan.target, _source_key(plan), ledger.blocks_total))
    ):
        return False
    ledger.rows, ledger.done[...] = table[0], True
    ledger.rows["is_flushed"] = True  # Its chunks are gone, and only the inputs are to be read.
    manifest = replace(plan.manifest, outputs=first.outputs)
    fused = fuse(first.graph, manifest, first.identity.places_of)
    stage = replace(plan, request=first, manifest=manifest, ledger=ledger, fused=fused)
    check_blocks(stage, take_stamps(first.graph, first.identity, first.outputs), progress)
    return True


def _run_stage(
    job: Job, request: Request, number: int, has_same_source: bool, progress: bool | None
) -> OpenedArray:
    (output,) = job.plan.manifest.outputs.values()
    place = job.plan.target.child(join(output.path, f"{STAGE}{number + 1}"))
    # A kill while the stages were being deleted may have left chunks without their metadata.
    if find_node(place) is None:
        job.lease.delete(join(output.path, place.own_key, key) for key in zarr_keys(place))
    try:
        plan = make_plan(request, place)
    except RefusedError:  # An intermediate copy that does not fit this job can be made again.
        plan = make_plan(replace(request, resume=False, overwrite=True), place)
    is_read = has_same_source and bool(plan.earlier and plan.earlier.manifest.state == "finished")
    with Progress(plan, progress) as shown:
        Job(plan, perf_counter(), shown, is_scratch=True, trusts_inputs=is_read).run()
    if number == 0:
        with reported(f"read {place.name}"):
            table = place.get(plan.manifest.table_key) or b""
        job.lease.put({_source_key(job.plan): [table]}, "now")
    return _as_stored(open_source(place), Packing(output.dtype))


def _stages(opened: OpenedArray, core: Shape, block_size: int) -> Iterator[tuple[Shape, Shape]]:
    """The block that each stage reads and the chunks that it writes. The last is the copy."""
    shape = tuple(max(1, length) for length in opened.shape)
    most = max(1, block_size // opened.dtype.itemsize)
    batch = [axis for axis in range(len(shape)) if axis not in core]
    order = [*batch, *core]
    grain = tuple(map(min, opened.slab, shape))
    while True:
        with_cores = [shape[axis] if axis in core else size for axis, size in enumerate(grain)]
        is_last = math.prod(with_cores) <= most or all(grain[axis] == 1 for axis in batch)
        unit = with_cores if is_last else grain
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
        grain = tuple(chunks)


def _piece(length: int, pieces: int, must_divide: bool) -> int:
    """About `length / pieces`. A divisor keeps blocks on the edges of the chunks they read."""
    size = max(1, length // pieces)
    divisors = (n for n in range(size, size // 2, -1) if length % n == 0)
    return next(divisors, size) if must_divide else size
