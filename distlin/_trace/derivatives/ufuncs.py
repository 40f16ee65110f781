"""The chain rule through a ufunc, with its kinks and its infinite slopes."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from distlin._trace import program as p
from distlin._trace.array import Traced, constant
from distlin._trace.derivatives.nesting import nesting, undefined_at
from distlin._trace.derivatives.partials import (
    OVERFLOWING,
    PARTIALS,
    SATURATING,
    STEEP,
    within_domain,
)
from distlin._trace.derivatives.tangent import Hazard, Tangent, entrywise
from distlin._trace.program import Step, Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import refusal

TangentOf = Callable[[Value], Tangent]

_CHOOSING = (np.maximum, np.minimum, np.fmax, np.fmin)
# How many steps back `_varies` looks.
_FARTHEST = 24


def through_ufunc(ufunc: np.ufunc, step: Step, tangent_of: TangentOf) -> Tangent:
    (y,), operands = map(Traced, step.results), [Traced(value) for value in step.operands]
    tangents = [tangent_of(value) for value in step.operands]
    if ufunc in OWN_RULES:
        return OWN_RULES[ufunc](y, *operands, *tangents)
    if (
        ufunc is np.square
        and (smooth := _of_smooth_square(step.operands[0], tangent_of)) is not None
    ):
        return smooth
    total = Tangent.zero(len(tangents[0].places), step.results[0])
    for position, (x, tangent) in enumerate(zip(operands, tangents, strict=True)):
        if not tangent:
            continue
        term = _times(tangent, _partial(ufunc, position)(y, *operands))
        if ufunc in STEEP:
            varies = _varies(x.value, tangent_of) if nesting().is_strict else False
            term = entrywise(_zero_if_constant, term, tangent, varies, y).flagged(Hazard.KINK)
        if ufunc in SATURATING and Hazard.OVERFLOW in tangent.hazards:
            term = entrywise(np.where, np.isinf(x) & np.isfinite(y), constant(0, y.dtype), term)
        total += term
    return total.flagged(Hazard.OVERFLOW) if ufunc in OVERFLOWING else total


def _partial(ufunc: np.ufunc, position: int) -> Callable[..., Any]:
    if ufunc in PARTIALS:
        return PARTIALS[ufunc][position]
    from distlin._trace.derivatives import special

    if ufunc in special.PARTIALS and special.PARTIALS[ufunc][position]:
        return special.PARTIALS[ufunc][position]  # type: ignore[no-any-return]
    raise refusal(
        f"no derivative of {ufunc.__name__} by its argument {position + 1} is known. Write it with "
        "other functions, or interpolate a table of it with np.interp"
    )


def _times(tangent: Tangent, factor: Any) -> Tangent:
    if isinstance(factor, Traced):
        return tangent * factor
    if factor in (0, 1):
        return tangent if factor else tangent.moved(lambda places: np.full_like(places, -1))
    return entrywise(lambda d: d * constant(factor, d.dtype), tangent)


def _zero_if_constant(term: Any, tangent: Any, varies: Any, y: Any) -> Any:
    """An infinite slope moves nothing if its operand stands still, as in sqrt(rate * 0)."""
    return np.where((tangent == 0) & ~varies & ~np.isfinite(term) & ~np.isnan(y), 0, term)


def _varies(value: Value, tangent_of: TangentOf) -> Any:
    """False for entries that are surely constant nearby. A zero slope, as of x * x, is no proof."""

    @cache
    def varies(value: Value, distance: int) -> Any:
        step = recorder().made_by(value)
        if not (is_moved := bool(tangent_of(value))) or not step or distance == _FARTHEST:
            return constant(np.full(value.shape, is_moved))
        primitive, arrays = step.primitive, [Traced(operand) for operand in step.operands]
        is_simple = isinstance(
            primitive, p.Elementwise | p.Select | p.Rearrange | p.Cast | p.Reduce
        )
        if not (is_simple and any(map(tangent_of, step.operands))):
            return constant(np.ones(value.shape, bool))
        flags = [varies(operand, distance + 1) for operand in step.operands]
        match primitive:
            case p.Select():
                return np.where(arrays[0], *flags[1:])
            case p.Rearrange(places):
                return Traced(recorder().rearrange([flag.value for flag in flags], places))
            case p.Reduce():
                return flags[0].any(axis=1)
            case p.Elementwise(ufunc) if ufunc in _CHOOSING:
                a, b = (flag & (x == Traced(value)) for flag, x in zip(flags, arrays, strict=True))
                return a | b
            case p.Elementwise(np.multiply | np.divide):
                a, b = (flag | np.not_equal(x, 0) for flag, x in zip(flags, arrays, strict=True))
                return (flags[0] | flags[1]) & a & b
        return reduce(np.logical_or, flags)

    return varies(value, 0)


def _of_smooth_square(operand: Value, tangent_of: TangentOf) -> Tangent | None:
    """The tangent of sqrt(x) ** 2 or abs(x) ** 2, which are smooth at 0. None for other squares."""
    if not (step := recorder().made_by(operand)):
        return None
    match step.primitive:
        case p.Elementwise(np.sqrt):
            return entrywise(within_domain, Traced(operand), tangent_of(step.operands[0]))
        case p.Elementwise(np.absolute | np.fabs):
            twice = tangent_of(step.operands[0]) * (2 * Traced(step.operands[0]).conj())
            return entrywise(np.real, twice)
    return None


def _absolute(y: Any, x: Any, dx: Tangent) -> Tangent:
    unit = np.where(y == 0, 1, x.conj() / y if x.dtype.kind == "c" else np.sign(x))
    slopes = entrywise(np.real, dx * unit)
    return entrywise(
        lambda slope, d, y: undefined_at((y == 0) & (d != 0), slope, y), slopes, dx, y
    ).flagged(Hazard.KINK)


def _copysign(y: Any, x: Any, sign: Any, dx: Tangent, _: Tangent) -> Tangent:
    return _absolute(abs(x), x, dx) * np.copysign(np.ones_like(y), sign) if dx else dx


def _sign(y: Any, x: Any, dx: Tangent) -> Tangent:
    if x.dtype.kind != "c":
        return _times(dx, 0)
    return entrywise(lambda d, x, y: 1j * y * (d / x).imag, dx, x, y)


def _chosen(y: Any, a: Any, b: Any, da: Tangent, db: Tangent) -> Tangent:
    def slope(da: Any, db: Any, takes_a: Any, is_tie: Any, y: Any) -> Any:
        return undefined_at((is_tie & (da != db)) | np.isnan(y), np.where(takes_a, da, db), y)

    # At a tie, a solver gets the side that moves.
    takes_a = y == a if da else y != b
    return entrywise(slope, da, db, takes_a, a == b, y).flagged(Hazard.KINK)


OWN_RULES: dict[np.ufunc, Callable[..., Tangent]] = {
    **dict.fromkeys([np.absolute, np.fabs], _absolute),
    **dict.fromkeys(_CHOOSING, _chosen),
    np.copysign: _copysign,
    np.sign: _sign,
    np.conjugate: lambda y, x, dx: entrywise(np.conjugate, dx),
}
