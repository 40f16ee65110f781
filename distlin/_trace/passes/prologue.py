"""Splits off the steps that are the same for the whole batch, so that they run once."""

from dataclasses import replace

from distlin._trace.program import ORDERED, Program, Step


def with_prologue(program: Program, shared: tuple[int, ...], loop: Step | None = None) -> Program:
    """`shared` has the positions of the inputs that are the same for the whole batch.

    Loops stay where they are, except for this one.
    """
    known = {program.inputs[i] for i in shared}
    prologue, steps = [], []
    for step in program.steps:
        if known.issuperset(step.operands) and (
            step is loop or not isinstance(step.primitive, ORDERED)
        ):
            known.update(step.results)
            prologue.append(step)
        else:
            steps.append(step)
    return replace(program, steps=tuple(steps), shared=shared, prologue=tuple(prologue))
