"""Loops and branches. A short loop is written out, and a long one becomes a loop of the kernel."""

from collections.abc import Iterator
from typing import Any, NoReturn, TypeAlias

from llvmlite import ir

from distlin._engines.lanes.language.writer import I1, I64, current

Position: TypeAlias = "Index | int"

# Four independent sums hide the latency of an addition, and fit the registers of any processor.
BLOCK = 4


class Unknown:
    """A value that only the running kernel knows, so Python must not branch on it."""

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} has no value while the kernel is written; use where or when"
        )


class Condition(Unknown):
    """One truth value for all lanes."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(current().builder.and_(self.value, other.value))

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(current().builder.or_(self.value, other.value))

    def __invert__(self) -> "Condition":
        return Condition(current().builder.not_(self.value))


class Index(Unknown):
    """One integer for all lanes, such as the counter of a loop that is not written out."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __add__(self, other: Position) -> "Index":
        if isinstance(other, int) and other == 0:
            return self
        return Index(current().builder.add(self.value, integer(other), flags=["nsw"]))

    def __sub__(self, other: Position) -> "Index":
        return Index(current().builder.sub(self.value, integer(other), flags=["nsw"]))

    def __rsub__(self, other: int) -> "Index":
        return Index(I64(other)) - self

    def __mul__(self, other: Position) -> "Index":
        if isinstance(other, int) and other == 1:
            return self
        return Index(current().builder.mul(self.value, integer(other), flags=["nsw"]))

    def __and__(self, other: Position) -> "Index":
        return Index(current().builder.and_(self.value, integer(other)))

    def __divmod__(self, other: Position) -> tuple["Index", "Index"]:
        """For numbers that are not negative."""
        quotient = Index(current().builder.udiv(self.value, integer(other)))
        return quotient, self - quotient * other

    __radd__, __rmul__ = __add__, __mul__

    def _compare(self, how: str, other: Position) -> Condition:
        return Condition(current().builder.icmp_signed(how, self.value, integer(other)))

    def __lt__(self, other: Position) -> Condition:
        return self._compare("<", other)

    def __gt__(self, other: Position) -> Condition:
        return self._compare(">", other)

    def __eq__(self, other: Position) -> Condition:  # type: ignore[override]
        return self._compare("==", other)


class Counter(Index):
    """An integer that loops and branches can change. `get` takes a snapshot."""

    def __init__(self, initial: Position) -> None:
        self._slot = current().on_stack(I64)
        self.set(initial)

    @property
    def value(self) -> Any:
        return current().builder.load(self._slot)

    def get(self) -> Index:
        return Index(self.value)

    def set(self, position: Position) -> None:
        current().builder.store(integer(position), self._slot)


def integer(position: Position) -> Any:
    return position.value if isinstance(position, Index) else I64(position)


def _truth(condition: Condition | bool) -> Any:
    return condition.value if isinstance(condition, Condition) else I1(condition)


def either(condition: Condition | bool, yes: Position, no: Position) -> Index:
    return Index(current().builder.select(_truth(condition), integer(yes), integer(no)))


def smaller(left: Position, right: Position) -> Index:
    return either(left < right, left, right)


def larger(left: Position, right: Position) -> Index:
    return either(left > right, left, right)


def when(condition: Condition | bool) -> Any:
    """A context whose body runs only if the condition holds."""
    return current().builder.if_then(_truth(condition))


def loop(start: Position, stop: Position, step: int = 1) -> Iterator[Position]:
    """`range` for a kernel. It gives plain integers if it is written out, and else one Index."""
    if isinstance(start, int) and isinstance(stop, int):
        positions = range(start, stop, step)
        if len(positions) <= current().most_unrolled // abs(step) or len(positions) == 1:
            return iter(positions)
    return iter(Loop(start, stop, step))


def backwards(start: Position, stop: Position) -> Iterator[Position]:
    """From `stop - 1` down to `start`."""
    return loop(stop - 1, start - 1, -1)


def blocks(start: Position, stop: Position, size: int = BLOCK) -> Iterator[list[Position]]:
    """The positions a few at a time, so that the body can share loads and overlap its sums.

    `size` needs a known start and stop.
    """
    if not current().has_blocks:
        yield from ([position] for position in loop(start, stop))
        return
    if isinstance(start, int) and isinstance(stop, int):
        end = stop - max(stop - start, 0) % size
        yield from ([first + i for i in range(size)] for first in loop(start, end, size))
        if end < stop:
            yield list(range(end, stop))
        return
    count = stop - start
    position = stop - (count & (BLOCK - 1))
    yield from ([first + i for i in range(BLOCK)] for first in loop(start, position, BLOCK))
    for width in (2, 1):
        with when(count & width > 0):
            yield [position + i for i in range(width)]
        position = position + (count & width)


class Loop:
    """A loop of the kernel. Its body in Python runs once."""

    def __init__(self, start: Position, stop: Position, step: Position = 1) -> None:
        self._bounds = start, stop, step
        self._exit = current().builder.append_basic_block("exit")

    def __iter__(self) -> Iterator[Index]:
        start, stop, step = self._bounds
        builder = current().builder
        before, head = builder.block, builder.append_basic_block("head")
        builder.branch(head)
        builder.position_at_end(head)
        counter = builder.phi(I64)
        counter.add_incoming(integer(start), before)
        index = Index(counter)
        descends = isinstance(step, int) and step < 0
        self.continue_while(index > stop if descends else index < stop)
        with current().scratch.loop():
            yield index
        counter.add_incoming((index + step).value, builder.block)
        builder.branch(head).set_metadata("llvm.loop", _never_unroll(builder.module))
        builder.position_at_end(self._exit)

    def continue_while(self, condition: Condition) -> None:
        builder = current().builder
        body = builder.append_basic_block("body")
        builder.cbranch(condition.value, body, self._exit)
        builder.position_at_end(body)


def _never_unroll(module: Any) -> Any:
    """LLVM's own unrolling multiplies the compile time, and gains nothing over `blocks`."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    # LLVM requires a loop's metadata to be a node of its own whose first operand is itself.
    node = module.add_metadata([ir.MetaDataString(module, module.get_unique_name("loop"))])
    node.operands = (node, hint)
    return node
