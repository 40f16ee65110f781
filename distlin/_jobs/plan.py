"""Everything that is settled, and every refusal that is made, before a job writes anything."""

import math
import os
import uuid
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Literal

from distlin._io import grid
from distlin._io.aliases import check_holds_no_input
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, reported
from distlin._io.lease import already_exists, root_bytes
from distlin._io.limits import check_block_count, check_fits
from distlin._io.manifest import JobManifest, manifest_of
from distlin._io.nodes import METADATA, require_node
from distlin._io.output import StoredOutput
from distlin._io.places.folder import Folder
from distlin._io.places.objects import WritableObjects, is_partial
from distlin._io.progress import BlockGrid, StoreProgress, grid_of, nothing_done, read_progress
from distlin._jobs.fusion import Fused, fuse
from distlin._jobs.lineage import Lineage, differences
from distlin._jobs.results import Results

Action = Literal["create", "replace", "resume"]


@dataclass(frozen=True)
class Plan:
    """A job that may start.

    Attributes:
        seen: The target's root metadata when it was looked at.
        root: That metadata parsed, if the job is resumed.
        record: The recorded job if it is resumed, with the grid and the codecs of its first run.
    """

    target: WritableObjects
    action: Action
    seen: bytes | None
    root: Json | None
    record: JobManifest
    progress: StoreProgress
    results: Results
    lineage: Lineage
    fused: dict[BlockGrid, Fused]

    @property
    def block_bytes(self) -> int:
        return max((part.peak_bytes for part in self.fused.values()), default=0)

    @property
    def matrices(self) -> int:
        return sum(math.prod(batch) for batch, _ in self.fused)


def make_plan(
    results: Results,
    lineage: Lineage,
    outputs: dict[str, StoredOutput],
    target: WritableObjects,
    resume: bool,
    overwrite: bool,
) -> Plan:
    if resume and overwrite:
        raise ValueError("store: resume and overwrite are both set, but exclude each other")
    if target.name.lower().endswith((".zip", ".npy")):
        raise RefusedError(f"the target {target.name} needs to be a Zarr folder, not a file")
    for place in lineage.places:
        if target.overlaps(place):
            raise RefusedError(
                f"the target {target.name} is, holds or lies inside the input {place.name}; "
                "write somewhere else"
            )
    record = JobManifest(
        "unfinished",
        job=None if target.fences_writes else uuid.uuid4().hex,
        version=version("distlin"),
        inputs=lineage.inputs,
        operations=lineage.operations,
        origins=lineage.origins,
        outputs=outputs,
        coordinates={name: value.digest for name, value in results.coordinates.items()},
    )
    with reported(f"read {target.name}", RefusedError):
        seen = root_bytes(target)
        action = _action(target, resume, overwrite)
    root = None
    if action == "resume":
        action, root, record = _resumed(target, record)
    if action == "replace":
        check_holds_no_input(target, lineage.places)

    families = {grid_of(output) for output in record.outputs.values()}
    check_block_count(sum(math.prod(grid.counts(*f)) for f in families), f"the job {target.name}")
    plan = Plan(
        target,
        action,
        seen,
        root,
        record,
        nothing_done(record.outputs.values()),
        results,
        lineage,
        fuse(results, record.outputs),
    )
    advice = "use smaller blocks (distlin.block-size), chunks or matrices"
    check_fits(plan.block_bytes, f"one block of the job {target.name}", advice)
    return replace(plan, progress=read_progress(target, record.outputs.values())) if root else plan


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


def _resumed(
    target: WritableObjects, wanted: JobManifest
) -> tuple[Action, Json | None, JobManifest]:
    node = require_node(target)
    recorded = manifest_of(node)
    if recorded is None:
        raise RefusedError(
            f"cannot resume {target.name}: it has no job record; use overwrite to replace it"
        )
    if recorded.state == "clearing":
        return "replace", None, wanted
    if difference := next(differences(recorded, wanted), None):
        raise RefusedError(
            f"cannot resume {target.name}: {difference}; run the job as it was, or use overwrite"
        )
    return "resume", node.document, recorded
