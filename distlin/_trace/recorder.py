"""Collects steps while a function is traced, and makes them a program."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._trace.program import (
    Check,
    Constant,
    Iterate,
    Primitive,
    Program,
    Rearrange,
    Scan,
    Step,
    Value,
)
from distlin._trace.refusals import located
from distlin._trace.text import identity

# Tracing this many takes about a second.
MOST_STEPS = 50_000
# A join of joins becomes one step, up to this many operands.
_MOST_JOINED = 64

ValueType = tuple[tuple[int, ...], DType]

_ACTIVE: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


@dataclass(eq=False)
class Scope:
    """The function itself, at depth 0, or the body of a loop in it."""

    depth: int
    steps: list[Step] = field(default_factory=list)
    known: dict[Hashable, tuple[Value, ...]] = field(default_factory=dict)


class Recorder:
    """One tracing of one function.

    Attributes:
        scopes: Those that are open, from the outermost.
        traces_new_arrays: Whether the function runs with `rebinding`'s NumPy.
        caught: Within a call that must fail nothing, the traced status that it has so far.
    """

    def __init__(self, traces_new_arrays: bool) -> None:
        self.scopes = [Scope(0)]
        self.traces_new_arrays = traces_new_arrays
        self.caught: Any = None
        self._depths: list[int] = []  # by the value's number
        self._made_by: dict[int, Step] = {}
        self._captured: dict[Value, Array] = {}
        self._by_address: dict[Hashable, tuple[Array, Value]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    @contextmanager
    def loop_body(self) -> Iterator[Scope]:
        self.scopes.append(Scope(len(self.scopes)))
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    def new_value(self, shape: tuple[int, ...], dtype: DType, depth: int | None = None) -> Value:
        if len(self._depths) >= MOST_STEPS:
            raise ValueError(
                located(
                    f"the function has more than {MOST_STEPS:,} steps. A Python loop is traced "
                    "once for each pass, so write a long one with dl.scan or dl.iterate"
                )
            )
        self._depths.append(len(self.scopes) - 1 if depth is None else depth)
        return Value(len(self._depths) - 1, shape, dtype)

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], *types: ValueType
    ) -> tuple[Value, ...]:
        """Adds a step, unless it is there already. It goes outside the loops that it ignores."""
        numbers = tuple(value.number for value in operands)
        if isinstance(primitive, Check | Scan | Iterate):
            scope = self.scopes[-1]
        else:
            scope = self.scopes[max((self._depths[number] for number in numbers), default=0)]
        key = identity(primitive), numbers, types
        if key not in scope.known:
            results = tuple(self.new_value(*kind, scope.depth) for kind in types)
            scope.known[key] = results
            scope.steps.append(Step(primitive, tuple(operands), results))
            self._made_by.update((value.number, scope.steps[-1]) for value in results)
        return scope.known[key]

    def made_by(self, value: Value) -> Step | None:
        return self._made_by.get(value.number)

    def constant(self, array: Array) -> Value:
        return self.emit(Constant(array.copy()), (), (array.shape, array.dtype))[0]

    def capture(self, array: Array) -> Value:
        """A shared input. Equal numbers are not merged, or the program would depend on them."""
        if not array.size:
            return self.constant(array)
        address = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        _, value = self._by_address.get(address, (None, None))
        if value is None or self._captured[value].tobytes() != array.tobytes():
            value = self.new_value(array.shape, array.dtype, 0)
            self._captured[value] = array.copy()
            self._by_address[address] = array, value  # Holding the array keeps its address taken.
        return value

    def rearrange(self, sources: Sequence[Value], places: Array) -> Value:
        """These entries of the sources, read straight from the steps that computed them."""
        dtype = sources[0].dtype
        if not places.size:
            return self.constant(np.empty(places.shape, dtype))
        if len(sources) > 1:
            sources, places = _narrowed(sources, places)
        parts = [self._parts(source) for source in sources]
        if any(parts):
            deeper, inner = _composed(sources, parts, places)
            # A view of a join costs nothing, while joining again is a copy.
            if len(deeper) <= (_MOST_JOINED if len(sources) > 1 else 1):
                sources, places = deeper, inner
        if len(sources) == 1 and places.shape == sources[0].shape and _is_in_order(places):
            return sources[0]
        return self.emit(Rearrange(np.asarray(places, order="C")), sources, (places.shape, dtype))[
            0
        ]

    def _parts(self, value: Value) -> tuple[Sequence[Value], Array] | None:
        step = self.made_by(value)
        if step and isinstance(step.primitive, Rearrange):
            return step.operands, step.primitive.places.reshape(-1)
        return None

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> tuple[Program, tuple[Array, ...]]:
        """The program, and its last inputs: the captured values, in one vector for each dtype."""
        steps, free = needed_steps(self.scopes[0].steps, outputs)
        by_dtype: dict[DType, list[Value]] = {}
        for value in free:
            if value in self._captured:
                by_dtype.setdefault(value.dtype, []).append(value)
        packs: dict[Value, Array] = {}
        unpacking = []
        for dtype, values in by_dtype.items():
            array = np.concatenate([self._captured[value].reshape(-1) for value in values])
            pack = Value(len(self._depths) + len(packs), array.shape, dtype)
            packs[pack] = array
            for value, start in zip(values, _starts(values), strict=False):
                places = np.arange(start, start + value.size).reshape(value.shape)
                unpacking.append(Step(Rearrange(places), (pack,), (value,)))
        program = Program((*inputs, *packs), (*unpacking, *steps), tuple(outputs))
        return program, tuple(packs.values())


def is_tracing() -> bool:
    return _ACTIVE.get() is not None


def recorder() -> Recorder:
    if (active := _ACTIVE.get()) is None:
        raise TypeError("vectorize: a traced value was kept after its function had returned.")
    return active


def needed_steps(steps: Sequence[Step], outputs: Sequence[Value]) -> tuple[list[Step], list[Value]]:
    """The steps that the outputs need or that can fail, and the values they need from outside."""
    needed, kept = {value.number: value for value in outputs}, []
    for step in reversed(steps):
        used = [needed.pop(value.number, None) for value in step.results]
        if any(used) or can_fail(step):
            kept.append(step)
            needed.update((value.number, value) for value in step.operands)
    return kept[::-1], [needed[number] for number in sorted(needed)]


def can_fail(step: Step) -> bool:
    if isinstance(step.primitive, Scan):
        return any(map(can_fail, step.primitive.body.steps))
    return isinstance(step.primitive, Check | Iterate)


def _is_in_order(places: Array) -> bool:
    return bool((places.reshape(-1) == np.arange(places.size)).all())


def _starts(values: Sequence[Value]) -> list[int]:
    return list(itertools.accumulate((value.size for value in values), initial=0))


def _composed(
    sources: Sequence[Value], parts: Sequence[tuple[Sequence[Value], Array] | None], places: Array
) -> tuple[Sequence[Value], Array]:
    """The same entries, among the values that the sources were rearranged from."""
    deeper: list[Value] = []
    maps, start = [], 0
    for source, part in zip(sources, parts, strict=True):
        operands, inner = part or ([source], np.arange(source.size))
        maps.append(inner + start if start else inner)
        deeper += operands
        start += sum(value.size for value in operands)
    places = np.asarray((np.concatenate(maps) if len(maps) > 1 else maps[0])[places])
    return _narrowed(deeper, places) if len(deeper) > 1 else (deeper, places)


def _narrowed(sources: Sequence[Value], places: Array) -> tuple[Sequence[Value], Array]:
    """The same without the sources that are unused or repeated."""
    starts = np.array(_starts(sources))
    owners = np.searchsorted(starts, places, side="right") - 1
    used = np.flatnonzero(np.bincount(owners.reshape(-1))).tolist()
    kept = list(dict.fromkeys(sources[i] for i in used))
    new_starts = dict(zip(kept, _starts(kept), strict=False))
    shifts = np.zeros(len(sources), np.intp)
    shifts[used] = [new_starts[sources[i]] - starts[i] for i in used]
    return kept, np.asarray(places + shifts[owners])
