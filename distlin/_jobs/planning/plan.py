"""Everything that is settled before a job writes anything, and the refusals that need no work."""

import math
import uuid
from dataclasses import dataclass, replace
from functools import cached_property

from distlin._core.version import VERSION
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported
from distlin._io.fingerprint import digest
from distlin._io.limits import MOST_TASKS, check_block_count, check_fits
from distlin._io.nodes import METADATA, require_node
from distlin._io.places.folder import Folder
from distlin._io.places.objects import WritableObjects
from distlin._io.target import old_formats
from distlin._io.target.aliases import check_holds_no_input
from distlin._io.target.growing import grown
from distlin._io.target.lease import root_bytes
from distlin._io.target.ledger import Ledger, read_ledger
from distlin._io.target.manifest import JobManifest, job_of
from distlin._io.target.numbering import Numbering
from distlin._io.target.output import BlockGrid, StoredOutput
from distlin._io.target.replacing import is_half_replaced, move_into_place, replacement_of
from distlin._jobs.blocks.fusion import Fused, fuse
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.graph.nodes import DaskNode
from distlin._jobs.identity.comparing import Resumption, compare, with_stored_spellings
from distlin._jobs.identity.identifying import Identity
from distlin._jobs.planning.documents import Documents, documents_of
from distlin._jobs.planning.target import (
    Action,
    WriteMode,
    check_apart,
    check_case_of_names,
    choose_action,
    may_read_anything,
)
from distlin._jobs.results import Results

# A first run on little data has small blocks. They are given up once there would be this many
# times as many of them as a fresh run has.
_MOST_EXTRA_BLOCKS = 16


@dataclass(frozen=True)
class Request:
    """What the caller asks for."""

    results: Results
    graph: JobGraph
    identity: Identity
    outputs: dict[str, StoredOutput]
    mode: WriteMode


@dataclass(frozen=True)
class Earlier:
    """The job in the target: its root's metadata, its record, and how today's stands to it."""

    root: Json
    manifest: JobManifest
    resumption: Resumption


@dataclass(frozen=True)
class JobPlan:
    """A job that may start.

    Attributes:
        target: Where it writes.
        seen: The target's root metadata when it was looked at.
        manifest: The record to write. A resumed job has the blocks and codecs of its first run.
        replaces: The store whose place the target takes once it is finished, if any.
    """

    request: Request
    target: WritableObjects
    action: Action
    seen: bytes | None
    manifest: JobManifest
    ledger: Ledger
    fused: dict[BlockGrid, Fused]
    documents: Documents
    earlier: Earlier | None
    replaces: WritableObjects | None = None

    @property
    def name(self) -> str:
        return (self.replaces or self.target).name

    @property
    def has_new_shapes(self) -> bool:
        return bool(self.earlier and self.earlier.manifest.outputs != self.manifest.outputs)

    @property
    def block_bytes(self) -> int:
        return max((part.peak_bytes for part in self.fused.values()), default=0)

    @property
    def is_local(self) -> bool:
        """Whether the target and all inputs are files."""
        return all(isinstance(p, Folder) for p in (self.target, *self.request.identity.footprints))

    @property
    def matrices(self) -> int:
        return sum(math.prod(batch) for batch, _ in self.fused)

    @property
    def operations(self) -> tuple[str, ...]:
        return tuple(entry["name"] for entry in self.manifest.operations)

    @property
    def blocks_of_dask(self) -> int:
        return _blocks_of_dask(self.request.graph, self.fused)

    @cached_property
    def blocking(self) -> int:
        """A digest of the blocks of the steps that only Dask can run."""
        links = (
            link for n in self.request.graph.nodes if isinstance(n, DaskNode) for link in n.inputs
        )
        chunks = {repr(link.array.chunks) for link in links if link.array}
        return int(digest(sorted(chunks))[:8], 16)


def make_plan(request: Request, target: WritableObjects, is_dry_run: bool = False) -> JobPlan:
    """It writes nothing, except to finish moving an earlier run's replacement into place."""
    mode, identity = request.mode, request.identity
    if (mode.carries_on or mode.overwrite) and not is_dry_run and is_half_replaced(target):
        move_into_place(target)
    check_apart(target, identity.footprints)
    with reported(f"read {target.name}", RefusedError):
        check_case_of_names(target, [*request.outputs, *request.results.coordinates])
        beside = replacement_of(target)
        has_replacement = mode.carries_on and beside.has(METADATA)
    if has_replacement:  # An overwrite was cut short. This is that job, or the one before it.
        try:
            return replace(_plan_in(request, beside, target.name), replaces=target)
        except RefusedError as error:
            try:
                return _plan_in(request, target, target.name)
            except RefusedError:
                raise error from None
    plan = _plan_in(request, target, target.name)
    if plan.action == "replace":
        check_holds_no_input(target, identity.footprints)
        if (mode.overwrite or mode.update) and may_read_anything(request.graph, identity):
            return plan_replacement(request, target)
    return plan


def plan_replacement(request: Request, target: WritableObjects) -> JobPlan:
    """A fresh run, which leaves the store at `target` as it is until it has finished."""
    fresh = replace(request, mode=WriteMode(overwrite=True))
    return replace(_plan_in(fresh, replacement_of(target), target.name), replaces=target)


def _plan_in(request: Request, target: WritableObjects, name: str) -> JobPlan:
    with reported(f"read {target.name}", RefusedError):
        seen = root_bytes(target)
        action = choose_action(target, request.mode)
    manifest, earlier = _record_of(request, target), None
    if action == "resume":
        attempt, root = (
            f"{'update' if request.mode.update else 'resume'} {name}",
            require_node(target),
        )
        if (recorded := job_of(root)) is None:
            raise RefusedError(
                f"cannot {attempt}: it has no job record; use overwrite to replace it"
            )
        # While it is "clearing", an overwrite was cut short.
        if recorded.state != "clearing" and (
            found := _carried_on(request, manifest, recorded, target, attempt)
        ):
            request, manifest, resumption = found
            earlier = Earlier(root.document, recorded, resumption)
        else:
            action = "replace"

    grids = {output.grid for output in manifest.outputs.values()}
    check_block_count(sum(math.prod(grid.counts(*g)) for g in grids), f"the job {name}")
    fused = fuse(request.graph, manifest, request.identity.places_of)
    tasks = _blocks_of_dask(request.graph, fused)
    check_block_count(tasks, f"a step of the job {name} that only Dask can run", MOST_TASKS)
    advice = "use smaller blocks (distlin.block-size), chunks or matrices"
    for part in fused.values():
        check_fits(part.peak_bytes, f"one block of the job {name}", advice)
    ledger = Ledger.empty(manifest.outputs.values())
    if earlier:
        ledger = grown(read_ledger(target, earlier.manifest), earlier.manifest, manifest)
    stored = (earlier.root, earlier.manifest) if earlier else None
    documents = documents_of(request.results, manifest, stored, name)
    return JobPlan(request, target, action, seen, manifest, ledger, fused, documents, earlier)


def _blocks_of_dask(graph: JobGraph, fused: dict[BlockGrid, Fused]) -> int:
    """The most blocks in any step for which Dask needs a task for each."""
    links = (link for node in graph.nodes if isinstance(node, DaskNode) for link in node.inputs)
    counts = [tuple(map(len, link.array.chunks)) for link in links if link.array]
    counts += [grid.counts(*g) for g, part in fused.items() if not part.has_same_inputs_throughout]
    return max(map(math.prod, counts), default=0)


def _record_of(request: Request, target: WritableObjects) -> JobManifest:
    identity, results = request.identity, request.results
    of_coordinates = {name: value.attributes for name, value in results.coordinates.items()}
    return JobManifest(
        "unfinished",
        job=None if target.fences_writes else uuid.uuid4().hex,
        version=VERSION,
        inputs=identity.inputs,
        operations=identity.operations,
        steps=identity.steps,
        origins=identity.origins,
        outputs=request.outputs,
        coordinates={name: value.digest for name, value in results.coordinates.items()},
        attributes=digest([results.group_attributes, dict(results.attributes), of_coordinates]),
        dates=identity.dates,
    )


def _carried_on(
    request: Request,
    wanted: JobManifest,
    recorded: JobManifest,
    target: WritableObjects,
    attempt: str,
) -> tuple[Request, JobManifest, Resumption] | None:
    """Fits the job to the recorded one. None for an update that would keep no block."""
    if request.mode.update and (opaque := request.graph.opaque_steps):
        raise RefusedError(
            f"cannot {attempt}: the Dask step {opaque[0].title} runs code that distlin cannot "
            "describe, so an edit would pass for a changed input; use overwrite to replace it"
        )
    recorded, wanted = old_formats.made_comparable(recorded, wanted)
    labels = {k: v for k, v in request.results.coordinates.items() if k in wanted.coordinates}
    wanted = with_stored_spellings(wanted, recorded, labels, target)
    request = replace(request, results=replace(request.results, coordinates=labels))
    identity, updates = request.identity, request.mode.update
    resumption, operations = compare(attempt, recorded, wanted, identity, labels, updates)
    outputs = {n: replace(o, shape=wanted.outputs[n].shape) for n, o in recorded.outputs.items()}
    if resumption.has_grown and (
        resumption.has_new_cores or not _keeps_blocks(recorded.outputs, outputs, wanted.outputs)
    ):
        resumption.check_has_same_inputs()
        return None
    # On object storage, a new name makes an earlier run take back a chunk that it writes late.
    is_same = not (resumption.is_edited or resumption.changed_input or resumption.has_grown)
    manifest = replace(
        wanted,
        job=(is_same and wanted.job and recorded.job) or wanted.job,
        version=recorded.version,
        operations=operations,
        outputs=outputs,
        began_in=recorded.began_in,
    )
    return request, manifest, resumption


def _keeps_blocks(*jobs: dict[str, StoredOutput]) -> bool:
    """Takes the outputs as they are stored, as they would be once grown, and as in a fresh run."""
    stored, larger, _ = jobs
    moves = {(old.grid, larger[name].grid) for name, old in stored.items()}
    was, now, fresh = (Numbering(outputs.values()).total for outputs in jobs)
    return (
        all(old.nbytes and old.core == larger[name].core for name, old in stored.items())
        and len(dict(moves)) == len({new for _, new in moves}) == len(moves)
        and now <= max(2 * was, _MOST_EXTRA_BLOCKS * fresh)
    )
