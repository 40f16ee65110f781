"""Tells whether an input is still what it was, without reading it all."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from distlin._io.places.objects import Entry, Objects

_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Fingerprint:
    """Digests of an array's metadata, and of each object's name, size and time or ETag.

    `sample` digests the start and the end of the objects `sampled`. It tells apart inputs whose
    times an archive made equal, and is all that a worker has to read to check what it sees.
    """

    metadata: str
    objects: str
    sampled: tuple[str, ...]
    sample: str


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(objects: Objects, metadata: Any, entries: Iterable[Entry]) -> Fingerprint:
    total = 0
    ends: list[str] = []
    for entry in entries:
        # A sum does not depend on the order of the listing, which need not be held or sorted.
        total += int(digest(entry), 16)
        ends = [min([entry.key, *ends]), max([entry.key, *ends])]
    sampled = tuple(dict.fromkeys(ends))
    return Fingerprint(digest(metadata), digest(total), sampled, sample(objects, sampled))


def sample(objects: Objects, keys: Iterable[str]) -> str:
    found = hashlib.sha256()
    for key in keys:
        if size := objects.size(key):
            found.update(objects.get(key, 0, min(size, _SAMPLE_BYTES)) or b"")
            found.update(objects.get(key, max(0, size - _SAMPLE_BYTES), size) or b"")
    return found.hexdigest()[:32]
