"""Every operation by name, for `infer`, the command line, the docs and the tests."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from distlin._core.operation import OPERATIONS, OperationSpec
from distlin._ops.common import Keywords

__all__ = ["FUNCTIONS", "OPERATIONS", "public"]

FUNCTIONS: dict[str, Callable[..., Any]] = {}

_KEYWORDS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False if kind is bool else None)
    for name, kind in Keywords.__annotations__.items()
]

Function = TypeVar("Function", bound=Callable[..., Any])


def public(op: OperationSpec) -> Callable[[Function], Function]:
    """Registers a spec with its public function, and spells out its `Keywords` for `help`."""

    def register(function: Function) -> Function:
        OPERATIONS[op.name], FUNCTIONS[op.name] = op, function
        signature = inspect.signature(function)
        *own, last = signature.parameters.values()
        if last.kind == last.VAR_KEYWORD:
            vars(function)["__signature__"] = signature.replace(parameters=[*own, *_KEYWORDS])
        return function

    return register
