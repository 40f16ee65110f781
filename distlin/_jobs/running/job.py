"""Carries a plan out: takes the target, runs the unfinished blocks, and declares it finished."""

import socket
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from distlin._arrays import settings
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.places.objects import Flush
from distlin._io.target.consolidated import refresh_groups_above
from distlin._io.target.failures import STOPPED, count_notes
from distlin._io.target.growing import grown
from distlin._io.target.lease import WriteLease
from distlin._io.target.ledger import Ledger, encode_table, read_ledger
from distlin._io.target.manifest import FailureCounts, by_status, with_fields, with_manifest
from distlin._io.target.replacing import make_room, move_into_place
from distlin._jobs.blocks.report import Report
from distlin._jobs.planning.plan import Earlier, JobPlan
from distlin._jobs.running.actions import BlockWriter, VisibilityCheck, make_orders
from distlin._jobs.running.checking import check_blocks, check_inputs_again
from distlin._jobs.running.execute import execute
from distlin._jobs.running.finishing import Finisher
from distlin._jobs.running.stamps import Stamps, take_stamps
from distlin._jobs.running.tasks import build_tasks
from distlin._jobs.watching.progress import Progress


@dataclass(frozen=True)
class StoreReport:
    """What `store` did.

    Attributes:
        blocks_computed: The blocks that this call computed; an earlier one did the rest.
        failures: How many matrices have each failing status, over the whole store. Each counts
            once, by its first failure.
        matrices_computed: The matrices in the blocks that this call computed.
        bytes_written: The size of the chunks that this call wrote.
        failures_by_operation: The same counts, by the name of the operation that failed.
    """

    target: str
    blocks_total: int
    blocks_computed: int
    seconds: float
    failures: dict[Status, int]
    matrices_computed: int
    bytes_written: int
    failures_by_operation: dict[str, dict[Status, int]]


class Job:
    """One run of a plan. Making it checks the finished blocks, and writes nothing.

    Args:
        began: The time by `perf_counter` when planning began.
        is_scratch: Whether the store is not worth flushing.
        trusts_inputs: Whether the caller has seen that the inputs are the same.
    """

    def __init__(
        self,
        plan: JobPlan,
        began: float,
        progress: Progress,
        is_scratch: bool = False,
        trusts_inputs: bool = False,
    ) -> None:
        self.plan, self._began, self._progress = plan, began, progress
        self.lease = WriteLease(plan.target, uuid.uuid4().hex, plan.manifest.job)
        self._flushes = settings.flushes() and not is_scratch
        self._root, self._members, self._has_new_metadata = plan.documents
        self._checked = check_blocks(plan, progress, trusts_inputs)
        self._stamps = self._checked.stamps

    @property
    def is_finished(self) -> bool:
        """Whether the store is just as this run would leave it."""
        plan, checked, ledger = self.plan, self._checked, self.plan.ledger
        if not (plan.earlier and (recorded := plan.earlier.manifest).state == "finished"):
            return False
        if not (checked.done.all() and ledger.others >= self._members.keys()):
            return False
        steps = {**plan.manifest.steps, "source": recorded.steps.get("source")}
        fields = {name: getattr(recorded, name) for name in ("state", "job", "failures")}
        return (
            replace(plan.manifest, steps=steps, **fields) == recorded
            and np.array_equal(checked.rows, ledger.rows)
            and checked.notes == dict.fromkeys(ledger.own_keys)
            and (not self._flushes or bool(ledger.rows["is_flushed"].all()))
        )

    def ignore_stamps(self) -> None:
        """For a job whose blocks will be read from another place than its inputs."""
        self._stamps = Stamps.unknown(self.plan.ledger.blocks_total)
        self._checked.rows["stamp"] = 0

    def run(self) -> StoreReport:
        if self.plan.earlier and self.is_finished:
            self._publish()  # The last run may have ended just before this.
            return self._report(Report(), self.plan.earlier.manifest.failures)
        self.start()
        return self.complete()

    def start(self) -> None:
        """Takes the target, and writes everything but the outputs' chunks."""
        plan, lease = self.plan, self.lease
        manifest = replace(plan.manifest, run=lease.run)
        if self._has_new_metadata:  # With no digest, a run after a kill writes it all again.
            manifest = replace(manifest, attributes="")
        root = with_manifest(self._root, manifest)
        if plan.replaces:
            make_room(plan.replaces)
        if plan.earlier:
            self._take_over(plan.earlier, root)
        elif plan.action == "replace":
            lease.clear(plan.seen)
            lease.replace_root(root)
        else:
            lease.create(root)
        present = set() if self._has_new_metadata else self.plan.ledger.others
        members = {key: [data] for key, data in self._members.items() if key not in present}
        lease.put(members, self._flush)
        if not plan.earlier:
            refresh_groups_above(plan.target)

    def complete(self) -> StoreReport:
        plan, lease, identity = self.plan, self.lease, self.plan.request.identity
        check = VisibilityCheck(lease, identity.opened)
        flusher = socket.gethostname() if self._flushes else None
        writer = BlockWriter(lease, check, plan.manifest.ledger_folder, plan.blocking, flusher)
        written = Report()
        if not plan.ledger.done.all():
            stamps = np.where(self._stamps.can_return, 0, self._stamps.now)
            orders = make_orders(~plan.ledger.done, stamp=stamps)
            title = f"{(plan.operations or ('copy',))[-1]}-store"
            written = execute(build_tasks(plan, orders, title, writer), self._progress, "running")
        return self._report(written, self._finish(written.unflushed))

    def _take_over(self, earlier: Earlier, new_root: Json) -> None:
        """Deletes the blocks that are out of date, and then writes the new record.

        The record stays the old one meanwhile, so after a kill the same blocks are found wrong.
        """
        plan, lease, checked = self.plan, self.lease, self._checked
        root = with_fields(earlier.root, state="unfinished", run=lease.run, job=lease.job)
        lease.take_over(root, plan.seen)
        refresh_groups_above(plan.target)
        # An earlier run may have been writing until this moment.
        found = grown(read_ledger(plan.target, earlier.manifest), earlier.manifest, plan.manifest)
        # The chunks of a half-written block may stay if this run will write the same ones.
        is_sound = (
            ~found.is_whole & (found.rows["stamp"] == self._stamps.now) & (self._stamps.now != 0)
        )
        is_sound &= not (earlier.resumption.is_edited or earlier.resumption.doubt)
        found.done &= checked.done
        unwanted = np.flatnonzero(~found.done & ~is_sound & (found.sizes > 0)).tolist()
        self._delete_for_good([*found.temporary, *found.numbering.chunk_keys(unwanted)])
        outdated = found.own_keys - {key for key, note in checked.notes.items() if note is None}
        if plan.has_new_shapes:
            # Blocks get other numbers. After a kill here, the next run compares them all.
            self._delete_for_good([plan.manifest.table_key, *outdated])
            lease.replace_root(new_root)
        lease.put({key: [note] for key, note in checked.notes.items() if note})
        self._write_table(found, checked.rows, checked.notes, unflushed_notes=checked.notes)
        if not plan.has_new_shapes:
            lease.replace_root(new_root)
            self._delete_for_good(outdated - checked.notes.keys())
        self.plan = replace(plan, ledger=found)
        kept = [note for note in found.notes if note.key in checked.notes]
        self._progress.set_ledger(replace(found, notes=kept))

    def _finish(self, unflushed: list[int]) -> FailureCounts:
        """The store is finished when a listing shows every chunk, whatever tasks reported."""
        plan, lease = self.plan, self.lease
        finisher = Finisher(lease, self._progress, plan.ledger.blocks_total)
        found = finisher.read_ledger(plan.manifest)
        found.notes = notes = [note for note in found.notes if note.owner != STOPPED]
        self._progress.set_ledger(found)
        stamps = self._check_inputs(found, finisher)
        if missing := found.blocks_total - found.blocks_done:
            lease.check()
            raise StoreError(
                f"{plan.name} still lacks {missing} of {found.blocks_total} blocks; the client and "
                "all workers need to share that storage"
            )
        failures, keys = plan.manifest.named(count_notes(notes)), {note.key for note in notes}
        # A block from an earlier run gets a stamp only if this run has checked its inputs.
        is_known = ~plan.ledger.done | (self._checked.rows["stamp"] != 0)
        found.rows["stamp"] = np.where(is_known, stamps.now, 0)
        found.rows["is_flushed"][~plan.ledger.done] = self._flushes
        found.rows["is_flushed"][unflushed] = False
        is_flushed = found.rows["is_flushed"]
        safe = {n.key for n in notes if isinstance(n.owner, int) and is_flushed[n.owner]}
        self._write_table(found, found.rows, keys, unflushed_notes=keys - safe)
        finisher.delete([*(found.own_keys - keys), *found.stages])
        lease.delete(found.temporary)
        if found.stages:
            plan.target.remove_empty_folders()
        manifest = replace(plan.manifest, state="finished", failures=failures)
        lease.replace_root(with_manifest(self._root, manifest))
        self._publish()
        return failures

    def _check_inputs(self, found: Ledger, finisher: Finisher) -> Stamps:
        """Raises if an input has changed while the job ran, and gives the stamps that hold now."""
        request = self.plan.request
        before = request.identity.fingerprints
        now = {
            n: (source, finisher.fingerprint(source, taken))
            for n, (source, taken) in before.items()
        }
        touched = [n for n in now if now[n] != before[n] or now[n][1].proofs != before[n][1].proofs]
        if not touched:
            return self._stamps
        remedy = "overwrite" if request.graph.opaque_steps else "update"
        error = StoreError(
            f"the input {before[touched[0]][0].name} changed while the job ran, so "
            f"{self.plan.name} stays unfinished; run the job again with {remedy}"
        )
        if now != before or not found.done.all():
            raise error
        # It may have been changed and restored, or only have been given other permissions.
        identity = replace(request.identity, fingerprints=now)
        stamps = take_stamps(request.graph, identity, self.plan.manifest.outputs)
        try:
            check_inputs_again(replace(self.plan, ledger=found), stamps, self._progress)
        except RefusedError:
            raise error from None
        return stamps

    def _write_table(
        self, found: Ledger, rows: Array, notes: Collection[str], unflushed_notes: Collection[str]
    ) -> None:
        """Flushes the finished blocks, and then writes the table that records them as flushed."""
        rows, needs_flush = rows.copy(), self.plan.target.needs_flush
        if self._flushes and needs_flush:
            unflushed = np.flatnonzero(found.done & ~rows["is_flushed"]).tolist()
            chunks = found.numbering.chunk_keys(unflushed)
            self.lease.flush([*chunks, *unflushed_notes, *self._members])
        rows["is_flushed"] |= self._flushes or not needs_flush
        rows["size"] = found.sizes
        rows[~found.done] = 0
        table = encode_table(rows, notes)
        self.lease.put({self.plan.manifest.table_key: [table]}, self._flush)

    def _delete_for_good(self, keys: Collection[str]) -> None:
        """Flushes the deletion. A power cut could undo it, and old objects would pass for new."""
        self.lease.delete(keys)
        self.lease.flush(keys)

    @property
    def _flush(self) -> Flush:
        return "now" if self._flushes else "never"

    def _publish(self) -> None:
        if self.plan.replaces:
            move_into_place(self.plan.replaces)
        else:
            refresh_groups_above(self.plan.target)

    def _report(self, written: Report, failures: FailureCounts) -> StoreReport:
        return StoreReport(
            target=self.plan.name,
            blocks_total=self.plan.ledger.blocks_total,
            blocks_computed=written.blocks,
            seconds=time.perf_counter() - self._began,
            failures=by_status(failures),
            matrices_computed=written.matrices,
            bytes_written=written.bytes_written,
            failures_by_operation=failures,
        )
