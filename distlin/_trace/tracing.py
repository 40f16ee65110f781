"""Runs a function on traced values, to get its program."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from distlin._core.operation import Array
from distlin._trace import rules  # noqa: F401  This fills the table of rules.
from distlin._trace.array import Traced
from distlin._trace.program import Program
from distlin._trace.rebinding import call_rebound
from distlin._trace.recorder import Recorder, ValueType, recorder
from distlin._trace.refusals import BRANCH, NUMBER, CannotBranch, NeedsPlainValue, call_users_code


def trace(
    function: Callable[..., Sequence[Traced]], types: Sequence[ValueType], captures: bool = True
) -> tuple[Program, tuple[Array, ...]]:
    """The program, and the captured values that are its last inputs.

    `function` must call the user's code through `call_traced`.
    """
    with suppress(NeedsPlainValue):
        return _trace(function, types, False, captures)
    return _trace(function, types, True, captures)


def _trace(
    function: Callable[..., Sequence[Traced]],
    types: Sequence[ValueType],
    traces_new_arrays: bool,
    captures: bool,
) -> tuple[Program, tuple[Array, ...]]:
    active = Recorder(traces_new_arrays, captures)
    with active.active():
        inputs = [active.new_value(*kind) for kind in types]
        try:
            outputs = [output.value for output in function(*map(Traced, inputs))]
        except ValueError as error:
            # NumPy reports a refused `array[i] = x` as "setting an array element with a sequence".
            if isinstance(cause := error.__cause__, NeedsPlainValue | CannotBranch):
                message = str(cause).replace(BRANCH, NUMBER)
                raise NeedsPlainValue(message).with_traceback(error.__traceback__) from None
            raise
    return active.finish(inputs, outputs)


def call_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if recorder().traces_new_arrays:
        return call_rebound(function, *args, **kwargs)
    return call_users_code(function, *args, **kwargs)
