"""Carries a plan out: takes the target, runs the unfinished blocks, and declares it finished."""

import json
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlin._core.errors import StoreError
from distlin._core.status import Status
from distlin._io.errors import RefusedError, reported
from distlin._io.fingerprint import Fingerprint
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.target.consolidated import refresh_groups_above
from distlin._io.target.digests import digests_key, encode_digests, is_digests
from distlin._io.target.lease import WriteLease, with_manifest
from distlin._io.target.progress import read_progress
from distlin._jobs.blocks.actions import BlockWriter, VisibilityCheck
from distlin._jobs.blocks.tasks import build_tasks
from distlin._jobs.outputs.documents import member_objects, root_document
from distlin._jobs.planning.plan import Plan, attributes_digest
from distlin._jobs.planning.updating import Update
from distlin._jobs.running.execute import execute
from distlin._jobs.watching.events import BlockReport
from distlin._jobs.watching.overview import Overview

_ROOM_FOR_TOTALS = 1000  # bytes that the record may gain when the job finishes


@dataclass(frozen=True)
class StoreReport:
    """What `store` did.

    Attributes:
        blocks_computed: The blocks that this call computed; an earlier one did the rest.
        failures: How many matrices have each failing status, over the whole store. These are the
            counts in the uint8 outputs named `status` or `*_status`. If there is none, they are
            what the operations found.
        matrices_computed: The matrices in the blocks that this call computed.
        bytes_written: The size of the chunks that this call wrote.
    """

    target: str
    blocks_total: int
    blocks_computed: int
    seconds: float
    failures: dict[Status, int]
    matrices_computed: int
    bytes_written: int


class Job:
    """One run of a plan. `began` is the time by `perf_counter` when planning began."""

    def __init__(self, plan: Plan, began: float) -> None:
        self.plan, self._began = plan, began
        manifest, results = plan.manifest, plan.results
        self._lease = WriteLease(plan.target, uuid.uuid4().hex, manifest.job)
        self._attributes = attributes_digest(results)
        self._has_new_attributes = manifest.format > 1 and manifest.attributes != self._attributes
        self._members = member_objects(results, manifest.outputs)
        if plan.digests:
            self._members[digests_key(manifest)] = encode_digests(plan.digests)
        # A resume keeps the root as it is, since other tools may have added to it.
        kept = None if self._has_new_attributes else plan.root
        self._root = kept or root_document(results, manifest.outputs, self._members)
        self._check_size_of_root()

    @property
    def is_finished(self) -> bool:
        progress = self.plan.progress
        return (
            self.plan.manifest.state == "finished"
            and progress.blocks_done == progress.blocks_total
            and progress.others >= self._members.keys()
            and not self._has_new_attributes
            and not self.plan.update
        )

    def run(self, progress: bool | None) -> StoreReport:
        if self.is_finished:
            refresh_groups_above(self.plan.target)  # The last run may have ended just before this.
            return self._report([], self.plan.progress.failures)
        self.start()
        return self.complete(progress)

    def start(self) -> None:
        """Takes the target, and writes everything but the outputs' chunks."""
        plan, lease = self.plan, self._lease
        manifest = replace(plan.manifest, state="unfinished", run=lease.run, failures={})
        if self._has_new_attributes:  # Until all are written, they are neither the old nor the new.
            manifest = replace(manifest, attributes="")
        root = with_manifest(self._root, manifest)
        if plan.action == "create":
            lease.create(root)
        elif plan.action == "replace":
            lease.clear(plan.seen)
            lease.replace_root(root)
        elif plan.update:
            self._delete_stale_blocks(plan.update)
            lease.replace_root(root)
        else:
            lease.take_over(root, plan.seen)
        # An earlier run may have been writing until this moment.
        found = read_progress(plan.target, manifest.outputs.values())
        with reported(f"tidy {plan.target.name}"):
            own = digests_key(manifest)
            unused = [key for key in found.others if is_digests(key) and key != own]
            lease.delete([*found.litter, *unused])
        present = set() if self._has_new_attributes else found.others
        lease.put({key: [data] for key, data in self._members.items() if key not in present})
        refresh_groups_above(plan.target)
        self.plan = replace(plan, progress=found)

    def _delete_stale_blocks(self, update: Update) -> None:
        """The record keeps the old inputs meanwhile, so after a kill the same blocks are stale."""
        plan, lease = self.plan, self._lease
        outputs = plan.manifest.outputs.values()
        before = replace(
            update.recorded, state="unfinished", run=lease.run, job=lease.job, failures={}
        )
        assert plan.root is not None
        lease.take_over(with_manifest(plan.root, before), plan.seen)
        refresh_groups_above(plan.target)
        with reported(f"update {plan.target.name}"):
            # Without its temporary files, an earlier run can write nothing more.
            lease.delete(read_progress(plan.target, outputs).litter)
            lease.delete(update.keys_to_delete(read_progress(plan.target, outputs)))
        lease.put({key: [data] for key, data in self._members.items() if is_digests(key)})

    def complete(self, progress: bool | None) -> StoreReport:
        plan, lease = self.plan, self._lease
        outputs = plan.manifest.outputs.values()
        stores_status = any(output.holds_status for output in outputs)
        notes_path = None if stores_status else min((o.path for o in outputs), default=None)
        writer = BlockWriter(lease, VisibilityCheck(lease, plan.identity.sources), notes_path)
        blocks = {
            block_grid: list(map(tuple, np.argwhere(~done).tolist()))
            for block_grid, done in plan.progress.done.items()
        }
        name = f"{(plan.operations or ('copy',))[-1]}-store-{lease.run}"
        tasks = build_tasks(plan.graph, plan.fused, blocks, name, writer)
        if not tasks.keys:
            return self._report([], self._finish())
        overview = Overview(plan.target, outputs, plan.progress)
        with execute(tasks, plan.summary(lease.run), progress, writer.check, overview) as reports:
            return self._report(reports, self._finish())

    def _finish(self) -> dict[Status, int]:
        """The store is finished when this process sees every chunk, whatever tasks reported."""
        plan, lease = self.plan, self._lease
        found = read_progress(plan.target, plan.manifest.outputs.values())
        if missing := found.blocks_total - found.blocks_done:
            lease.check()
            raise StoreError(
                f"{plan.target.name} still lacks {missing} of {found.blocks_total} blocks; the "
                "client and all workers need to share that storage"
            )
        inputs: list[tuple[Any, Fingerprint]] = [*plan.identity.sources, *plan.identity.foreign]
        for source, before in inputs:
            if source.fingerprint() != before:
                remedy = "update" if plan.digests else "overwrite"
                raise StoreError(
                    f"the input {source.name} changed while the job ran, so {plan.target.name} "
                    f"stays unfinished; run the job again with {remedy}"
                )
        with reported(f"tidy {plan.target.name}"):
            lease.check()
            plan.target.delete(found.litter)  # from workers that died
        failures = found.failures
        manifest = replace(
            plan.manifest,
            state="finished",
            run=None,
            failures=failures,
            attributes=self._attributes,
        )
        lease.replace_root(with_manifest(self._root, manifest))
        refresh_groups_above(plan.target)
        return failures

    def _check_size_of_root(self) -> None:
        root = with_manifest(self._root, self.plan.manifest)
        size = len(json.dumps(root, indent=2)) + _ROOM_FOR_TOTALS
        if size > MOST_METADATA_BYTES and not self.plan.root:
            raise RefusedError(
                f"the metadata of {self.plan.target.name} would take {size:,} bytes, but the most "
                f"is {MOST_METADATA_BYTES:,}; move large attributes into arrays, or split the job"
            )

    def _report(self, blocks: list[BlockReport], failures: dict[Status, int]) -> StoreReport:
        return StoreReport(
            target=self.plan.target.name,
            blocks_total=self.plan.progress.blocks_total,
            blocks_computed=len(blocks),
            seconds=time.perf_counter() - self._began,
            failures=failures,
            matrices_computed=sum(block.matrices for block in blocks),
            bytes_written=sum(block.bytes_written for block in blocks),
        )
