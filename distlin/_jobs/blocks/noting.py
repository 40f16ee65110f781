"""Gathers the first failure of each matrix in a block, for the ledger's notes."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distlin._core.errors import MatrixError
from distlin._core.operation import Array
from distlin._core.status import has_failed
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.target.failures import causes_of, encode_note
from distlin._jobs.graph.needs import Need, region_for


@dataclass
class Failed:
    """The failures behind one region of a batch.

    A call's matrices are noted where they end up in that batch. So calls with a slice or a
    transpose between them agree on which matrix is which. One under windows ends up in many
    places, so it is noted in its own batch.
    """

    batch: Shape
    region: Region
    _found: dict[tuple[Shape, str], tuple[Region, Array]] = field(default_factory=dict)

    def add(self, status: Array, need: Need, rank: int, own_batch: Shape) -> Self:
        """`status` is that of the region of a call's own batch that `need` selects."""
        if not has_failed(status).any():
            return self
        if any(span.has_halo for span in need):
            return self._merge(own_batch, region_for(need, self.region), causes_of(status, rank))
        causes = causes_of(status, rank)[(*(slice(None, None, s.step or None) for s in need), ...)]
        moving = iter(sorted((span.axis, i) for i, span in enumerate(need) if span.step))
        order = [next(moving)[1] if span.step else i for i, span in enumerate(need)]
        spans = [need[i] for i in order]
        batch = tuple(self.batch[s.axis] if s.step else s.high - s.low for s in spans)
        region = tuple(self.region[s.axis] if s.step else slice(0, s.high - s.low) for s in spans)
        return self._merge(batch, region, causes.transpose(order))

    def add_error(self, error: MatrixError, rank: int, need: Need, own_batch: Shape) -> Self:
        part = region_for(need, self.region)
        status = np.zeros(grid.extent(part), np.uint8)
        index = error.index or [axis.start for axis in part]
        status[tuple(i - axis.start for i, axis in zip(index, part, strict=True))] = error.status
        return self.add(status, need, rank, own_batch)

    def add_stored(self, status: Array, shape: Shape, ranks: tuple[int, int]) -> None:
        if has_failed(status).any():
            region = self.region + grid.whole(shape[len(self.region) :])
            self._merge(shape, region, causes_of(status, *ranks))

    def notes(self, folder: str, owner: int | str) -> dict[str, bytes]:
        notes: dict[str, bytes] = {}
        for (batch, _), (region, causes) in self._found.items():
            notes |= encode_note(folder, owner, batch, region, causes) if causes.any() else {}
        return notes

    def _merge(self, batch: Shape, region: Region, causes: Array) -> Self:
        if (key := (batch, repr(region))) in self._found:
            causes = np.asarray(np.maximum(causes, self._found[key][1]))
        self._found[key] = region, causes
        return self
