"""Writes a program's steps into the kernel, one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._engines.lanes.language.control import Loop, loop
from distlin._engines.lanes.language.numbers import Lanes, Mask, Variable, where
from distlin._engines.lanes.language.outcome import Outcome, fail, has_not_failed
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Tile, tile_shape
from distlin._engines.lanes.language.writer import current, using
from distlin._engines.lanes.lowering import arithmetic
from distlin._engines.lanes.lowering.entries import Entries
from distlin._engines.lanes.lowering.operations import Operation
from distlin._engines.lanes.lowering.ufuncs import is_series
from distlin._engines.lanes.lowering.vectors import cast, is_nonzero, select_by_bits, vector_type
from distlin._trace.program import Check, Elementwise, Iterate, Operate, Program, Scan, Step, Value

Values = dict[int, Entries]  # by number


@dataclass(frozen=True)
class ProgramAlgorithm:
    """A program as an algorithm on tiles. Its shared inputs are the factored ones."""

    program: Program = field(compare=False)
    digest: str

    def __call__(self, *tiles: Tile) -> Any:
        program = self.program
        shared = [program.inputs[i] for i in program.shared]
        values = _of_tiles(shared, tiles[: len(shared)])
        with using(lanes=tiles[0].buffer.vector.count) if shared else using():
            _run(program.prologue, values, (), {})
        finish = partial(self._finish, values, _shared_factors(program.steps, values))
        return finish if shared else finish(*tiles)

    def _finish(self, shared: Values, factored: dict[Step, Any], *tiles: Tile) -> list[Tile]:
        program = self.program
        others = [value for i, value in enumerate(program.inputs) if i not in program.shared]
        outputs = _run(program.steps, shared | _of_tiles(others, tiles), program.outputs, factored)
        return [_as_tile(output) for output in outputs]


def _of_tiles(inputs: Sequence[Value], tiles: Sequence[Tile]) -> Values:
    pairs = zip(inputs, tiles, strict=True)
    return {value.number: Entries.of_tile(tile, value.shape) for value, tile in pairs}


def _as_tile(output: Entries) -> Tile:
    in_order = np.array_equal(output.places.reshape(-1), np.arange(output.places.size))
    in_order = in_order and output.buffer.vector == vector_type(output.dtype)
    with _unrolling(output.places.size):
        return Tile.over((output if in_order else output.copy()).buffer, *tile_shape(output.shape))


def _shared_factors(steps: Sequence[Step], shared: Values) -> dict[Step, Any]:
    """Factors the matrices that the whole batch shares, for the steps that solve with them."""
    factored = {}
    for step in steps:
        if isinstance(step.primitive, Operate) and step.results[0].shape[0] == 1:
            known = {i: shared[v.number] for i, v in enumerate(step.operands) if v.number in shared}
            operation = Operation(step.primitive)
            if operation.factored and operation.factored <= known.keys():
                factored[step] = operation.factor(known)
    return factored


def _run(
    steps: Sequence[Step], values: Values, outputs: Sequence[Value], factored: dict[Step, Any]
) -> list[Entries]:
    for step in steps:
        _run_step(step, values, factored)
    return [values[value.number] for value in outputs]


def _run_step(step: Step, values: Values, factored: dict[Step, Any]) -> None:
    primitive, operands = step.primitive, [values[value.number] for value in step.operands]
    if step in factored:
        results = factored[step](dict(enumerate(operands)))
    elif isinstance(primitive, Operate):
        results = Operation(primitive).run(step.results, operands)
    elif type(primitive) in _FAILING:
        results = _FAILING[type(primitive)](primitive, step.results, operands)
    else:
        is_long = isinstance(primitive, Elementwise) and is_series(primitive.ufunc)
        with _unrolling(max(value.size for value in (*step.operands, *step.results)), is_long):
            results = [arithmetic.RULES[type(primitive)](primitive, *step.results, *operands)]
    for value, entries in zip(step.results, results, strict=True):
        values[value.number] = entries.reshape(*value.shape)


def _unrolling(size: int, is_long: bool = False) -> Any:
    """A step on small values is written out in full, so that they can stay in registers."""
    return (
        using(most_unrolled=FITS_REGISTERS) if size <= FITS_REGISTERS and not is_long else using()
    )


def _run_body(body: Program, operands: Sequence[Entries]) -> list[Entries]:
    values = {value.number: entries for value, entries in zip(body.inputs, operands, strict=True)}
    return _run(body.steps, values, body.outputs, {})


def _check(primitive: Check, results: Sequence[Value], operands: list[Entries]) -> list[Entries]:
    (codes,) = (operand.reshape(-1) for operand in operands)
    for i in loop(0, codes.shape[0]):
        status = Lanes(cast(codes[i], codes.dtype, current().dtype))
        fail(status > Status.OK, status)
    return []


def _scan(primitive: Scan, results: Sequence[Value], operands: list[Entries]) -> list[Entries]:
    carried, fixed = primitive.carried, primitive.carried + primitive.scanned
    carry = [operand.copy() for operand in operands[:carried]]
    stacked = [Entries.new(result.shape, result.dtype) for result in results[carried:]]
    for i in Loop(0, primitive.length) if primitive.length else ():
        rows = [operand.row(i) for operand in operands[carried:fixed]]
        given = _run_body(primitive.body, [*carry, *rows, *operands[fixed:]])
        for stack, row in zip(stacked, given[carried:], strict=True):
            stack.set_row(i, row)
        for old, new in zip(carry, _detached(given[:carried], carry), strict=True):
            old.assign(new)
    return [*carry, *stacked]


def _iterate(
    primitive: Iterate, results: Sequence[Value], operands: list[Entries]
) -> list[Entries]:
    carried = primitive.carried
    state = [operand.copy() for operand in operands[:carried]]
    going = Variable(where(has_not_failed(), 1, 0))
    steps = Loop(0, primitive.max_steps)
    for _ in steps:
        active = going > 0
        steps.continue_while(active.any())
        # A lane that is done still computes, but can neither change nor fail.
        with using(outcome=Outcome()):
            *given, done = _run_body(primitive.body, [*state, *operands[carried:]])
            status = current().outcome.status()
        fail(active & (status > Status.OK), status)
        is_done = Mask(is_nonzero(done.reshape()[()]))
        going.set(where(active & ~is_done & has_not_failed(), 1, 0))
        for old, new in zip(state, _detached(given, state), strict=True):
            old.fill(partial(select_by_bits, active.value), new, old)
    fail(going > 0, Status.NO_CONVERGENCE)
    return state


def _detached(given: Sequence[Entries], carry: Sequence[Entries]) -> list[Entries]:
    """Copies of those that are views of the carried values, which are about to be overwritten."""
    return [new.copy() if any(new.buffer is old.buffer for old in carry) else new for new in given]


_FAILING: dict[type, Callable[..., list[Entries]]] = {Check: _check, Scan: _scan, Iterate: _iterate}
