"""The program of a vectorized function: a flat list of steps on the values of one matrix.

The tracer reduces all of NumPy to the few primitives here, and each engine has one rule for each.
Nothing is implicit: the tracer has already broadcast and cast every operand. Where a primitive
gives shapes such as (a, n), they are exact, and the tracer reshapes before and after it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import DType
from distlin._core.operation import Array


@dataclass(frozen=True)
class Value:
    """An array of one matrix. `number` is unique in its program, and no step changes a value."""

    number: int
    shape: tuple[int, ...]
    dtype: DType

    def __hash__(self) -> int:
        return self.number

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Primitive:
    """What a step does."""


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """Values that are compiled in, such as an integer or the zeros of `np.triu`."""

    array: Array


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A ufunc with one result. The operands have the result's shape and the dtypes of its loop."""

    ufunc: np.ufunc


@dataclass(frozen=True)
class Cast(Primitive):
    """`astype` to the result's dtype."""


@dataclass(frozen=True)
class ComplexPart(Primitive):
    """The real or the imaginary part of a complex operand."""

    is_imaginary: bool


@dataclass(frozen=True)
class Complex(Primitive):
    """The complex numbers that have these real and imaginary parts."""


@dataclass(frozen=True)
class Select(Primitive):
    """`np.where(condition, yes, no)`, all of one shape."""


@dataclass(frozen=True, eq=False)
class Rearrange(Primitive):
    """Any moving of entries: reshaping, slicing, broadcasting, joining and item assignment.

    The operands, all of the result's dtype, are flattened and joined. `places` has the result's
    shape, and says where each of its entries is among those.
    """

    places: Array

    def moves(self, sizes: Iterable[int]) -> Iterator[tuple[Array, Array]]:
        """For each operand: the positions that it fills in the flat result, and its own there."""
        wanted = self.places.reshape(-1)
        for size in sizes:
            targets = np.flatnonzero((wanted >= 0) & (wanted < size))
            yield targets, wanted[targets]
            wanted = wanted - size


@dataclass(frozen=True)
class View(Primitive):
    """A `Rearrange` of one operand that needs no table, such as a slice or a transpose.

    Entry (i, j, ...) of the result is entry `start + i * strides[0] + j * strides[1] + ...` of the
    flattened operand.
    """

    start: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, places: Array) -> "View | None":
        """The view that picks these places, if they are evenly spaced along each axis."""
        start = int(places.flat[0])
        seconds = (places.take(min(1, n - 1), axis).flat[0] for axis, n in enumerate(places.shape))
        view = cls(start, tuple(int(second) - start for second in seconds))
        return view if np.array_equal(places, view.places(places.shape)) else None

    def places(self, shape: tuple[int, ...]) -> Array:
        axes = zip(np.indices(shape, sparse=True), self.strides, strict=True)
        return np.asarray(sum((index * stride for index, stride in axes), self.start))


@dataclass(frozen=True)
class Take(Primitive):
    """Rows picked by traced integers: (n, r) and int64 (k,), all within [0, n), give (k, r)."""


@dataclass(frozen=True)
class Put(Primitive):
    """The reverse of `Take`: (n, r) with its rows at (k,) set to (k, r), or increased, in order."""

    adds: bool


@dataclass(frozen=True)
class Reduce(Primitive):
    """(a, n) gives (a,), with n > 0. The `arg` kinds give int64, and the others keep the dtype."""

    kind: Literal["sum", "prod", "min", "max", "argmin", "argmax"]

    @property
    def ufunc(self) -> np.ufunc | None:
        """What combines the entries, unless it is an `arg` kind."""
        ufuncs = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
        return ufuncs.get(self.kind)


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    """Along the last axis of (a, n)."""


@dataclass(frozen=True)
class Sort(Primitive):
    """Along the last axis of (a, n), with NaN last. `indices` gives the stable argsort instead.

    A pass may find that only a few `ranks` are read. The other entries can then be anything.
    """

    indices: bool
    ranks: tuple[int, ...] | None = None


@dataclass(frozen=True)
class MatMul(Primitive):
    """(a, m, n) and (a, n, k) of one dtype give (a, m, k)."""


@dataclass(frozen=True)
class DerivedAs(Primitive):
    """The first operand, with the derivatives of the second, if any. A pass removes it."""


@dataclass(frozen=True)
class Convolve(Primitive):
    """`np.convolve` of each row of (a, n) with that of (a, m), where n >= m > 0."""

    mode: Literal["full", "same", "valid"]


@dataclass(frozen=True)
class Fourier(Primitive):
    """`np.fft`'s "fft", "ifft", "rfft" or "irfft" of each row of a matrix, with no scaling."""

    name: str
    length: int


@dataclass(frozen=True, eq=False)
class Operate(Primitive):
    """One of distlin's operations that can fail. By itself it fails nothing: see `Check`.

    Each operand is (a, *core), in `call.dtype`. The results are `call.outputs`, each (a, *core),
    and then the uint8 status, (a,). They are blank where that is not `OK`, unless `is_checked`
    says that a `Check` of the status follows, so that nobody will see them.
    """

    call: Call
    is_checked: bool


@dataclass(frozen=True)
class Check(Primitive):
    """Fails the matrix with the first status other than `OK` in the uint8 operand. No results."""


@dataclass(frozen=True, eq=False)
class Scan(Primitive):
    """Runs `body` once for each row of the scanned operands.

    The operands are `carried` values, then `scanned` arrays of `length` rows, then values that
    every step sees. The body takes the same, with one row of each scanned array, and gives the next
    carried values and then its own results. Those come out stacked, after the last carried values.
    """

    body: "Program"
    carried: int
    scanned: int
    length: int


@dataclass(frozen=True, eq=False)
class Iterate(Primitive):
    """Runs `body` until it says that this matrix is done, or the matrix fails.

    The operands are `carried` values and then values that every step sees. The body takes the same,
    and gives the next carried values and then one boolean. The results are the carried values that
    came with true. A matrix that is not done after `max_steps` fails with `NO_CONVERGENCE`.
    """

    body: "Program"
    carried: int
    max_steps: int


@dataclass(frozen=True, eq=False)
class Compiled(Primitive):
    """One kernel on the lanes, among steps that are interpreted. Only placing makes these.

    With a `stretch`, the body is one long `Scan`, and the kernel takes that many rows at a time.
    """

    body: "Program"
    stretch: int | None = None


@dataclass(frozen=True, eq=False)
class Step:
    primitive: Primitive
    operands: tuple[Value, ...]
    results: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in order. They use no values but the program's inputs and earlier steps' results.

    Attributes:
        shared: The positions of the inputs that are the same for the whole batch.
        prologue: Steps that need only those inputs. They run once, before `steps`.
    """

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]
    shared: tuple[int, ...] = ()
    prologue: tuple[Step, ...] = ()

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.prologue + self.steps

    @property
    def shared_values(self) -> set[Value]:
        made = (value for step in self.prologue for value in step.results)
        return {*(self.inputs[i] for i in self.shared), *made}


# These can fail a matrix, or hold steps that can. The first failure is the one that counts, so no
# pass moves or merges them.
ORDERED = Check | Scan | Iterate


def own_inputs(loop: Scan | Iterate) -> int:
    """How many of the body's inputs are its own. The rest are the outer values themselves."""
    return loop.carried + (loop.scanned if isinstance(loop, Scan) else 0)


def with_body(loop_step: Step, steps: Sequence[Step], outputs: Sequence[Value]) -> Step:
    """The loop with these steps as its body. What they need from outside becomes its operands."""
    loop = loop_step.primitive
    assert isinstance(loop, Scan | Iterate)
    own = loop.body.inputs[: own_inputs(loop)]
    steps, free = needed_steps(steps, outputs)
    outer = [value for value in free if value not in own]
    body = Program((*own, *outer), tuple(steps), tuple(outputs))
    operands = (*loop_step.operands[: len(own)], *outer)
    return Step(replace(loop, body=body), operands, loop_step.results)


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


def weighted_steps(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step, those within loops too, and about how often it runs."""
    for step in steps:
        yield step, times
        loop = step.primitive
        if isinstance(loop, Scan | Iterate):
            guess = 20 if times == 1 else 3  # A nested `iterate` usually needs few steps.
            passes = loop.length if isinstance(loop, Scan) else min(loop.max_steps, guess)
            yield from weighted_steps(loop.body.steps, times * passes)


def flops(steps: Sequence[Step]) -> float:
    """Roughly the floating-point operations for one matrix. Moving an entry counts as one."""
    return sum(times * _flops(step) for step, times in weighted_steps(steps))


def _flops(step: Step) -> float:
    match step.primitive:
        case Operate(call):
            return call.cost * step.results[0].shape[0]
        case MatMul() | Convolve():
            return 2 * step.results[0].size * step.operands[1].shape[1]
    return sum(value.size for value in step.results)
