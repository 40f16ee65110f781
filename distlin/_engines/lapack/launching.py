"""Turns routines for one matrix into compiled loops over a batch."""

import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from numba import from_dtype, types

from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._engines.lapack.compiling import compiled
from distlin._engines.lapack.pointers import Address, StridedBatch, at, each_at, stack
from distlin._engines.lapack.routines import Routine

# Plain integers, which compiled code can store and compare.
OK = int(Status.OK)
NON_FINITE_INPUT = int(Status.NON_FINITE_INPUT)
SINGULAR = int(Status.SINGULAR)
NOT_POSITIVE_DEFINITE = int(Status.NOT_POSITIVE_DEFINITE)
NO_CONVERGENCE = int(Status.NO_CONVERGENCE)
OVERFLOW = int(Status.OVERFLOW)
NO_SOLUTION = int(Status.NO_SOLUTION)
TOO_FEW_OBSERVATIONS = int(Status.TOO_FEW_OBSERVATIONS)

_loops: dict[tuple[Any, ...], tuple[Callable[[bytes], int], struct.Struct]] = {}
_compiling = threading.Lock()


def launch(make_loop: Routine, routines: Sequence[Routine], like: Array, *arguments: Any) -> None:
    """Run `make_loop(*routines)`. The dtype of `like` must settle the types of the arguments.

    An argument is an `Address`, a number, or a tuple of arguments. A bool arrives as an integer.
    """
    key = (make_loop, *routines, like.dtype)
    numbers = _flattened(arguments, [])
    if key not in _loops:
        with _compiling:
            if key not in _loops:
                name = " ".join(f"{f.__module__}.{f.__name__}" for f in (make_loop, *routines))
                # Every number takes eight bytes, so nested tuples have no padding in memory.
                layout = "".join("d" if isinstance(n, float) else "q" for n in numbers)
                loop = compiled(make_loop(*routines), name, _type_of(arguments))
                _loops[key] = loop, struct.Struct(layout)
    loop, packing = _loops[key]
    if loop(packing.pack(*numbers)):
        raise RuntimeError("a compiled kernel raised an exception; this is a fault in distlin")


def _flattened(arguments: tuple[Any, ...], numbers: list[Any]) -> list[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            _flattened(argument, numbers)
        else:
            numbers.append(argument.value if isinstance(argument, Address) else argument)
    return numbers


def _type_of(argument: Any) -> Any:
    if isinstance(argument, Address):
        return types.CPointer(from_dtype(argument.array.dtype))
    if not isinstance(argument, tuple):
        return types.float64 if isinstance(argument, float) else types.int64
    members = list(map(_type_of, argument))
    is_named = hasattr(argument, "_fields")
    return types.NamedTuple(members, type(argument)) if is_named else types.Tuple(members)


def for_each_matrix(body: Routine, arrays: Sequence[Array], status: Array, *arguments: Any) -> None:
    """Set each status to `body(*cores, *arguments)`."""
    stacks = tuple(map(stack, arrays))
    launch(_matrix_loop, [body], arrays[0], stacks, stack(status), arguments)


def _matrix_loop(body: Routine) -> Routine:
    def matrices(
        stacks: tuple[StridedBatch, ...], status: StridedBatch, arguments: tuple[Any, ...]
    ) -> None:
        for outer in range(status.outer):
            for inner in range(status.inner):
                at(status, outer, inner)[0] = body(*each_at(stacks, outer, inner), *arguments)

    return matrices
