"""Decides when a vector gives up on the last few slow matrices of an `iterate`.

Those are put off: `cpu/rounds.py` packs them together, and runs them again from the start.
"""

from llvmlite import ir

from distlin._core.kernel import PUT_OFF
from distlin._engines.lanes.language.control import Index
from distlin._engines.lanes.language.numbers import Mask, Number, Variable, as_lanes
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.writer import I64, current
from distlin._trace.program import Iterate, Program, Step, flops

# What gathering a matrix and scattering its results costs, in flops.
_FLOPS_TO_MOVE = 400


class Waiting:
    """Puts matrices off once the idle lanes have lost more steps than a restart would repeat.

    Args:
        patience: How many times as much they must have lost. Infinity puts nothing off.
    """

    def __init__(self, program: Program, loop: Step, patience: Number) -> None:
        assert isinstance(loop.primitive, Iterate)
        others = _FLOPS_TO_MOVE + flops([step for step in program.steps if step is not loop])
        self._idle_steps, self._patience = Variable(0), patience
        self._steps_to_repeat = Variable(others / max(1, flops(loop.primitive.body.steps)))

    def before_step(self, active: Mask) -> Mask:
        """The lanes that take this step: the active ones, or none if those are now put off."""
        builder, lanes = current().builder, current().lanes
        count = builder.ctpop(builder.bitcast(active.value, ir.IntType(lanes)))
        busy = as_lanes(Index(builder.zext(count, I64)))
        is_put_off = active & (self._idle_steps > busy * self._steps_to_repeat * self._patience)
        fail(is_put_off, PUT_OFF)
        self._idle_steps.set(self._idle_steps + (lanes - busy))
        self._steps_to_repeat.set(self._steps_to_repeat + 1)
        return active & ~is_put_off
