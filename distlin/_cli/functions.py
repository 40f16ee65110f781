"""Finds what OP stands for: an operation, or a function in a user's file."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distlin._cli.errors import UsageError
from distlin._core.call import Policy
from distlin._core.operation import OperationSpec
from distlin._ops.fitting.operation import CURVE_FIT, curve_fit
from distlin._ops.inference import find_operation
from distlin._ops.registry import FUNCTIONS
from distlin._ops.vectorize.function import Invocation, Vectorized


def find(given: str) -> tuple[OperationSpec, str]:
    """The spec, and the function's docstring."""
    path, _, name = (given, "", "") if given.endswith(".py") else given.rpartition(":")
    if given == CURVE_FIT.name:
        return CURVE_FIT, inspect.getdoc(curve_fit) or given
    if not path:
        op = find_operation(given)
        return op, inspect.getdoc(FUNCTIONS[op.name]) or op.name
    names = _run_file(Path(path))
    function = names.get(name)
    if not isinstance(function, Vectorized):
        found = [f"{path}:{key}" for key, value in names.items() if isinstance(value, Vectorized)]
        hint = f"use {' or '.join(found)}" if found else "it has none"
        if callable(function):
            hint = "put @dl.vectorize(signature=...) above it"
        raise UsageError(f"{given} names no vectorized function of {path}; {hint}")
    return spec_of(function), inspect.getdoc(function.pyfunc) or name


def spec_of(function: Vectorized) -> OperationSpec:
    return Invocation(function, {}, Policy(raises=False, returns_status=True)).spec()


def plain_function(flag: str, given: str) -> Callable[..., Any]:
    path, _, name = given.rpartition(":")
    if not path:
        raise UsageError(f"{flag} is {given}, but needs to be FILE.py:NAME")
    if not callable(function := _run_file(Path(path)).get(name)):
        raise UsageError(f"{flag} is {given}, but {path} has no function {name}")
    return function  # type: ignore[no-any-return]


def _run_file(path: Path) -> dict[str, Any]:
    """As on import, its `if __name__ == "__main__"` does not run."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, so that it finds its helpers.
    try:
        return runpy.run_path(str(path), run_name="<distlin>")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UsageError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
