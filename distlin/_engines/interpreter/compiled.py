"""Runs the steps that placing has given to the lanes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from distlin._core.kernel import LanesSpec
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import has_contiguous_core, spread
from distlin._engines.interpreter.placing import shortened
from distlin._engines.lanes.lowering import lower
from distlin._trace.passes import with_prologue
from distlin._trace.program import Check, Compiled, Program, Scan, Step, Value, own_inputs

_STATUS = Value(0, (), np.dtype(np.uint8))  # No traced value has the number 0.


def prepare_compiled(primitive: Compiled) -> Callable[..., Sequence[Array]]:
    """A function that takes the piece's statuses and the step's operands, and gives its results."""
    body = primitive.body
    if primitive.stretch is None:
        kernel = _Kernel(body)
        return lambda status, *operands: kernel(status, operands, _empty(status, body.outputs))

    @cache
    def kernel_for(length: int) -> _Kernel:
        step = shortened(body.steps[0], length)
        return _Kernel(Program(step.operands, (step,), step.results, body.shared))

    return partial(_scan_in_stretches, body, primitive.stretch, kernel_for)


def _empty(status: Array, values: Sequence[Value]) -> list[Array]:
    return [np.empty((len(status), *value.shape), value.dtype) for value in values]


class _Kernel:
    """Some steps as a `simd` kernel.

    It first checks the statuses from earlier steps, so that a failed matrix does not iterate.
    """

    def __init__(self, body: Program) -> None:
        steps = Step(Check(), (_STATUS,), ()), *body.steps
        spec = lower(
            with_prologue(Program((*body.inputs, _STATUS), steps, body.outputs), body.shared)
        )
        assert isinstance(spec, LanesSpec)
        self._spec, self._shared = replace(spec, is_uniform=True), body.shared

    def __call__(self, status: Array, operands: Arrays, results: Arrays) -> Arrays:
        from distlin._engines.lanes.cpu.launch import launch  # This loads LLVM.

        # Each layout needs a kernel of its own, so all operands are made contiguous.
        packed = (a if has_contiguous_core(a, a.ndim - 1) else a.copy() for a in operands)
        inputs = [spread(a, (1, len(status)), a.ndim - 1) for a in (*packed, status.copy())]
        launch(self._spec, self._shared, inputs, [a[None] for a in results], status[None])
        return results


def _scan_in_stretches(
    body: Program,
    stretch: int,
    kernel_for: Callable[[int], _Kernel],
    status: Array,
    *operands: Array,
) -> Sequence[Array]:
    loop = body.steps[0].primitive
    assert isinstance(loop, Scan)
    carried, own = loop.carried, own_inputs(loop)
    carry, stacks = list(operands[:carried]), _empty(status, body.outputs[carried:])
    for start in range(0, loop.length, stretch):
        rows = slice(start, start + stretch)
        given = [*carry, *(array[:, rows] for array in operands[carried:own]), *operands[own:]]
        carry = _empty(status, body.outputs[:carried])
        kernel = kernel_for(min(stretch, loop.length - start))
        kernel(status, given, [*carry, *(stack[:, rows] for stack in stacks)])
    return [*carry, *stacks]
