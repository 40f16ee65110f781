"""The derivatives of one value along all directions, without those that are known to be zero."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._trace.array import Traced, constant, traced
from distlin._trace.derivatives.nesting import nesting
from distlin._trace.layouts import numbered
from distlin._trace.passes.moves import narrowed
from distlin._trace.program import Value
from distlin._trace.recorder import recorder


class Hazard(enum.Flag):
    """Awkward values that a tangent may hold. Later steps guard against them only if flagged."""

    NONE = 0
    KINK = enum.auto()  # NaN that stands for a bounded slope, so that zero times it is zero
    OVERFLOW = enum.auto()  # anything, where the value itself is infinite


@dataclass(frozen=True)
class Tangent:
    """A table of where the derivatives are. Moving entries only changes the table, at no cost.

    Attributes:
        places: Of shape (directions, *shape): where each entry is among the sources, which are
            flattened and joined. It is -1 for a known zero.
    """

    sources: Sequence[Value]
    places: Array
    dtype: DType
    hazards: Hazard = Hazard.NONE

    @classmethod
    def zero(cls, count: int, value: Value) -> "Tangent":
        return cls((), np.broadcast_to(-1, (count, *value.shape)), value.dtype)

    @classmethod
    def identity(cls, value: Value) -> "Tangent":
        """One direction for each entry."""
        places = np.eye(value.size, dtype=np.intp).reshape(value.size, *value.shape) - 1
        return cls([constant(1, value.dtype).value], places, value.dtype)

    @classmethod
    def of(cls, entries: Any, key: Array, present: Array, *parents: "Tangent") -> "Tangent":
        """The reverse of `at`. Of these entries, it keeps those that are `present`."""
        places = np.full(present.shape, -1)
        places[key] = numbered(entries.shape)
        places[~present] = -1
        return cls([entries.value], places, entries.dtype, _hazards(parents))

    @property
    def present(self) -> Array:
        return self.places >= 0

    def __bool__(self) -> bool:
        return bool(self.present.any())

    def at(self, key: Any) -> Any:
        """These entries as an array, zeros included."""
        zero = constant(0, self.dtype).value
        return Traced(recorder().rearrange([zero, *self.sources], np.asarray(self.places[key] + 1)))

    def moved(self, move: Callable[[Array], Array]) -> "Tangent":
        """`move` takes the places, with their axis of directions."""
        places = np.array(move(self.places))
        if not (present := places >= 0).any():
            return replace(self, sources=(), places=places)
        sources, places[present] = narrowed(self.sources, places[present])
        return replace(self, sources=sources, places=places)

    def flagged(self, hazards: Hazard) -> "Tangent":
        return replace(self, hazards=self.hazards | hazards)

    def __add__(self, other: "Tangent") -> "Tangent":
        if not (self and other):
            return self or other
        both = entrywise(np.add, self, other, present=self.present & other.present)
        return joined(
            [both, self, other],
            lambda new, a, b: np.where(new >= 0, new, np.maximum(a, b)),
        )

    def __mul__(self, factor: Any) -> "Tangent":
        if not (Hazard.KINK in self.hazards and nesting().is_strict):
            return entrywise(np.multiply, self, factor)
        # Unlike a plain 0, abs(factor) has no derivative where the product has none.
        return entrywise(lambda d, f: np.where((f == 0) & np.isnan(d), abs(f), d * f), self, factor)


def directions_in(present: Array) -> Array:
    """Whether each direction has any entry."""
    return np.asarray(present.any(axis=tuple(range(1, present.ndim))))


def entrywise(
    function: Callable[..., Any], *operands: Any, present: Array | None = None
) -> Tangent:
    """A function of tangents, and of arrays of their value's shape.

    It is computed only at the `present` entries, which by default are those of any of the tangents.
    """
    tangents = [operand for operand in operands if isinstance(operand, Tangent)]
    present = reduce(or_, (one.present for one in tangents)) if present is None else present
    if not present.any():
        return replace(tangents[0], sources=(), places=np.full(present.shape, -1))
    # Whole directions keep their axes, and so need strides where single entries need a table.
    key = rows if present[rows := directions_in(present)].all() else present

    def picked(operand: Any) -> Any:
        if isinstance(operand, Tangent):
            return operand.at(key)
        return traced(operand).moved(lambda places: np.broadcast_to(places, present.shape)[key])

    return Tangent.of(function(*map(picked, operands)), key, present, *tangents)


def joined(tangents: Sequence[Tangent], join: Callable[..., Any]) -> Tangent:
    """One tangent from several. `join` combines their `places`, renumbered to be distinct."""
    sources: list[Value] = []
    tables, start = [], 0
    for one in tangents:
        tables.append(np.where(one.places >= 0, one.places + start, -1) if start else one.places)
        sources += one.sources
        start += sum(source.size for source in one.sources)
    whole = Tangent(sources, join(*tables), tangents[0].dtype, _hazards(tangents))
    return whole.moved(lambda places: places)


def _hazards(tangents: Sequence[Tangent]) -> Hazard:
    return reduce(or_, (one.hazards for one in tangents), Hazard.NONE)
