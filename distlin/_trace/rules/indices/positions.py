"""Traced indices and slices as positions along an axis. One that does not fit fails its matrix."""

import math
import operator
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._trace import refusals
from distlin._trace.array import Traced, constant, holds_traced, traced
from distlin._trace.failing import fail_unless
from distlin._trace.program import Cast, Constant, Elementwise, Rearrange, Reduce, Sort, Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import refusal, with_line

Terms = list[tuple[Value | None, int]]  # a sum of multiples of values, where None stands for 1


def in_range(index: Any, length: int, may_be_negative: bool = True) -> Any:
    """The index as an int64 within [0, length)."""
    if index.dtype == bool:
        raise refusal(refusals.VARYING_LENGTH)
    if index.dtype.kind not in "iu":
        raise IndexError(
            with_line(f"an index must be an integer, not {index.dtype}; use astype(int)")
        )
    if not length and index.size:
        raise IndexError("cannot index an axis of length 0")
    if _bound(index.value) <= length:
        return index
    index = index.astype(np.int64)
    index = np.where(index < 0, index + length, index) if may_be_negative else index
    is_inside = (index >= 0) & (index < length)
    fail_unless(is_inside, Status.NO_SOLUTION)
    return np.where(is_inside, index, 0)


def _bound(index: Value) -> float:
    """A number above the index. One is known for the results of argsort, argmin and argmax."""
    step = recorder().made_by(index)
    while step and isinstance(step.primitive, Rearrange) and len(step.operands) == 1:
        step = recorder().made_by(step.operands[0])
    if step and step.primitive in (Sort(indices=True), Reduce("argmin"), Reduce("argmax")):
        return step.operands[0].shape[1]
    return math.inf


def slice_positions(item: slice, length: int) -> Any:
    """For a slice such as `k : k + 3`. A matrix fails if the axis cuts its slice short."""
    if holds_traced(item.step) or item.start is None or item.stop is None:
        raise refusal(refusals.INTEGER)
    step = 1 if item.step is None else operator.index(item.step)
    start, stop = traced(item.start), traced(item.stop)
    if any(end.shape or end.dtype.kind not in "iu" for end in (start, stop)):
        raise refusal("a slice needs single integers; use astype(int)")
    count = len(range(0, _difference(stop, start), step))
    if count > len(range(0, length, abs(step))):
        raise refusal(refusals.INTEGER)
    lowest = 0 if step > 0 else -1
    first, last = (
        np.clip(np.where(end < 0, end + length, end), lowest, lowest + length)
        for end in (start.astype(np.int64), stop.astype(np.int64))
    )
    is_whole = np.maximum(-((first - last) // step), 0) == count
    fail_unless(is_whole, Status.NO_SOLUTION)
    return np.where(is_whole, first + constant(np.arange(count) * step), 0)


def _difference(stop: Traced, start: Traced) -> int:
    sums: Terms = []
    for value, times in [*_terms(stop.value, 1), *_terms(start.value, -1)]:
        for i, (other, total) in enumerate(sums):
            if value is other or (value and other and recorder().are_equal(value, other)):
                sums[i] = other, total + times
                break
        else:
            sums.append((value, times))
    if any(times for value, times in sums if value):
        raise refusal(refusals.INTEGER)
    return sum(times for _, times in sums)


def _terms(value: Value, times: int, depth: int = 12) -> Terms:
    step = recorder().made_by(value)
    if not (step and depth) or any(v.shape or v.dtype.kind not in "iu" for v in step.operands):
        return [(value, times)]
    if isinstance(step.primitive, Constant):
        return [(None, times * int(step.primitive.array))]
    parts = [_terms(operand, 1, depth - 1) for operand in step.operands]
    numbers = [part[0][1] for part in parts if len(part) == 1 and part[0][0] is None]
    factors = (
        _FACTORS.get(step.primitive) if isinstance(step.primitive, Elementwise | Cast) else None
    )
    if isinstance(step.primitive, Rearrange) and len(parts) == 1:
        factors = (1,)
    if step.primitive == Elementwise(np.multiply) and numbers:
        factors = (0, numbers[0]) if parts[0] == [(None, numbers[0])] else (numbers[0], 0)
    if factors is None:
        return [(value, times)]
    return [(v, times * f * n) for part, f in zip(parts, factors, strict=True) for v, n in part]


_FACTORS: dict[Any, tuple[int, ...]] = {
    Elementwise(np.add): (1, 1),
    Elementwise(np.subtract): (1, -1),
    Elementwise(np.negative): (-1,),
    Cast(): (1,),
}
