"""What the task of one block does: read, run every kernel, and write every output."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distlin._arrays.task import run_block
from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import retried
from distlin._io.fingerprint import Fingerprint
from distlin._io.grid import Region, Shape
from distlin._io.lease import WriteLease
from distlin._io.opened import OpenedArray
from distlin._io.output import StoredOutput, count_failures
from distlin._io.places.objects import Parts
from distlin._jobs.events import BlockReport
from distlin._jobs.results import unmasked

Slot = tuple[int, int]  # a step's number, and the position among its results


@dataclass(frozen=True)
class Read:
    source: OpenedArray
    batch_rank: int

    def region(self, batch: Region) -> Region:
        """What a region of the job's batch needs of this source, which may be broadcast."""
        shape, own = self.source.shape, batch[len(batch) - self.batch_rank :]
        spans = (slice(0, 1) if n == 1 else axis for axis, n in zip(own, shape, strict=False))
        return (*spans, *grid.whole(shape[self.batch_rank :]))


@dataclass(frozen=True)
class Given:
    """A block that Dask computes, and hands to the task."""

    position: int
    nbytes: int


@dataclass(frozen=True)
class Compute:
    call: Call
    operands: tuple[Slot, ...]


Step = Read | Given | Compute


@dataclass(frozen=True)
class BlockRecipe:
    """The work on any one block of a batch. Its size does not depend on the number of blocks."""

    batch: Shape
    block: Shape
    steps: tuple[Step, ...]
    writes: tuple[tuple[StoredOutput, Slot], ...]

    @property
    def peak_bytes(self) -> int:
        """The most memory that the arrays of one task take."""
        region = grid.whole(self.block)
        held = scratch = 0
        for step in self.steps:
            if isinstance(step, Read):
                source = step.source
                size = math.prod(grid.extent(step.region(region))) * source.dtype.itemsize
                held += size
                scratch = max(scratch, source.scratch_bytes(step.region(region)))
            elif isinstance(step, Given):
                held += step.nbytes
            else:
                size = math.prod(self.block) * step.call.output_bytes
                held += size
                if working_dtype(step.call.dtype) != step.call.dtype:
                    scratch = max(scratch, 2 * held)
        written = sum(math.prod((*o.block, *o.core)) * o.dtype.itemsize for o, _ in self.writes)
        # Padding a chunk at the edge, or compressing one, copies it once the inputs are freed.
        return max(held + scratch, 2 * written)


@dataclass
class VisibilityCheck:
    """Raises StoreError unless the process that calls it sees this run's target and inputs."""

    hold: WriteLease
    sources: Sequence[tuple[OpenedArray, Fingerprint]]
    _inputs_seen: bool = field(default=False, init=False)

    def __call__(self) -> None:
        retried(self.hold.check, f"read {self.hold.objects.name}")
        for source, fingerprint in self.sources:
            source.check_visible(fingerprint)

    def once(self) -> None:
        """For a worker that joins late. Every write checks the target again."""
        if not self._inputs_seen:
            self()
            self._inputs_seen = True

    def __reduce__(self) -> tuple[Any, ...]:
        return VisibilityCheck, (self.hold, self.sources)  # Each process has to look for itself.


def write_block(
    shared: tuple[BlockRecipe, VisibilityCheck], index: Shape, *given: Any
) -> BlockReport:
    program, probe = shared
    probe.once()
    region = grid.region_of(index, program.block, program.batch)
    started = time.perf_counter()
    arrays, bytes_read, reading = _evaluate(program, region, given)
    computed = time.perf_counter()

    objects: dict[str, Parts] = {}
    failures: Counter[int] = Counter()
    for (output, _), array in zip(program.writes, arrays, strict=True):
        values = _conformed(output, region, array)
        if output.holds_status and (tally := count_failures(values)):
            objects[output.tally_key(index, tally)] = []  # before the chunk, which ends the block
            failures.update(tally)
        objects.update(output.encode(region, values))
    probe.hold.put(objects)
    return BlockReport(
        index=index,
        matrices=math.prod(grid.extent(region)),
        bytes_read=bytes_read,
        bytes_written=sum(len(part) for parts in objects.values() for part in parts),
        seconds_reading=reading,
        seconds_computing=computed - started - reading,
        seconds_writing=time.perf_counter() - computed,
        failures=dict(failures),
    )


def _evaluate(
    program: BlockRecipe, region: Region, given: Sequence[Any]
) -> tuple[list[Any], int, float]:
    """The block of each output, the bytes read, and the seconds that reading took."""
    values: list[Sequence[Any]] = []
    bytes_read, seconds = 0, 0.0
    for step in program.steps:
        if isinstance(step, Read):
            started = time.perf_counter()
            values.append([step.source.read(step.region(region))])
            seconds += time.perf_counter() - started
            bytes_read += values[-1][0].nbytes
        elif isinstance(step, Given):
            values.append([given[step.position]])
        else:
            values.append(run_block(step.call, region, *(values[n][i] for n, i in step.operands)))
    return [values[n][i] for _, (n, i) in program.writes], bytes_read, seconds


def _conformed(output: StoredOutput, region: Region, block: Any) -> Array:
    """The caller's own code may give a block that is not what its array declares."""
    name = output.path or "the result"
    values: Array = unmasked(name, block)
    shape = (*grid.extent(region), *output.core)
    if values.shape != shape or not np.can_cast(values.dtype, output.dtype, "same_kind"):
        raise StoreError(
            f"a block of {name} has shape {values.shape} and dtype {values.dtype}, but its array "
            f"declares {shape} and {output.dtype}"
        )
    return values
