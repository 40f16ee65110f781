"""Gives dates and durations the type int64. The steps that compute with them already do."""

from collections.abc import Sequence
from dataclasses import replace

from distlin._core.dtypes import in_ticks, is_time
from distlin._trace.layouts import numbered
from distlin._trace.program import Cast, Constant, Iterate, Program, Rearrange, Scan, Step, Value


def use_ticks(program: Program) -> Program:
    steps = []
    for step in program.steps:
        primitive, operands, results = step.primitive, step.operands, step.results
        if isinstance(primitive, Scan | Iterate):
            primitive = replace(primitive, body=use_ticks(primitive.body))
        elif isinstance(primitive, Constant):
            primitive = Constant(primitive.array.view(in_ticks(primitive.array.dtype)))
        elif isinstance(primitive, Cast) and any(is_time(v.dtype) for v in (*operands, *results)):
            primitive = Rearrange(numbered(results[0].shape))
        steps.append(Step(primitive, _retyped(operands), _retyped(results)))
    return Program(
        _retyped(program.inputs), tuple(steps), _retyped(program.outputs), program.shared
    )


def _retyped(values: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(replace(v, dtype=in_ticks(v.dtype)) if is_time(v.dtype) else v for v in values)
