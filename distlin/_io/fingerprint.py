"""Tells whether an input has changed from its objects' sizes, times and proofs."""

import hashlib
import json
import math
import operator
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import reported
from distlin._io.grid import Shape
from distlin._io.places.objects import Entry, Objects

_SAMPLE_BYTES = 4096
# Without a listing, a fingerprint takes a request for each chunk that it covers.
_MOST_UNLISTED_CHUNKS = 4096
_MOST_STAMPED_CHUNKS = 2**25
# A file system's clock moves in steps: of milliseconds, or of seconds if its times are whole.
_FINE_TICK, _COARSE_TICK = 0.02, 1.0
# These are made once, as they run for every chunk.
_NUMBERS = re.compile("[0-9]+")
_to_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class ChunkStamps:
    """What proves that a chunk has not changed, so that it need not be read again.

    Attributes:
        encoding: A digest of the metadata that decides which values a chunk holds.
        numbers: For each chunk, 64 bits of a digest of its name and proof, or 0 if it is absent.
        can_return: Whether a chunk that is changed and restored has its old number again.
    """

    encoding: str
    chunk: Shape
    numbers: Array
    can_return: bool


@dataclass(frozen=True)
class ChunkKeys:
    """How an array's objects are named. `chunk` is the piece that one of them holds."""

    encoding: str
    chunk: Shape
    counts: Shape
    key_of: Callable[[Shape], str]

    def index_of(self, key: str) -> Shape | None:
        index = tuple(map(int, _NUMBERS.findall(key)))[: len(self.counts)]
        is_inside = len(index) == len(self.counts) and all(map(operator.lt, index, self.counts))
        return index if is_inside and self.key_of(index) == key else None


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a source. If two differ, it may have changed, and only its values can tell.

    Attributes:
        metadata: Of its metadata.
        objects: Of each object's name, size, and time or ETag. Empty if it has no such objects.
        sampled: The first and the last object.
        sample: Of the start and the end of those two. It is all that a worker reads to check that
            it sees the same input.
        proofs: Of each object's proof. They also change with its permissions or links.
        chunks: None unless every chunk is an object with a proof. A single file has none, since an
            edit through a memory map need not show in its ctime.
    """

    metadata: str
    objects: str
    sampled: tuple[str, ...]
    sample: str
    proofs: int = field(default=0, compare=False)
    chunks: ChunkStamps | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "chunks": None}  # They are large, and workers do not need them.


def digest(value: Any) -> str:
    return hashlib.sha256(_to_json(value).encode()).hexdigest()[:32]


def fingerprint(
    objects: Objects, metadata: Any, listing: Iterable[Entry], keys: ChunkKeys
) -> Fingerprint:
    summary, has_proofs = _Summary(), math.prod(keys.counts) <= _MOST_STAMPED_CHUNKS
    numbers = np.zeros(keys.counts if has_proofs else 0, np.uint64)
    for entry in listing:
        number = summary.add(entry)
        has_proofs = has_proofs and bool(entry.proof)
        if has_proofs and (index := keys.index_of(entry.key)) is not None:
            numbers[index] = number
    chunks = ChunkStamps(keys.encoding, keys.chunk, numbers, objects.proofs_can_return)
    return replace(summary.fingerprint(objects, metadata), chunks=chunks if has_proofs else None)


def unlisted_fingerprint(objects: Objects, metadata: Any, keys: ChunkKeys) -> Fingerprint:
    asked = [keys.key_of(index) for index in grid.spread(keys.counts, _MOST_UNLISTED_CHUNKS)]
    found = zip(asked, objects.stats(asked), strict=True)
    entries = [Entry(key, stat.size, stat.revision, stat.proof) for key, stat in found if stat]
    taken = fingerprint(objects, metadata, entries, keys)
    return taken if len(asked) == math.prod(keys.counts) else replace(taken, chunks=None)


def file_fingerprint(*places: Objects, metadata: Any = None) -> Fingerprint:
    """The fingerprint of a source that is one or more files. Only the first is sampled."""
    summary = _Summary()
    for place in places:
        with reported(f"read {place.name}"):
            if (stat := place.stat("")) is None:
                raise FileNotFoundError("there is no such file")
        summary.add(Entry("", stat.size, stat.revision, stat.proof))
    with reported(f"read {places[0].name}"):
        return summary.fingerprint(places[0], metadata)


def sum_of_proofs(entries: Iterable[Entry]) -> int:
    """What these entries add to `Fingerprint.proofs`."""
    return sum(map(_number_of, entries))


def _number_of(entry: Entry) -> int:
    text = f"{entry.key} {entry.size} {entry.revision} {entry.proof}"
    hashed = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8)
    return int.from_bytes(hashed.digest()) | 1


def sample(objects: Objects, keys: Iterable[str]) -> str:
    found = hashlib.sha256()
    for key in keys:
        found.update(objects.ends(key, _SAMPLE_BYTES))
    return found.hexdigest()[:32]


@dataclass
class _Summary:
    """Adds up digests of entries. A sum has no order, so a listing need not be held or sorted."""

    total: int = 0
    proofs: int = 0
    ends: tuple[str, ...] = ()
    newest: float = 0.0

    def add(self, entry: Entry) -> int:
        """Returns a 64-bit digest of the entry and its proof, which is never 0."""
        number = _number_of(entry)
        self.total += int(digest(entry[:3]), 16)
        self.proofs += number
        self.ends = (min((entry.key, *self.ends)), max((entry.key, *self.ends)))
        self.newest = max(self.newest, entry.changed)
        return number

    def fingerprint(self, objects: Objects, metadata: Any) -> Fingerprint:
        # A file that changed again within this tick would keep its ctime, so wait for the next.
        tick = _FINE_TICK if self.newest % 1 else _COARSE_TICK
        time.sleep(min(tick, max(0.0, self.newest + tick - time.time())))
        sampled = tuple(dict.fromkeys(self.ends))
        return Fingerprint(
            digest(metadata), digest(self.total), sampled, sample(objects, sampled), self.proofs
        )
