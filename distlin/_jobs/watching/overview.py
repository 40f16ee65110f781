"""The finished blocks and the failures of a whole job, and where in its batch they lie.

Failures come from the ledger's notes, which cover every run and every kind of task.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from distlin._core.errors import StoreError
from distlin._io import grid
from distlin._io.places.objects import join
from distlin._io.target.failures import (
    STOPPED,
    Note,
    count_notes,
    first_failures,
    parse_note,
    without_overlaps,
)
from distlin._io.target.ledger import Ledger, read_ledger
from distlin._io.target.manifest import by_status, spelled
from distlin._jobs.blocks.report import Report
from distlin._jobs.planning.plan import JobPlan
from distlin._jobs.watching.batch_map import draw_map
from distlin._jobs.watching.events import Snapshot

_INDICES_SHOWN = 5
_PAUSE_PER_SECOND = 20  # Counting failures takes at most a twentieth of the time.
_SHORTEST_PAUSE = 1.0


class Overview:
    """Fills in those fields of the snapshot `now` that cover all runs of the job.

    It ignores errors in reading the store, because watching must not stop the job.

    Attributes:
        is_changing: Whether tasks may have written since the ledger was last set.
    """

    def __init__(self, plan: JobPlan, now: Snapshot) -> None:
        self._target, self._manifest, self._next_look = plan.target, plan.manifest, 0.0
        # A call that Dask runs sends no report, so only a listing shows its notes.
        self._must_list = not all(part.recipe.reads_all_inputs for part in plan.fused.values())
        self._now = now
        self._shares: dict[int, float] = {}
        self._is_placed = True
        self.set_ledger(plan.ledger)

    def set_ledger(self, found: Ledger) -> None:
        self._ledger = replace(found, done=found.done.copy(), notes=[*found.notes])
        self.is_changing, self._notes_counted = False, -1

    def add(self, report: Report) -> None:
        self._ledger.done[report.numbers] = True
        self._ledger.notes += filter(None, (parse_note(self._target, key) for key in report.notes))

    def read_store(self) -> None:
        self.is_changing = False
        with suppress(OSError, StoreError):
            self.set_ledger(read_ledger(self._target, self._manifest))

    def refresh(self, with_map: bool) -> None:
        now = self._now
        if not self.is_changing or time.monotonic() >= self._next_look:
            started = time.monotonic()
            with suppress(OSError, StoreError):
                self._count_failures()
            pause = _PAUSE_PER_SECOND * (time.monotonic() - started)
            self._next_look = time.monotonic() + max(_SHORTEST_PAUSE, pause)
        now.blocks_done = int(np.count_nonzero(self._ledger.done))
        if with_map and (spans := self._ledger.numbering.spans):
            blocks = max(spans, key=lambda each: math.prod(each[0]))
            done = self._ledger.done[span := spans[blocks]].reshape(grid.counts(*blocks))
            shares = {
                n - span.start: s for n, s in self._shares.items() if span.start <= n < span.stop
            }
            dims = self._ledger.numbering.outputs[blocks][0].dims
            now.map = draw_map(done, dims, shares)
            now.maps_all_failures = self._is_placed and len(shares) == len(self._shares)

    def _count_failures(self) -> None:
        now, ledger, folder = self._now, self._ledger, self._manifest.ledger_folder
        if self.is_changing and self._must_list:
            keys = (join(folder, entry.key) for entry in self._target.child(folder).entries())
            ledger.keep_notes(filter(None, (parse_note(self._target, key) for key in keys)))
        if len(known := [*ledger.notes]) == self._notes_counted:
            return
        notes = [replace(note, counts=note.count()) for note in without_overlaps(known)]
        failures = self._manifest.named(count_notes(notes))
        now.failures = spelled(by_status(failures))
        now.failed_in = {name: sum(counts.values()) for name, counts in failures.items()}
        batches = {note.batch for note in notes if math.prod(note.batch)}
        first = {}
        for status in by_status(failures):
            each = ([note for note in notes if note.batch == batch] for batch in batches)
            found = (first_failures(own, [status], _INDICES_SHOWN)[0].tolist() for own in each)
            indices = sorted(index for own in found for index in own)
            first[status.name] = indices[:_INDICES_SHOWN]
        now.first_failures = first

        shares: dict[int, float] = {}
        blocks = [self._block_of(note) for note in known]
        for note, block in zip(known, blocks, strict=True):
            if block is not None:
                share = sum(note.count().values()) / max(1, math.prod(grid.extent(note.region)))
                shares[block] = max(share, shares.get(block, 0))
        self._shares, self._is_placed, self._notes_counted = shares, None not in blocks, len(known)

    def _block_of(self, note: Note) -> int | None:
        """None if that is unknown, as Dask may move the results of its own calls anywhere."""
        if isinstance(note.owner, int):
            return note.owner
        for batch, block in () if self._must_list else self._ledger.numbering.spans:
            if note.owner == STOPPED and note.batch == batch:
                index = tuple(a.start // size for a, size in zip(note.region, block, strict=True))
                if note.region == grid.region_of(index, block, batch):
                    return self._ledger.numbering.number((batch, block), index)
        return None
