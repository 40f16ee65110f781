"""When values are read, which tells an engine what it need not copy."""

from collections.abc import Collection, Sequence

import numpy as np

from distlin._trace import program as p
from distlin._trace.program import Program, Step, Value

_OUT_OF_ORDER = 8


def is_reshape(step: Step) -> bool:
    if not isinstance(step.primitive, p.View) or step.results[0].size != step.operands[0].size:
        return False
    shape = step.results[0].shape
    axes = zip(shape, step.primitive.strides, np.cumprod([1, *shape[:0:-1]])[::-1], strict=False)
    return all(n == 1 or stride == packed for n, stride, packed in axes)


def spare_operands(
    steps: Sequence[Step], kept: Collection[Value], own: Collection[Value] = ()
) -> dict[Step, Value]:
    """For a ufunc or a `Put`, an operand that it may overwrite, as nothing reads that afterward.

    `kept` are read after the steps. Of the values from outside, only `own` may be overwritten.
    """
    # For each value, the values in whose memory it may lie.
    owners, whole = {value: {value} for value in own}, set(own)
    last: dict[Value, Step | None] = {}
    for step in steps:
        under = {owner for value in step.operands for owner in owners.get(value, ())}
        last |= dict.fromkeys(under, step)
        is_new = isinstance(step.primitive, p.Elementwise | p.Put)
        may_be_view = len(step.operands) == 1 or isinstance(step.primitive, p.Scan | p.Iterate)
        for value in step.results:
            owners[value] = {value} if is_new or not may_be_view else under
        if is_new or (is_reshape(step) and step.operands[0] in whole):
            whole.update(step.results)
    last |= {owner: None for value in kept for owner in owners.get(value, ())}

    spare = {}
    for step in (s for s in steps if isinstance(s.primitive, p.Elementwise | p.Put)):
        is_put = isinstance(step.primitive, p.Put)
        for value in whole.intersection(step.operands[:1] if is_put else step.operands):
            (owner,) = owners[value]
            others = step.operands[1:] if is_put else set(step.operands) - {value}
            is_free = last[owner] is step and not any(owner in owners.get(v, ()) for v in others)
            if is_free and value.dtype == step.results[0].dtype:
                spare[step] = value
    return spare


def written_in_place(loop: p.Scan) -> list[Value]:
    """The carried values that a `Put` can change without the copy, which would be quadratic."""
    body, carried = loop.body, loop.body.inputs[: loop.carried]
    if not any(isinstance(step.primitive, p.Put) for step in body.steps):
        return []
    whole = {step.results[0]: step.operands[0] for step in body.steps if is_reshape(step)}
    spare = spare_operands(body.steps, body.outputs, carried).items()
    written = {whole.get(v, v) for step, v in spare if isinstance(step.primitive, p.Put)}
    return [value for value in carried if value in written]


def read_once(program: Program) -> list[Value]:
    """The inputs that the steps read about once over, or less, directly or through views."""
    sources, loads = {value: value for value in program.inputs}, dict.fromkeys(program.inputs, 0.0)
    for step in program.all_steps:
        for value in sources.keys() & step.operands:
            if isinstance(step.primitive, p.View | p.Rearrange) and len(step.operands) == 1:
                sources[step.results[0]] = sources[value]
            else:
                loads[sources[value]] += _loads(step, value)
    for value in sources.keys() & program.outputs:
        loads[sources[value]] += value.size
    return [value for value in program.inputs if loads[value] < 1.5 * value.size]


def _loads(step: Step, operand: Value) -> float:
    """One that is out of order counts as several."""
    match step.primitive:
        case p.Scan() | p.Iterate() as loop if operand in step.operands[p.own_inputs(loop) :]:
            return np.inf
        case p.Take() if operand == step.operands[0]:
            return _OUT_OF_ORDER * step.results[0].size
        case p.MatMul() | p.Convolve() | p.Operate() | p.Fourier():
            return _OUT_OF_ORDER * operand.size
    return operand.size
