"""Holds BLAS to one thread while Dask or distlin supplies the threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from distlin._core.threads import InterruptiblePool


class _BlasThreads:
    """Keeps BLAS on one thread while any task runs.

    Some builds of BLAS have one limit for the process: the first task sets it, and the last one
    to end lifts it. Others have a limit for each thread, which each task sets.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._limit: Any = None

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._tasks and _has_threads():
                self._limit = _on_a_new_thread(lambda: _blas_libraries().limit(limits=1))
            self._tasks += 1
        try:
            with _blas_libraries().limit(limits=1) if _has_threads() else nullcontext():
                yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks and self._limit:
                    _on_a_new_thread(self._limit.restore_original_limits)
                    self._limit = None


def _has_threads() -> bool:
    return any(blas.get_num_threads() > 1 for blas in _blas_libraries().lib_controllers)


def _on_a_new_thread(function: Callable[[], Any]) -> Any:
    """threadpoolctl ignores all other threads for as long as the one that set a limit lives."""
    with InterruptiblePool(1) as pool:
        return pool.submit(function).result()


@cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _BlasThreads().one_thread
