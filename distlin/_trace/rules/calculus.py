"""Differences, integrals and interpolation of samples."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distlin._trace.array import as_operand, promoted, rule, stretched, traced
from distlin._trace.derivatives.nesting import with_slopes_of
from distlin._trace.rules.axes import as_array, axes_of, check_values, picked
from distlin._trace.rules.complex_parts import complex_from
from distlin._trace.rules.ordering import searchsorted
from distlin._trace.rules.reductions import inexact


@rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if not n:
        return a
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [as_array(part) for part in (prepend, a, append) if part is not None]
    a = np.concatenate([part if part.ndim else stretched(part, edge) for part in parts], axis)
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.dtype == bool else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


@rule(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    a = as_array(ary).ravel()
    parts = (to_begin, a[1:] - a[:-1], to_end)
    return np.concatenate([as_array(x).ravel() for x in parts if x is not None], dtype=a.dtype)


@rule(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.moveaxis(as_array(p), axis, 0)
    jumps = _diff(p, axis=0)
    dtype = np.result_type(jumps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    # A jump of exactly half a period keeps its sign.
    is_half = (wrapped == -half) & (jumps > 0) & (2 * half == period)
    corrections = np.where(is_half, half, wrapped) - jumps
    corrections = np.where(
        abs(jumps) < (period / 2 if discont is None else discont), 0, corrections
    )
    parts = p[:1], p[1:] + corrections.cumsum(0)
    return np.moveaxis(np.concatenate([traced(part, dtype) for part in parts]), 0, axis)


@rule(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, axes = inexact(f), axes_of(as_array(f), axis)
    spacings = [as_operand(spacing) for spacing in varargs or [1]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    slopes = []
    for one, spacing in zip(axes, spacings, strict=True):
        y = np.moveaxis(f, one, -1)
        slopes.append(np.moveaxis(traced(_slopes(y, spacing, edge_order), f.dtype), -1, one))
    return tuple(slopes) if len(slopes) != 1 else slopes[0]


def _slopes(y: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis. Each is the slope of the parabola through three neighbours."""
    if np.ndim(spacing):
        steps = _diff(inexact(spacing))
    else:
        steps = stretched(promoted(y, spacing)[1], (y.shape[-1] - 1,))
    inner = (y[..., 2:] - y[..., :-2]) / (2 * steps[0])
    if np.ndim(spacing):
        before, after = steps[:-1], steps[1:]
        left, right = -after / before / (before + after), before / after / (before + after)
        middle = (after - before) / before / after
        uneven = left * y[..., :-2] + middle * y[..., 1:-1] + right * y[..., 2:]
        # With even steps NumPy never reads the middle entry, which may be NaN.
        inner = np.where((steps == steps[0]).all(), inner, uneven)
        inner = with_slopes_of(lambda: uneven, inner)
    if edge_order == 1:
        first, last = (y[..., 1] - y[..., 0]) / steps[0], (y[..., -1] - y[..., -2]) / steps[-1]
    else:
        first, last = _slope_at_start(y, steps), _slope_at_start(y[..., ::-1], -steps[::-1])
    return np.concatenate([first[..., None], inner, last[..., None]], axis=-1)


def _slope_at_start(y: Any, steps: Any) -> Any:
    near, far = steps[0], steps[0] + steps[1]
    start = -(1 / near + 1 / far) * y[..., 0]
    return start + far / near / steps[1] * y[..., 1] - near / far / steps[1] * y[..., 2]


@rule(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    after = (slice(None),) * (y.ndim - 1 - normalize_axis_index(axis, y.ndim))
    if x is not None:
        x = as_array(x)
        dx = _diff(x, axis=axis) if x.ndim > 1 else _diff(x)[(..., *[None] * len(after))]
    sums = y[(..., slice(1, None), *after)] + y[(..., slice(-1), *after)]
    return (as_operand(dx) * sums / 2.0).sum(axis)


@rule(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = traced(x, np.float64), traced(xp, np.float64), as_array(fp)
    check_values(xp.ndim == 1 and xp.shape == fp.shape != (0,), "xp and fp need one length, over 0")
    if fp.dtype.kind == "c":
        real, imag = (
            _interp(x, xp, getattr(fp, part), _part(left, part), _part(right, part), period)
            for part in ("real", "imag")
        )
        is_nan = np.isnan(x if period is None else x % period)
        return complex_from(real, np.where(is_nan & (len(xp) > 1), 0, imag))
    fp = traced(fp, np.float64)
    if period is not None:
        check_values(period != 0, "the period cannot be zero")
        x, xp, period = x % abs(period), xp % abs(period), abs(period)
        order, left, right = np.argsort(xp), None, None
        xp, fp = picked(xp, order), picked(fp, order)
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])

    inside = fp[0]
    if len(xp) > 1:
        low = searchsorted(xp[1:-1], x, "right")
        x0, x1, y0, y1 = (picked(part, low) for part in (xp[:-1], xp[1:], fp[:-1], fp[1:]))
        slope = (y1 - y0) / (x1 - x0)
        # From an infinite end the line is NaN, so NumPy tries the other end, and then a level.
        forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
        inside = np.where(np.isnan(forward), backward, forward)
        is_level = np.isnan(inside) & (y0 == y1) & ~np.isnan(x)
        inside = np.where(x == xp[-1], fp[-1], np.where((x == x0) | is_level, y0, inside))

        def with_kink() -> Any:
            """At a knot the line turns, unless the slope is the same on its other side."""
            before = picked(np.append(0, np.diff(fp) / np.diff(xp)), low)
            turn, inward = np.where(x == x0, [before - slope, x - x0], [-slope, x1 - x])
            return forward + turn * (inward - abs(inward)) / 2

        inside = with_slopes_of(with_kink, inside, (x == x0) | (x == x1))
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)


def _part(number: Any, name: str) -> Any:
    return None if number is None else getattr(as_array(number), name)
