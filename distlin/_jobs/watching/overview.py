"""The failures of a whole job while it runs, and where in its batch they lie.

They are read from the ledger, which has those of every run and of every kind of task.
"""

import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from distlin._core.errors import StoreError
from distlin._io import grid
from distlin._io.places.objects import Objects, join
from distlin._io.target.failures import first_failures, parse_note, without_overlaps
from distlin._io.target.ledger import Ledger, read_ledger
from distlin._io.target.manifest import JobManifest, by_status, spelled
from distlin._jobs.watching.batch_map import BatchMapper
from distlin._jobs.watching.events import BatchMap, BlockReport

_INDICES_SHOWN = 5
_PAUSE_PER_SECOND = 20  # Looking takes at most a twentieth of the time.
_SHORTEST_PAUSE = 1.0


class Overview:
    """`counts` and `first`, the first few indices, are by the name of a status."""

    def __init__(self, target: Objects, manifest: JobManifest, found: Ledger) -> None:
        self.counts: dict[str, int] = {}
        self.by_operation: dict[str, int] = {}
        self.first: dict[str, list[list[int]]] = {}
        self._target, self._manifest = target, manifest
        self._ledger = replace(found, done=found.done.copy())
        self._mapper: BatchMapper | None = None
        self._next_look, self._seen = 0.0, 0

    def add(self, report: BlockReport) -> None:
        self._ledger.done[report.number] = True

    def look(self, at_once: bool = False) -> None:
        """Does nothing if the last look is recent. What goes wrong here must not stop the job."""
        if at_once or time.monotonic() >= self._next_look:
            started = time.monotonic()
            with suppress(OSError, StoreError):
                if at_once:  # After an error, some blocks have ended without a report.
                    self._ledger.done |= read_ledger(self._target, self._manifest).done
                self._read_failures()
            pause = _PAUSE_PER_SECOND * (time.monotonic() - started)
            self._next_look = time.monotonic() + max(_SHORTEST_PAUSE, pause)

    def draw(self) -> BatchMap:
        return self._map().draw()

    def _map(self) -> BatchMapper:
        if self._mapper is None:
            numbering = self._ledger.numbering
            blocks = max(numbering.spans, key=lambda each: math.prod(each[0]))
            done = self._ledger.done[numbering.spans[blocks]].reshape(grid.counts(*blocks))
            self._mapper = BatchMapper(blocks, numbering.outputs[blocks][0].dims, done)
        return self._mapper

    def _read_failures(self) -> None:
        folder = self._manifest.ledger_folder
        keys = (join(folder, entry.key) for entry in self._target.child(folder).entries())
        self._ledger.keep_notes(filter(None, (parse_note(self._target, key) for key in keys)))
        if (seen := len(self._ledger.notes)) == self._seen:
            return
        notes = [replace(n, counts=n.count()) for n in without_overlaps(self._ledger.notes)]
        total: Counter[int] = Counter()
        for note in notes:
            total.update(counts := note.count())
            self._map().add_failures(note.batch, note.region, sum(counts.values()))
        failures = self._manifest.named(total)
        self.counts = spelled(by_status(failures))
        self.by_operation = {name: sum(counts.values()) for name, counts in failures.items()}
        self.first = {}
        for status in by_status(failures):
            batches = {note.batch for note in notes if math.prod(note.batch)}
            each = ([note for note in notes if note.batch == batch] for batch in batches)
            found = (first_failures(own, [status], _INDICES_SHOWN)[0].tolist() for own in each)
            self.first[status.name] = sorted(i for indices in found for i in indices)[
                :_INDICES_SHOWN
            ]
        self._seen = seen
