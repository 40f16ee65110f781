"""Runs a program step by step with NumPy and the operations' kernels, for any size and dtype.

The batch is run one piece at a time. The first axis of every array counts the matrices of that
piece. A value that the whole batch shares has length 1 along that axis.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.interpreter.compiled import prepare_compiled
from distlin._engines.interpreter.placing import ONLY_MOVING, place
from distlin._engines.interpreter.primitives import (
    is_shared_product,
    may_overwrite,
    prepare,
    takes_out,
)
from distlin._trace import program as p
from distlin._trace.lifetimes import is_reshape, spare_operands, written_in_place
from distlin._trace.program import Program, Step, Value, weighted_steps

# The most bytes that a piece's largest value may take.
_LARGEST_BYTES = 1 << 23
# With several steps, a typical value must be smaller, so that the next step finds it in the cache.
_TYPICAL_BYTES = 1 << 18
# For a compiled step, a piece has enough matrices to fill the lanes.
_FEWEST_FOR_LANES = 8
# BLAS copies a shared matrix in each call, and NumPy plans each transform. Longer pieces spread
# that cost. Each pair is a length to aim for, and the bytes that the largest value may then take.
_PIECES_TO_SPREAD_SETUP = (192, 30 << 20), (1024, 2 << 20)

Values = dict[int, Array]  # by number


class Interpreter:
    """A program as a kernel. With the `engine` "auto", each step runs where it is fastest."""

    def __init__(self, program: Program, engine: str) -> None:
        program, shared = place(program)[0] if engine == "auto" else program, program.shared_values
        self._program, self._shared = program, program.shared
        needed = [*program.outputs, *(value for step in program.steps for value in step.operands)]
        self._prologue = _Actions(program.prologue, needed, engine, ())
        self._rest = _Actions(program.steps, program.outputs, engine, shared)
        self.piece_length = _piece_length(program, shared)
        self.takes_any_pieces = not any(
            isinstance(step.primitive, p.Operate) or is_shared_product(step, shared)
            for step, _ in weighted_steps(program.steps)
        )

    def __call__(self, inputs: Arrays, outputs: Arrays, status: Array) -> None:
        if status.shape[0] > status.shape[1]:
            inputs, outputs = ([a.swapaxes(0, 1) for a in arrays] for arrays in (inputs, outputs))
            status = status.T
        numbers = [value.number for value in self._program.inputs]
        shared = {numbers[i]: inputs[i][0, :1] for i in self._shared}
        own = {number: inputs[i] for i, number in enumerate(numbers) if i not in self._shared}
        with np.errstate(all="ignore"):
            self._prologue.run(shared, status[0, :1])
            for row in range(status.shape[0]):
                for start in range(0, status.shape[1], self.piece_length):
                    piece = row, slice(start, start + self.piece_length)
                    values = shared | {number: array[piece] for number, array in own.items()}
                    targets = [output[piece] for output in outputs]
                    self._rest.run(values, status[piece], targets)
                    for target, value in zip(targets, self._program.outputs, strict=True):
                        target[...] = values[value.number]  # This is free if they are one array.


def _piece_length(program: Program, shared: Collection[Value]) -> int:
    steps = list(weighted_steps(program.steps))
    # The inputs count too, because windows are copied for each piece.
    own = [value for value in program.inputs if value not in shared]
    weighted = [(value, 1) for value in (*own, *program.outputs)]
    weighted += [(value, n) for step, n in steps for value in step.results]
    sizes = [max(1, value.size * value.dtype.itemsize) for value, _ in weighted]
    typical = np.average(sizes, weights=[float(n) for _, n in weighted])
    length = _LARGEST_BYTES // max(sizes)
    work = [step.primitive for step, _ in steps if not isinstance(step.primitive, ONLY_MOVING)]
    if len(work) > 1 or p.Sort(indices=True) in work:  # An argsort is several steps in itself.
        length = min(length, int(_TYPICAL_BYTES / typical))
    if any(is_shared_product(s, shared) or isinstance(s.primitive, p.Fourier) for s, _ in steps):
        for count, most_bytes in _PIECES_TO_SPREAD_SETUP:
            length = max(length, min(count, most_bytes // max(sizes)))
    unit = _FEWEST_FOR_LANES if any(isinstance(s.primitive, p.Compiled) for s, _ in steps) else 1
    return max(unit, length - length % unit)


class _Actions:
    """Steps that are ready to run. A value is dropped after its last use, unless it is `kept`.

    To spare memory, a step writes its result straight to the caller's array for a `kept` value,
    or else over an operand that is not read again. Of the inputs, only `writable` are overwritten.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        kept: Sequence[Value],
        engine: str,
        shared: Collection[Value],
        writable: Collection[Value] = (),
    ) -> None:
        self._actions = []
        spare = spare_operands(steps, kept, writable)
        used_later, targets = {v.number for v in kept}, {v: i for i, v in enumerate(kept)}
        for step in reversed(steps):
            operands, results = ([v.number for v in vs] for vs in (step.operands, step.results))
            dropped = {*operands, *results} - used_later
            used_later.update(operands)
            if is_reshape(step) and step.results[0] in targets:
                targets[step.operands[0]] = targets[step.results[0]]
            target = targets.get(step.results[0]) if takes_out(step) else None
            reused = spare[step].number if step in spare and may_overwrite(step) else None
            action = _action(step, engine, shared)
            self._actions.append((step, action, operands, results, dropped, target, reused))
        self._actions.reverse()

    def run(self, values: Values, status: Array, targets: Arrays = ()) -> None:
        for step, action, operands, results, dropped, target, reused in self._actions:
            arrays, out = [values[number] for number in operands], None
            if targets and target is not None:
                out = _view_for_result(targets[target], step.results[0], arrays)
            elif reused and len(old := values[reused]) == len(status) and old.flags.c_contiguous:
                out = old
            given = action(status, *arrays) if out is None else action(status, *arrays, out=out)
            values.update(zip(results, given, strict=True))
            for number in dropped:
                del values[number]


def _view_for_result(array: Array, result: Value, operands: Arrays) -> Array | None:
    """A view of the array to which a step can write this result, or None if it does not fit."""
    shape = max(map(len, operands)), *result.shape
    fits = array.dtype == result.dtype and array.size == math.prod(shape)
    return array.reshape(shape) if fits and array.flags.c_contiguous else None


def _action(step: Step, engine: str, shared: Collection[Value]) -> Callable[..., Sequence[Array]]:
    """A function that takes the piece's statuses and the step's operands, and gives its results."""
    primitive = step.primitive
    if isinstance(primitive, p.Check):
        return _check
    if isinstance(primitive, p.Compiled):
        return prepare_compiled(primitive)
    if isinstance(primitive, p.Scan):
        return partial(_Loop(primitive, engine, shared).scan, primitive)
    if isinstance(primitive, p.Iterate):
        return partial(_Loop(primitive, engine, shared).iterate, primitive)
    return prepare(step, engine, shared)


def _check(status: Array, codes: Array) -> Sequence[Array]:
    """Gives each matrix that has not failed yet the first of its codes that is not `OK`."""
    if codes.any():
        codes = codes.reshape(len(codes), -1)
        first = codes[np.arange(len(codes)), (codes != 0).argmax(axis=1)]
        np.copyto(status, first, where=status == 0)
    return ()


class _Loop:
    def __init__(self, loop: p.Scan | p.Iterate, engine: str, shared: Collection[Value]) -> None:
        self._body, self._carried = loop.body, loop.carried
        own = written_in_place(loop) if isinstance(loop, p.Scan) else []
        self._own = [loop.body.inputs.index(value) for value in own]
        self._steps = _Actions(loop.body.steps, loop.body.outputs, engine, shared, own)

    def _step(self, status: Array, operands: Arrays) -> tuple[list[Array], list[Array]]:
        values = {v.number: array for v, array in zip(self._body.inputs, operands, strict=True)}
        self._steps.run(values, status)
        given = [values[value.number] for value in self._body.outputs]
        return given[: self._carried], given[self._carried :]

    def scan(self, primitive: p.Scan, status: Array, *operands: Array) -> Sequence[Array]:
        fixed = self._carried + primitive.scanned
        carry, scanned = list(operands[: self._carried]), operands[self._carried : fixed]
        stacks = [
            np.empty((len(status), primitive.length, *value.shape), value.dtype)
            for value in self._body.outputs[self._carried :]
        ]
        own = {i: np.empty((len(status), *carry[i].shape[1:]), carry[i].dtype) for i in self._own}
        for i in range(primitive.length):
            carry = _in_own_arrays(carry, own) if own else carry
            carry, rows = self._step(
                status, [*carry, *(x[:, i] for x in scanned), *operands[fixed:]]
            )
            for stack, row in zip(stacks, rows, strict=True):
                stack[:, i] = row
        return [*carry, *stacks]

    def iterate(self, primitive: p.Iterate, status: Array, *given: Array) -> Sequence[Array]:
        """Only the matrices that are still going take the next step."""
        last = [np.zeros((len(status), *a.shape[1:]), a.dtype) for a in given[: self._carried]]
        operands, going, goes_on = list(given), np.arange(len(status)), status == 0
        for _ in range(primitive.max_steps):
            if not goes_on.all():
                going, operands = going[goes_on], [_rows_of(a, goes_on) for a in operands]
            if not len(going):
                return last
            codes = np.zeros(len(going), np.uint8)
            state, (done,) = self._step(codes, operands)
            goes_on = ~done & (codes == 0)
            if not goes_on.all():
                status[going] = codes
                for result, array in zip(last, state, strict=True):
                    result[going[~goes_on]] = _rows_of(array, ~goes_on)
            operands = [*state, *operands[self._carried :]]
        status[going[goes_on]] = Status.NO_CONVERGENCE
        return last


def _in_own_arrays(carry: Arrays, own: dict[int, Array]) -> list[Array]:
    """Copies the carried values that the body overwrites into the loop's `own` arrays.

    A value that is a view of another's array is copied first, or it would be overwritten too.
    """

    def overlaps(i: int) -> bool:
        return any(np.may_share_memory(carry[i], array) for j, array in own.items() if j != i)

    carry = [array.copy() if overlaps(i) else array for i, array in enumerate(carry)]
    for i, array in own.items():
        array[...] = carry[i]
    return [own.get(i, array) for i, array in enumerate(carry)]


def _rows_of(array: Array, chosen: Array) -> Array:
    """The chosen matrices. A shared value stays as it is."""
    return array[chosen] if len(array) == len(chosen) else array
