"""Loops and branches. A loop is either written out in full or becomes a loop of the kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

from distlin._engines.lanes.lanes import Lanes, lanes
from distlin._engines.lanes.program import I64, current

Position: TypeAlias = "Index | int"

# Four independent sums hide the latency of an addition, and fit the registers of any processor.
BLOCK = 4


class Index:
    """An integer that is known only when the kernel runs."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __add__(self, other: Position) -> "Index":
        return Index(current().builder.add(self.value, integer(other), flags=["nsw"]))

    def __sub__(self, other: Position) -> "Index":
        return Index(current().builder.sub(self.value, integer(other), flags=["nsw"]))

    def __rsub__(self, other: int) -> "Index":
        return Index(I64(other)) - self

    def __mul__(self, other: Position) -> "Index":
        return Index(current().builder.mul(self.value, integer(other), flags=["nsw"]))

    def __and__(self, other: int) -> "Index":
        return Index(current().builder.and_(self.value, I64(other)))

    __radd__, __rmul__ = __add__, __mul__


def integer(position: Position) -> Any:
    return position.value if isinstance(position, Index) else I64(position)


def below(left: Position, right: Position) -> Any:
    """A condition for `when`."""
    return current().builder.icmp_signed("<", integer(left), integer(right))


def smaller(left: Position, right: Position) -> Index:
    return Index(current().builder.select(below(left, right), integer(left), integer(right)))


def as_lanes(position: Position) -> Lanes:
    if isinstance(position, int):
        return lanes(position)
    program = current()
    return Lanes(program.splat(program.builder.sitofp(position.value, program.scalar)))


def loop(start: Position, stop: Position, step: int = 1) -> Iterator[Position]:
    if isinstance(start, int) and isinstance(stop, int):
        positions = range(start, stop, step)
        if current().unrolled or len(positions) <= 1:
            return iter(positions)
    return Loop(start, stop, step).__iter__()


def backwards(start: Position, stop: Position) -> Iterator[Position]:
    """From `stop - 1` down to `start`."""
    return loop(stop - 1, start - 1, -1)


def blocks(start: Position, stop: Position) -> Iterator[list[Position]]:
    """The positions a few at a time, so that the body can share loads and overlap its sums."""
    if isinstance(start, int) and isinstance(stop, int):
        end = start if current().unrolled else stop - max(stop - start, 0) % BLOCK
        yield from ([first + i for i in range(BLOCK)] for first in loop(start, end, BLOCK))
        if end < stop:
            yield list(range(end, stop))
        return
    count = stop - start
    position = stop - (count & (BLOCK - 1))
    yield from ([first + i for i in range(BLOCK)] for first in loop(start, position, BLOCK))
    for width in (2, 1):
        with when(below(0, count & width)):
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
        self.continue_while(below(stop, index) if descends else below(index, stop))
        yield index
        counter.add_incoming((index + step).value, builder.block)
        builder.branch(head).set_metadata("llvm.loop", _never_unroll(builder.module))
        builder.position_at_end(self._exit)

    def continue_while(self, condition: Any) -> None:
        builder = current().builder
        body = builder.append_basic_block("body")
        builder.cbranch(condition, body, self._exit)
        builder.position_at_end(body)


def _never_unroll(module: Any) -> Any:
    """LLVM's own unrolling multiplies the compile time, and gains nothing over `blocks`."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    # A loop's metadata must be a node of its own whose first operand is itself.
    node = module.add_metadata([ir.MetaDataString(module, module.get_unique_name("loop"))])
    node.operands = (node, hint)
    return node


def when(condition: Any) -> Any:
    """A context whose body runs only if the condition holds."""
    return current().builder.if_then(condition)


@contextmanager
def rolled() -> Iterator[None]:
    """Keeps the loops of a rarely taken branch as loops, which compile faster."""
    program = current()
    before, program.unrolled = program.unrolled, False
    yield
    program.unrolled = before
