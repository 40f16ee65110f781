"""Replaces a table of places by strides, wherever they can say the same."""

from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import Program, Rearrange, Step, View


def use_views(program: Program) -> Program:
    return rewritten(program, _as_view)


def _as_view(step: Step) -> Step:
    if isinstance(step.primitive, Rearrange) and len(step.operands) == 1:
        return Step(View.of(step.primitive.places) or step.primitive, step.operands, step.results)
    return step
