"""The rules of the primitives that hold no program, from a step and its operands' tangents."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.array import Traced, emit
from distlin._trace.derivatives.nesting import nesting, undefined_at
from distlin._trace.derivatives.tangent import Hazard, Tangent, directions_in, entrywise, joined
from distlin._trace.program import Step


def _linear(function: Callable[[Any], Any], tangent: Tangent, present: Any) -> Tangent:
    """Applies a linear function to the directions that are not all zero, as one array."""
    rows = directions_in(tangent.present)
    return Tangent.of(function(tangent.at(rows)), rows, present, tangent)


def _mixed(tangent: Tangent, axis: int, step: Step) -> Array:
    """The entries of the result's tangent, where the step mixes all the entries along an axis."""
    shape = len(tangent.places), *step.results[0].shape
    return np.broadcast_to(tangent.present.any(axis, keepdims=True), shape)


def _same_step(step: Step, *tangents: Tangent) -> Tangent:
    primitive: Any = step.primitive

    def again(*arrays: Any) -> Any:
        return emit(primitive, arrays, arrays[0].shape, step.results[0].dtype)

    return entrywise(again, *tangents)


def _select(step: Step, _: Tangent, yes: Tangent, no: Tangent) -> Tangent:
    return entrywise(np.where, Traced(step.operands[0]), yes, no)


def _rearrange(step: Step, *tangents: Tangent) -> Tangent:
    assert isinstance(step.primitive, p.Rearrange)
    places = step.primitive.places

    def join(*tables: Array) -> Array:
        return np.hstack([table.reshape(len(table), -1) for table in tables])[:, places]

    return joined(tangents, join)


def _take(step: Step, rows: Tangent, _: Tangent) -> Tangent:
    return _linear(lambda d: d[:, Traced(step.operands[1])], rows, _mixed(rows, 1, step))


def _put(step: Step, rows: Tangent, _: Tangent, new: Tangent) -> Tangent:
    """The same step on the tangents, with the directions side by side as columns."""
    present = rows.present | new.present.any(axis=1, keepdims=True)
    key, (n, width) = directions_in(present), step.results[0].shape
    old, put = (d.at(key).swapaxes(0, 1).reshape(d.places.shape[1], -1) for d in (rows, new))
    changed = emit(step.primitive, [old, Traced(step.operands[1]), put], old.shape, old.dtype)
    return Tangent.of(changed.reshape(n, -1, width).swapaxes(0, 1), key, present, rows, new)


def _reduce(step: Step, dx: Tangent) -> Tangent:
    assert isinstance(step.primitive, p.Reduce)
    x, y, kind = Traced(step.operands[0]), Traced(step.results[0]), step.primitive.kind
    present = dx.present.any(axis=2)
    if kind == "prod":
        ones: Any = np.ones_like(y)[:, None]
        before, after = (np.cumprod(np.hstack([ones, z[:, :-1]]), axis=1) for z in (x, x[:, ::-1]))
        dx = dx * (before * after[:, ::-1])
    if kind in ("sum", "prod"):
        return _linear(lambda d: d.sum(axis=2), dx, present)

    def extreme(d: Any) -> Any:
        is_first = np.arange(x.shape[1]) == getattr(x, f"arg{kind}")(axis=1, keepdims=True)
        slope = np.where(is_first, d, 0).sum(axis=2)
        is_split = ((x == y[:, None]) & (d != slope[..., None])).any(axis=2)
        return undefined_at(is_split | np.isnan(y), slope, y)

    return _linear(extreme, dx, present).flagged(Hazard.KINK)


def _cumulative_sum(step: Step, dx: Tangent) -> Tangent:
    return _linear(lambda d: d.cumsum(axis=2), dx, np.logical_or.accumulate(dx.present, axis=2))


def _sort(step: Step, dx: Tangent) -> Tangent:
    x, y = Traced(step.operands[0]), Traced(step.results[0])

    def ordered(d: Any) -> Any:
        order = np.argsort(x, axis=1, kind="stable")[..., None]
        d = np.moveaxis(np.take_along_axis(np.moveaxis(d, 0, 2), order, axis=1), 2, 0)
        if not nesting().is_strict or x.shape[1] == 1:
            return d
        # Equal entries have no slopes if any two of them move apart.
        size = y.real
        is_split = (y[:, 1:] == y[:, :-1]) & (d[..., 1:] != d[..., :-1])
        split = np.pad(np.where(is_split, size[:, 1:], np.nan), [(0, 0), (0, 0), (1, 0)], "edge")
        before = np.fmax.accumulate(split, axis=2)
        after = np.fmin.accumulate(split[..., ::-1], axis=2)[..., ::-1]
        return undefined_at((before == size) | (after == size), d, y)

    return _linear(ordered, dx, _mixed(dx, 2, step)).flagged(Hazard.KINK)


def _matmul(step: Step, da: Tangent, db: Tangent) -> Tangent:
    a, b = map(Traced, step.operands)
    terms = (lambda d: d @ b, da, 3), (lambda d: a @ d, db, 2)
    return reduce(add, (_linear(times, d, _mixed(d, axis, step)) for times, d, axis in terms if d))


def _row_by_row(step: Step, *tangents: Tangent) -> Tangent:
    """For a step that is linear in a row of each operand. The directions become more rows."""
    result = step.results[0]

    def replacing(position: int, d: Any) -> Any:
        arrays: list[Any] = [np.tile(Traced(operand), (len(d), 1)) for operand in step.operands]
        arrays[position] = d.reshape(arrays[position].shape)
        rows = emit(step.primitive, arrays, (len(arrays[0]), result.shape[1]), result.dtype)
        return rows.reshape(len(d), *result.shape)

    moving = ((i, d) for i, d in enumerate(tangents) if d)
    return reduce(add, (_linear(partial(replacing, i), d, _mixed(d, 2, step)) for i, d in moving))


RULES: dict[type, Callable[..., Tangent]] = {
    p.Cast: _same_step,
    p.ComplexPart: _same_step,
    p.Complex: _same_step,
    p.Select: _select,
    p.Rearrange: _rearrange,
    p.Take: _take,
    p.Put: _put,
    p.Reduce: _reduce,
    p.CumulativeSum: _cumulative_sum,
    p.Sort: _sort,
    p.MatMul: _matmul,
    p.Convolve: _row_by_row,
    p.Fourier: _row_by_row,
    p.DerivedAs: lambda step, _, other: other,
}
