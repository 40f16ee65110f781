"""Moves a step out of the loops that it does not depend on."""

from collections.abc import Sequence
from dataclasses import replace

from distlin._trace.program import ORDERED, Iterate, Program, Scan, Step, own_inputs, with_body


def hoist_from_loops(program: Program) -> Program:
    return replace(program, steps=tuple(_hoisted(program.steps)))


def _hoisted(steps: Sequence[Step]) -> list[Step]:
    outside = []
    for step in steps:
        if isinstance(loop := step.primitive, Scan | Iterate):
            changing, inside = set(loop.body.inputs[: own_inputs(loop)]), []
            for inner in _hoisted(loop.body.steps):
                if isinstance(inner.primitive, ORDERED) or changing.intersection(inner.operands):
                    changing.update(inner.results)
                    inside.append(inner)
                else:
                    outside.append(inner)
            step = with_body(step, inside, loop.body.outputs)
        outside.append(step)
    return outside
