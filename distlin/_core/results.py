"""The named tuples that operations with several outputs return."""

from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any

from distlin._core.call import Call


def package(call: Call, arrays: Sequence[Any]) -> Any:
    """One array as it is, and several as a named tuple."""
    by_name = dict(zip((result.name for result in call.results), arrays, strict=True))
    fields = call.op.result_fields or tuple(by_name)
    if len(fields) == 1:
        return arrays[0]
    return _make(call.op.name, fields, [by_name.get(field) for field in fields])


def _make(op: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return _result_type(op, fields)(*values)


@cache
def _result_type(op: str, fields: tuple[str, ...]) -> Any:
    name = "".join(word[0].upper() + word[1:] for word in op.split("_")) + "Result"
    # The type has no importable name, and results must still cross between processes.
    methods = {"__slots__": (), "__reduce__": lambda self: (_make, (op, fields, tuple(self)))}
    return type(name, (namedtuple(name, fields),), methods)
