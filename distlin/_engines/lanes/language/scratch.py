"""Shares out a kernel's scratch memory while the kernel is written, and reuses what is dead."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

SCRATCH_ALIGNMENT = 128


class Scratch:
    """A stretch is in use until its owner is collected, since no later instruction can name it.

    Attributes:
        size: The bytes that the kernel needs.
        stack_bytes: What large buffers have taken of the stack instead.
    """

    def __init__(self) -> None:
        self.size = self.stack_bytes = 0
        self._in_use: set[range] = set()
        # For each loop that is being written, the stretches to free once it ends.
        self._loops: list[list[range]] = []

    def reserve(self, size: int, owner: object) -> int:
        """The offset of the first gap that holds this many bytes."""
        size += -size % SCRATCH_ALIGNMENT
        start = 0
        for taken in sorted(self._in_use.copy(), key=lambda taken: taken.start):
            if start + size <= taken.start:
                break
            start = taken.stop
        stretch = range(start, start + size)
        self._in_use.add(stretch)
        self.size = max(self.size, stretch.stop)
        weakref.finalize(owner, self._free, stretch, tuple(self._loops))
        return start

    @contextmanager
    def loop(self) -> Iterator[None]:
        self._loops.append([])
        yield
        self._in_use.difference_update(self._loops.pop())

    def _free(self, stretch: range, born_in: tuple[list[range], ...]) -> None:
        # What is older than a loop is read again on its next step, so it lasts to that loop's end.
        younger = [loop for loop in self._loops if not any(loop is old for old in born_in)]
        if younger:
            younger[0].append(stretch)
        else:
            self._in_use.discard(stretch)
