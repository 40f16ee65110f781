"""Drops what nothing uses, down to the values that a loop carries or stacks in vain."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from distlin._trace.program import (
    Iterate,
    Program,
    Scan,
    Step,
    Value,
    can_fail,
    own_inputs,
    with_body,
)


def drop_dead_steps(program: Program) -> Program:
    return replace(program, steps=tuple(_live(program.steps, program.outputs)[0]))


def _live(steps: Sequence[Step], outputs: Sequence[Value]) -> tuple[list[Step], set[Value]]:
    """The steps that matter, and every value that they or the outputs use."""
    kept, used = [], set(outputs)
    for step in reversed(steps):
        if used.intersection(step.results) or can_fail(step):
            if isinstance(step.primitive, Scan | Iterate):
                step = _trimmed(step, step.primitive, used)
            kept.append(step)
            used.update(step.operands)
    return kept[::-1], used


def _trimmed(step: Step, loop: Scan | Iterate, used: Collection[Value]) -> Step:
    body, carried = loop.body, range(loop.carried)
    wanted = {i for i, value in enumerate(step.results) if value in used}
    wanted.update(range(len(step.results), len(body.outputs)))  # `iterate`'s done
    while True:  # A carried value is needed too if a needed one is computed from it.
        outputs = [body.outputs[i] for i in sorted(wanted)]
        steps, read = _live(body.steps, outputs)
        if not (more := {i for i in carried if body.inputs[i] in read} - wanted):
            break
        wanted |= more
    own = [i for i in carried if i in wanted]
    rows = [i for i in range(loop.carried, own_inputs(loop)) if body.inputs[i] in read]
    loop = replace(loop, body=Program(tuple(body.inputs[i] for i in own + rows), (), ()))
    loop = replace(loop, carried=len(own))
    loop = replace(loop, scanned=len(rows)) if isinstance(loop, Scan) else loop
    results = tuple(value for i, value in enumerate(step.results) if i in wanted)
    operands = tuple(step.operands[i] for i in own + rows)
    return with_body(Step(loop, operands, results), steps, outputs)
