"""Splits a program that begins by summing over its input: sums for each slice, and then the rest.

Overlapping windows have slices in common, so an engine can then sum each slice only once. The
split fixes the order of the additions. It depends on the program alone, so no result depends on
whether the inputs do overlap.
"""

import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.layouts import numbered
from distlin._trace.passes import with_prologue
from distlin._trace.program import Program, Step, Value, needed_steps, weighted_steps

_ENTRYWISE = p.Elementwise | p.Cast | p.ComplexPart | p.Complex | p.Select


class Split(NamedTuple):
    """The stages of a program, whose summed inputs have `length` slices along their `axis`.

    Attributes:
        summed: By position, the part of each such input that `rest` still reads.
        first: From one slice of each of those, and then the captured inputs, to its sums.
        rest: From the inputs, cut down to those parts, and then the totals of the slices' sums.
        whole: Both as one program.
    """

    axis: int
    length: int
    summed: dict[int, tuple[slice, ...]]
    first: Program
    rest: Program
    whole: Program


def moving_totals(terms: Array, length: int) -> Array:
    """The total of each run of `length` terms along the first axis, from runs of powers of two.

    Nothing is subtracted, so there is no drift, and every total has the same order of additions.
    The terms are overwritten.
    """
    # Along one axis, NumPy adds in place without a copy.
    runs, row, done = terms.reshape(-1), terms[0].size, 0
    count, totals = runs.size - (length - 1) * row, runs
    for width in (1 << bit for bit in range(length.bit_length())):
        if length & width:
            run = runs[done * row :][:count]
            totals = np.add(totals, run, out=totals) if done else run.copy()
            done += width
        if done < length:
            runs = np.add(runs[: -width * row], runs[width * row :], out=runs[: -width * row])
    return totals.reshape(-1, *terms.shape[1:])


def split(program: Program, given: int, axis: int) -> Split | None:
    """The stages, or None unless the program uses some inputs mainly by summing along this axis.

    The inputs after the first `given` are captured.
    """
    inputs = [value for value in program.inputs[:given] if len(value.shape) > axis and value.size]
    if not inputs:
        return None
    length, captured = inputs[0].shape[axis], program.inputs[given:]
    slicing = _Slicing(program, captured, length)
    for value in (value for value in inputs if value.shape[axis] == length):
        slicing.add_input(value, axis)
    steps = [step for step in program.all_steps if not slicing.takes(step)]
    steps, used = needed_steps(steps, program.outputs)
    sums = {total: part for total, part in slicing.sums.items() if total in used}
    first_steps, read = needed_steps(slicing.steps, list(sums.values()))
    summed = [value for value in inputs if slicing.slices.get(value) in read]
    crops = {value: _crop(value, steps, program.outputs) for value in summed}
    if not sums or any(2 * numbered(v.shape)[crop].size > v.size for v, crop in crops.items()):
        return None

    slices = [slicing.slices[value] for value in summed]
    first = Program((*slices, *captured), tuple(first_steps), tuple(sums.values()))
    slicing.steps, parts = [], {}
    for value, crop in crops.items():
        parts[value] = slicing.moved([value], numbered(value.shape)[crop])
        steps = [_on_part(step, value, parts[value], crop) for step in steps]
    stacks = [slicing.moved([v], np.moveaxis(numbered(v.shape), axis, 0)) for v in summed]
    scan = slicing.add_totals(first, stacks, sums)
    whole = Program(
        program.inputs,
        tuple(needed_steps(slicing.steps + steps, program.outputs)[0]),
        program.outputs,
    )
    rest = Program(
        (*(parts.get(v, v) for v in program.inputs), *sums), tuple(steps), program.outputs
    )
    return Split(
        axis,
        length,
        {program.inputs.index(value): crop for value, crop in crops.items()},
        with_prologue(first, tuple(range(len(summed), len(first.inputs)))),
        with_prologue(rest, program.shared),
        with_prologue(whole, program.shared, scan),
    )


class _Slicing:
    """Finds the values that are computed slice by slice, in the same way for every slice.

    Attributes:
        slices: For each such value, the entries that come from one slice, in order.
        sums: For each sum over all slices, that over one.
        steps: Those that compute both.
    """

    def __init__(self, program: Program, captured: Sequence[Value], length: int) -> None:
        self.slices: dict[Value, Value] = {}
        self.sums: dict[Value, Value] = {}
        self.steps: list[Step] = []
        self._length = length
        self._owners: dict[Value, Array] = {}  # the slice that each entry comes from
        self._fixed: dict[Value, Step | None] = dict.fromkeys(captured)  # with what makes each
        steps = (step for step, _ in weighted_steps(program.all_steps))
        values = (*program.inputs, *(v for step in steps for v in (*step.operands, *step.results)))
        self._numbers = itertools.count(1 + max(value.number for value in values))

    def add_input(self, value: Value, axis: int) -> None:
        self._owners[value] = np.indices(value.shape)[axis]
        self.slices[value] = self._new(value.shape[:axis] + value.shape[axis + 1 :], value.dtype)

    def takes(self, step: Step) -> bool:
        """Follows a step, and says whether it is a sum over all slices."""
        primitive, operands = step.primitive, step.operands
        if all(value in self._fixed for value in operands) and not isinstance(primitive, p.ORDERED):
            self._fixed |= dict.fromkeys(step.results, step)
            self.steps.append(step)
        elif isinstance(primitive, _ENTRYWISE) and any(v in self.slices for v in operands):
            self._entrywise(step)
        elif operands and all(value in self.slices for value in operands):
            if isinstance(primitive, p.View | p.Rearrange):
                self._move(step)
            elif isinstance(primitive, p.Reduce):
                self._reduce(step, primitive.kind == "sum")
            elif isinstance(primitive, p.MatMul):
                self._product(step)
        return any(value in self.sums for value in step.results)

    def _by_slice(self, owners: Array, table: Array) -> Array | None:
        """The table's entries for the first slice, or None unless every slice has the same."""
        counts = np.bincount(owners.reshape(-1), minlength=self._length)
        if not counts[0] or (counts != counts[0]).any():
            return None
        rows = table.reshape(-1)[owners.argsort(None, kind="stable")].reshape(self._length, -1)
        return rows[0] if rows.tobytes() == rows[0].tobytes() * self._length else None

    def _move(self, step: Step) -> None:
        (result,), places = step.results, _places(step)
        owners = np.concatenate([self._owners[value].reshape(-1) for value in step.operands])
        ranks = owners.argsort(kind="stable").argsort() % (owners.size // self._length)
        if (own := self._by_slice(owners[places], ranks[places])) is not None:
            self._owners[result] = owners[places]
            self.slices[result] = self.moved([self.slices[value] for value in step.operands], own)

    def _entrywise(self, step: Step) -> None:
        (result,), operands = step.results, []
        owners = next(self._owners[value] for value in step.operands if value in self.slices)
        for value in step.operands:
            if value in self.slices and np.array_equal(self._owners[value], owners):
                operands.append(self._shaped(self.slices[value], -1))
            elif value in self._fixed and self._by_slice(owners, self._table(value)) is not None:
                operands.append(self.moved([value], np.flatnonzero(owners == 0)))
            else:
                return
        self._owners[result] = owners
        self.slices[result] = self._emit(step.primitive, operands, operands[0].shape, result.dtype)

    def _table(self, value: Value) -> Array:
        """An array whose entries are equal only where the fixed value's are known to be."""
        step = self._fixed[value]
        if step and isinstance(step.primitive, p.Constant):
            return step.primitive.array
        is_move = step and isinstance(step.primitive, p.View | p.Rearrange)
        return _places(step) if step and is_move else numbered(value.shape)

    def _reduce(self, step: Step, is_sum: bool) -> None:
        (result,), (x,) = step.results, step.operands
        owners = self._owners[x]
        if (owners == owners[:, :1]).all():
            terms = self._shaped(self.slices[x], -1, x.shape[1])
            self._owners[result] = owners[:, 0]
            self.slices[result] = self._emit(step.primitive, [terms], terms.shape[:1], result.dtype)
        elif is_sum and self._by_slice(owners, np.indices(x.shape)[0]) is not None:
            terms = self._shaped(self.slices[x], x.shape[0], -1)
            self.sums[result] = self._emit(step.primitive, [terms], result.shape, result.dtype)

    def _product(self, step: Step) -> None:
        (result,), (a, b) = step.results, step.operands
        along = self._owners[a][0, 0]
        if (self._owners[a] == along).all() and (self._owners[b] == along[:, None]).all():
            left = self._shaped(self.slices[a], *a.shape[:2], -1)
            right = self._shaped(self.slices[b], b.shape[0], -1, b.shape[2])
            self.sums[result] = self._emit(
                step.primitive, [left, right], result.shape, result.dtype
            )

    def add_totals(self, first: Program, stacks: Sequence[Value], sums: Collection[Value]) -> Step:
        """Gives the loop over the slices. Its sums are then added up as `moving_totals` does."""
        parts = tuple(self._new((self._length, *total.shape), total.dtype) for total in sums)
        loop = p.Scan(first, 0, len(stacks), self._length)
        self.steps.append(scan := Step(loop, (*stacks, *first.inputs[len(stacks) :]), parts))
        for total, runs in zip(sums, parts, strict=True):
            odd = []
            while runs.size:
                rows, start = numbered(runs.shape), runs.shape[0] % 2
                odd += [self.moved([runs], row) for row in rows[:start]]
                runs = self._added(*(self.moved([runs], rows[start + i :: 2]) for i in range(2)))
            self._shaped(functools.reduce(self._added, odd), *total.shape)
            self.steps[-1] = replace(self.steps[-1], results=(total,))
        return scan

    def _added(self, *pair: Value) -> Value:
        return self._emit(p.Elementwise(np.add), pair, pair[0].shape, pair[0].dtype)

    def moved(self, operands: Sequence[Value], places: Array) -> Value:
        return self._emit(p.Rearrange(places), operands, places.shape, operands[0].dtype)

    def _shaped(self, value: Value, *shape: int) -> Value:
        return self.moved([value], np.arange(value.size).reshape(shape))

    def _emit(
        self, primitive: Any, operands: Sequence[Value], shape: tuple[int, ...], dtype: DType
    ) -> Value:
        self.steps.append(Step(primitive, tuple(operands), (self._new(shape, dtype),)))
        return self.steps[-1].results[0]

    def _new(self, shape: tuple[int, ...], dtype: DType) -> Value:
        return Value(next(self._numbers), shape, dtype)


def _places(move: Step) -> Array:
    primitive: Any = move.primitive
    places = primitive.places
    return np.asarray(places(move.results[0].shape) if isinstance(primitive, p.View) else places)


def _crop(value: Value, steps: Sequence[Step], outputs: Sequence[Value]) -> tuple[slice, ...]:
    """The smallest box around the entries of an input that are read, or its first entry."""
    users = [step for step in steps if value in step.operands]
    moves = [
        s for s in users if isinstance(s.primitive, p.View | p.Rearrange) and not s.operands[1:]
    ]
    if value in outputs or len(moves) < len(users):
        return tuple(slice(0, length) for length in value.shape)
    places = np.concatenate([_places(move).reshape(-1) for move in moves] or [np.zeros(1, int)])
    return tuple(slice(i.min(), i.max() + 1) for i in np.unravel_index(places, value.shape))


def _on_part(step: Step, value: Value, part: Value, crop: tuple[slice, ...]) -> Step:
    if value not in step.operands:
        return step
    places = np.zeros(value.shape, np.intp)
    places[crop] = numbered(part.shape)
    return Step(p.Rearrange(np.asarray(places.reshape(-1)[_places(step)])), (part,), step.results)
