"""Writes a program's steps into the kernel, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distlin._core.status import Status
from distlin._engines.lanes.language.control import Loop, loop
from distlin._engines.lanes.language.numbers import Lanes, Mask, Variable, where
from distlin._engines.lanes.language.outcome import Outcome, fail, has_not_failed
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Tile, tile_shape
from distlin._engines.lanes.language.writer import current, using
from distlin._engines.lanes.lowering import arithmetic
from distlin._engines.lanes.lowering.effort import is_expensive, is_written_out
from distlin._engines.lanes.lowering.entries import Entries
from distlin._engines.lanes.lowering.entrywise import ENTRYWISE, run_chain
from distlin._engines.lanes.lowering.operations import Operation
from distlin._engines.lanes.lowering.vectors import cast, is_nonzero, select_by_bits
from distlin._engines.lanes.lowering.waiting import Waiting
from distlin._trace import program as p
from distlin._trace.lifetimes import spare_operands, written_in_place
from distlin._trace.program import Program, Step, Value

Values = dict[Value, Entries]


@dataclass(frozen=True)
class ProgramAlgorithm:
    """A program as an algorithm on tiles. Its shared inputs count as the `factored` ones."""

    program: Program = field(compare=False)
    digest: str

    def __call__(self, *tiles: Tile, patience: Lanes | None = None) -> Any:
        program = self.program
        shared = [program.inputs[i] for i in program.shared]
        values = _of_tiles(shared, tiles[: len(shared)])
        with using(lanes=tiles[0].buffer.vector.count) if shared else using():
            used = {*program.outputs, *(value for step in program.steps for value in step.operands)}
            _run(program.prologue, values, [*used.intersection(program.shared_values)], {})
        finish = partial(self._finish, values, _shared_factors(program.steps, values), patience)
        return finish if shared else finish(*tiles)

    def _finish(
        self, shared: Values, factored: dict[Step, Any], patience: Lanes | None, *tiles: Tile
    ) -> list[Tile]:
        program, overrides = self.program, dict(factored)
        for step in program.steps:
            if isinstance(step.primitive, p.Iterate) and patience is not None:
                waiting = Waiting(program, step, patience)
                overrides[step] = partial(_iterate, step.primitive, waiting=waiting)
        others = [value for i, value in enumerate(program.inputs) if i not in program.shared]
        values = shared | _of_tiles(others, tiles)
        outputs = _run(program.steps, values, program.outputs, overrides, is_last=True)
        return [_as_tile(output) for output in outputs]


def _of_tiles(inputs: Sequence[Value], tiles: Sequence[Tile]) -> Values:
    pairs = zip(inputs, tiles, strict=True)
    return {value: Entries.of_tile(tile, value.shape) for value, tile in pairs}


def _as_tile(output: Entries) -> Tile:
    with _unrolling(output.places.size <= FITS_REGISTERS):
        plain = output if output.is_packed else output.copy()
    return Tile.over(plain.buffer, *tile_shape(output.shape))


def _shared_factors(steps: Sequence[Step], shared: Values) -> dict[Step, Any]:
    """Factors the matrices that the whole batch shares, for the steps that solve with them."""
    factored = {}
    for step in steps:
        if isinstance(step.primitive, p.Operate) and step.results[0].shape[0] == 1:
            known = {i: shared[v] for i, v in enumerate(step.operands) if v in shared}
            operation = Operation(step.primitive)
            if operation.factored and operation.factored <= known.keys():
                factored[step] = operation.factor(known)
    return factored


def _run(
    steps: Sequence[Step],
    values: Values,
    outputs: Sequence[Value],
    overrides: dict[Step, Any],
    is_last: bool = False,
) -> list[Entries]:
    """Writes the steps, and gives the outputs. Entrywise steps are collected into chains.

    Args:
        overrides: For some steps, a function of the operands to use in place of the usual rule.
        is_last: Whether the kernel ends with these steps.
    """
    last_use = {value: step for step in steps for value in step.operands} | dict.fromkeys(outputs)
    chain: list[Step] = []

    def end_chain(ends_kernel: bool = False) -> None:
        made, inside = (step.results[0] for step in chain), set(chain)
        wanted = [value for value in made if last_use.get(value) not in inside]
        in_full = is_written_out(chain[0])
        with using(most_unrolled=1) if is_expensive(chain[-1]) else _unrolling(in_full):
            values.update(zip(wanted, run_chain(chain, values, wanted, ends_kernel), strict=True))
        chain.clear()

    for step in steps:
        is_entrywise = isinstance(step.primitive, ENTRYWISE)
        needs_chain = not all(value in values for value in step.operands)
        needs_no_code = isinstance(step.primitive, p.View | p.Constant) and not needs_chain
        # An expensive step ends a chain. The processor can then overlap the loop's iterations.
        extends = is_entrywise and needs_chain and not is_expensive(chain[-1])
        if chain and not (needs_no_code or extends):
            end_chain()
        if is_entrywise:
            chain.append(step)
        else:
            write = overrides.get(step, partial(_by_its_rule, step))
            results = write([values[value] for value in step.operands])
            for value, entries in zip(step.results, results, strict=True):
                values[value] = entries.reshape(*value.shape)
    if chain:
        end_chain(is_last)
    return [values[value] for value in outputs]


def _by_its_rule(step: Step, operands: list[Entries]) -> list[Entries]:
    match primitive := step.primitive:
        case p.Operate():
            return Operation(primitive).run(step.results, operands)
        case p.Check():
            return _check(operands[0].reshape(-1))
        case p.Scan():
            return _scan(primitive, step.results, operands)
        case p.Iterate():
            return _iterate(primitive, operands)
    with _unrolling(is_written_out(step)):
        return [arithmetic.RULES[type(primitive)](primitive, *step.results, *operands)]


def _unrolling(in_full: bool) -> Any:
    return using(most_unrolled=FITS_REGISTERS) if in_full else using()


def _run_body(
    body: Program, operands: Sequence[Entries], own: Sequence[Value] = ()
) -> list[Entries]:
    """Writes a loop's body. A `Put` may overwrite the inputs in `own`, in place of a copy."""
    spare = spare_operands(body.steps, body.outputs, own) if own else {}
    puts = {step: partial(_put, step) for step in spare if isinstance(step.primitive, p.Put)}
    return _run(body.steps, dict(zip(body.inputs, operands, strict=True)), body.outputs, puts)


def _put(step: Step, operands: list[Entries]) -> list[Entries]:
    rows, chosen, new = operands
    with _unrolling(is_written_out(step)):
        rows = rows if rows.is_packed else rows.copy()
        return [arithmetic.put_in_place(step.primitive, rows, chosen, new)]


def _check(codes: Entries) -> list[Entries]:
    for i in loop(0, codes.shape[0]):
        status = Lanes(cast(codes[i], codes.dtype, current().dtype))
        fail(status > Status.OK, status)
    return []


def _scan(primitive: p.Scan, results: Sequence[Value], operands: list[Entries]) -> list[Entries]:
    carried, fixed = primitive.carried, primitive.carried + primitive.scanned
    carry = [operand.copy() for operand in operands[:carried]]
    own = written_in_place(primitive)
    stacked = [Entries.new(result.shape, result.dtype) for result in results[carried:]]
    for i in Loop(0, primitive.length) if primitive.length else ():
        rows = [operand.row(i) for operand in operands[carried:fixed]]
        given = _run_body(primitive.body, [*carry, *rows, *operands[fixed:]], own)
        for stack, row in zip(stacked, given[carried:], strict=True):
            stack.set_row(i, row)
        for old, new in zip(carry, _detached(given[:carried], carry), strict=True):
            if new.buffer is not old.buffer:
                old.assign(new)
    return [*carry, *stacked]


def _iterate(
    primitive: p.Iterate, operands: list[Entries], waiting: Waiting | None = None
) -> list[Entries]:
    carried = primitive.carried
    state = [operand.copy() for operand in operands[:carried]]
    going = Variable(where(has_not_failed(), 1, 0))
    steps = Loop(0, primitive.max_steps)
    for _ in steps:
        active = waiting.before_step(going > 0) if waiting else going > 0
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
    """The next carried values, safe to assign to the present ones.

    One that is a view of a present value is copied, unless it already lies where it belongs.
    """
    return [
        new.copy()
        if any(new.buffer is old.buffer and not (old is own and new.is_packed) for old in carry)
        else new
        for new, own in zip(given, carry, strict=True)
    ]
