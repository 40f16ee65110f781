"""Plans the copy, finds what can stay of an earlier one, and runs the stages and the last job."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import dask
import dask.array as da
import numpy as np

from distlin._arrays import settings
from distlin._arrays.open import check_core_axes
from distlin._io import grid
from distlin._io.coordinates import plain_attributes
from distlin._io.grid import Shape
from distlin._io.limits import check_block_count
from distlin._io.opened import as_stored
from distlin._io.packing import Packing
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import WritableObjects
from distlin._io.sources.openers import open_source
from distlin._io.sources.series.dates import Time
from distlin._io.sources.source import Source
from distlin._jobs.blocks.fusion import fuse
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.graph.nodes import CallNode
from distlin._jobs.identity.identifying import identify
from distlin._jobs.planning.plan import JobPlan, Request, make_plan, plan_replacement
from distlin._jobs.planning.target import Resume, WriteMode
from distlin._jobs.rechunking import splicing
from distlin._jobs.rechunking.stages import (
    Stage,
    StageRunner,
    as_lazy,
    copy_request,
    has_same_source,
    plan_stages,
    source_table_key,
)
from distlin._jobs.results import SINGLE, Results, as_results
from distlin._jobs.running.job import Job, StoreReport
from distlin._jobs.running.stamps import Stamps
from distlin._jobs.watching.progress import Progress, announce


def rechunk(
    source: Any,
    target: Location,
    core_axes: int | str | Sequence[int | str],
    *,
    name: str | None = None,
    time: Time = None,
    resume: Resume = False,
    overwrite: bool = False,
    update: bool = False,
    compressors: Any = "auto",
    storage_options: Options = None,
    progress: bool | None = None,
) -> StoreReport:
    """Copy an array so that the axes `core_axes` are whole in each chunk.

    The copy keeps the order of the axes, packed integers, names and coordinates, so it is opened
    just as the source was. Chunks take about `distlin.block-size`, and a task about three times
    that. While it runs, the target also holds one or two intermediate copies.

    Args:
        source: What `dl.open` takes, or a Dask array, or a DataArray that holds one.
        core_axes: Their numbers, or the names of their dimensions.
        name: The array, if the source holds several.
        time: Gives each file a date, as in `dl.open`.
        update: Bring the copy up to date with a source that has changed or grown. Dates whose
            files or chunks are the same come from the old copy, which stays until the new one is
            finished.

    The other arguments are those of `store`, and `storage_options` serves both ends.
    """
    began, mode = perf_counter(), WriteMode(resume=resume, overwrite=overwrite, update=update)
    place = locate(target, storage_options, "rechunk: target")
    layout: Any
    if dask.is_dask_collection(source):
        results, layout = _lazy_source(source, name, time)
    else:
        layout = open_source(source, name, storage_options, time=time)
        results = _stored_source(layout)
    core = tuple(sorted(check_core_axes(core_axes, layout)))
    request = _request(results, core, layout.fast_piece, compressors, mode)
    stamps = splicing.stamps_of_dates(request, date_axis := min(core, default=0))
    request.identity.steps["stamps"] = splicing.stamps_digest(stamps.now)
    plan, has_same_stamps, has_same_values = _plan(request, place, core, stamps, progress)

    with Progress(plan, progress) as shown:
        is_same = has_same_stamps or has_same_values
        job = Job(plan, began, shown, trusts_inputs=is_same)
        stages = _stages_of(plan.manifest.operations[-1], _array_of(plan))
        runs = splicing.runs_of_dates(place, stamps.now) if _may_splice(plan, update) else []
        if is_staged := len(stages) > 1 or runs:
            job.ignore_stamps()
        if job.is_finished:
            return job.run()
        job.start()
        if stamps.now.size:
            job.lease.put({splicing.stamps_key(plan.manifest): [stamps.now.tobytes()]}, "now")
        if not is_same:
            job.lease.delete([source_table_key(plan)])
        if is_staged and not job.plan.ledger.done.all():
            runner = StageRunner(job, has_same_values, progress)
            _read_from(job, _staged(runner, plan, stages[:-1] or stages, runs, date_axis))
        return job.complete()


def _lazy_source(source: Any, name: str | None, time: Time) -> tuple[Results, Any]:
    if name is not None or time is not None or not hasattr(source, "dtype"):
        raise TypeError("rechunk: a lazy source needs to be one array, and takes no name or time")
    results = as_results(source)
    ((member, array),) = results.arrays.items()
    facts = {"shape": array.shape, "fast_piece": array.chunksize, "dims": results.dims.get(member)}
    return results, SimpleNamespace(name="the source", **facts)


def _stored_source(stored: Source) -> Results:
    packing, own_attributes = Packing.of(stored).for_copy(plain_attributes(stored.attributes))
    opened = as_stored(stored, packing)
    member = stored.membership.name if stored.membership else SINGLE
    results = replace(
        as_results({member: as_lazy(opened)}),
        is_group=stored.membership is not None,
        dims={member: opened.dims} if opened.dims else {},
        attributes={member: own_attributes},
    )
    if stored.membership:
        coordinates = {k: v for k, v in opened.coordinates().items() if k != member}
        attributes = plain_attributes(stored.membership.group_attributes)
        attributes.pop("coordinates", None)
        results = replace(results, coordinates=coordinates, group_attributes=attributes)
    return results


def _request(
    results: Results, core: Shape, fast_piece: Shape, compressors: Any, mode: WriteMode
) -> Request:
    ((member, array),) = results.arrays.items()
    # A resume takes the block size and the source's piece from the record, whatever they are now.
    step = {
        "name": "rechunk",
        "options": {"core_axes": list(core)},
        "block_size": settings.block_size(),
        "source_piece": [max(1, int(length)) for length in fast_piece],
    }
    request = copy_request(results, _stages_of(step, array)[-1], mode, compressors)
    request.identity.operations.append({**step, "inputs": [request.identity.origins[member]]})
    return request


def _array_of(plan: JobPlan) -> da.Array:
    return next(iter(plan.request.results.arrays.values()))


def _stages_of(step: dict[str, Any], array: da.Array) -> list[Stage]:
    core, most = tuple(step["options"]["core_axes"]), step["block_size"] // array.itemsize
    stages = list(plan_stages(array.shape, tuple(step["source_piece"]), core, most))
    for block, _ in stages:
        check_block_count(math.prod(grid.counts(array.shape, block)), "a stage of rechunk")
    return stages


def _plan(
    request: Request, place: WritableObjects, core: Shape, stamps: Stamps, progress: bool | None
) -> tuple[JobPlan, bool, bool]:
    """The plan, whether the source's stamps are unchanged, and whether its values are."""
    plan = make_plan(request, place)
    if not (earlier := plan.earlier):
        is_outgrown = request.mode.update and plan.action == "replace" and not plan.replaces
        return plan_replacement(request, place) if is_outgrown else plan, False, False
    recorded, resumption, array = earlier.manifest, earlier.resumption, _array_of(plan)
    (old,), is_finished = recorded.outputs.values(), recorded.state == "finished"
    *stages, _ = _stages_of(plan.manifest.operations[-1], array)
    if plan.has_new_shapes and (stages or any(old.shape[i] != array.shape[i] for i in core)):
        resumption.check_has_same_inputs()
        return plan_replacement(request, place), False, False
    if resumption.is_edited and stages:
        raise resumption.refusal("one of its Dask steps, or a constant in it, has changed")

    has_same_stamps = bool(stamps.now.size and (is_finished or not stamps.can_return.any()))
    has_same_stamps &= recorded.steps.get("stamps") == request.identity.steps["stamps"]
    if not stages:
        return plan, has_same_stamps, False
    is_fused = all(part.recipe.reads_all_inputs for part in plan.fused.values())
    is_doubted = bool(resumption.doubt or plan.ledger.has_notes_by_dask)
    has_same_values = False
    if is_fused and not (is_doubted or has_same_stamps):
        with Progress(plan, progress) as shown:
            first = copy_request(as_results(array), stages[0], replace(request.mode, resume=True))
            has_same_values = has_same_source(plan, first, shown)
    is_proven = (has_same_stamps or has_same_values) and not is_doubted
    # To compare one block of the copy, Dask might have to hold all of the source.
    if is_proven or request.mode.resume == "unchecked" or (is_fused and not request.mode.update):
        return plan, has_same_stamps, has_same_values
    if not request.mode.update and plan.ledger.blocks_done:
        announce(f"writing {plan.name} again, as only that shows what its source now gives.")
    if is_finished:
        resumption.check_has_same_inputs()
        return plan_replacement(request, place), False, False
    plan.ledger.done[...] = False
    return plan, False, False


def _may_splice(plan: JobPlan, update: bool) -> bool:
    """Whether dates may come from the old copy. Not if that could lose counts of failures."""
    calls = (node.call for node in plan.request.graph.nodes if isinstance(node, CallNode))
    return bool(update and plan.replaces) and all(call.policy.raises for call in calls)


def _staged(
    runner: StageRunner, plan: JobPlan, stages: list[Stage], runs: list[splicing.Run], axis: int
) -> da.Array:
    """Runs the stages. The result reads new dates from them, and the rest from the old copy."""
    array = _array_of(plan)
    if not runs:
        return as_lazy(runner.run(array, stages, is_whole=True))
    (output,), pieces = plan.manifest.outputs.values(), []
    old = as_stored(open_source(plan.replaces, output.path or None))
    for dates, old_start in runs:
        if old_start is None:
            new = runner.run(array[(*[slice(None)] * axis, dates)], stages, is_whole=False)
        pieces.append((dates, new, 0) if old_start is None else (dates, old, old_start))
    spliced = splicing.Spliced(array.shape, output.dtype, axis, pieces)
    joined: da.Array = da.from_array(
        spliced, output.block, name=False, meta=np.empty(0, output.dtype)
    )
    return joined


def _read_from(job: Job, staged: da.Array) -> None:
    """Makes the job read `staged` in place of its source. Its record stays as it is."""
    plan = job.plan
    results = Results(dict.fromkeys(plan.manifest.outputs, staged))
    identity = identify(graph := JobGraph(results.arrays), results)
    # Checksums of computed values must not pass for those of the inputs that they come from.
    places = dict.fromkeys(identity.places_of, 0 if len(plan.request.graph.nodes) == 1 else -1)
    request = replace(plan.request, graph=graph, identity=identity)
    job.plan = replace(plan, request=request, fused=fuse(graph, plan.manifest, places))
