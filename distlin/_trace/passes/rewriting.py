"""The walk that most passes share: one step at a time, in order, into the bodies of loops too."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from distlin._trace.program import Iterate, Program, Scan, Step, Value, needed_steps, with_body

# Gives a step with the same results, or earlier values that equal them.
Rewrite = Callable[[Step], Step | Sequence[Value]]


def rewritten(program: Program, rewrite: Rewrite) -> Program:
    replaced: dict[Value, Value] = {}

    def current(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(replaced.get(value, value) for value in values)

    def walk(body: Program) -> tuple[list[Step], tuple[Value, ...]]:
        steps = []
        for step in body.steps:
            step = Step(step.primitive, current(step.operands), step.results)
            if isinstance(step.primitive, Scan | Iterate):
                step = with_body(step, *walk(step.primitive.body))
            if isinstance(new := rewrite(step), Step):
                steps.append(new)
            else:
                replaced.update(zip(step.results, new, strict=True))
        return steps, current(body.outputs)

    steps, outputs = walk(program)
    return replace(program, steps=tuple(needed_steps(steps, outputs)[0]), outputs=outputs)
