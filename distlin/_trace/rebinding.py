"""Lets a function build its arrays with `np.array([[a, b], [c, d]])` or `out[0] = x`.

NumPy asks a traced value for its numbers there, and offers it no way to take over. So a function
that fails for that reason is traced again, as a copy whose global names lead to a stand-in for
NumPy. NumPy itself and the user's modules are never changed.
"""

import sys
from collections.abc import Callable, Collection
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from distlin._trace.array import RULES, call_rule, holds_traced, promoted, traced
from distlin._trace.refusals import is_library

# These give a traced array even from plain arguments, because one may be assigned to it later.
# Booleans stay plain, to serve as masks.
_MAKERS = (
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like),
)
# These do so for floats. Integers are more likely to be indices or lengths.
_FLOAT_MAKERS = (np.array, np.copy, np.diag)


def rebound(value: Any) -> Any:
    """What a function that is traced again sees in place of this value."""
    if isinstance(value, ModuleType):
        is_numpy = value.__name__.partition(".")[0] == "numpy"
        is_users = not is_library(getattr(value, "__file__", None) or "<frozen>")
        return _Module(value) if is_numpy or is_users else value
    if type(value) is np.ndarray:
        return value.view(_Table)
    if isinstance(value, MethodType):
        return MethodType(rebound(value.__func__), value.__self__)
    if type(value) is partial:
        return partial(rebound(value.func), *value.args, **value.keywords)
    if isinstance(value, FunctionType) and not is_library(value.__code__.co_filename):
        return _Function(value).__call__
    if type(value) is dict and _are_functions(value.values()):
        return {name: rebound(function) for name, function in value.items()}
    if type(value) in (list, tuple) and _are_functions(value):
        return type(value)(map(rebound, value))
    if value is np.r_ or value is np.c_:
        return _Joiner(np.hstack if value is np.r_ else np.column_stack, value)
    if callable(value) and not isinstance(value, type | np.ufunc) and _has_rule(value):
        return partial(_call_numpy, value)
    return value


def _are_functions(values: Collection[Any]) -> bool:
    """Other containers are not copied, because the function may add to them."""
    return bool(values) and all(isinstance(value, FunctionType | partial) for value in values)


def _has_rule(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("numpy") and function in RULES


def _call_numpy(function: Callable[..., Any], *args: Any, like: Any = None, **kwargs: Any) -> Any:
    if holds_traced([like, *args, *kwargs.values()]):
        return call_rule(function, *args, **kwargs)
    result = function(*args, **kwargs)
    if function in _MAKERS and result.dtype.kind in "iufc":
        return call_rule(function, *args, **kwargs)
    if function in _FLOAT_MAKERS and result.dtype.kind in "fc" and result.base is None:
        return traced(result)
    return rebound(result)


def call_rebound(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that way, even if it is from an installed package."""
    copy = _Function(function) if isinstance(function, FunctionType) else rebound(function)
    steps = {name: rebound(value) for name, value in kwargs.items() if _are_functions([value])}
    return copy(*args, **kwargs | steps)


class _Function:
    def __init__(self, original: FunctionType) -> None:
        self._original = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original, names = self._original, _Globals(self._original.__globals__)
        cells = tuple(map(_cell, original.__closure__ or ()))
        copy = FunctionType(original.__code__, names, None, original.__defaults__, cells)
        copy.__kwdefaults__ = original.__kwdefaults__
        try:
            return copy(*args, **kwargs)
        finally:
            original.__globals__.update(names)  # This holds only what the function assigned.


def _cell(cell: CellType) -> CellType:
    try:
        new = rebound(cell.cell_contents)
    except ValueError:  # The variable has no value yet.
        return cell
    return cell if new is cell.cell_contents else CellType(new)


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__builtins__") if name in real}
        )
        self._real = real

    def __missing__(self, name: str) -> Any:
        return rebound(self._real[name])


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__dict__["_module"] = module

    def __getattr__(self, name: str) -> Any:
        return rebound(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)


class _Table(np.ndarray[Any, Any]):
    """A plain array that takes a traced index, and whose copy takes traced values."""

    def __getitem__(self, key: Any) -> Any:
        return traced(self)[key] if holds_traced(key) else super().__getitem__(key)

    def copy(self, order: Any = "C") -> Any:
        is_for_user = not is_library(sys._getframe(1).f_code.co_filename)
        return traced(self) if is_for_user and self.dtype.kind in "fc" else super().copy(order)


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, join: Callable[..., Any], original: Any) -> None:
        self._join, self._original = join, original

    def __getitem__(self, key: Any) -> Any:
        if not holds_traced(key):
            return self._original[key]
        return self._join(promoted(*(key if isinstance(key, tuple) else (key,))))
