"""The calls from the tracer into the user's code."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from distlin._trace.recorder import recorder
from distlin._trace.refusals import call_users_code, package_of
from distlin._trace.user_code.identity import checking_is_tests
from distlin._trace.user_code.rebinding import Rebinding
from distlin._trace.user_code.state import State


def call_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a vectorized function, once. It is refused if it draws random numbers."""
    if is_distlins(function):
        return function(*args, **kwargs)
    active = recorder()
    active.user = active.user or Rebinding(function)
    state = State(active.user, function, kwargs, only_generators=True)
    state.check_methods()
    try:
        with checking_is_tests(state.functions):
            result = call_step(function, *args, **kwargs)
    finally:
        if len(active.scopes) == 1 and not active.is_in_users_code:
            state.restore_arrays()
    if refuse := state.first_change():
        raise refuse()
    return result


def call_step(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a function that was handed to the tracer. distlin's own need no stand-ins."""
    active = recorder()
    if not active.user or is_distlins(function):
        return function(*args, **kwargs)
    seen = active.user.stand_in(function)
    with active.running(is_users_code=True):
        return call_users_code(seen, *args, **kwargs)


def watching(step: Any) -> Callable[[], Callable[[], TypeError] | None]:
    """Notes the objects that a step can reach. Call the result to learn whether any changed."""
    user = recorder().user
    if not user or is_distlins(step):
        return lambda: None
    return State(user, step, {}).first_change


def is_distlins(function: Any) -> bool:
    return type(function) is FunctionType and package_of(function.__globals__) == "distlin"
