"""The program of a vectorized function: a flat list of steps on the values of one matrix.

The tracer reduces all of NumPy to the few primitives here, and each engine has one rule for each.
Nothing is implicit: the tracer has already broadcast and cast every operand. Where a primitive
gives shapes such as (a, n), they are exact, and the tracer reshapes before and after it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Constant:
    """Values that are compiled in, such as an integer or the zeros of `np.triu`."""

    array: Array


@dataclass(frozen=True)
class Elementwise:
    """A ufunc with one result. The operands have the result's shape and the dtypes of its loop."""

    ufunc: np.ufunc


@dataclass(frozen=True)
class Cast:
    """`astype` to the result's dtype."""


@dataclass(frozen=True)
class ComplexPart:
    """The real or the imaginary part of a complex operand."""

    is_imaginary: bool


@dataclass(frozen=True)
class Select:
    """`np.where(condition, yes, no)`, all of one shape."""


@dataclass(frozen=True, eq=False)
class Rearrange:
    """Any moving of entries: reshaping, slicing, broadcasting, joining and item assignment.

    The operands, all of the result's dtype, are flattened and joined. `places` has the result's
    shape, and says where each of its entries is among those.
    """

    places: Array


@dataclass(frozen=True)
class Take:
    """Rows picked by traced integers: (n, r) and int64 (k,), all within [0, n), give (k, r)."""


@dataclass(frozen=True)
class Reduce:
    """(a, n) gives (a,), with n > 0. The `arg` kinds give int64, and the others keep the dtype."""

    kind: Literal["sum", "prod", "min", "max", "argmin", "argmax"]


@dataclass(frozen=True)
class CumulativeSum:
    """Along the last axis of (a, n)."""


@dataclass(frozen=True)
class Sort:
    """Along the last axis of (a, n), with NaN last. `indices` gives the stable argsort instead."""

    indices: bool


@dataclass(frozen=True)
class MatMul:
    """(a, m, n) and (a, n, k) of one dtype give (a, m, k)."""


@dataclass(frozen=True, eq=False)
class Operate:
    """One of distlin's operations that can fail. By itself it fails nothing: see `Check`.

    Each operand is (a, *core), in `call.dtype`. The results are `call.outputs`, each (a, *core),
    and then the uint8 status, (a,). They are blank where that is not `OK`, unless `is_checked`
    says that a `Check` of the status follows, so that nobody will see them.
    """

    call: Call
    is_checked: bool


@dataclass(frozen=True)
class Check:
    """Fails the matrix with the first status other than `OK` in the uint8 operand. No results."""


@dataclass(frozen=True, eq=False)
class Scan:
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
class Iterate:
    """Runs `body` until it says that this matrix is done, or the matrix fails.

    The operands are `carried` values and then values that every step sees. The body takes the same,
    and gives the next carried values and then one boolean. The results are the carried values that
    came with true. A matrix that is not done after `max_steps` fails with `NO_CONVERGENCE`.
    """

    body: "Program"
    carried: int
    max_steps: int


Primitive = (
    Constant
    | Elementwise
    | Cast
    | ComplexPart
    | Select
    | Rearrange
    | Take
    | Reduce
    | CumulativeSum
    | Sort
    | MatMul
    | Operate
    | Check
    | Scan
    | Iterate
)


@dataclass(frozen=True, eq=False)
class Step:
    primitive: Primitive
    operands: tuple[Value, ...]
    results: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in order. They use no values but the program's inputs and earlier steps' results."""

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]


def weighted_steps(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step, those within loops too, and about how often it runs."""
    for step in steps:
        yield step, times
        loop = step.primitive
        if isinstance(loop, Scan | Iterate):
            passes = loop.length if isinstance(loop, Scan) else min(loop.max_steps, 20)
            yield from weighted_steps(loop.body.steps, times * passes)
