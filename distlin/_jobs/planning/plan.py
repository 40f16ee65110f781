"""Everything that is settled before a job writes anything, and the refusals that need no work."""

import math
import os
import tempfile
import unicodedata
import uuid
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from distlin._core.version import VERSION
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported
from distlin._io.fingerprint import digest
from distlin._io.limits import check_block_count, check_fits
from distlin._io.nodes import METADATA, require_node
from distlin._io.places.folder import Folder
from distlin._io.places.objects import WritableObjects, is_partial
from distlin._io.target.aliases import check_holds_no_input
from distlin._io.target.digests import Digests
from distlin._io.target.lease import already_exists, root_bytes
from distlin._io.target.manifest import JobManifest, job_of
from distlin._io.target.output import StoredOutput
from distlin._io.target.progress import (
    BlockGrid,
    StoreProgress,
    grid_of,
    nothing_done,
    read_progress,
)
from distlin._jobs.blocks.fusion import Fused, fuse
from distlin._jobs.blocks.stamps import UntraceableError, trace_blocks
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.comparing import adopt
from distlin._jobs.identity.record import Identity, identify
from distlin._jobs.outputs.results import Results
from distlin._jobs.planning.updating import (
    Update,
    as_recorded,
    check_updatable,
    find_update,
    refusal,
)
from distlin._jobs.watching.events import JobSummary

Action = Literal["create", "replace", "resume"]
Comparison = Literal["none", "sample", "all"]
Resume = bool | Literal["unchecked"]

_CONVERSIONS = {
    **dict.fromkeys((".nc", ".nc4"), "xarray.open_zarr(store).to_netcdf(file)"),
    **dict.fromkeys((".h5", ".hdf5"), "dl.open(store, name).to_hdf5(file, name)"),
    **dict.fromkeys((".nii", ".nii.gz"), "nibabel.Nifti1Image(dl.open(store, name), affine)"),
}


@dataclass(frozen=True)
class Plan:
    """A job that may start.

    Attributes:
        seen: The target's root metadata when it was looked at.
        root: That metadata parsed, if the job is resumed.
        manifest: That of a resumed job has the blocks and the codecs of its first run.
        comparison: Which finished blocks have to be computed again and compared first.
        progress: Blocks that `update` is going to delete count as not done.
        attempt: How a refusal names this run, as in "resume out.zarr".
        digests: Those of the blocks' inputs, if they can be told.
    """

    target: WritableObjects
    action: Action
    seen: bytes | None
    root: Json | None
    manifest: JobManifest
    comparison: Comparison
    progress: StoreProgress
    results: Results
    graph: JobGraph
    identity: Identity
    fused: dict[BlockGrid, Fused]
    attempt: str = ""
    update: Update | None = None
    digests: Digests | None = None

    @property
    def block_bytes(self) -> int:
        return max((part.peak_bytes for part in self.fused.values()), default=0)

    @property
    def matrices(self) -> int:
        return sum(math.prod(batch) for batch, _ in self.fused)

    @property
    def operations(self) -> tuple[str, ...]:
        return tuple(entry["name"] for entry in self.manifest.operations)

    def summary(self, run: str) -> JobSummary:
        return JobSummary(
            id=run,
            operations=self.operations,
            sources=tuple(dict.fromkeys(source.name for source, _ in self.identity.sources)),
            target=self.target.name,
            blocks_total=self.progress.blocks_total,
            blocks_done=self.progress.blocks_done,
        )


def make_plan(
    results: Results,
    graph: JobGraph,
    identity: Identity,
    outputs: dict[str, StoredOutput],
    target: WritableObjects,
    resume: Resume,
    overwrite: bool,
    update: bool | None = None,
) -> Plan:
    """`update` is None for a kind of job that cannot be updated."""
    if isinstance(resume, str) and resume != "unchecked":
        raise ValueError(f"store: resume is {resume!r}, but needs to be True, False or 'unchecked'")
    if overwrite and (resume or update):
        other = "resume" if resume else "update"
        raise ValueError(f"store: {other} and overwrite are both set, but exclude each other")
    _check_target(target, identity)
    wanted = JobManifest(
        "unfinished",
        job=None if target.fences_writes else uuid.uuid4().hex,
        version=VERSION,
        outputs=outputs,
        coordinates={name: value.digest for name, value in results.coordinates.items()},
        attributes=attributes_digest(results),
    )
    with reported(f"read {target.name}", RefusedError):
        seen = root_bytes(target)
        action = _action(target, bool(resume or update), overwrite)
        _check_case_of_names(target, [*outputs, *results.coordinates])

    wanted = _described(wanted, identity)
    attempt = f"{'update' if update else 'resume'} {target.name}"
    recorded, root = _recorded_job(target, attempt) if action == "resume" else (None, None)
    if recorded is None and action != "create":
        action = "replace"
        check_holds_no_input(target, identity.places)

    manifest = wanted
    comparison: Comparison = "none"
    if recorded:
        if recorded.format == 1 and results.bare_coordinates:
            results = replace(results, coordinates=results.bare_coordinates())
            digests = {name: value.digest for name, value in results.coordinates.items()}
            wanted = replace(wanted, coordinates=digests)
        if update:
            check_updatable(target.name, recorded, identity)
        # An update is a resume of the job as it was, from which some blocks are then taken away.
        earlier = as_recorded(graph, identity, recorded) if update else identity
        wanted = _described(wanted, earlier)
        adopt(attempt, recorded, wanted, earlier, offers_update=update is False)
        manifest = _carried_on(recorded, wanted)
        if resume != "unchecked":
            comparison = _comparison(recorded, wanted, identity)

    stored = manifest.outputs.values()
    grids = set(map(grid_of, stored))
    check_block_count(sum(math.prod(grid.counts(*g)) for g in grids), f"the job {target.name}")
    fused = fuse(graph, manifest.outputs)
    advice = "use smaller blocks (distlin.block-size), chunks or matrices"
    for part in fused.values():
        check_fits(part.peak_bytes, f"one block of the job {target.name}", advice)
    progress = read_progress(target, stored) if root else nothing_done(stored)
    plan = Plan(
        target, action, seen, root, manifest, comparison, progress, results, graph, identity, fused
    )
    plan = replace(plan, attempt=attempt)
    return _as_update(plan, recorded) if update and recorded else plan


def with_digests(plan: Plan) -> Plan:
    """Any job keeps them where it can, so that it can be updated later."""
    if plan.digests is None and plan.identity.sources and plan.manifest.format > 1:
        with suppress(UntraceableError):
            trace = trace_blocks(plan.graph, plan.identity, plan.manifest.outputs)
            return replace(plan, digests=trace.digests)
    return plan


def _as_update(plan: Plan, recorded: JobManifest) -> Plan:
    try:
        trace = trace_blocks(plan.graph, plan.identity, recorded.outputs)
    except UntraceableError as error:
        raise refusal(plan.target.name, str(error)) from None
    is_edited = plan.manifest.opaque != recorded.opaque
    update = find_update(plan.target, recorded, plan.identity, trace, plan.progress, is_edited)
    if update is None:
        return plan
    identity = identify(plan.graph, known=plan.identity.sources)  # now with the recorded engines
    # On object storage, a new name makes an earlier run take back a chunk that it writes late.
    job = recorded.job and uuid.uuid4().hex
    return replace(
        plan,
        manifest=replace(_described(recorded, identity), job=job),
        progress=update.remaining(plan.progress),
        update=update,
        digests=trace.digests,
    )


def _described(manifest: JobManifest, identity: Identity) -> JobManifest:
    fields = ("inputs", "operations", "origins", "opaque")
    return replace(manifest, **{name: getattr(identity, name) for name in fields})


def _recorded_job(target: WritableObjects, attempt: str) -> tuple[JobManifest | None, Json | None]:
    """The job and the root that holds it. There is neither if an overwrite was cut short."""
    node = require_node(target)
    if (recorded := job_of(node)) is None:
        raise RefusedError(f"cannot {attempt}: it has no job record; use overwrite to replace it")
    return (None, None) if recorded.state == "clearing" else (recorded, node.document)


def attributes_digest(results: Results) -> str:
    of_coordinates = {name: value.attributes for name, value in results.coordinates.items()}
    return digest([results.group_attributes, dict(results.attributes), of_coordinates])


def _check_target(target: WritableObjects, identity: Identity) -> None:
    if target.name.lower().endswith((".zip", ".npy")):
        raise RefusedError(f"the target {target.name} needs to be a Zarr folder, not a file")
    if suffix := next(filter(target.name.lower().endswith, _CONVERSIONS), None):
        warnings.warn(
            f"the target {target.name} will be a Zarr folder, not a {suffix} file; name it .zarr, "
            f"and convert it afterwards with {_CONVERSIONS[suffix]}",
            stacklevel=6,
        )
    for place in identity.places:
        if target.overlaps(place):
            raise RefusedError(
                f"the target {target.name} is, holds or lies inside the input {place.name}; "
                "write somewhere else"
            )


def _action(target: WritableObjects, resume: bool, overwrite: bool) -> Action:
    if any(target.size(key) is not None for key in (METADATA, ".zarray", ".zgroup")):
        if resume or overwrite:
            return "resume" if resume else "replace"
        raise already_exists(target)
    is_file = isinstance(target, Folder) and os.path.lexists(target.path)
    is_file = is_file and not os.path.isdir(target.name)
    # A job that was killed at its very start leaves at most a temporary file.
    if is_file or not all(is_partial(entry.key) for entry in target.entries()):
        raise RefusedError(
            f"{target.name} already exists and is not a Zarr store, so neither resume nor "
            "overwrite will touch it; write somewhere else"
        )
    return "create"


def _check_case_of_names(target: WritableObjects, names: Iterable[str]) -> None:
    """macOS and Windows would put two arrays whose names differ only in case in one folder."""
    folded: dict[str, str] = {}
    for name in (METADATA, *names):
        other = folded.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
        if other != name and isinstance(target, Folder) and _ignores_case(Path(target.path)):
            raise RefusedError(
                f"the names {other!r} and {name!r} differ only in case or in how an accent is "
                f"spelled, which the file system of {target.name} ignores; rename one of them"
            )


def _ignores_case(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    with tempfile.NamedTemporaryFile(suffix=f"{uuid.uuid4().hex}.partial", dir=existing) as file:
        return os.path.exists(file.name.removesuffix("partial") + "PARTIAL")


def _comparison(recorded: JobManifest, wanted: JobManifest, identity: Identity) -> Comparison:
    if recorded.format == 1:  # It does not say whether the job had opaque steps.
        return "sample"
    if (recorded.opaque or {}).get("digest") != (wanted.opaque or {}).get("digest"):
        return "all"  # An edit may change just one block.
    if any(fingerprint.is_blind for _, fingerprint in identity.sources):
        return "all"
    is_listed = all(fingerprint.is_listed for _, fingerprint in identity.sources)
    return "none" if is_listed and not wanted.opaque else "sample"


def _carried_on(recorded: JobManifest, wanted: JobManifest) -> JobManifest:
    """The recorded job, with the opaque steps that will have written it from now on.

    Slices and the like read differently on other blocks, so a run with another block size is no
    sign of an edit.
    """
    same_blocks = all(o.block == recorded.outputs[n].block for n, o in wanted.outputs.items())
    return replace(recorded, opaque=wanted.opaque) if same_blocks else recorded
