"""The Python objects that a function can reach, and whether running it has changed them.

A function is traced once, where NumPy would run it for each matrix or each step. So whatever it
changes outside itself would stay frozen at its first value.
"""

import argparse
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from distlin._trace import refusals
from distlin._trace.array import Traced
from distlin._trace.refusals import at_line, uncatchable
from distlin._trace.user_code.bytecode import names_in
from distlin._trace.user_code.plain import Plain, real_array
from distlin._trace.user_code.rebinding import NEED_A_SEED, Rebinding, original, real_globals

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
ATOMS = {int, float, complex, bool, str, bytes, type(None), *np.sctypeDict.values()}
_UNSEEDED = {make.__name__ for make in NEED_A_SEED}
_MOST_CHECKED_ENTRIES = 1 << 21


@dataclass(frozen=True)
class Mention:
    """The name in the user's code through which an object was reached."""

    code: CodeType
    name: str

    def refusal(self, problem: str) -> TypeError:
        line = names_in(self.code).lines.get(self.name, self.code.co_firstlineno)
        return uncatchable(TypeError(at_line(self.code.co_filename, line, problem)))


@dataclass(frozen=True, eq=False)
class _Variable:
    """One name of a module."""

    space: dict[str, Any]
    name: str


_HOLDERS = (_Variable, CellType, dict, list)


class State:
    """The objects that a function and its keywords can reach, with their present contents."""

    def __init__(
        self,
        user: Rebinding,
        function: Any,
        keywords: dict[str, Any],
        only_generators: bool = False,
    ) -> None:
        self._user, self._found = user, dict[Any, tuple[Any, Mention | None]]()
        self._pending: list[tuple[Any, Mention | None]] = [(function, None)]
        for name, value in keywords.items():
            code = getattr(function, "__code__", None)
            self._pending.insert(0, (value, code and Mention(code, name)))
        while self._pending:
            value, mention = self._pending.pop()
            value = original(real_array(value))
            key = (id(value), mention and mention.code) if type(value) is ModuleType else id(value)
            if type(value) not in ATOMS and key not in self._found:
                self._found[key] = value, mention
                self._follow(value, mention)
        self.functions = [f for f, _ in self._found.values() if user.is_users_function(f)]
        self._named = {name for f in self.functions for name in names_in(f.__code__).lines}
        self._watched = [
            (value, mention, _contents(value))
            for value, mention in self._found.values()
            if _is(value, _GENERATORS) or not only_generators
        ]

    def first_change(self) -> Callable[[], TypeError] | None:
        """If something has changed since, a function that gives the refusal."""
        for value, mention, before in sorted(
            self._watched, key=lambda w: not _is(w[0], _GENERATORS)
        ):
            now = _contents(value)
            # An iterator's position cannot be seen, so it is judged by the code around it.
            is_advanced = _is(value, (Iterator,)) and self._named & {"next", "send", "__next__"}
            if is_advanced or len(now) != len(before) or not all(map(_is_same, now, before)):
                problem = refusals.RANDOM if _is(value, _GENERATORS) else refusals.OUTER_STATE
                return partial(mention.refusal if mention else refusals.refusal, problem)
        return None

    def check_methods(self) -> None:
        """Looks for unseeded generators in methods, which run without the stand-ins that would."""
        named = {"__call__", *self._named} - {"__init__"}
        for method in self.functions:
            owner = method.__qualname__.rpartition(".")[0]
            if owner and not owner.endswith(">") and method.__name__ in named:
                for name in names_in(method.__code__).called_bare & _UNSEEDED:
                    raise Mention(method.__code__, name).refusal(refusals.RANDOM)

    def restore_arrays(self) -> None:
        """Where the function has kept a stand-in, as in a cache, this puts the real array."""
        for value, _ in self._found.values():
            if Plain not in map(type, _contents(value) if _is(value, _HOLDERS) else ()):
                continue
            if isinstance(value, _Variable):
                value.space[value.name] = real_array(value.space[value.name])
            elif isinstance(value, CellType):
                value.cell_contents = real_array(value.cell_contents)
            else:
                for key in list(value) if isinstance(value, dict) else range(len(value)):
                    value[key] = real_array(value[key])

    def _follow(self, value: Any, mention: Mention | None) -> None:
        if self._user.is_users_function(value):
            self._follow_function(value)
            return
        parts: Any = ()
        if type(value) is ModuleType:
            names = names_in(mention.code).lines if mention else ()
            for name in filter(vars(value).__contains__, names):
                assert mention
                self._pending.append((_Variable(vars(value), name), Mention(mention.code, name)))
        elif _is(value, (MethodType, BuiltinMethodType)):
            parts = value.__self__, getattr(value, "__func__", None)
            parts = [part for part in parts if type(part) is not ModuleType]
        elif _is(value, (partial,)):
            parts = value.func, value.args, value.keywords
        elif _is(value, (staticmethod, classmethod, property)):
            parts = [getattr(value, "__func__", None) or value.fget]
        elif _is(value, (*_HOLDERS, tuple, set, deque, type)):
            parts = _contents(value) if self._is_open(value) else ()
            parts = [*parts, *value.__bases__] if parts and _is(value, (type,)) else parts
        elif not _is(value, (np.ndarray, Traced, Plain, *_GENERATORS)):
            parts = self._attributes(value)
        if not ATOMS.issuperset(map(type, parts)):
            self._pending += [(part, mention) for part in parts]

    def _is_open(self, value: Any) -> bool:
        """Of classes, only the user's own are looked into."""
        if not _is(value, (type,)):
            return True
        module = sys.modules.get(value.__module__)
        is_builtin = value.__module__.partition(".")[0] in sys.stdlib_module_names
        return not is_builtin and self._user.is_users(
            getattr(module, "__file__", None) or "", value.__module__
        )

    def _attributes(self, value: Any) -> list[Any]:
        attributes = getattr(value, "__dict__", None)
        attributes = attributes if type(attributes) is dict else {}
        if self._is_open(type(value)) or _is(value, (SimpleNamespace, argparse.Namespace)):
            return [attributes, type(value), *_slots(value)]
        # Of a library's object, only what may draw numbers or call the user's code.
        inner = [*attributes.values(), getattr(attributes.get("dist"), "_random_state", None)]
        closure = value.__closure__ or () if type(value) is FunctionType else ()
        wrapped = [part for cell in closure for part in _contents(cell)]
        return [
            attributes.get("__wrapped__"),
            *filter(self._user.is_users_function, wrapped),
            *(part for part in inner if _is(part, _GENERATORS)),
        ]

    def _follow_function(self, function: FunctionType) -> None:
        code, space = function.__code__, real_globals(function)
        names = names_in(code)
        named: list[tuple[Any, str]] = [
            *zip(function.__closure__ or (), code.co_freevars, strict=True)
        ]
        named += [
            (_Variable(space, name), name)
            for name in names.lines
            if name in space or name in names.assigned
        ]
        for module in names.imported:
            named += [
                (sys.modules.get(part), module) for part in (module, module.partition(".")[0])
            ]
        defaults = function.__defaults__, function.__kwdefaults__, vars(function)
        named += [(part, "") for part in defaults]
        self._pending += [(value, Mention(code, name)) for value, name in named]


def _is(value: Any, kinds: tuple[type, ...]) -> bool:
    """Like `isinstance`, but by the true type, where a stand-in would claim another."""
    return issubclass(type(value), kinds)


def _slots(value: Any) -> list[Any]:
    names = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    return [getattr(value, name, None) for name in names]


def _contents(value: Any) -> list[Any]:
    """A list that differs if the object has changed."""
    if isinstance(value, _Variable):
        return [value.space.get(value.name)]
    if type(value) is CellType:
        return [value.cell_contents] if value != CellType() else []
    if _is(value, (dict,)):
        return [*value, *value.values()]
    if _is(value, (list, tuple, set, deque)):
        return list(value)
    if _is(value, (type,)):
        return list(vars(value).values())
    if _is(value, (random.SystemRandom,)):
        return [object()]
    if _is(value, (*_GENERATORS, bytearray)):
        return [pickle.dumps(value)]
    if _is(value, (np.ndarray,)):
        return [zlib.crc32(np.asarray(value).flat[:_MOST_CHECKED_ENTRIES].tobytes())]
    return [] if _is(value, (Traced, Plain)) else _slots(value)


def _is_same(first: Any, second: Any) -> bool:
    """Two traced values count as the same. A step that uses the older is refused elsewhere."""
    if first is second or type(first) is type(second) is Traced:
        return True
    return type(first) is type(second) and type(first) in ATOMS and repr(first) == repr(second)
