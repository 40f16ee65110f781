"""Tells whether an input is still what it was, without reading it all."""

import hashlib
import json
import math
import operator
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import reported
from distlin._io.grid import Shape
from distlin._io.places.objects import Entry, Objects, is_clutter

_SAMPLE_BYTES = 4096
# Without a listing, a fingerprint takes a request for each chunk that it covers.
_MOST_UNLISTED_CHUNKS = 4096
# These are made once, as they run for every chunk.
_NUMBERS = re.compile("[0-9]+")
_to_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class ChunkStamps:
    """What tells which chunks of an array have changed.

    Attributes:
        encoding: A digest of the metadata that decides which values a chunk holds.
        starts, stops: For each chunk that exists, a row with where it lies on each axis.
        numbers: For each of them, 64 bits of a digest of its name, size, and time or ETag.
    """

    encoding: str
    starts: Array
    stops: Array
    numbers: Array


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
    """Digests of a source. Manifests hold them, so how they are computed must not change.

    Attributes:
        metadata: Of its metadata.
        objects: Of each object's name, size, and time or ETag.
        sampled: The first and the last object.
        sample: Of the start and the end of those two. It tells apart inputs whose times an archive
            made equal, and is all that a worker reads to check that it sees the same input.
        is_listed: False if the place gives no listing, as on the web. Then only some objects may
            have been looked at, or only their sizes, so a change may not show. Format 1 recorded
            other digests for such a place.
        is_blind: Whether nothing but its values would show a change to the source.
        with_clutter: If there are files such as `.DS_Store`, the fingerprint that counts them, as
            format 1 did.
        chunks: If the source has an object for each chunk, and all of them were looked at.
    """

    metadata: str
    objects: str
    sampled: tuple[str, ...]
    sample: str
    is_listed: bool = True
    is_blind: bool = False
    with_clutter: "Fingerprint | None" = field(default=None, compare=False)
    chunks: ChunkStamps | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "chunks": None}  # They are large, and workers do not need them.


def digest(value: Any) -> str:
    return hashlib.sha256(_to_json(value).encode()).hexdigest()[:32]


def fingerprint(
    objects: Objects, metadata: Any, listing: Iterable[Entry], keys: ChunkKeys
) -> Fingerprint:
    kept, clutter = _Summary(), _Summary()
    indices, numbers = array("q"), array("Q")
    for entry in listing:
        number = _number(entry)
        (clutter if is_clutter(entry.key) else kept).add(entry.key, number)
        if (index := keys.index_of(entry.key)) is not None:
            indices.extend(index)
            numbers.append(number % 2**64)
    cluttered = (kept + clutter).fingerprint(objects, metadata) if clutter.ends else None
    rows = np.array(indices, np.int64).reshape(len(numbers), len(keys.counts))
    chunk = np.array(keys.chunk, np.int64)
    chunks = ChunkStamps(
        keys.encoding, rows * chunk, (rows + 1) * chunk, np.array(numbers, np.uint64)
    )
    return replace(kept.fingerprint(objects, metadata), with_clutter=cluttered, chunks=chunks)


def unlisted_fingerprint(objects: Objects, metadata: Any, keys: ChunkKeys) -> Fingerprint:
    asked = [keys.key_of(index) for index in grid.spread(keys.counts, _MOST_UNLISTED_CHUNKS)]
    found = zip(asked, objects.stats(asked), strict=True)
    entries = [Entry(key, stat.size, stat.stamp) for key, stat in found if stat]
    taken = fingerprint(objects, metadata, entries, keys)
    is_whole = len(asked) == math.prod(keys.counts) and all(entry.stamp for entry in entries)
    return replace(taken, is_listed=False, chunks=taken.chunks if is_whole else None)


def file_fingerprint(place: Objects, key: str = "") -> Fingerprint:
    """Of a source that is one file: the object `key`, or else the place itself."""
    return files_fingerprint(place, [key], None)


def files_fingerprint(place: Objects, keys: Sequence[str], metadata: Any) -> Fingerprint:
    summary, is_stamped = _Summary(), True
    for key in keys:
        with reported(f"read {place.child(key).name}"):
            if (stat := place.stats([key])[0]) is None:
                raise FileNotFoundError("there is no such file")
        summary.add(key, _number(Entry(key, stat.size, stat.stamp)))
        is_stamped &= bool(stat.stamp)
    with reported(f"read {place.name}"):
        return replace(summary.fingerprint(place, metadata), is_listed=is_stamped)


def sample(objects: Objects, keys: Iterable[str]) -> str:
    found = hashlib.sha256()
    for key in keys:
        found.update(objects.ends(key, _SAMPLE_BYTES))
    return found.hexdigest()[:32]


def _number(entry: Entry) -> int:
    return int(digest(entry), 16)


@dataclass
class _Summary:
    """A sum does not depend on the order, so a listing need not be held or sorted."""

    total: int = 0
    ends: tuple[str, ...] = ()

    def add(self, key: str, number: int) -> None:
        self.total += number
        self.ends = (min((key, *self.ends)), max((key, *self.ends)))

    def __add__(self, other: "_Summary") -> "_Summary":
        ends = self.ends + other.ends
        return _Summary(self.total + other.total, (min(ends), max(ends)))

    def fingerprint(self, objects: Objects, metadata: Any) -> Fingerprint:
        sampled = tuple(dict.fromkeys(self.ends))
        return Fingerprint(digest(metadata), digest(self.total), sampled, sample(objects, sampled))
