"""The text of a traced value. It can be printed or logged, but must not steer the function."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from distlin._trace.recorder import is_tracing
from distlin._trace.refusals import TEXT, is_library, refusal


class Description(str):
    """Text that the user's code can reformat, but not test, as in `str(x) == "nan"`."""

    def __str__(self) -> str:
        return self

    def __float__(self) -> NoReturn:
        raise refusal(TEXT)

    __int__ = __float__


def _guarded(name: str) -> Callable[..., Any]:
    def method(self: Description, *args: Any, **kwargs: Any) -> Any:
        result = getattr(str, name)(self, *args, **kwargs)
        if not is_tracing() or is_library(sys._getframe(1).f_code.co_filename):
            return result
        if not isinstance(result, str):
            raise refusal(TEXT)
        return Description(result)

    return method


_SPECIAL = ("eq", "ne", "lt", "le", "gt", "ge", "hash", "len", "contains", "getitem", "format")
for _name in (*(f"__{x}__" for x in _SPECIAL), *(x for x in vars(str) if not x.startswith("_"))):
    setattr(Description, _name, _guarded(_name))
