"""Keeps one of the steps that do the same to the same operands."""

from collections.abc import Hashable, Sequence

from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import ORDERED, Program, Step, Value
from distlin._trace.text import identity


def merge_equal_steps(program: Program) -> Program:
    """It must come after hoisting, so that no step inside a loop equals one outside it."""
    first: dict[Hashable, Step] = {}

    def rewrite(step: Step) -> Step | Sequence[Value]:
        if isinstance(step.primitive, ORDERED):
            return step
        types = tuple((value.shape, value.dtype) for value in step.results)
        earlier = first.setdefault((identity(step.primitive), step.operands, types), step)
        return step if earlier is step else earlier.results

    return rewritten(program, rewrite)
