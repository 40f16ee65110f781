"""How far a job has come, from one listing of its target.

Objects are written whole or not at all, and none is skipped. So a block is finished exactly when
all its chunks exist.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._io import grid
from distlin._io.errors import reported
from distlin._io.grid import Shape
from distlin._io.places.objects import Entry, Objects, is_partial
from distlin._io.target.failures import FailureNote, count_notes
from distlin._io.target.output import StoredOutput, parse_tally

BlockGrid = tuple[Shape, Shape]  # A batch and its block. Outputs that share both share tasks.


@dataclass
class StoreProgress:
    """What a target holds.

    Attributes:
        done: For each grid, which of its blocks are finished.
        tallies: The failures in finished blocks of stored statuses, by output path and block.
        notes: The failures that a job without a stored status has noted.
        litter: Temporary files, and counts of failures that no finished block stands behind.
        others: The keys of metadata and coordinates.
    """

    done: dict[BlockGrid, Array]
    tallies: dict[tuple[str, Shape], dict[int, int]] = field(default_factory=dict)
    notes: list[FailureNote] = field(default_factory=list)
    litter: list[str] = field(default_factory=list)
    others: set[str] = field(default_factory=set)

    @property
    def blocks_total(self) -> int:
        return sum(done.size for done in self.done.values())

    @property
    def blocks_done(self) -> int:
        return sum(int(done.sum()) for done in self.done.values())

    @property
    def failures(self) -> dict[Status, int]:
        total = count_notes(self.notes)
        for failures in self.tallies.values():
            total.update(failures)
        return {Status(code): count for code, count in sorted(total.items())}


def grid_of(output: StoredOutput) -> BlockGrid:
    return output.batch, output.block


def nothing_done(outputs: Iterable[StoredOutput]) -> StoreProgress:
    grids = dict.fromkeys(grid_of(output) for output in outputs if output.nbytes)
    return StoreProgress({blocks: np.zeros(grid.counts(*blocks), bool) for blocks in grids})


def read_progress(
    target: Objects, outputs: Iterable[StoredOutput], entries: Iterable[Entry] | None = None
) -> StoreProgress:
    by_path = {output.path: output for output in outputs if output.nbytes}
    present = {path: np.zeros(grid.counts(o.shape, o.chunks), bool) for path, o in by_path.items()}
    found = nothing_done(by_path.values())
    tallies = []
    with reported(f"list {target.name}"):
        for key, size, _ in target.entries() if entries is None else entries:
            path, _, rest = ("", "", key) if "" in by_path else key.partition("/")
            if is_partial(key):
                found.litter.append(key)
            elif path in by_path and (index := _chunk_index(rest, present[path].shape)) is not None:
                present[path][index] = size > 0  # A power cut often leaves empty files.
            elif path in by_path and (tally := parse_tally(rest)):
                if by_path[path].holds_status:  # Format 1 also has tallies of other integers.
                    tallies.append((key, path, *tally))
            elif note := FailureNote.parse(target, path, rest):
                found.notes.append(note)
            elif size:
                found.others.add(key)

    for blocks in found.done:
        members = [o for o in by_path.values() if grid_of(o) == blocks]
        found.done[blocks] = np.all([_whole_blocks(o, present[o.path]) for o in members], axis=0)
    for key, path, index, failures in tallies:
        done = found.done[grid_of(by_path[path])]
        if _is_inside(index, done.shape) and done[index]:
            found.tallies[path, index] = failures
        else:
            found.litter.append(key)
    if not found.blocks_done:  # The next run may then be another job.
        found.litter += [note.key for note in found.notes]
        found.notes = []
    return found


def _chunk_index(key: str, counts: Shape) -> Shape | None:
    first, *numbers = key.split("/")
    if first != "c" or not all(map(str.isdecimal, numbers)):
        return None
    index = tuple(map(int, numbers))
    return index if _is_inside(index, counts) else None


def _is_inside(index: Shape, counts: Shape) -> bool:
    return len(index) == len(counts) and all(i < n for i, n in zip(index, counts, strict=True))


def _whole_blocks(output: StoredOutput, present: Array) -> Array:
    present = np.asarray(present.all(axis=tuple(range(len(output.block), present.ndim))))
    for axis, chunks in enumerate(grid.counts(output.block, output.chunks[: present.ndim])):
        present = np.logical_and.reduceat(present, range(0, present.shape[axis], chunks), axis)
    return present
