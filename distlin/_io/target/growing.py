"""The ledger of a job whose batch has grown. Its chunks keep their keys, but not their numbers."""

from dataclasses import replace

import numpy as np

from distlin._io import grid
from distlin._io.target.ledger import Ledger
from distlin._io.target.manifest import JobManifest


def grown(ledger: Ledger, recorded: JobManifest, wanted: JobManifest) -> Ledger:
    """The ledger on the larger grids. A block that gains matrices is no longer finished."""
    if recorded.outputs == wanted.outputs:
        return ledger
    new, old = Ledger.empty(wanted.outputs.values()), ledger.numbering
    grids = {output.grid: wanted.outputs[name].grid for name, output in recorded.outputs.items()}
    numbers, stays = np.zeros(old.total, int), np.ones(old.total, bool)
    for (batch, block), span in old.spans.items():
        larger, counts = grids[batch, block], grid.counts(batch, block)
        every = np.arange(new.blocks_total)[new.numbering.spans[larger]]
        numbers[span] = grid.view(every.reshape(grid.counts(*larger)), grid.whole(counts)).ravel()
        for axis, (was, now, size) in enumerate(zip(batch, larger[0], block, strict=True)):
            if was != now and was % size:
                np.moveaxis(stays[span].reshape(counts), axis, 0)[-1] = False

    for note in ledger.notes:
        if isinstance(note.owner, int):
            on, region = old.locate(note.owner)
            # A note on another batch, as of a shared matrix, cannot be moved to the larger one.
            rank = len(region)
            stays[note.owner] &= note.batch[:rank] == on[0] and note.region[:rank] == region
            batch = (*grids[on][0], *note.batch[rank:])
            note = replace(note, owner=int(numbers[note.owner]), batch=batch)
        new.notes.append(note)

    new.sizes[numbers] = ledger.sizes
    for name in ("rows", "is_whole", "done"):
        getattr(new, name)[numbers[stays]] = getattr(ledger, name)[stays]
    new.keep_notes(new.notes)
    kept = ("lost", "own_keys", "temporary", "stages", "others")
    return replace(new, **{name: getattr(ledger, name) for name in kept})
