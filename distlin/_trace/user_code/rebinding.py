"""Lets a function build its arrays with `np.array([[a, b], [c, d]])` or `out[0] = x`.

NumPy asks a traced value for its numbers there, and offers it no way to take over. So the function
runs as a copy, whose global and nonlocal names lead to stand-ins: for modules, for functions and
for arrays. NumPy itself and the user's modules are never changed.
"""

import builtins
import random
import sys
import weakref
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from distlin._trace import refusals
from distlin._trace.array import RULES, Traced, holds_traced, unwrapped
from distlin._trace.dispatch import call_rule
from distlin._trace.recorder import is_tracing, recorder
from distlin._trace.refusals import call_users_code, is_library, package_of, refusal
from distlin._trace.user_code.bytecode import names_in, with_literals
from distlin._trace.user_code.plain import Plain, call_plain

# Without a seed, each of these gives other numbers for each matrix.
NEED_A_SEED: set[Any] = {
    *(np.random.default_rng, np.random.RandomState, np.random.SeedSequence, random.Random),
    *(np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64),
}
# Uninitialised memory would give a job another identity on each run.
_IN_PLACE_OF: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like}


class Rebinding:
    """The stand-ins for one function that is being traced.

    Attributes:
        package: That function's package. Its code counts as the user's, even if it is installed.
        cells: For each nonlocal variable that has a stand-in: its real cell, the cell with the
            stand-in, and its real value.
    """

    def __init__(self, function: Any) -> None:
        package = package_of(getattr(function, "__globals__", {}))
        self.package = None if package in ("numpy", "scipy", "distlin") else package
        self.cells: list[list[Any]] = []
        self._stand_ins: dict[int, tuple[Any, Any]] = {}

    def is_users(self, filename: str, module: str) -> bool:
        return not is_library(filename) or module.partition(".")[0] == self.package

    def is_users_function(self, value: Any) -> bool:
        is_function = type(value) is FunctionType
        return is_function and self.is_users(value.__code__.co_filename, str(value.__module__))

    def stand_in(self, value: Any) -> Any:
        """The same object each time, so that `is` and `in` work among stand-ins."""
        if id(value) not in self._stand_ins:
            if (new := self._new_stand_in(value)) is value:
                return value
            self._stand_ins[id(value)] = value, new  # Holding the value keeps its id taken.
        return self._stand_ins[id(value)][1]

    def _new_stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return Plain(value) if value.dtype.kind in "biufc" else value
        if kind is MethodType and self.is_users_function(value.__func__):
            return _Callable(value, partial(self._call_copy, value.__func__, value.__self__))
        if self.is_users_function(value):
            return _Callable(value, partial(self._call_copy, value))
        if kind is partial:
            inner = partial(self.stand_in(value.func), *value.args, **value.keywords)
            return _Callable(value, inner)
        if kind in (dict, list, tuple) and _are_functions(value):
            parts = value.values() if kind is dict else value
            calls = map(self.stand_in, parts)
            return dict(zip(value, calls, strict=True)) if kind is dict else kind(calls)
        if value is np.r_ or value is np.c_:
            return _Joiner(value, value)
        if isinstance(value, Traced | Plain | _StandIn | np.ufunc) or not callable(value):
            return value
        if isinstance(value, type | FunctionType) or kind.__name__ == "cython_function_or_method":
            with suppress(TypeError):
                if value in NEED_A_SEED:
                    return _Callable(value, partial(_call_seeded, value))
        package = str(getattr(value, "__module__", None) or "builtins").partition(".")[0]
        if isinstance(value, type) or package in sys.stdlib_module_names:
            return value
        if package in ("numpy", "distlin"):
            return _Callable(value, partial(_call_numpy, value))
        is_installed = is_library(getattr(sys.modules.get(package), "__file__", None) or "")
        is_compiled = hasattr(value, "py_func") or kind.__name__ == "builtin_function_or_method"
        lends = (is_installed and hasattr(value, "__name__")) or is_compiled
        return _Callable(value, partial(_call_library, value)) if lends else value

    def _call_copy(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing() or recorder().user is not self:
            return function(*args, **kwargs)
        code, first = function.__code__, len(self.cells)
        names, space = names_in(code), _Globals(real_globals(function), code)
        own = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells = [
            c if name in names.assigned else self._cell(c, space, name) for name, c in own.items()
        ]
        given = original if names.compared else self.stand_in
        defaults = tuple(map(given, function.__defaults__ or ()))
        copy = FunctionType(with_literals(code), space, function.__name__, defaults, tuple(cells))
        copy.__kwdefaults__ = {k: given(v) for k, v in (function.__kwdefaults__ or {}).items()}
        try:
            result = call_users_code(
                copy, *map(given, args), **{k: given(v) for k, v in kwargs.items()}
            )
            if any(_contents(cell) is not held for cell, _, held in self.cells[first:]):
                raise refusal(
                    "a method or a library's callback assigned a nonlocal variable. Return it"
                )
            return result
        finally:
            del self.cells[first:]
            for entry in self.cells:
                if any(entry[0] is own[name] for name in names.assigned.intersection(own)):
                    entry[2] = _contents(entry[0])
                    entry[1].cell_contents = self.stand_in(entry[2])

    def _cell(self, cell: CellType, space: "_Globals", name: str) -> CellType:
        held = _contents(cell)
        if (seen := space.seen(name, held)) is held:
            return cell
        self.cells.append([cell, CellType(seen), held])
        return self.cells[-1][1]  # type: ignore[no-any-return]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _are_functions(values: Any) -> bool:
    """Only containers of functions get stand-ins. The function may add to any other."""
    parts: Collection[Any] = values.values() if type(values) is dict else values
    return bool(parts) and all(type(value) in (FunctionType, partial) for value in parts)


def original(value: Any) -> Any:
    return value._original if isinstance(value, _StandIn) else value


def real_globals(function: FunctionType) -> dict[str, Any]:
    space = function.__globals__
    return space.real if isinstance(space, _Globals) else space


def _call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_traced = holds_traced([*args, *kwargs.values()])
    if is_traced and function in RULES and function.__module__.startswith("numpy"):
        return call_rule(function, *args, **{k: v for k, v in kwargs.items() if k != "like"})
    return call_plain(_IN_PLACE_OF.get(function, function), args, kwargs)


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return recorder().user.stand_in(call_plain(function, args, kwargs, lends=True))


def _call_seeded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_tracing() and all(seed is None for seed in (*args, *kwargs.values())):
        raise refusal(refusals.RANDOM)
    return call_plain(function, args, kwargs)


class _StandIn:
    """Its attributes are the original's, and it equals the original."""

    _original: Any
    _use: Any

    def __init__(self, value: Any, use: Any) -> None:
        vars(self).update(_original=value, _use=use)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)


class _Callable(_StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._use if is_tracing() else self._original)(*args, **kwargs)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._original)


class _Module(_StandIn):
    def __getattr__(self, name: str) -> Any:
        return self._use.seen(name, getattr(self._original, name))


class _Joiner(_StandIn):
    """`np.r_` or `np.c_`."""

    def __getitem__(self, key: Any) -> Any:
        if holds_traced(key):
            return RULES[type(np.r_).__base__](self._original, unwrapped(key))
        return call_plain(self._original.__getitem__, [key], {})


def _example(value: Any) -> Any:
    """A real object of the type that the value stands for."""
    value = unwrapped(value) if type(value) is Plain else original(value)
    return value.example() if type(value) is Traced else value


_BUILTINS = {
    "type": _Callable(type, lambda first, *rest: type(_example(first), *rest)),
    "hasattr": lambda value, name: hasattr(_example(value), name),
}


class _Globals(dict[str, Any]):
    """Reads and writes the real global names, as one function sees them."""

    def __init__(self, real: dict[str, Any], code: Any) -> None:
        self.real, self._names = real, names_in(code)
        super().__init__({k: real[k] for k in ("__name__", "__package__", "__spec__") if k in real})
        self["__builtins__"] = vars(builtins) | _BUILTINS | {"__import__": self._import}
        self.update({name: _AssignmentHook(self, name) for name in self._names.assigned})

    def __getitem__(self, name: str) -> Any:
        return self.seen(name, self.real[name])

    def seen(self, name: str, value: Any) -> Any:
        """The value as the function sees it. One that `is` compares gets no stand-in."""
        if name in self._names.compared or not (is_tracing() and recorder().user):
            return value
        if type(value) is not ModuleType:
            return recorder().user.stand_in(value)
        is_standard = value.__name__.partition(".")[0] in sys.stdlib_module_names
        return value if is_standard and value is not random else _Module(value, self)

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.seen(name, __import__(name, *args, **kwargs))


class _AssignmentHook:
    """Passes an assignment to a global name on to the real module, at once.

    Python assigns such a name without calling any method of the dict. But it drops the old value,
    and that is this object.
    """

    def __init__(self, space: _Globals, name: str) -> None:
        self._space, self._name = weakref.ref(space), name

    def __del__(self) -> None:
        if (space := self._space()) is not None:
            if self._name in space:
                space.real[self._name] = original(space.get(self._name))
            else:
                space.real.pop(self._name, None)
            space[self._name] = _AssignmentHook(space, self._name)
