"""What a traced array and its views share. Assigning to any of them gives it a new value."""

from collections.abc import Callable

from distlin._trace import refusals
from distlin._trace.program import Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import refusal


class Memory:
    def __init__(self, value: Value) -> None:
        self.shape, self.dtype = value.shape, value.dtype
        self._value, self._scope = value, recorder().scopes[-1]

    @property
    def version(self) -> object:
        """An object that is replaced at each write."""
        return self._value

    def read(self) -> Value:
        if self._scope not in recorder().scopes:
            raise refusal(refusals.KEPT)
        return self._value

    def write(self, value: Value) -> None:
        if self._scope is not recorder().scopes[-1]:
            raise refusal(refusals.OUTER_STATE)
        self._value = value


class LinkedMemory(Memory):
    """The memory of a view that is computed, such as `z.real`, or `a[k]` for a traced k.

    It hands each write on to its parent, and reads again once that has changed. If the parent is
    a plain array, which may change unseen, it reads again every time.
    """

    def __init__(
        self, parent: Memory | None, read: Callable[[], Value], write: Callable[[Value], None]
    ) -> None:
        super().__init__(read())
        self._parent, self._read, self._write = parent, read, write
        self._seen = self.version

    @property
    def version(self) -> object:
        return self._parent.version if self._parent else object()

    def read(self) -> Value:
        first = super().read()
        return first if self.version is self._seen else self._read()

    def write(self, value: Value) -> None:
        self._write(value)
