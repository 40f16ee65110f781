"""What a Dask task does with one block of a call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from distlin._core.call import Call
from distlin._core.dtypes import blank
from distlin._core.errors import ShapeError
from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._core.threads import InterruptiblePool
from distlin._engines import run

Region = tuple[slice, ...]


def run_block(call: Call, region: Region, *blocks: Array) -> tuple[Array, ...]:
    """The call's results for one region of its batch."""
    results = _run_serially(call, blocks, tuple(axis.start for axis in region))
    declared = tuple(axis.stop - axis.start for axis in region) + call.results[0].core
    if results[0].shape != declared:
        raise ShapeError(_undeclared(call, blocks))
    return results


def skip_block(call: Call, region: Region) -> tuple[Array, ...]:
    """The results for a region in which `where` selects nothing."""
    batch = tuple(axis.stop - axis.start for axis in region)
    results = [np.full(batch + r.core, blank(r.dtype), r.dtype) for r in call.results]
    if call.policy.returns_status:
        results[-1].fill(Status.SKIPPED)
    return tuple(results)


def _undeclared(call: Call, blocks: Sequence[Array]) -> str:
    named = zip(call.inputs, blocks, strict=False)
    found = " and ".join(f"a block of {a.name} has shape {np.shape(block)}" for a, block in named)
    return f"{call.op.name}: {found}, but each needs the shape that its array's chunks declare"


def run_unsized_block(
    call: Call, broadcasts: Sequence[Sequence[bool]], *blocks: Array
) -> tuple[Array, ...]:
    """The same where chunk sizes are unknown, so that only now can the blocks be compared.

    `broadcasts` marks the batch axes of each input that have length 1 in the whole array. A block
    that merely happens to have one row must not be broadcast.
    """
    lengths: dict[int, int] = {}
    for argument, block, marks in zip(call.inputs, blocks, broadcasts, strict=False):
        for axis, (length, broadcast) in enumerate(zip(np.shape(block), marks, strict=False)):
            if not broadcast and lengths.setdefault(axis - len(marks), length) != length:
                raise ShapeError(
                    f"{call.op.name}: a block of {argument.name} has shape {block.shape}, but "
                    f"needs length {lengths[axis - len(marks)]} on axis {axis} to match the "
                    "other inputs' blocks; call compute_chunk_sizes() on the inputs"
                )
    return _run_serially(call, blocks, None)


def _run_serially(
    call: Call, blocks: Sequence[Array], offset: tuple[int, ...] | None
) -> tuple[Array, ...]:
    if call.engine != "lapack" or not call.cost:
        return run(call, blocks, offset)
    with _BLAS.one_thread():
        return run(call, blocks, offset)


class _BlasThreads:
    """Keeps BLAS on one thread while any task runs, because Dask supplies the threads.

    Where the limit is the whole process's, the first task in sets it and the last one out lifts
    it. Where each thread has its own, each task sets that.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._limit: Any = None

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._limit = _on_a_passing_thread(lambda: _blas_libraries().limit(limits=1))
            self._tasks += 1
        try:
            with _blas_libraries().limit(limits=1):
                yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    _on_a_passing_thread(self._limit.restore_original_limits)


def _on_a_passing_thread(function: Callable[[], Any]) -> Any:
    """threadpoolctl ignores all other threads for as long as the one that set a limit lives."""
    with InterruptiblePool(1) as pool:
        return pool.submit(function).result()


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


_BLAS = _BlasThreads()
