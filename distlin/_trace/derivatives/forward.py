"""Goes through a function's steps in order, and adds the steps of their tangents after each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.array import Traced, traced
from distlin._trace.derivatives import ties
from distlin._trace.derivatives.loops import through_loop
from distlin._trace.derivatives.nesting import nesting, one_deeper
from distlin._trace.derivatives.operations import Eigenvalues, SameAs, apply_rule
from distlin._trace.derivatives.primitives import RULES
from distlin._trace.derivatives.tangent import Tangent, directions_in, joined
from distlin._trace.derivatives.ufuncs import through_ufunc
from distlin._trace.layouts import numbered
from distlin._trace.program import Step, Value
from distlin._trace.recorder import recorder


def with_jacobians(
    function: Callable[[Any], Sequence[Any]], x: Any, is_strict: bool
) -> tuple[list[Any], list[Any]]:
    """The arrays that `function(x)` gives, and their derivatives, of shape (x.size, *shape)."""
    # A value of its own, since the function may also see x as a constant.
    seed = recorder().rearrange([x.value], numbered(x.shape))
    start = len(recorder().scopes[-1].steps)
    with one_deeper(is_strict):
        outputs = [traced(array).value for array in function(Traced(seed))]
        return [*map(Traced, outputs)], _slopes(start, seed, outputs)


def _slopes(start: int, seed: Value, outputs: Sequence[Value]) -> list[Any]:
    steps = _popped_from(start)
    tangents = _Walk(seed.size, {seed: Tangent.identity(seed)}).run(steps, outputs)
    return [tangent.at(...) for tangent in tangents]


def _popped_from(start: int) -> list[Step]:
    steps = recorder().scopes[-1].steps
    taken, steps[start:] = steps[start:], []
    return taken


def _floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype.kind in "fc"]


def _moving_operands(step: Step) -> list[Value]:
    return _floats(step.operands[isinstance(step.primitive, p.DerivedAs) :])


class _Walk:
    """The tangents along `count` directions, in the function itself or in the body of one loop."""

    def __init__(self, count: int, known: Mapping[Value, Tangent]) -> None:
        self._count, self._known = count, dict(known)
        self._spectra: list[tuple[Value, Array, Eigenvalues]] = []

    def _of(self, value: Value) -> Tangent:
        return self._known.get(value) or Tangent.zero(self._count, value)

    def run(self, steps: Sequence[Step], outputs: Sequence[Value]) -> list[Tangent]:
        start = len(recorder().scopes[-1].steps)
        self._replay(steps, outputs)
        tangents = [self._of(value) for value in outputs]
        for spectrum in self._spectra:
            tangents = self._at_ties(start, *spectrum, outputs, tangents)
        return tangents

    def _replay(self, steps: Sequence[Step], outputs: Collection[Value]) -> None:
        wanted = set(_floats(list(outputs)))
        for step in reversed(steps):
            if wanted.intersection(step.results):
                wanted.update(_moving_operands(step))
        for step in steps:
            primitive = step.primitive
            if not (
                wanted.intersection(step.results) and any(map(self._of, _moving_operands(step)))
            ):
                recorder().add(step)
            elif isinstance(primitive, p.Scan | p.Iterate):
                self._known |= through_loop(step, primitive, wanted, self._of, self._in_body)
            elif isinstance(primitive, p.Operate):
                self._operate(step, primitive, wanted)
            else:
                recorder().add(step)
                self._known[step.results[0]] = (
                    through_ufunc(primitive.ufunc, step, self._of)
                    if isinstance(primitive, p.Elementwise)
                    else RULES[type(primitive)](step, *map(self._of, step.operands))
                )

    def _in_body(
        self, inputs: Mapping[Value, Tangent], steps: Sequence[Step], outputs: Sequence[Value]
    ) -> list[Tangent]:
        return _Walk(self._count, {**self._known, **inputs}).run(steps, outputs)

    def _operate(self, step: Step, primitive: p.Operate, wanted: Collection[Value]) -> None:
        active, tangents = recorder(), [self._of(value) for value in step.operands]
        rows = np.any([directions_in(tangent.present) for tangent in tangents], axis=0)
        # The operation gets new results, so that the old ones can be derived as something else.
        fresh = active.emit(primitive, step.operands, *((v.shape, v.dtype) for v in step.results))
        start, has_failed = len(active.scopes[-1].steps), Traced(fresh[-1]).astype(bool)
        found = apply_rule(Step(primitive, step.operands, fresh), tangents, rows)
        links = found.results if isinstance(found, SameAs) else []
        for position, (old, new) in enumerate(zip(step.results, fresh, strict=True)):
            other = links[position] if position < len(links) and old in wanted else None
            if other is None:
                active.add(Step(p.Rearrange(numbered(old.shape)), (new,), (old,)))
                continue
            other = other * _nan_where(has_failed, other) if not primitive.is_checked else other
            active.add(Step(p.DerivedAs(), (new, other.value), (old,)))
        if isinstance(found, SameAs):
            self._replay(_popped_from(start), [v for v in step.results if v in wanted])
            return
        for value, slopes in zip(step.results, found, strict=False):
            if isinstance(slopes, Eigenvalues):
                if value in wanted and nesting().is_strict and primitive not in nesting().settled:
                    self._spectra.append((value, rows, slopes))
                    nesting().settled.update([primitive] * (nesting().order == 2))
                slopes = np.diagonal(slopes.rotated, axis1=1, axis2=2).real.astype(value.dtype)
            if slopes is not None:
                slopes = slopes if primitive.is_checked else slopes * _nan_where(has_failed, slopes)
                present = np.zeros((self._count, *value.shape), bool)
                present[rows] = True
                self._known[value] = Tangent.of(slopes[:, None], rows, present)

    def _at_ties(
        self,
        start: int,
        values: Value,
        rows: Array,
        spectrum: Eigenvalues,
        outputs: Sequence[Value],
        tangents: Sequence[Tangent],
    ) -> list[Tangent]:
        steps, is_nested, n = recorder().scopes[-1].steps, nesting().order == 2, values.size
        start += 1 + next(i for i, step in enumerate(steps[start:]) if values in step.results)
        with one_deeper(is_strict=False):
            firsts = _slopes(start, values, outputs)
            seconds = _slopes(start, values, [first.value for first in firsts])
        results = []
        for tangent, first, second in zip(tangents, firsts, seconds, strict=True):
            if (present := tangent.present & rows.reshape(-1, *[1] * (first.ndim - 1))).any():
                slopes = tangent.at(rows)
                flat = slopes.reshape(len(slopes), -1)
                shaped = first.reshape(n, -1), second.reshape(n, n, -1)
                flat = ties.corrected(flat, Traced(values)[0], spectrum, *shaped, is_nested)
                new = Tangent.of(flat.reshape(slopes.shape).astype(tangent.dtype), rows, present)
                tangent = joined([new, tangent], lambda a, b: np.where(a >= 0, a, b))
            results.append(tangent)
        return results


def _nan_where(has_failed: Any, like: Any) -> Any:
    """NaN for each matrix that failed and 1 for the others, shaped to multiply `like`."""
    factors = np.where(has_failed, np.nan, np.ones_like(like.real, shape=()))
    return factors.reshape(-1, *[1] * (like.ndim - 1))
