"""The named tuples that operations with several outputs return."""

import re
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any

from distlin._core.call import Call


def package(call: Call, arrays: Sequence[Any]) -> Any:
    """One array as it is, and several as a named tuple."""
    if len(arrays) == 1 and len(call.op.result_fields) <= 1:
        return arrays[0]
    by_name = dict(zip((result.name for result in call.results), arrays, strict=True))
    fields = call.op.result_fields or tuple(by_name)
    return named_results(call.op.name, fields, [by_name.get(field) for field in fields])


def named_results(op: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return _result_type(op, fields)(*values)


@cache
def _result_type(op: str, fields: tuple[str, ...]) -> Any:
    words = re.findall("[A-Za-z][A-Za-z0-9]*", op)
    name = "".join(word[0].upper() + word[1:] for word in words) + "Result"
    # The type has no importable name, and results must still cross between processes.
    methods = {
        "__slots__": (),
        "__reduce__": lambda self: (named_results, (op, fields, tuple(self))),
    }
    return type(name, (namedtuple(name, fields),), methods)
