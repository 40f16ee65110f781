"""Every operation by name, for `infer`, the command line, the docs and the tests."""

from collections.abc import Callable
from typing import Any, TypeVar

from distlin._core.operation import OPERATIONS, OperationSpec

__all__ = ["FUNCTIONS", "OPERATIONS", "public"]

FUNCTIONS: dict[str, Callable[..., Any]] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


def public(op: OperationSpec) -> Callable[[Function], Function]:
    """Registers a record together with its public function."""

    def register(function: Function) -> Function:
        OPERATIONS[op.name], FUNCTIONS[op.name] = op, function
        return function

    return register
