"""Turns routines for one matrix into compiled loops over a batch."""

import threading
from collections.abc import Sequence
from typing import Any

import numba

from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._engines.lapack.compiling import compile_cached
from distlin._engines.lapack.pointers import StridedBatch, at, each_at, stack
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

_loops: dict[tuple[Any, ...], Routine] = {}
_compiling = threading.Lock()


def launch(make_loop: Routine, routines: Sequence[Routine], like: Array, *arguments: Any) -> None:
    """Run `make_loop(*routines)`. The dtype of `like` must settle the types of the arguments."""
    key = (make_loop, *routines, like.dtype)
    if key not in _loops:
        with _compiling:
            if key not in _loops:
                variant = " ".join(f"{f.__module__}.{f.__name__}" for f in (make_loop, *routines))
                signature = tuple(map(numba.typeof, arguments))
                compiled = compile_cached(make_loop(*routines), variant, signature)
                # Going straight in saves working out the types again on every call.
                _loops[key] = compiled.get_overload(signature)
    _loops[key](*arguments)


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
