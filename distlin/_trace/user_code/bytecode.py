"""What a function's code, and the code nested in it, does with names."""

import dis
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

from distlin._trace.array import LITERALS

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_BY_TEXT: dict[str, Any] = {}


@dataclass
class Names:
    """The names of variables and attributes in some code.

    Attributes:
        lines: For each name, a line that assigns it, or else the first that has it.
        looked_up: The global names and the attributes.
        imported: The modules that the code imports.
        assigned: The global and nonlocal names that it assigns or deletes.
        compared: The names that an `is` compares with anything but a constant.
        called_bare: The names that it calls without arguments.
    """

    lines: dict[str, int] = field(default_factory=dict)
    looked_up: list[str] = field(default_factory=list)
    imported: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)
    called_bare: set[str] = field(default_factory=set)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    names = Names()
    for nested in _nested(code):
        names.looked_up += [name for name in nested.co_names if name not in names.looked_up]
        for test in is_tests(nested):
            names.compared.update(path[-1] for path in test.paths if test.constant is None)
        for step, following in pairwise(_instructions(nested)):
            for name in _names_of(step):
                names.lines.setdefault(name, step.positions.lineno)
                if step.opname == "IMPORT_NAME":
                    names.imported.add(name)
                if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
                    names.assigned.add(name)
                    names.lines[name] = step.positions.lineno
                if following.opname == "CALL" and not following.arg:
                    names.called_bare.add(name)
    return names


@dataclass
class IsTest:
    """An `is` that compares with anything but None.

    Attributes:
        offsets: Those of the instructions that compute its operands.
        constant: The right operand, if it is a constant.
        paths: The variables in it, each with the attributes that follow, as in ["np", "nan"].
        ends_in_path: Whether the right operand is the last of those.
    """

    lines: range
    offsets: range
    constant: Any
    paths: list[list[str]] = field(default_factory=list)
    ends_in_path: bool = False


@lru_cache(maxsize=1024)
def is_tests(code: CodeType) -> list[IsTest]:
    steps, tests = _instructions(code), []
    for right, step in pairwise(steps):
        if step.opname != "IS_OP" or (right.opname, right.argval) == ("LOAD_CONST", None):
            continue
        inner = [one for one in steps if one.offset < step.offset and _holds(step, one)]
        test = IsTest(
            range(step.positions.lineno, step.positions.end_lineno + 1),
            range((inner or [step])[0].offset, step.offset),
            right.argval if right.opname == "LOAD_CONST" else None,
        )
        for one in inner:
            if one.opname not in _ATTRIBUTE_LOADS:
                test.paths += [[name] for name in _names_of(one)]
                test.ends_in_path = bool(_names_of(one))
            elif test.ends_in_path:
                test.paths[-1].append(one.argval)
        tests.append(test)
    return tests


def has_is_tests(code: CodeType) -> bool:
    return any(map(is_tests, _nested(code)))


def _instructions(code: CodeType) -> list[Any]:
    steps, ignored = dis.get_instructions(code), ("PRECALL", "PUSH_NULL", "EXTENDED_ARG")
    return [s for s in steps if s.opname not in ignored and s.positions and s.positions.lineno]


def _names_of(step: dis.Instruction) -> tuple[str, ...]:
    if step.opcode not in (*dis.hasname, *dis.hasfree, *dis.haslocal):
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _holds(outer: Any, inner: Any) -> bool:
    """Whether one instruction's stretch of the source holds the other's."""
    (start, end), (first, last) = (
        ((p.lineno, p.col_offset or 0), (p.end_lineno, p.end_col_offset or 0))
        for p in (outer.positions, inner.positions)
    )
    return bool(start <= first and last <= end)


def with_literals(code: CodeType) -> CodeType:
    """The code with its floats entered in `LITERALS`, to tell them from equal arguments."""
    return _with_literals(code, code.co_filename)  # Code from two files can be equal.


@lru_cache(maxsize=1024)
def _with_literals(code: CodeType, filename: str) -> CodeType:
    return code.replace(co_consts=tuple(map(_marked, code.co_consts)))


def _marked(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return with_literals(constant)
    if type(constant) not in (float, complex):
        return constant
    # Negating twice makes a new object. There is one for each number, and it is kept for good.
    literal = _BY_TEXT.setdefault(repr(constant), operator.neg(-constant))
    return LITERALS.setdefault(id(literal), literal)
