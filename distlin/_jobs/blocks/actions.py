"""The tasks that write: one block of every output, or a note of a call's failures."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from distlin._core.operation import Array
from distlin._core.status import has_failed
from distlin._io import grid
from distlin._io.errors import retried
from distlin._io.fingerprint import Fingerprint
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Parts
from distlin._io.target.failures import as_flags, encode_note
from distlin._io.target.lease import WriteLease
from distlin._io.target.output import count_failures
from distlin._jobs.blocks.recipe import BlockRecipe
from distlin._jobs.watching.events import BlockReport


@dataclass
class VisibilityCheck:
    """Raises StoreError unless the process that calls it sees this run's target and inputs.

    A run that only reads has no lease.
    """

    lease: WriteLease | None
    sources: Sequence[tuple[OpenedArray, Fingerprint]]
    _passed: bool = field(default=False, init=False)

    def __call__(self) -> None:
        if self.lease:
            retried(self.lease.check, f"read {self.lease.objects.name}")
        for source, fingerprint in self.sources:
            source.check_visible(fingerprint)

    def once(self) -> None:
        """For a worker that joins late. Every write checks the target again."""
        if not self._passed:
            self()
            self._passed = True

    def __reduce__(self) -> tuple[Any, ...]:
        return VisibilityCheck, (self.lease, self.sources)  # Each process has to look for itself.


@dataclass(frozen=True)
class BlockWriter:
    """`notes_path` is the output under which failures are noted. None if a status is stored."""

    lease: WriteLease
    check: VisibilityCheck
    notes_path: str | None

    def __call__(self, recipe: BlockRecipe, index: Shape, given: Sequence[Any]) -> BlockReport:
        self.check.once()
        region = recipe.region(index)
        started = time.perf_counter()
        evaluation = recipe.evaluate(region, given)
        computed = time.perf_counter()

        # Counts of failures are written first, because a block with all its chunks is finished.
        objects: dict[str, Parts] = {}
        if evaluation.failed is not None:
            objects.update(self._note(recipe.batch, region, evaluation.failed))
        chunks: dict[str, Parts] = {}
        for (output, _), values in zip(recipe.writes, evaluation.outputs, strict=True):
            if output.holds_status and (tally := count_failures(values)):
                objects[output.tally_key(index, tally)] = []
            chunks.update(output.encode(region, values))
        self.lease.put(objects | chunks)
        return BlockReport(
            grid=(recipe.batch, recipe.block),
            index=index,
            matrices=math.prod(grid.extent(region)),
            bytes_read=evaluation.bytes_read,
            bytes_written=sum(len(part) for parts in chunks.values() for part in parts),
            seconds_reading=evaluation.seconds_reading,
            seconds_computing=computed - started - evaluation.seconds_reading,
            seconds_writing=time.perf_counter() - computed,
        )

    def note_failures(
        self, batch: Shape, region: Region, results: tuple[Array, ...]
    ) -> tuple[Array, ...]:
        """Passes on the results of a call that Dask runs, of which the last is the status."""
        status = results[-1]
        if has_failed(status).any():
            if len(region) > status.ndim:  # See `_CallTasks._place`.
                region = (*region[:-1], slice(0, status.size))
            self.lease.put(self._note(batch, region, as_flags(status)))
        return results

    def _note(self, batch: Shape, region: Region, flags: Array) -> dict[str, Parts]:
        assert self.notes_path is not None
        return encode_note(self.notes_path, batch, region, flags)
