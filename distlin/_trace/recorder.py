"""Collects steps while a function is traced, and makes them a program.

The steps stay as the rules wrote them, because a job's identity is taken from them. `passes`
improves them afterwards.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._trace.program import (
    Constant,
    Primitive,
    Program,
    Rearrange,
    Step,
    Value,
    View,
    needed_steps,
)
from distlin._trace.refusals import uncatchable, with_line
from distlin._trace.text import identity

# Tracing this many takes a few seconds.
MOST_STEPS = 50_000
# The passes remove most moves and constants, so each counts as this much of a step.
_LIGHT_STEP = 0.125

ValueType = tuple[tuple[int, ...], DType]

_ACTIVE: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


@dataclass(eq=False)
class Scope:
    """The function itself, or the body of a loop in it."""

    steps: list[Step] = field(default_factory=list)


class Recorder:
    """The steps of the function that is being traced.

    Attributes:
        scopes: Those that are open, from the outermost.
        captured: The plain arrays that the steps use. They become inputs that the batch shares.
        caught: Inside `catching`, the traced status so far. Otherwise None.
        is_in_users_code: Whether the code that runs now is the user's, and not a rule's.
        outer_errstate: How NumPy treated floating-point errors before the function began.
        user: The stand-ins for the user's names, once the user's function has been called.
    """

    def __init__(self, captures: bool) -> None:
        self.scopes = [Scope()]
        self.captured: dict[Value, Array] = {}
        self.caught: Any = None
        self.is_in_users_code = False
        self.outer_errstate = np.geterr()
        self.user: Any = None
        self._captures = captures
        self._count, self._weight = 0, 0.0
        self._made_by: dict[Value, Step] = {}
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
        self.scopes.append(Scope())
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    @contextmanager
    def running(self, is_users_code: bool) -> Iterator[None]:
        before, self.is_in_users_code = self.is_in_users_code, is_users_code
        try:
            yield
        finally:
            self.is_in_users_code = before

    def new_value(self, shape: tuple[int, ...], dtype: DType) -> Value:
        self._count += 1
        return Value(self._count, shape, dtype)

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], *types: ValueType
    ) -> tuple[Value, ...]:
        self._weight += _LIGHT_STEP if isinstance(primitive, Constant | Rearrange) else 1
        if self._weight > MOST_STEPS:
            problem = (
                f"the function has more than {MOST_STEPS:,} steps. A Python loop is traced once "
                "for each pass, so write a long one with dl.scan or dl.iterate"
            )
            raise uncatchable(ValueError(with_line(problem)))
        step = Step(primitive, tuple(operands), tuple(self.new_value(*kind) for kind in types))
        self.add(step)
        return step.results

    def add(self, step: Step) -> None:
        self.scopes[-1].steps.append(step)
        self._made_by.update(dict.fromkeys(step.results, step))

    def made_by(self, value: Value) -> Step | None:
        return self._made_by.get(value)

    def are_equal(self, first: Value, second: Value) -> bool:
        """Whether the same steps made them from the same values."""
        pairs, seen = [(first, second)], set()
        while pairs:
            a, b = pair = pairs.pop()
            if a == b or pair in seen:
                continue
            seen.add(pair)
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return False
            if a in self.captured and b in self.captured:
                if self.captured[a].tobytes() == self.captured[b].tobytes():
                    continue
                return False
            one, other = self.made_by(a), self.made_by(b)
            if not (one and other) or identity(one.primitive) != identity(other.primitive):
                return False
            if one.results.index(a) != other.results.index(b):
                return False
            pairs += zip(one.operands, other.operands, strict=False)
        return True

    def constant(self, array: Array) -> Value:
        return self.emit(Constant(array.copy()), (), (array.shape, array.dtype))[0]

    def capture(self, array: Array) -> Value:
        """A shared input. Equal numbers are not merged, or the program would depend on them."""
        if not (array.size and self._captures):
            return self.constant(array)
        address = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        _, value = self._by_address.get(address, (None, None))
        if value is None or self.captured[value].tobytes() != array.tobytes():
            value = self.new_value(array.shape, array.dtype)
            self.captured[value] = array.copy()
            self._by_address[address] = array, value  # Holding the array keeps its address taken.
        return value

    def rearrange(self, sources: Sequence[Value], places: Array) -> Value:
        """These entries of the sources, which are flattened and joined."""
        dtype = sources[0].dtype
        if not places.size:
            return self.constant(np.empty(places.shape, dtype))
        return self.emit(Rearrange(np.array(places, order="C")), sources, (places.shape, dtype))[0]

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> tuple[Program, tuple[Array, ...]]:
        """The program, and its last inputs: the captured values, in one vector for each dtype."""
        steps, free = needed_steps(self.scopes[0].steps, outputs)
        by_dtype: dict[DType, list[Value]] = {}
        for value in free:
            if value in self.captured:
                by_dtype.setdefault(value.dtype, []).append(value)
        packs: dict[Value, Array] = {}
        unpacking = []
        for dtype, values in by_dtype.items():
            array = np.concatenate([self.captured[value].reshape(-1) for value in values])
            pack, start = self.new_value(array.shape, dtype), 0
            packs[pack] = array
            for value in values:
                strides = tuple(n // dtype.itemsize for n in self.captured[value].strides)
                unpacking.append(Step(View(start, strides), (pack,), (value,)))
                start += value.size
        program = Program((*inputs, *packs), (*unpacking, *steps), tuple(outputs))
        return program, tuple(packs.values())


@contextmanager
def own_code() -> Iterator[None]:
    """Wraps a call from the user's code into distlin's. A TypeError in it cannot be caught."""
    try:
        with recorder().running(is_users_code=False):
            yield
    except TypeError as error:
        raise uncatchable(error) from None


def is_tracing() -> bool:
    return _ACTIVE.get() is not None


def recorder() -> Recorder:
    if (active := _ACTIVE.get()) is None:
        raise TypeError("vectorize: a traced value was kept after its function had returned.")
    return active
