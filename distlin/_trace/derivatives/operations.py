"""What the rule of one of distlin's operations takes and gives.

A rule is `rule(at, **kernel_options)`, for one matrix, with the arrays as the kernel has them. It
returns a tangent for each output, or None for integers, or else `at.same_as(results)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlin._core.call import Call
from distlin._core.kernel import KernelSpec
from distlin._core.operation import Array
from distlin._trace.array import Traced
from distlin._trace.derivatives.tangent import Tangent
from distlin._trace.failing import catching
from distlin._trace.loops import scan
from distlin._trace.program import Operate, Step
from distlin._trace.recorder import recorder

# Up to this many matrices, the rule is written out for each.
_MOST_WRITTEN_OUT = 4


@dataclass(frozen=True)
class SameAs:
    """The outputs, computed in another way. That computation is differentiated in their place."""

    results: Sequence[Any]


@dataclass(frozen=True)
class Eigenvalues:
    """The tangent of a Hermitian matrix's eigenvalues, with what `ties` needs to correct it.

    Attributes:
        rotated: The matrix's tangent in the basis of its eigenvectors, (directions, n, n).
        drift: Zeros of shape (n, n), whose derivatives are those of the matrix in that basis.
    """

    rotated: Any
    drift: Any


@dataclass(frozen=True)
class Point:
    """The arrays at which a rule is applied. A tangent's first axis is that of the directions."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    tangents: Sequence[Any]

    same_as = SameAs


def apply_rule(step: Step, tangents: Sequence[Tangent], rows: Array) -> SameAs | list[Any]:
    """What the rule gives along these directions, in the order and the shapes of the results."""
    assert isinstance(step.primitive, Operate)
    call = step.primitive.call
    inputs: list[Any] = [Traced(value) for value in step.operands]
    if inputs[0].shape[0] != 1:
        return SameAs(_one_at_a_time(step, inputs))
    outputs: list[Any] = [Traced(value) for value in step.results[:-1]]
    own, given = ([a[0] for a in arrays] for arrays in call.form.arrange(inputs, outputs))
    slopes, _ = call.form.arrange([tangent.at(rows)[:, 0] for tangent in tangents], outputs)
    assert isinstance(call.kernel, KernelSpec)
    rule, point = call.kernel.derivative, Point(own, given, slopes)
    assert rule
    (found, _) = catching(lambda: [rule(point, **call.kernel_options)], blanks=False)
    if isinstance(found, SameAs):
        return SameAs(_unarranged(call, inputs, outputs, found.results, 1))
    return _unarranged(call, inputs, outputs, found, int(rows.sum()))


def _unarranged(
    call: Call, inputs: Sequence[Any], outputs: Sequence[Any], found: Sequence[Any], count: int
) -> list[Any]:
    """From the kernel's outputs to the step's, by writing through the views of `arrange`."""
    results = [np.zeros_like(output, shape=(count, *output.shape[1:])) for output in outputs]
    given: dict[int, Any] = {}
    for view, one in zip(call.form.arrange(inputs, results)[1], found, strict=False):
        position = next(i for i, result in enumerate(results) if result.memory is view.memory)  # type: ignore[attr-defined]
        given[position] = one if one is None or isinstance(one, Eigenvalues) else results[position]
        if given[position] is results[position]:
            view[...] = one
    return [given.get(position) for position in range(len(results))]


def _one_at_a_time(step: Step, inputs: Sequence[Any]) -> list[Any]:
    types = [((1, *value.shape[1:]), value.dtype) for value in step.results]

    def for_one(*matrices: Any) -> tuple[Any, ...]:
        assert isinstance(step.primitive, Operate)
        again = Operate(step.primitive.call, is_checked=False)
        values = recorder().emit(again, [matrix[None].value for matrix in matrices], *types)
        return tuple(Traced(value)[0] for value in values[:-1])

    if len(inputs[0]) > _MOST_WRITTEN_OUT:
        return list(scan(lambda _, matrices: (None, for_one(*matrices)), None, tuple(inputs))[1])
    return [np.stack(parts) for parts in zip(*map(for_one, *inputs), strict=True)]
