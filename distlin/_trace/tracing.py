"""Runs a function on traced values, to get its program."""

from collections.abc import Callable, Sequence

from distlin._core.operation import Array
from distlin._trace import dispatch, rules  # noqa: F401  These give traced values their functions.
from distlin._trace.array import Traced
from distlin._trace.program import Program
from distlin._trace.recorder import Recorder, ValueType
from distlin._trace.refusals import reraising_refusals


def trace(
    function: Callable[..., Sequence[Traced]], types: Sequence[ValueType], captures: bool = True
) -> tuple[Program, tuple[Array, ...]]:
    """The program, and the captured values that are its last inputs.

    Args:
        function: It must call the user's code through `call_traced`.
        captures: If false, every plain value is compiled in.
    """
    active = Recorder(captures)
    with active.active(), reraising_refusals():
        inputs = [active.new_value(*kind) for kind in types]
        outputs = [output.value for output in function(*map(Traced, inputs))]
    return active.finish(inputs, outputs)
