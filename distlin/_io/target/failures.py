"""Counts the failed matrices of a job that stores no status, over all of its runs.

Each task that meets failures writes a note: an object whose name gives a region of a batch and
the counts in it, and whose content says which matrices failed. A listing is enough to add up the
counts. Only notes that overlap are read, so that no matrix is counted twice.
"""

import bisect
import itertools
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numcodecs import Zstd

from distlin._core.devices import to_host
from distlin._core.operation import Array
from distlin._core.status import FAILURES, Status, has_failed
from distlin._io import grid
from distlin._io.errors import retried
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects, Parts, join

_NOTE = re.compile(r"failed/region((?:\.\d+-\d+of\d+)*)((?:-\d+x\d+)+)-[0-9a-f]{8}")
_CODEC = Zstd(level=1, checksum=True)
_FLAGS = np.dtype("<u2")
CAUSES = [int(status) for status in FAILURES]
_NOTES_IN_MEMORY = 16


def as_flags(status: Array) -> Array:
    """A bit for each matrix's status, so that `|` combines what several operations found."""
    status = to_host(status)
    return np.asarray(np.left_shift(has_failed(status), status, dtype=_FLAGS))


def has_cause(flags: Array, code: int) -> Array:
    """`NON_FINITE_INPUT` counts only alone: it is how the next operation sees a failed matrix."""
    bit = 1 << code
    return np.asarray(flags == bit if code == Status.NON_FINITE_INPUT else flags & bit != 0)


def count_flags(flags: Array) -> dict[int, int]:
    failed = flags[flags != 0]
    counts = {code: int(np.count_nonzero(has_cause(failed, code))) for code in CAUSES}
    return {code: count for code, count in counts.items() if count}


def encode_note(path: str, batch: Shape, region: Region, flags: Array) -> dict[str, Parts]:
    """The note for this region, under the output at `path`. Writing it again changes nothing."""
    content = _CODEC.encode(np.ascontiguousarray(flags, _FLAGS).reshape(-1))
    place = "".join(f".{a.start}-{a.stop}of{n}" for a, n in zip(region, batch, strict=True))
    counts = "".join(f"-{code}x{count}" for code, count in count_flags(flags).items())
    return {join(path, "failed", f"region{place}{counts}-{zlib.crc32(content):08x}"): [content]}


def parse_counts(text: str) -> dict[int, int]:
    """From a text such as "-2x5-3x1", which says that 5 matrices have status 2, and 1 status 3."""
    pairs = (map(int, pair.split("x")) for pair in text.split("-")[1:])
    return {code: count for code, count in pairs if code in list(Status)[1:]}


@dataclass(frozen=True)
class FailureNote:
    key: str
    target: Objects = field(compare=False)
    batch: Shape = field(compare=False)
    region: Region = field(compare=False)
    counts: dict[int, int] = field(compare=False)

    @classmethod
    def parse(cls, target: Objects, path: str, key: str) -> "FailureNote | None":
        """The note with this key under the output at `path`, if it is one."""
        if not (match := _NOTE.fullmatch(key)):
            return None
        axes = [list(map(int, re.findall(r"\d+", axis))) for axis in match[1].split(".")[1:]]
        region = tuple(slice(start, stop) for start, stop, _ in axes)
        batch = tuple(length for *_, length in axes)
        return cls(join(path, key), target, batch, region, parse_counts(match[2]))

    def read(self) -> Array | None:
        """The flags of the region's matrices, or None if the note is damaged."""
        content = retried(lambda: self.target.get(self.key), f"read {self.target.name}")
        if not content or not self.key.endswith(f"{zlib.crc32(content):08x}"):
            return None
        return np.frombuffer(_CODEC.decode(content), _FLAGS).reshape(grid.extent(self.region))


def count_notes(notes: Sequence[FailureNote]) -> Counter[int]:
    by_batch = defaultdict(list)
    for note in notes:
        by_batch[note.batch].append(note)
    total: Counter[int] = Counter()
    for same_batch in by_batch.values():
        for counts in _counts_in_one_batch(same_batch):
            total.update(counts)
    return total


def _counts_in_one_batch(notes: list[FailureNote]) -> Iterator[dict[int, int]]:
    """Cuts the batch at every note's edges, into cells that a note covers wholly or not at all."""
    axes = list(zip(*(note.region for note in notes), strict=True))
    edges = [sorted({end for span in axis for end in (span.start, span.stop)}) for axis in axes]
    cells: dict[Shape, list[FailureNote]] = defaultdict(list)
    for note in notes:
        spans = (
            range(bisect.bisect_left(ends, span.start), bisect.bisect_left(ends, span.stop))
            for ends, span in zip(edges, note.region, strict=True)
        )
        for cell in itertools.product(*spans):
            cells[cell].append(note)

    overlapping = {note for covering in cells.values() if len(covering) > 1 for note in covering}
    yield from (note.counts for note in notes if note not in overlapping)
    read = lru_cache(_NOTES_IN_MEMORY)(FailureNote.read)
    for cell in sorted(cells):
        flags = np.zeros((), _FLAGS)
        for note in overlapping.intersection(cells[cell]):
            part = tuple(
                slice(ends[i] - span.start, ends[i + 1] - span.start)
                for ends, i, span in zip(edges, cell, note.region, strict=True)
            )
            if (found := read(note)) is not None:
                flags = np.asarray(flags | found[part])
        yield count_flags(flags)
