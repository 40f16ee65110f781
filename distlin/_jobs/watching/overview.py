"""The failures of a whole job while it runs, and where in its batch they lie.

They are read from the target, which has those of every run and of every kind of task, each once.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects, join
from distlin._io.target.failures import FailureNote, count_notes, has_cause
from distlin._io.target.output import StoredOutput, parse_tally
from distlin._io.target.progress import BlockGrid, StoreProgress, grid_of
from distlin._jobs.inspecting.failed import StoredStatus
from distlin._jobs.watching.batch_map import BatchMapper
from distlin._jobs.watching.events import BatchMap, BlockReport

_INDICES_SHOWN = 5
_PAUSE_PER_SECOND = 20  # Looking takes at most a twentieth of the time.
_SHORTEST_PAUSE = 1.0

_Counted = list[tuple[Region, dict[int, int] | None]]


class Overview:
    """`counts` and `first`, the first few indices, are by the name of a status."""

    def __init__(
        self, target: Objects, outputs: Iterable[StoredOutput], found: StoreProgress
    ) -> None:
        self.counts: dict[str, int] = {}
        self.first: dict[str, list[list[int]]] = {}
        self._target, self._outputs = target, sorted(outputs, key=lambda output: output.path)
        self._done = {blocks: np.array(done) for blocks, done in found.done.items()}
        self._mapper: BatchMapper | None = None
        self._next_look, self._seen = 0.0, 0

    def add(self, report: BlockReport) -> None:
        self._done[report.grid][report.index] = True

    def look(self, at_once: bool = False) -> None:
        """Does nothing if the last look is recent. What goes wrong here must not stop the job."""
        if at_once or time.monotonic() >= self._next_look:
            started = time.monotonic()
            with suppress(OSError, StoreError):
                self._read_failures()
            pause = _PAUSE_PER_SECOND * (time.monotonic() - started)
            self._next_look = time.monotonic() + max(_SHORTEST_PAUSE, pause)

    def draw(self) -> BatchMap:
        return self._map().draw()

    def _map(self) -> BatchMapper:
        if self._mapper is None:
            blocks: BlockGrid = max(self._done, key=lambda each: math.prod(each[0]))
            dims = next(output.dims for output in self._outputs if grid_of(output) == blocks)
            self._mapper = BatchMapper(blocks, dims, self._done[blocks])
        return self._mapper

    def _read_failures(self) -> None:
        tallied = {o.path: list(self._tallies(o)) for o in self._outputs if o.holds_status}
        notes = [] if tallied else list(self._notes(self._outputs[0].path))
        if (seen := len(notes) + sum(map(len, tallied.values()))) == self._seen:
            return
        total: Counter[int] = count_notes(notes)
        stored = []
        for output in (output for output in self._outputs if output.path in tallied):
            for region, counts in tallied[output.path]:
                total.update(counts)
                whole = (*region, *grid.whole(output.core))
                self._map().add_failures(output.shape, whole, sum(counts.values()))
            read = partial(output.read, self._target)
            stored.append(StoredStatus(self._target, output.shape, read, [*tallied[output.path]]))
        for note in notes:
            self._map().add_failures(note.batch, note.region, sum(note.counts.values()))
        self.counts = {Status(code).name: count for code, count in sorted(total.items())}
        self.first = {
            Status(code).name: _first([*stored, *self._as_statuses(notes, code)], code)
            for code in sorted(total)
        }
        self._seen = seen

    def _keys(self, path: str) -> Iterator[str]:
        folder = self._target.child(join(path, "failed"))
        return (join("failed", entry.key) for entry in folder.entries())

    def _tallies(self, output: StoredOutput) -> Iterator[tuple[Region, dict[int, int]]]:
        for index, counts in filter(None, map(parse_tally, self._keys(output.path))):
            if self._done[grid_of(output)][index]:
                yield grid.region_of(index, output.block, output.batch), counts

    def _notes(self, path: str) -> Iterator[FailureNote]:
        return filter(None, (FailureNote.parse(self._target, path, k) for k in self._keys(path)))

    def _as_statuses(self, notes: list[FailureNote], code: int) -> Iterator[StoredStatus]:
        by_batch: dict[Shape, list[FailureNote]] = defaultdict(list)
        for note in notes:
            by_batch[note.batch].append(note)
        for batch, own in by_batch.items():
            regions: _Counted = [(note.region, note.counts) for note in own]
            yield StoredStatus(self._target, batch, partial(_read_noted, own, code), regions)


def _read_noted(notes: list[FailureNote], code: int, region: Region) -> Array:
    """The region's statuses, as far as they are `code`."""
    found = (note.read() for note in notes if note.region == region)
    flags = np.zeros(grid.extent(region), np.uint16)
    for each in found:
        flags |= 0 if each is None else each
    return np.asarray(has_cause(flags, code) * np.uint8(code))


def _first(statuses: list[StoredStatus], code: int) -> list[list[int]]:
    known = (status for status in statuses if math.prod(status.shape))
    found = (status.first([code], _INDICES_SHOWN)[0].index.tolist() for status in known)
    distinct = {tuple(index) for indices in found for index in indices}
    return list(map(list, sorted(distinct)[:_INDICES_SHOWN]))
