"""A thread pool that Ctrl-C cannot deadlock."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")


class InterruptiblePool(ThreadPoolExecutor):
    """In a `with` block, Ctrl-C is raised by the next task to start, or else on leaving.

    Python would raise it anywhere, even just after taking the lock of a queue or a future. The
    threads would then wait for that lock, and the block for them. A second Ctrl-C acts at once.
    """

    is_interrupted = False
    _handles_signal = False

    def __enter__(self) -> Self:
        self._handles_signal = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._handles_signal:
            signal.signal(signal.SIGINT, self._note_interrupt)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            self.shutdown()
        finally:
            if self._handles_signal:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.is_interrupted and kind is not KeyboardInterrupt:
            raise KeyboardInterrupt

    def submit(self, task: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def unless_interrupted() -> T:
            if self.is_interrupted:
                raise KeyboardInterrupt
            return task(*args, **kwargs)

        return super().submit(unless_interrupted)

    def _note_interrupt(self, *details: object) -> None:
        self.is_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
