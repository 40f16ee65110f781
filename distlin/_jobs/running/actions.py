"""What a task does with a block: it writes it, or checks that a finished one is still right."""

import math
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from distlin._core.errors import MatrixError
from distlin._core.operation import Array
from distlin._core.status import has_failed
from distlin._io import grid
from distlin._io.errors import DamagedError, retried
from distlin._io.fingerprint import Fingerprint
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Flush, Objects, Parts
from distlin._io.target.failures import BY_DASK, STOPPED, causes_of, encode_note, parse_note
from distlin._io.target.lease import WriteLease
from distlin._io.target.ledger import receipt_key
from distlin._jobs.blocks.noting import Failed
from distlin._jobs.blocks.recipe import BlockRecipe, Evaluation, Turn
from distlin._jobs.blocks.report import Report
from distlin._jobs.graph.needs import on_batch
from distlin._jobs.identity.comparing import Resumption
from distlin._jobs.identity.machine import this_machine
from distlin._jobs.identity.rounding import agree, are_identical

Order = tuple[Any, ...]  # The number of a block, and what the action is told about it.


def make_orders(chosen: Array, **columns: Array) -> Array:
    """A record for each chosen block. `chosen` and the columns have an entry for every block."""
    kinds = [("number", int), *((name, column.dtype) for name, column in columns.items())]
    orders = np.empty(np.count_nonzero(chosen), kinds)
    orders["number"] = np.flatnonzero(chosen)
    for name, column in columns.items():
        orders[name] = column[chosen]
    return orders


@dataclass
class VisibilityCheck:
    """Raises StoreError unless the process that calls it sees this run's target and inputs.

    A run that only reads has no lease.
    """

    lease: WriteLease | None
    sources: Sequence[tuple[OpenedArray, Fingerprint]]
    has_passed: bool = True  # The client's own process has looked while planning.

    def __call__(self) -> None:
        if self.lease:
            retried(self.lease.check, f"read {self.lease.objects.name}")
        for source, fingerprint in self.sources:
            source.check_visible(fingerprint)

    def once(self) -> None:
        """For a worker that joins late. Every write checks the target again."""
        if not self.has_passed:
            self()
            self.has_passed = True

    def __reduce__(self) -> tuple[Any, ...]:
        return VisibilityCheck, (self.lease, self.sources, False)  # Each process looks for itself.


class CallPlace(NamedTuple):
    """One block of a call that Dask runs. `rank` is the call's place among the operations."""

    rank: int
    batch: Shape
    region: Region

    def notes(self, folder: str, owner: str, status: Array) -> dict[str, bytes]:
        if not has_failed(status).any():
            return {}
        region = self.region
        if len(region) > status.ndim:  # Its sizes are unknown.
            region = (*region[:-1], slice(0, status.size))
        return encode_note(folder, owner, self.batch, region, causes_of(status, self.rank))


@dataclass(frozen=True)
class BlockWriter:
    """Writes blocks.

    Attributes:
        folder: That of the ledger.
        blocking: A digest of the blocks of Dask's steps, which decide the last bits of a sum.
        flusher: The client's host, where a flush can wait. None if nothing is to be flushed.
    """

    lease: WriteLease
    check: VisibilityCheck
    folder: str
    blocking: int
    flusher: str | None

    def __call__(
        self, recipe: BlockRecipe, region: Region, order: Order, given: Sequence[Any], turn: Turn
    ) -> Report:
        self.check.once()
        number, stamp = order
        found = recipe.evaluate(region, given, turn, on_stop=self._note_stop)
        computed = time.perf_counter()

        # The receipt comes first, so that no chunk is ever there without one.
        notes, machine = found.failed.notes(self.folder, number), this_machine() ^ self.blocking
        receipt = receipt_key(self.folder, number, found.checksum, stamp, machine, len(notes))
        chunks: dict[str, Parts] = {}
        for (output, _), values in zip(recipe.writes, found.outputs, strict=True):
            chunks.update(output.encode(region, values))
        self.lease.put({receipt: [], **_as_parts(notes), **chunks}, self._flush)
        report = found.report
        report.numbers, report.notes = [number], list(notes)
        report.unflushed = [number] if self._flush == "begin" else []
        report.bytes_written = sum(len(part) for parts in chunks.values() for part in parts)
        report.task_seconds["write"] = time.perf_counter() - computed
        return report

    def run_call(
        self, place: CallPlace, has_status: bool, run: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Runs one block of a call for Dask, and notes its failures."""
        try:
            results = run(*arguments)
        except MatrixError as error:
            batch, region = ((), ()) if error.index is None else place[1:]
            need = on_batch(batch, 0, len(batch))
            self._note_stop(Failed(batch, region).add_error(error, place.rank, need, batch))
            raise
        if has_status:
            notes = place.notes(self.folder, BY_DASK, results[-1])
            # No receipt would show that a power cut has lost such a note.
            self.lease.put(_as_parts(notes), "now" if self.flusher else "never")
        return results

    def _note_stop(self, failed: Failed) -> None:
        self.lease.put(_as_parts(failed.notes(self.folder, STOPPED)))

    @property
    def _flush(self) -> Flush:
        """A worker on another host flushes at once, as the client could not do that for it."""
        if self.flusher is None or not self.lease.objects.needs_flush:
            return "never"
        return "begin" if self.flusher == socket.gethostname() else "now"


class Work(IntEnum):
    """What it takes to know that a finished block is still right."""

    NOTHING = 0
    READ = 1
    COMPUTE = 2


class Inspection(NamedTuple):
    """The order to check one block.

    Attributes:
        read, machine: From its row.
        has_same_inputs: Whether that is known without reading them.
        unflushed_notes: The keys of its notes if a power cut may have torn it, and otherwise None.
    """

    number: int
    work: Work
    read: int
    machine: int
    has_same_inputs: bool
    unflushed_notes: tuple[str, ...] | None


class Finding(NamedTuple):
    """What the check of a block found. For a call that Dask runs, `number` is None.

    Attributes:
        is_right: False if the block has to be written again.
        agrees: Whether it was computed, and came out as it is stored but for rounding.
        read, machine: For its row.
        notes: If it was computed, its notes by key, with the content of those that are not stored.
    """

    number: int | None
    is_right: bool = True
    agrees: bool = False
    read: int = 0
    machine: int = 0
    notes: dict[str, bytes | None] | None = None


@dataclass(frozen=True)
class BlockChecker:
    """Checks finished blocks, and raises RefusedError for one that shows another job.

    Attributes:
        updates: Whether a block whose inputs have changed is to be written again.
        if_read_differs, if_result_differs: The reasons and the advice for refusals.
    """

    target: Objects
    check: VisibilityCheck
    folder: str
    blocking: int
    resumption: Resumption
    updates: bool
    if_read_differs: tuple[str, str]
    if_result_differs: tuple[str, str]

    def __call__(
        self, recipe: BlockRecipe, region: Region, order: Order, given: Sequence[Any], turn: Turn
    ) -> Report:
        self.check.once()
        inspection, report = Inspection(*order), Report(1, math.prod(grid.extent(region)))
        stale = Finding(inspection.number, is_right=False)
        try:
            stored = self._stored(recipe, region, inspection)
        except DamagedError:
            report.findings = [stale]
            return report
        if inspection.work == Work.NOTHING:
            return report
        found = recipe.evaluate(region, given, turn, only_reads=inspection.work == Work.READ)
        report = found.report
        if inspection.work == Work.COMPUTE:
            report.findings = [self._compare(recipe, region, inspection, found, stored) or stale]
        elif found.checksum != inspection.read:
            if not self.updates:
                raise self.resumption.refusal(*self.if_read_differs)
            report.findings = [stale]
        return report

    def find_notes(self, place: CallPlace, results: tuple[Array, ...]) -> Report:
        notes = self._unstored(place.notes(self.folder, BY_DASK, results[-1]))
        return Report(findings=[Finding(None, notes=notes)])

    def _stored(self, recipe: BlockRecipe, region: Region, order: Inspection) -> list[Array]:
        if order.work != Work.COMPUTE:
            if order.unflushed_notes is None:
                return []
            for note in filter(None, (parse_note(self.target, k) for k in order.unflushed_notes)):
                note.read()
        return [output.read(self.target, region) for output, _ in recipe.writes]

    def _compare(
        self,
        recipe: BlockRecipe,
        region: Region,
        order: Inspection,
        found: Evaluation,
        stored: list[Array],
    ) -> Finding | None:
        here = this_machine() ^ self.blocking
        is_comparable = order.read >> 32 == recipe.reads_digest
        has_changed = is_comparable and found.checksum != order.read
        is_same = order.has_same_inputs or (is_comparable and recipe.reads_all_inputs)
        may_update = self.updates and (has_changed or not is_same)
        is_exact = self.resumption.is_edited or order.machine == here

        machine, is_right = here, True
        for (output, _), old, values in zip(recipe.writes, stored, found.outputs, strict=True):
            new = np.asarray(values, output.dtype)
            if are_identical(old, new):
                continue
            machine, agrees = order.machine, not is_exact and agree(old, new, len(region))
            if may_update and not agrees:
                return None
            if has_changed and not may_update:
                raise self.resumption.refusal(*self.if_read_differs)
            if not agrees:
                where = ", ".join(f"{axis.start}:{axis.stop}" for axis in region) or "..."
                reason, advice = self.if_result_differs
                raise self.resumption.refusal(
                    f"{output.path or 'result'}[{where}] {reason}", advice
                )
            is_right = not may_update  # A small change of an input looks like rounding.
        return Finding(
            order.number,
            is_right=is_right,
            agrees=True,
            read=found.checksum,
            machine=machine,
            notes=self._unstored(found.failed.notes(self.folder, order.number)),
        )

    def _unstored(self, notes: dict[str, bytes]) -> dict[str, bytes | None]:
        def look() -> dict[str, bytes | None]:
            return {k: None if self.target.get(k) == note else note for k, note in notes.items()}

        return retried(look, f"read {self.target.name}")


BlockAction = BlockWriter | BlockChecker


def _as_parts(objects: dict[str, bytes]) -> dict[str, Parts]:
    return {key: [content] for key, content in objects.items()}
