"""Copies a store so that its cores are whole in each chunk, with only a block in memory at a time.

A cube stored time first cannot be turned in one pass: every new chunk needs a piece of every old
one. So each stage reads blocks and writes them cut along the batch, and the next stage joins those
pieces along the core. Each stage is a job of its own, which makes the whole resumable.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dask.array.core import normalize_chunks

from distlin._arrays import settings
from distlin._arrays.layers import read_blocks
from distlin._arrays.open import check_core_axes
from distlin._io import grid
from distlin._io.coordinates import plain_attributes
from distlin._io.errors import reported
from distlin._io.grid import Shape, grow
from distlin._io.limits import check_block_count
from distlin._io.nodes import find_node
from distlin._io.opened import OpenedArray
from distlin._io.packing import Packing
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import WritableObjects
from distlin._io.sources.openers import open_source
from distlin._io.sources.source import Source
from distlin._io.target.lease import zarr_keys
from distlin._jobs.blocks.fusion import fuse
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.record import identify
from distlin._jobs.outputs.layout import new_output
from distlin._jobs.outputs.names import output_dims
from distlin._jobs.outputs.results import SINGLE, Results, as_results
from distlin._jobs.planning.plan import Plan, Resume, make_plan
from distlin._jobs.running.checking import probe
from distlin._jobs.running.job import Job, StoreReport

# The most pieces that a stage cuts a block into. More would save stages, but make tiny objects.
_MOST_PIECES = 64


def rechunk(
    source: Any,
    target: Location,
    core_axes: int | str | Sequence[int | str],
    *,
    name: str | None = None,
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

    The other arguments are those of `store`, and `storage_options` serves both ends.
    """
    began = time.perf_counter()
    place = locate(target, storage_options, "rechunk: target")
    results, opened = _copy_of(source, name, storage_options)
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
    plan = make_plan(results, graph, identity, {member: output}, place, resume, overwrite)
    job = Job(plan, began)

    stages = list(_stages(opened, core, plan.manifest.operations[0]["block_size"]))[:-1]
    places = [place.child(output.path).child(f"stage-{n + 1}") for n in range(len(stages))]
    for block, _ in stages:
        check_block_count(math.prod(grid.counts(opened.shape, block)), f"a stage of {place.name}")
    # A copy has no opaque steps, and one block of it may need all of the source.
    if not all(fingerprint.is_listed for _, fingerprint in identity.sources):
        probe(plan, progress)
    if job.is_finished:
        report = job.run(progress)
    else:
        job.start()
        if job.plan.progress.blocks_done < job.plan.progress.blocks_total:
            for stage_place, (block, chunks) in zip(places, stages, strict=True):
                opened = _run_stage(plan, opened, stage_place, block, chunks, progress)
            staged = JobGraph({member: _lazy(opened)})
            job.plan = replace(job.plan, graph=staged, fused=fuse(staged, plan.manifest.outputs))
        report = job.complete(progress)
    with reported(f"tidy {place.name}"):
        for stage_place in places:
            stage_place.delete(zarr_keys(stage_place))
        place.remove_empty_folders()
    return report


def _copy_of(source: Any, name: str | None, options: Options) -> tuple[Results, OpenedArray]:
    stored = open_source(source, name, options)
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


def _run_stage(
    plan: Plan,
    opened: OpenedArray,
    place: WritableObjects,
    block: Shape,
    chunks: Shape,
    progress: bool | None,
) -> OpenedArray:
    results = as_results(_lazy(opened))
    graph = JobGraph(results.arrays)
    output = new_output(results, SINGLE, output_dims(results, graph)[SINGLE], block, chunks, "auto")
    identity = replace(plan.identity, origins={SINGLE: []})
    # A kill while the stages were being deleted may have left chunks without their metadata.
    if find_node(place) is None:
        place.delete(zarr_keys(place))
    stage = make_plan(
        results, graph, identity, {SINGLE: output}, place, resume=True, overwrite=False
    )
    Job(stage, time.perf_counter()).run(progress)
    return _as_stored(open_source(place), Packing(opened.dtype))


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
