"""The work on one block: what to read, which calls to run, and when each array can be freed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distlin._arrays.task import run_block, skip_block
from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._core.status import has_failed
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._io.target.failures import as_flags
from distlin._io.target.output import StoredOutput
from distlin._jobs.outputs.results import unmasked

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
    """A block that Dask computes, and hands to the task, unless a mask makes it needless."""

    position: int
    nbytes: int


@dataclass(frozen=True)
class Compute:
    """If `notes_failures`, the call's last result is a status that is to be counted."""

    call: Call
    operands: tuple[Slot, ...]
    notes_failures: bool = False

    @property
    def mask(self) -> Slot | None:
        return self.operands[-1] if self.call.is_masked else None


Step = Read | Given | Compute


class Evaluation(NamedTuple):
    """`failed` has the flags of the failures to note, if there were any."""

    outputs: list[Array]
    failed: Array | None
    bytes_read: int
    seconds_reading: float


@dataclass(frozen=True)
class BlockRecipe:
    """The same for every block of a batch, so its size does not depend on their number."""

    batch: Shape
    block: Shape
    steps: tuple[Step, ...]
    writes: tuple[tuple[StoredOutput, Slot], ...]

    def region(self, index: Shape) -> Region:
        return grid.region_of(index, self.block, self.batch)

    def evaluate(self, region: Region, given: Sequence[Any]) -> Evaluation:
        values: dict[Slot, Any] = {}
        failed, bytes_read, seconds = None, 0, 0.0

        def fetch(number: int, step: Read | Given) -> None:
            nonlocal bytes_read, seconds
            if isinstance(step, Given):
                if (block := given[step.position]) is None:
                    raise StoreError("a mask changed while the job ran; run the job again")
                values[number, 0] = block
                return
            started = time.perf_counter()
            values[number, 0] = step.source.read(step.region(region))
            seconds += time.perf_counter() - started
            bytes_read += values[number, 0].nbytes

        for number, mask in self._masks.items():
            fetch(number, mask)
        empty = {slot for slot, mask in values.items() if not np.any(np.ma.filled(mask, 0))}
        needed = self.needed_steps(empty)
        for number, step in enumerate(self.steps):
            if number not in needed or number in self._masks:
                pass
            elif not isinstance(step, Compute):
                fetch(number, step)
            else:
                if step.mask in empty:
                    results = skip_block(step.call, region)
                else:
                    results = run_block(step.call, region, *(values[s] for s in step.operands))
                if step.notes_failures and has_failed(results[-1]).any():
                    failed = as_flags(results[-1]) | (0 if failed is None else failed)
                values.update(((number, i), result) for i, result in enumerate(results))
                del results
            for slot in self._freed_after[number]:
                values.pop(slot, None)
        outputs = [_conformed(output, region, values[slot]) for output, slot in self.writes]
        return Evaluation(outputs, failed, bytes_read, seconds)

    def needed_steps(self, empty_masks: set[Slot]) -> set[int]:
        """The steps to run. A call that can fail always runs, since its failures count."""
        needed = {number for _, (number, _) in self.writes}
        for number, step in reversed(list(enumerate(self.steps))):
            if isinstance(step, Compute) and (number in needed or step.call.op.can_fail):
                needed.add(number)
                if step.mask not in empty_masks:
                    needed.update(operand for operand, _ in step.operands)
        return needed

    @cached_property
    def _masks(self) -> dict[int, Read | Given]:
        """They are fetched first, since they may make other steps needless."""
        slots = {step.mask for step in self.steps if isinstance(step, Compute)}
        numbered = enumerate(self.steps)
        return {n: s for n, s in numbered if (n, 0) in slots and not isinstance(s, Compute)}

    @property
    def peak_bytes(self) -> int:
        """The most memory that the arrays of one task take."""
        region, matrices = grid.whole(self.block), math.prod(self.block)
        sizes: dict[Slot, int] = {}
        alive = peak = sum(step.nbytes for step in self.steps if isinstance(step, Given))
        for number, step in enumerate(self.steps):
            if isinstance(step, Read):
                part, source = step.region(region), step.source
                made = [math.prod(grid.extent(part)) * source.dtype.itemsize]
                working = made[0] + source.scratch_bytes(part)
            elif isinstance(step, Given):  # Dask holds it until the task ends.
                made, working = [0], 0
            else:
                call = step.call
                made = [matrices * math.prod(r.core) * r.dtype.itemsize for r in call.results]
                working = matrices * call.output_bytes
                if working_dtype(call.dtype) != call.dtype:  # It works on copies twice as wide.
                    inputs = sum(map(math.prod, call.input_cores)) * call.dtype.itemsize
                    working += 2 * (working + matrices * inputs)
            peak = max(peak, alive + working)
            sizes.update(((number, i), size) for i, size in enumerate(made))
            alive += sum(made) - sum(sizes[slot] for slot in self._freed_after[number])
        written = sum(math.prod((*o.block, *o.core)) * o.dtype.itemsize for o, _ in self.writes)
        # Padding a chunk at the edge, or compressing one, copies it once the inputs are freed.
        return max(peak, 2 * written)

    @cached_property
    def _freed_after(self) -> list[list[Slot]]:
        """For each step, the arrays that no later step uses and that are not written."""
        last_use: dict[Slot, int] = {}
        for number, step in enumerate(self.steps):
            if isinstance(step, Compute):
                results = [(number, i) for i in range(len(step.call.results))]
                last_use.update(dict.fromkeys([*step.operands, *results], number))
        freed: list[list[Slot]] = [[] for _ in self.steps]
        for slot in last_use.keys() - {slot for _, slot in self.writes}:
            freed[last_use[slot]].append(slot)
        return freed


def _conformed(output: StoredOutput, region: Region, block: Any) -> Array:
    """The user's own code may give a block that is not what its array declares."""
    name = output.path or "the result"
    values: Array = unmasked(name, block)
    shape = (*grid.extent(region), *output.core)
    if values.shape != shape or not np.can_cast(values.dtype, output.dtype, "same_kind"):
        raise StoreError(
            f"a block of {name} has shape {values.shape} and dtype {values.dtype}, but its array "
            f"declares {shape} and {output.dtype}"
        )
    return values
