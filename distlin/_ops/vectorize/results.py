"""Takes a function's arrays out of its tuple or dict, and puts the results into one like it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from distlin._core.call import STATUS
from distlin._core.results import named_results


class Container(NamedTuple):
    """`kind` is `dict` or a class of tuples, or None for a single array."""

    kind: Any
    names: list[Any]

    def filled(self, op: str, arrays: Sequence[Any], has_status: bool) -> Any:
        names = [*self.names, *[STATUS.name] * has_status]
        if self.kind is dict:
            return dict(zip(names, arrays, strict=True))
        if self.kind and not hasattr(self.kind, "_make"):
            return tuple(arrays)
        if has_status:
            return named_results(op, tuple(names), arrays)
        return self.kind._make(arrays) if self.kind else arrays[0]


def unpacked(returned: Any) -> tuple[Container, Sequence[Any]]:
    if isinstance(returned, Mapping):
        return Container(dict, list(returned)), list(returned.values())
    if isinstance(returned, tuple):
        numbered = [f"result_{i}" for i in range(len(returned))]
        return Container(type(returned), list(getattr(returned, "_fields", numbered))), returned
    return Container(None, ["result"]), [returned]
