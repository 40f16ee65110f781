"""Notes of failed matrices, and their count.

A note covers a region of a batch. Its name has the counts, so a listing is enough to add them up,
and its content has a cause for each matrix. Only notes that overlap are read.

A cause is a status and the rank of the operation that gave it, in one number. An earlier operation
has a larger number, so the first failure of a matrix is the maximum of its causes.
"""

import bisect
import itertools
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from dask.system import CPU_COUNT
from numcodecs import Zstd

from distlin._core.devices import to_host
from distlin._core.operation import Array
from distlin._core.status import Status, has_failed
from distlin._core.threads import InterruptiblePool
from distlin._io import grid
from distlin._io.errors import DamagedError, retried
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects

# A note's owner is the number of the block that it was written with, or one of these.
BY_DASK, STOPPED = "dask", "stopped"
LAST_RANK = 2**24
CAUSE = np.dtype("<u4")

_NOTE = re.compile(r"/failed\.(\d+|dask|stopped)((?:\.\d+-\d+of\d+)*)((?:-\d+s[1-7]x\d+)*)-\w{8}$")
_CODEC = Zstd(level=1, checksum=True)
_STATUS_BITS = 4
_MOST_COUNTS_IN_A_NAME = 6
_NOTES_IN_MEMORY = 16


def cause_of(rank: int, status: int) -> int:
    return (LAST_RANK - rank) << _STATUS_BITS | status


def split_cause(cause: int) -> tuple[int, Status]:
    return LAST_RANK - (cause >> _STATUS_BITS), Status(cause % 2**_STATUS_BITS)


def causes_of(status: Array, rank: int, rank_if_non_finite: int | None = None) -> Array:
    """The cause for each matrix, which is 0 unless it failed."""
    status = to_host(status)
    causes = (status + CAUSE.type(cause_of(rank, 0))) * has_failed(status)
    if rank_if_non_finite is not None:
        later = cause_of(rank_if_non_finite, Status.NON_FINITE_INPUT)
        causes = np.where(status == Status.NON_FINITE_INPUT, later, causes)
    return np.asarray(causes, CAUSE)


def count_causes(causes: Array) -> dict[int, int]:
    found, counts = np.unique(causes[causes != 0], return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Note:
    """The failures in a region of a batch.

    Attributes:
        read: Gives the cause for each matrix of the region, or raises DamagedError.
        counts: The number of matrices by cause, if that is known without reading.
    """

    batch: Shape
    region: Region
    read: Callable[[], Array] = field(repr=False)
    counts: dict[int, int] | None = None
    owner: int | str = BY_DASK
    key: str = ""

    def count(self) -> dict[int, int]:
        return count_causes(self.read()) if self.counts is None else self.counts


def encode_note(
    folder: str, owner: int | str, batch: Shape, region: Region, causes: Array
) -> dict[str, bytes]:
    """A note as an object. Writing it again changes nothing."""
    content = bytes(_CODEC.encode(np.ascontiguousarray(causes, CAUSE).reshape(-1)))
    place = "".join(f".{a.start}-{a.stop}of{n}" for a, n in zip(region, batch, strict=True))
    counts = ["-{}s{:d}x{}".format(*split_cause(c), n) for c, n in count_causes(causes).items()]
    spelled = "".join(counts) if len(counts) <= _MOST_COUNTS_IN_A_NAME else ""
    return {f"{folder}/failed.{owner}{place}{spelled}-{zlib.crc32(content):08x}": content}


def parse_note(target: Objects, key: str, content: bytes | None = None) -> Note | None:
    """`content` is for a note that is not stored yet."""
    if not (match := _NOTE.search(key)):
        return None
    batch, region = parse_place(match[2])
    triples = (map(int, found) for found in re.findall(r"(\d+)s(\d)x(\d+)", match[3]))
    counts = {cause_of(rank, status): count for rank, status, count in triples}
    read = partial(read_content, target, key, region, CAUSE, content)
    owner = int(match[1]) if match[1].isdecimal() else match[1]
    return Note(batch, region, read, counts or None, owner, key)


def parse_place(text: str) -> tuple[Shape, Region]:
    """The batch and the region in a text such as ".0-10of45.0-7of7"."""
    axes = [list(map(int, axis)) for axis in re.findall(r"(\d+)-(\d+)of(\d+)", text)]
    return tuple(length for *_, length in axes), tuple(slice(a, b) for a, b, _ in axes)


def read_content(
    target: Objects,
    key: str,
    region: Region,
    dtype: np.dtype[np.generic],
    content: bytes | None = None,
) -> Array:
    content = content or retried(partial(target.get, key), f"read {target.name}")
    if not content or not key.endswith(f"{zlib.crc32(content):08x}"):
        raise DamagedError(f"{target.name}: its note of failed matrices {key} is damaged")
    return np.frombuffer(_CODEC.decode(content), dtype).reshape(grid.extent(region))


def count_notes(notes: Iterable[Note]) -> Counter[int]:
    """The number of matrices by cause. Each counts once, however many notes have it."""
    total: Counter[int] = Counter()
    for note in without_overlaps(notes):
        total.update(note.count())
    return total


def without_overlaps(notes: Iterable[Note]) -> Iterator[Note]:
    """The same failures, in notes of which no two cover one matrix."""
    by_batch = defaultdict(list)
    for note in notes:
        by_batch[note.batch].append(note)
    for same_batch in by_batch.values():
        yield from _cut_apart(same_batch)


def _cut_apart(notes: list[Note]) -> Iterator[Note]:
    """Cuts the batch at every note's edges, into cells that a note covers wholly or not at all."""
    axes = list(zip(*(note.region for note in notes), strict=True))
    edges = [sorted({end for span in axis for end in (span.start, span.stop)}) for axis in axes]
    cells: dict[Shape, list[Note]] = defaultdict(list)
    for note in notes:
        spans = (
            range(bisect.bisect_left(ends, span.start), bisect.bisect_left(ends, span.stop))
            for ends, span in zip(edges, note.region, strict=True)
        )
        for cell in itertools.product(*spans):
            cells[cell].append(note)

    overlapping = {note for covering in cells.values() if len(covering) > 1 for note in covering}
    yield from (note for note in notes if note not in overlapping)
    read = lru_cache(_NOTES_IN_MEMORY)(lambda note: note.read())

    def first_causes(covering: Sequence[Note], region: Region) -> Array:
        parts = [grid.view(read(note), grid.within(region, note.region)) for note in covering]
        return np.asarray(np.max(parts, axis=0))

    for cell in sorted(cells):
        if cells[cell][0] in overlapping:
            region = tuple(slice(ends[i], ends[i + 1]) for ends, i in zip(edges, cell, strict=True))
            yield Note(notes[0].batch, region, partial(first_causes, cells[cell], region))


def first_failures(
    notes: Sequence[Note],
    statuses: Collection[int],
    most: int,
    ranks: Collection[int] | None = None,
) -> tuple[Array, Array]:
    """The indices and the causes of the first failures in C order, with these statuses and ranks.

    The notes are of one batch, and do not overlap. Only those that may matter are read.
    """
    shape = notes[0].batch if notes else ()
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)

    def is_wanted(cause: int) -> bool:
        rank, status = split_cause(cause)
        return status in statuses and (ranks is None or rank in ranks)

    def start(note: Note) -> int:
        return int(np.dot([axis.start for axis in note.region], strides))

    def search(note: Note) -> tuple[Array, Array]:
        values = note.read()
        failed = np.isin(values, list(filter(is_wanted, count_causes(values))))
        return start(note) + np.argwhere(failed)[:most] @ strides, values[failed][:most]

    wanted = (note for note in notes if note.counts is None or any(map(is_wanted, note.counts)))
    pending = sorted(wanted, key=start, reverse=True)
    found: list[tuple[Array, Array]] = [(np.zeros(0, np.int64), np.zeros(0, CAUSE))]
    last, at_once = math.inf, 1
    with InterruptiblePool(CPU_COUNT) as pool:
        while pending and start(pending[-1]) < last:
            found += pool.map(search, [pending.pop() for _ in range(min(at_once, len(pending)))])
            at_once = min(2 * at_once, 4 * CPU_COUNT)
            if sum(len(flat) for flat, _ in found) >= most or not pending:
                flat, causes = map(np.concatenate, zip(*found, strict=True))
                order = np.argsort(flat)[:most]
                found = [(flat[order], causes[order])]
                last = flat[order[-1]] if len(order) == most else math.inf
    flat, causes = found[0]
    return flat[:, None] // strides % np.array(shape, np.int64), causes
