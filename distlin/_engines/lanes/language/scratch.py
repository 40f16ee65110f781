"""Owns a kernel's scratch memory, and lets buffers share it if they are never needed together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

SCRATCH_ALIGNMENT = 128


@dataclass
class Reservation:
    """One buffer's bytes. Time is counted in reservations, as the kernel is written.

    Attributes:
        end: The first reservation that comes after its last use, and so can take its place.
        offset: An LLVM constant, whose value `Scratch.finish` fills in.
    """

    size: int
    begin: int
    end: int
    offset: Any


class Scratch:
    """A reservation lasts until the last instruction that uses it, through any view.

    Attributes:
        stack_bytes: What large buffers have taken of the stack instead.
    """

    def __init__(self) -> None:
        self.stack_bytes = 0
        self._all: list[Reservation] = []
        # For each loop that is being written: when it began, and the older reservations it uses.
        self._loops: list[tuple[int, list[Reservation]]] = []

    def reserve(self, size: int) -> Reservation:
        now = len(self._all)
        self._all.append(
            Reservation(size + -size % SCRATCH_ALIGNMENT, now, now + 1, ir.IntType(64)(0))
        )
        return self._all[-1]

    def use(self, reservation: Reservation) -> None:
        reservation.end = len(self._all)
        for begin, used in self._loops:
            if reservation.begin < begin:
                used.append(reservation)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """A buffer made before a loop and used in it must last until the loop ends."""
        self._loops.append((len(self._all), []))
        yield
        for reservation in self._loops.pop()[1]:
            reservation.end = len(self._all)

    def finish(self) -> int:
        """Puts each reservation in the first gap that holds it, and returns the bytes in all."""
        live: list[Reservation] = []
        for new in self._all:
            live, start = [old for old in live if old.end > new.begin], 0
            for old in sorted(live, key=lambda old: old.offset.constant):
                if start + new.size <= old.offset.constant:
                    break
                start = old.offset.constant + old.size
            new.offset.constant = start
            live.append(new)
        return max((one.offset.constant + one.size for one in self._all), default=0)
