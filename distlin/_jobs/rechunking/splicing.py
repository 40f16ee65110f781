"""Lets an update take from the old copy the dates whose files or chunks have not changed.

A date here is any position along the first core axis.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.errors import reported
from distlin._io.fingerprint import digest
from distlin._io.grid import Region, Shape
from distlin._io.nodes import find_node
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Objects, join
from distlin._io.target.manifest import JobManifest, job_of
from distlin._jobs.planning.plan import Request
from distlin._jobs.running.stamps import Stamps, take_stamps

_MOST_DATES = 10**6
# Each run of new dates has stages of its own. Past this many, the dates between them are read too.
_MOST_RUNS = 8


def stamps_of_dates(request: Request, axis: int) -> Stamps:
    """Equal stamps prove equal values. There are none if an input has no proofs."""
    ((name, output),), steps = request.outputs.items(), request.identity.steps
    if not (output.nbytes and output.shape) or output.shape[axis] > _MOST_DATES or steps["opaque"]:
        return Stamps.unknown(0)
    date = replace(output, block=(*output.shape[:axis], 1, *output.shape[axis + 1 :]))
    stamps = take_stamps(request.graph, request.identity, {name: date})
    options = [[entry["name"], entry["options"]] for entry in request.identity.operations]
    salt = int(digest([steps["tasks"], options, date.block, date.dtype.name])[:16], 16) | 1
    # A late file shifts later dates. They are reused only if their position does not matter.
    may_move = len(request.graph.nodes) == 1 and len(np.unique(stamps.now)) == len(stamps.now)
    positions = np.arange(len(stamps.now), dtype=np.uint64) * np.uint64(not may_move)
    now = (stamps.now + positions) * np.uint64(salt)
    return stamps._replace(now=now) if stamps.now.all() else Stamps.unknown(0)


def stamps_digest(stamps: Array) -> str:
    return digest(stamps.tobytes().hex()) if stamps.size else ""


def stamps_key(manifest: JobManifest) -> str:
    """Where the copy keeps its stamps. They are valid only if the record has their digest."""
    return join(manifest.ledger_folder, "stamps")


class Run(NamedTuple):
    """Consecutive dates, and where they start in the old copy. That is None for new ones."""

    dates: slice
    old_start: int | None


def runs_of_dates(copy: Objects, stamps: Array) -> list[Run]:
    """Empty if the old copy has none of the dates."""
    manifest = job_of(root) if (root := find_node(copy)) else None
    if not (manifest and manifest.state == "finished" and manifest.steps.get("stamps")):
        return []
    with reported(f"read {copy.name}"):
        content = copy.get(stamps_key(manifest)) or b""
    old = np.frombuffer(content, np.uint64, len(content) // 8)
    known = {stamp: position for position, stamp in enumerate(old.tolist())}
    origins = np.array([known.get(stamp, -1) for stamp in stamps.tolist()])
    if len(_edges(origins)) > 2 * _MOST_RUNS:
        (breaks,) = np.nonzero(origins != np.arange(len(origins)))
        origins[breaks[0] : breaks[-1] + 1] = -1
    if stamps_digest(old) != manifest.steps["stamps"] or (origins < 0).all():
        return []
    return [
        Run(slice(start, stop), None if origins[start] < 0 else int(origins[start]))
        for start, stop in itertools.pairwise(_edges(origins))
    ]


def _edges(origins: Array) -> list[int]:
    is_new = origins < 0
    follows = np.where(is_new[1:], is_new[:-1], ~is_new[:-1] & (np.diff(origins) == 1))
    return [0, *(np.flatnonzero(~follows) + 1).tolist(), len(origins)]


@dataclass(frozen=True)
class Spliced:
    """One array from pieces. Each piece has its dates, an array, and their start in that array."""

    shape: Shape
    dtype: DType
    axis: int
    pieces: Sequence[tuple[slice, OpenedArray, int]]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, region: Region) -> Array:
        wanted, parts = region[self.axis], []
        for dates, array, offset in self.pieces:
            start, stop = max(wanted.start, dates.start), min(wanted.stop, dates.stop)
            if start < stop:
                own = slice(start - dates.start + offset, stop - dates.start + offset)
                parts.append(array.read((*region[: self.axis], own, *region[self.axis + 1 :])))
        return np.concatenate(parts, self.axis)
