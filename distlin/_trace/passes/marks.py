"""Drops the steps that only steer derivatives, once those have been taken."""

from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import DerivedAs, Program


def drop_marks(program: Program) -> Program:
    return rewritten(
        program, lambda step: step.operands[:1] if isinstance(step.primitive, DerivedAs) else step
    )
