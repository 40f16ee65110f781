"""The work on one block: what to read, which steps to run, and when each array can be freed."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Semaphore
from typing import Any, NamedTuple, TypeGuard

import google_crc32c
import numpy as np

from distlin._arrays.task import run_block, skip_block
from distlin._arrays.window_layer import read_around
from distlin._core.call import Call
from distlin._core.devices import to_host
from distlin._core.dtypes import working_dtype
from distlin._core.errors import MatrixError, StoreError
from distlin._core.operation import Array
from distlin._engines.windows import Windows
from distlin._io import grid
from distlin._io.codecs import as_bytes
from distlin._io.fingerprint import digest
from distlin._io.grid import Region, Shape
from distlin._io.target.output import StoredOutput
from distlin._jobs.blocks.noting import Failed
from distlin._jobs.blocks.report import Report
from distlin._jobs.graph.needs import Need, inner_extent, region_for, without_ends
from distlin._jobs.graph.nodes import Function, Readable
from distlin._jobs.results import unmasked


class Turn:
    """A block's right to compute, of which there is one for each thread.

    A block keeps it until it reads or writes. If blocks took turns step by step, they would all end
    together, and nothing would compute while they write.
    """

    def __init__(self, free: Semaphore | None) -> None:
        self._free, self._is_held = free, False

    def take(self) -> None:
        if self._free and not self._is_held:
            self._is_held = self._free.acquire()

    def give_up(self) -> None:
        if self._free and self._is_held:
            self._is_held = False
            self._free.release()


class Slot(NamedTuple):
    """A step's number, and the position among its results.

    If only a `part` of that array is meant, it has what is needed and then what is there.
    """

    step: int
    position: int = 0
    part: tuple[Need, Need] | None = None


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """`need` is the region of its array that a block needs. For a call, it is of the batch."""

    need: Need
    operands: tuple[Slot, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Read(Instruction):
    """`place` is that of the source among the job's inputs."""

    source: Readable
    place: int


@dataclass(frozen=True, kw_only=True)
class Given(Instruction):
    """A block that Dask computes and hands to the task, unless a mask makes it needless.

    If it is a piece of a NumPy argument, `place` is that of the argument among the job's inputs.
    """

    position: int
    itemsize: int
    is_constant: bool
    place: int | None


@dataclass(frozen=True, kw_only=True)
class Apply(Instruction):
    function: Function
    itemsize: int


@dataclass(frozen=True, kw_only=True)
class Compute(Instruction):
    """`rank` is the call's place among the job's operations, and `batch` is its whole batch."""

    call: Call
    rank: int
    batch: Shape


@dataclass
class Evaluation:
    """What running a block gives. `checksum` is of the values read, and goes in the ledger."""

    failed: Failed
    report: Report
    outputs: list[Array] = field(default_factory=list)
    checksum: int = 0


@dataclass(frozen=True)
class BlockRecipe:
    """The same for every block of a batch, so its size does not depend on their number.

    Attributes:
        statuses: The ranks of the failures in those writes that no call of the job accounts for.
    """

    batch: Shape
    block: Shape
    steps: tuple[Instruction, ...]
    writes: tuple[tuple[StoredOutput, Slot], ...]
    statuses: dict[str, tuple[int, int]]

    def region(self, index: Shape) -> Region:
        return grid.region_of(index, self.block, self.batch)

    @cached_property
    def reads_digest(self) -> int:
        """The upper half of its checksums. Only those of the same reads can be compared."""
        reads = sorted({(s.place, without_ends(s.need)) for s in self.steps if _is_input(s)})
        return int(digest([reads, self.reads_all_inputs])[:8], 16) | 1

    @property
    def reads_all_inputs(self) -> bool:
        return all(s.is_constant or _is_input(s) for s in self.steps if isinstance(s, Given))

    def evaluate(
        self,
        region: Region,
        given: Sequence[Any],
        turn: Turn,
        only_reads: bool = False,
        on_stop: Callable[[Failed], None] = lambda _: None,
    ) -> Evaluation:
        """Runs the steps. `on_stop` hears of a matrix that raises an error."""
        values: dict[tuple[int, int], Any] = {}
        report = Report(blocks=1, matrices=math.prod(grid.extent(region)))
        found = Evaluation(Failed(self.batch, region), report, checksum=self.reads_digest << 32)
        empty: set[int] = set()

        def take(slot: Slot) -> Any:
            array = values[slot[:2]]
            parts = [region_for(need, region) for need in slot.part or ()]
            return array[grid.within(*parts)] if parts else array

        def run(number: int, step: Instruction) -> Sequence[Any]:
            part = region_for(step.need, region)
            if isinstance(step, Given):
                if (block := given[step.position]) is None:
                    raise StoreError("a mask changed while the job ran; run the job again")
                if step.place is not None:
                    _add_checksum(step, block, found)
                return [block]
            if isinstance(step, Read):
                turn.give_up()
                return [_read(step, part, found)]
            turn.take()
            started = time.perf_counter()
            results = compute(number, step, part)
            report.task_seconds["compute"] += time.perf_counter() - started
            return results

        def compute(number: int, step: Instruction, part: Region) -> Sequence[Any]:
            if isinstance(step, Apply):
                return [step.function(list(map(take, step.operands)), part)]
            assert isinstance(step, Compute)
            if number in empty:
                return skip_block(step.call, part)
            try:
                results = run_block(step.call, part, *map(take, step.operands))
            except MatrixError as error:
                stopped = Failed(self.batch, region)
                on_stop(stopped.add_error(error, step.rank, step.need, step.batch))
                raise
            if step.call.policy.returns_status:
                found.failed.add(results[-1], step.need, step.rank, step.batch)
            return results

        for number in self._before_masks:
            values[number, 0] = run(number, self.steps[number])[0]
        empty |= {
            n for n, mask in self.masks.items() if mask[:2] in values and is_empty(take(mask))
        }
        needed = self.needed_steps(empty).difference(self._before_masks)
        for number, step in enumerate(self.steps):
            if number in needed and only_reads and _is_input(step):
                run(number, step)
            elif number in needed and not only_reads:
                values.update(((number, i), array) for i, array in enumerate(run(number, step)))
            for freed in self._freed_after[number]:
                values.pop(freed, None)
        turn.give_up()
        for output, slot in () if only_reads else self.writes:
            found.outputs.append(array := _conformed(output, region, take(slot)))
            if ranks := self.statuses.get(output.path):
                found.failed.add_stored(array, output.shape, ranks)
        return found

    def needed_steps(self, empty: Collection[int]) -> set[int]:
        """The steps to run if these calls select nothing. Failures count, so other calls do run."""
        needed = {slot.step for _, slot in self.writes}
        for number, step in reversed(list(enumerate(self.steps))):
            if number in needed or (isinstance(step, Compute) and step.call.op.can_fail):
                needed.add(number)
                if number not in empty:
                    needed.update(slot.step for slot in step.operands)
        return needed | set(self._before_masks)

    @cached_property
    def masks(self) -> dict[int, Slot]:
        """By the number of their calls."""
        steps = enumerate(self.steps)
        return {n: s.operands[-1] for n, s in steps if isinstance(s, Compute) and s.call.is_masked}

    @cached_property
    def _before_masks(self) -> list[int]:
        """The steps of the masks that need no call. They come first, as they may spare others."""
        plain: set[int] = set()
        for number, step in enumerate(self.steps):
            if not isinstance(step, Compute) and all(s.step in plain for s in step.operands):
                plain.add(number)
        wanted = plain & {mask.step for mask in self.masks.values()}
        for number, step in reversed(list(enumerate(self.steps))):
            if number in wanted:
                wanted.update(slot.step for slot in step.operands)
        return sorted(wanted)

    @cached_property
    def peak_bytes(self) -> int:
        """The most memory that the arrays of one block take."""
        sizes: dict[tuple[int, int], int] = {}
        alive = peak = 0
        for number, step in enumerate(self.steps):
            part = grid.whole(inner_extent(step.need, self.batch, self.block))
            entries = math.prod(grid.extent(part))
            if isinstance(step, Compute):
                call = step.call
                made = [entries * math.prod(r.core) * r.dtype.itemsize for r in call.results]
                working = entries * call.output_bytes
                if working_dtype(call.dtype) != call.dtype:  # It works on copies twice as wide.
                    inputs = sum(map(math.prod, call.input_cores)) * call.dtype.itemsize
                    working += 2 * (working + entries * inputs)
            elif isinstance(step, Read):
                made = [entries * step.source.dtype.itemsize]
                working = made[0] + step.source.scratch_bytes(part)
            elif isinstance(step, Apply):
                view = step.function if isinstance(step.function, Windows) else None
                made = [working := view.nbytes(part) if view else entries * step.itemsize]
            elif isinstance(step, Given):  # Dask holds it from the task's start to its end.
                made, working = [0], 0
                alive, peak = alive + entries * step.itemsize, peak + entries * step.itemsize
            peak = max(peak, alive + working)
            sizes.update(((number, i), size) for i, size in enumerate(made))
            alive += sum(made) - sum(sizes[freed] for freed in self._freed_after[number])
        written = sum(math.prod((*o.block, *o.core)) * o.dtype.itemsize for o, _ in self.writes)
        # Padding a chunk at the edge, or compressing one, copies it once the inputs are freed.
        return max(peak, 2 * written)

    @cached_property
    def _freed_after(self) -> list[list[tuple[int, int]]]:
        """For each step, the arrays that no later step uses and that are not written."""
        last_use: dict[tuple[int, int], int] = {}
        for number, step in enumerate(self.steps):
            count = len(step.call.results) if isinstance(step, Compute) else 1
            used = [*(slot[:2] for slot in step.operands), *((number, i) for i in range(count))]
            last_use.update(dict.fromkeys(used, number))
        freed: list[list[tuple[int, int]]] = [[] for _ in self.steps]
        for array in last_use.keys() - {slot[:2] for _, slot in self.writes}:
            freed[last_use[array]].append(array)
        return freed


def is_empty(mask: Any) -> bool:
    return not np.any(np.ma.filled(mask, 0))


def _is_input(step: Instruction) -> TypeGuard[Read | Given]:
    return isinstance(step, Read | Given) and step.place is not None


def _read(step: Read, part: Region, found: Evaluation) -> Any:
    started = time.perf_counter()
    array = read_around(step.source.read, step.source.shape, part)
    _add_checksum(step, array, found)
    found.report.bytes_read += array.nbytes
    found.report.task_seconds["read"] += time.perf_counter() - started
    return array


def _add_checksum(step: Read | Given, array: Any, found: Evaluation) -> None:
    """The checksums are added up, as the order of the reads is no part of what a job is."""
    checksum, plain = 0, to_host(array)
    for values in (np.ma.getdata(plain), *([plain.mask] if np.ma.is_masked(plain) else ())):
        checksum = google_crc32c.extend(checksum, as_bytes(np.asarray(values, order="C")))
    mixed = int(digest([step.place, without_ends(step.need), checksum])[:8], 16)
    found.checksum = found.checksum >> 32 << 32 | (found.checksum + mixed) % 2**32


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
