"""Tells when the lanes of an `iterate` have waited too long for a few slow matrices."""

from llvmlite import ir

from distlin._core.kernel import PUT_OFF
from distlin._engines.lanes.language.control import Index
from distlin._engines.lanes.language.numbers import Mask, Number, Variable, as_lanes
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.writer import I64, current
from distlin._trace.program import Iterate, Program, Step, flops

# What gathering a matrix and scattering its results costs, in flops.
_MOVING = 400


class Waiting:
    """Counts the steps that lanes have waited, beside those that starting again would repeat."""

    def __init__(self, program: Program, loop: Step, patience: Number) -> None:
        assert isinstance(loop.primitive, Iterate)
        others = _MOVING + flops([step for step in program.steps if step is not loop])
        self._waited, self._patience = Variable(0), patience
        self._repeated = Variable(others / max(1, flops(loop.primitive.body.steps)))

    def before_step(self, active: Mask) -> Mask:
        """The lanes that go on. That is none if they are put off."""
        builder, lanes = current().builder, current().lanes
        count = builder.ctpop(builder.bitcast(active.value, ir.IntType(lanes)))
        busy = as_lanes(Index(builder.zext(count, I64)))
        is_put_off = active & (self._waited > busy * self._repeated * self._patience)
        fail(is_put_off, PUT_OFF)
        self._waited.set(self._waited + (lanes - busy))
        self._repeated.set(self._repeated + 1)
        return active & ~is_put_off
