"""Finds the blocks that `update` has to compute again, because their inputs have changed."""

from dataclasses import dataclass, replace

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.places.objects import Objects
from distlin._io.target.digests import read_digests
from distlin._io.target.failures import FailureNote
from distlin._io.target.manifest import JobManifest
from distlin._io.target.progress import BlockGrid, StoreProgress, grid_of
from distlin._jobs.blocks.stamps import BlockTrace
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.record import Identity, identify

_CONTENTS = ("metadata", "objects")
_Masks = dict[BlockGrid, Array]


@dataclass(frozen=True)
class Update:
    """What has to be deleted before the record may name the changed inputs.

    Attributes:
        recorded: The job as the target has it until then.
        changed: For each grid, the blocks whose inputs have changed, finished or not.
    """

    recorded: JobManifest
    trace: BlockTrace
    changed: _Masks

    def remaining(self, found: StoreProgress) -> StoreProgress:
        stale, _ = self._stale(found)
        return replace(found, done={g: np.asarray(found.done[g] & ~stale[g]) for g in stale})

    def keys_to_delete(self, found: StoreProgress) -> list[str]:
        """Notes come last, since they are what leads a later run to some of the blocks."""
        stale, notes = self._stale(found)
        keys = []
        for output in (output for output in self.recorded.outputs.values() if output.nbytes):
            for index in np.argwhere(stale[grid_of(output)]).tolist():
                keys += output.keys(grid.region_of(index, output.block, output.batch))
        return keys + [note.key for note in notes]

    def _stale(self, found: StoreProgress) -> tuple[_Masks, list[FailureNote]]:
        """The blocks and the notes of failures that cannot stay.

        Dask may have run a call on other blocks than the job's. Then a note also covers blocks
        whose inputs are the same, and computing those again is what notes their failures anew.
        """
        stale, notes = {blocks: mask.copy() for blocks, mask in self.changed.items()}, []
        fed = {}
        for note in found.notes:
            parts = self.trace.blocks_fed_by(note.batch, note.region)
            fed[note] = [grid.view(stale[blocks], part) for blocks, part in parts]
        while touched := [note for note, views in fed.items() if any(map(np.any, views))]:
            notes += touched
            for view in (view for note in touched for view in fed.pop(note)):
                view[...] = True
        return stale, notes


def refusal(target: str, reason: str) -> RefusedError:
    return RefusedError(f"cannot update {target}: {reason}; use overwrite to replace it")


def check_updatable(target: str, recorded: JobManifest, identity: Identity) -> None:
    if recorded.format == 1:
        raise refusal(target, "its record has format 1, which does not tell a block's inputs")
    for found, _ in identity.foreign:
        reason = f"{found.name} is not read through dl.open, so a block's inputs cannot be told"
        raise refusal(target, reason)


def as_recorded(graph: JobGraph, identity: Identity, recorded: JobManifest) -> Identity:
    """The identity that the job would have if its stored inputs still held what they did."""
    left = [entry for entry in recorded.inputs if "objects" in entry]
    today = [entry for entry in identity.inputs if "objects" in entry]
    substitutes: list[tuple[Json, Json]] = []
    # An input may have been changed, or moved, or both.
    for keys in (("name", "axes", "decoding"), _CONTENTS, ()):
        for entry in list(today):
            alike = (old for old in left if all(old.get(key) == entry[key] for key in keys))
            if old := next(alike, None):
                substitutes.append((entry, {**entry, **{key: old.get(key) for key in _CONTENTS}}))
                left.remove(old)
                today.remove(entry)
    return identify(graph, known=identity.sources, substitutes=substitutes)


def find_update(
    target: Objects,
    recorded: JobManifest,
    identity: Identity,
    trace: BlockTrace,
    found: StoreProgress,
    is_edited: bool,
) -> Update | None:
    """None if no input has changed. `is_edited` says that the job's Dask steps read differently."""
    inputs = [e for e in identity.inputs if _contents(e) not in map(_contents, recorded.inputs)]
    before = read_digests(target, recorded)
    if before is None and not inputs:
        return None
    if not found.blocks_done:  # Nothing is kept, but some chunks of a block may be there.
        return Update(recorded, trace, {g: np.asarray(~done) for g, done in found.done.items()})
    if before is None:
        raise refusal(target.name, "the digests of its blocks are missing or damaged")

    changed = {g: np.asarray(before[g] != now) for g, now in trace.digests.items()}
    if not any(map(np.any, changed.values())):
        if other := _first_with_new("objects", inputs, recorded):
            raise refusal(
                target.name,
                f"the input {other} has changed, but the sizes and times of its chunks do not "
                "show where",
            )
        if not inputs:
            return None
    update = Update(recorded, trace, changed)
    if not update.remaining(found).blocks_done:  # No block can show that the job is the same.
        if other := _first_with_new("name", inputs, recorded):
            raise refusal(target.name, f"it did not have the input {other}")
        if is_edited:
            raise refusal(target.name, "one of its Dask steps has changed")
    return update


def _contents(entry: Json) -> list[str | None]:
    return [entry.get(key) for key in _CONTENTS]


def _first_with_new(key: str, inputs: list[Json], recorded: JobManifest) -> str | None:
    known = {entry.get(key) for entry in recorded.inputs}
    return next((entry["name"] for entry in inputs if entry.get(key) not in known), None)
