"""Refuses an `is` whose answer a traced value would change.

There is only one `np.True_`, and only one Python 0, but each traced result is a new object. Python
lets no object take over `is`. So its operands are looked at as a debugger would, during the run.
"""

import builtins
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from distlin._trace.array import Traced
from distlin._trace.recorder import recorder
from distlin._trace.refusals import IDENTITY, names_seen_by, package_of, refusal
from distlin._trace.user_code.bytecode import IsTest, has_is_tests, is_tests


@contextmanager
def checking_is_tests(functions: Sequence[FunctionType]) -> Iterator[None]:
    if not any(has_is_tests(function.__code__) for function in functions):
        yield
        return
    debugger = sys.gettrace()
    sys.settrace(lambda frame, *_: _on_event if _tests(frame) or _tests(frame.f_back) else None)
    try:
        yield
    finally:
        sys.settrace(debugger)


def _tests(frame: Any) -> list[IsTest]:
    user = recorder().user
    is_users = user and user.is_users(frame.f_code.co_filename, package_of(frame.f_globals))
    return is_tests(frame.f_code) if is_users else []


def _on_event(frame: Any, event: str, result: Any) -> Any:
    for test in _tests(frame):
        if frame.f_lineno in test.lines:
            _check(test, frame)
    for test in _tests(frame.f_back) if event == "return" else ():
        if frame.f_back.f_lasti in test.offsets:
            _check(test, frame.f_back, result)
    return _on_event


def _check(test: IsTest, frame: FrameType, *computed: Any) -> None:
    """`computed` is what a call or an operator within the test has just given."""
    names = vars(builtins) | names_seen_by(frame)
    named = [reduce(_attribute, rest, names.get(first)) for first, *rest in test.paths]
    kinds = {_kind(x) for x in (*named, *computed) if _stands_for_shared_object(x)}
    right = named[-1] if test.ends_in_path else test.constant
    is_computed = right is None and not test.ends_in_path
    if kinds and (is_computed or _kind(right) in kinds):
        raise refusal(IDENTITY)


def _stands_for_shared_object(value: Any) -> bool:
    return type(value) is Traced and (value.is_weak or (value.is_scalar and value.dtype == bool))


def _kind(value: Any) -> type:
    """Both kinds of bool count as one, since a loop's carry turns Python's into NumPy's."""
    kind = type(value.example() if type(value) is Traced else value)
    return bool if kind is np.bool_ else kind


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)
