"""All that tracing a function depends on. While that stays the same, so does its program.

It is known only if the function reaches nothing but numbers, arrays, mathematics and other such
functions. Anything else, such as an object, `print` or `np.random`, means tracing at every call.
"""

import builtins
import math
import pickle
import sys
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._trace.array import RULES
from distlin._trace.refusals import package_of
from distlin._trace.user_code.bytecode import names_in
from distlin._trace.user_code.state import ATOMS

_HARMLESS = (
    *(abs, all, any, divmod, len, max, min, pow, reversed, round, sum, enumerate, range, zip, map),
    *(bool, complex, dict, float, int, list, slice, tuple, isinstance, TypeError, ValueError),
    *(np.arange, np.indices, np.diag_indices, np.tril_indices, np.triu_indices, np.r_, np.c_),
    *(np.dtype, np.errstate, np.finfo, np.iinfo, np.ndarray, *np.sctypeDict.values()),
    *(Status, *Status, *filter(callable, vars(math).values())),
)
_HARMLESS_IDS = set(map(id, _HARMLESS))


class _Unknown(Exception):
    pass


def snapshot(*values: Any) -> list[Any] | None:
    """What a function and its keywords depend on, or None if some of that cannot be seen."""
    try:
        return _Walk(values).seen
    except (_Unknown, RecursionError):
        return None


class _Walk:
    def __init__(self, values: tuple[Any, ...]) -> None:
        self.seen: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._modules: list[dict[str, Any]] = []
        self._names: set[str] = set()
        self._visit(values)
        # A module can be handed on, so a name in any of the functions may be its attribute.
        done: set[tuple[int, str]] = set()
        while new := sorted(self._attributes() - done):
            done.update(new)
            self._visit(tuple((name, self._modules[i][name]) for i, name in new))

    def _attributes(self) -> set[tuple[int, str]]:
        return {
            (i, name) for i, own in enumerate(self._modules) for name in own.keys() & self._names
        }

    def _visit(self, value: Any) -> None:
        if type(value) in ATOMS:
            self.seen.append(pickle.dumps(value))
        elif type(value) is tuple:
            self.seen.append(len(value))
            for part in value:
                self._visit(part)
        elif id(value) in _HARMLESS_IDS or _is_mathematics(value):
            self.seen.append(value)
        elif id(value) in self._numbers:
            self.seen.append([self._numbers[id(value)]])
        else:
            self._numbers[id(value)] = len(self._numbers)
            self.seen.append(type(value))
            self._visit(tuple(self._parts(value)))

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "biufc":
            self.seen.append((value.__array_interface__, value.tobytes()))
        elif kind in (list, dict):
            yield from value.items() if kind is dict else value
        elif kind is ModuleType and _has_fixed_names(value):
            self._modules.append(vars(value))
        elif kind is FunctionType:
            self.seen.append(value.__code__)
            yield value.__defaults__, value.__kwdefaults__, vars(value)
            yield from (c.cell_contents for c in value.__closure__ or () if c != CellType())
            if not value.__globals__.get("__name__", "").startswith("distlin._ops"):
                yield from self._globals_of(value)
        elif kind.__module__.startswith("distlin._ops") and hasattr(value, "pyfunc"):
            yield value.signature, value.pyfunc
        else:
            raise _Unknown

    def _globals_of(self, function: FunctionType) -> Iterator[Any]:
        names, space = names_in(function.__code__), function.__globals__
        is_unusual = type(space) is not dict or any(n.startswith("__") for n in names.looked_up)
        if is_unusual or names.imported or package_of(space) == "distlin":
            raise _Unknown
        self._names.update(names.looked_up)
        return (space.get(name, vars(builtins).get(name)) for name in names.looked_up)


def _is_mathematics(value: Any) -> bool:
    """One of NumPy's functions that can be traced, an operation, or a plain named tuple's class."""
    if type(value) is np.ufunc:
        return "O" not in value.types[0]  # One from `np.frompyfunc` runs Python.
    if type(value) is type:
        own = {name for name in vars(value) if not name.startswith("_")}
        return value.__bases__ == (tuple,) and own == {*getattr(value, "_fields", "?")}
    if type(value) not in (FunctionType, type(np.sum), type(np.zeros)):
        return False
    if (home := value.__module__ or "").startswith(("distlin._ops", "distlin._trace.loops")):
        return getattr(sys.modules[home], value.__name__, None) is value
    return value in RULES


def _has_fixed_names(module: ModuleType) -> bool:
    return "__getattr__" not in vars(module) or package_of(vars(module)) in ("numpy", "scipy")
