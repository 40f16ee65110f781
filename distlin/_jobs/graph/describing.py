"""What can be read from a layer that distlin did not make: its stores, and a digest of the rest.

The digest covers the layer's constants, its arrays in memory, and the code of the user's functions.
It only decides how many blocks a resume compares, so it may miss a change, or see one that changes
no result. Dask's own tokens cannot serve, since many of them differ in every process.
"""

import hashlib
import inspect
import re
import sys
import types
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import google_crc32c
import numpy as np
from dask.array.core import load_store_chunk
from dask.blockwise import Blockwise
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef

from distlin._core.call import Call
from distlin._engines.batches import without_repeats
from distlin._io.codecs import as_bytes
from distlin._io.opened import OpenedArray
from distlin._jobs.graph.foreign import ForeignInput, file_stamp, stores_within

# The parts of Dask's keys that differ between processes: tokens, and the hash in a shortened name.
_TOKEN = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<=^.{80}).{35}--?[0-9a-f]{3,4}$"
)
_PLAIN = frozenset({int, float, complex, bool, bytes, slice, range, type(None), type(...)})
_NAMED = (type, types.BuiltinFunctionType, types.ModuleType, np.ufunc)
_MOST_DEPTH = 60


@dataclass(frozen=True)
class LayerContents:
    """`inputs` are the names of the layers that it reads, in the order of first use."""

    digest: str = ""
    inputs: list[str] = field(default_factory=list)
    opened: list[OpenedArray] = field(default_factory=list)
    foreign: list[ForeignInput] = field(default_factory=list)


def read_layer(layer: Layer, inputs: Collection[str]) -> LayerContents:
    describer = _Describer(inputs)
    if isinstance(layer, Blockwise):  # These fields do not depend on the blocks.
        parts: Any = (layer.task, layer.indices, layer.output_indices, list(layer.io_deps.values()))
    elif isinstance(layer, MaterializedLayer):
        parts = dict(layer.mapping)
    else:
        parts = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    digest = _hashed(describer.describe(parts, 0, captured=False))
    opened, foreign = stores_within(describer.undescribed)
    if getattr(getattr(layer, "task", None), "func", None) is load_store_chunk:
        foreign = []  # This is `da.store`, and the store is its target.
    order = [*describer.used, *sorted(set(inputs) - describer.used.keys(), key=str)]
    return LayerContents(digest, order, opened, foreign)


class _Describer:
    """Turns objects into text that is the same in every process.

    `captured` marks what a function or an object of the user's refers to, as opposed to what a
    task is given.
    """

    def __init__(self, inputs: Collection[str]) -> None:
        self.used: dict[str, int] = {}
        self.undescribed: list[Any] = []
        self._inputs = inputs
        self._strings: dict[str, str] = {}
        self._objects: dict[tuple[int, bool], tuple[Any, str]] = {}

    def describe(self, item: Any, depth: int, captured: bool) -> str:
        kind = type(item)
        if kind in _PLAIN:
            return repr(item)
        if kind is str:
            return self._strings.get(item) or self._string(item)
        if depth > _MOST_DEPTH:
            return self._leave(item, captured)
        if kind is tuple:
            return self._all(item, depth, captured)
        if kind is TaskRef:
            return self.describe(item.key, depth, captured)
        if isinstance(item, Task) and getattr(item.func, "__name__", "") == "_execute_subgraph":
            tasks, _, _, *given = item.args  # A fused task lists its inputs in any order.
            return self.describe(tasks, depth + 1, captured) + self._any_order(
                given, depth, captured
            )
        if isinstance(item, Task):
            return self._all((item.func, *item.args, item.kwargs or None), depth, captured)
        key = id(item), captured
        if key not in self._objects:
            # Holding the item keeps its id from being reused, and the empty text ends a cycle.
            self._objects[key] = item, ""
            self._objects[key] = item, _hashed(self._object(item, depth, captured))
        return self._objects[key][1]

    def _all(self, items: Iterable[Any], depth: int, captured: bool) -> str:
        return f"({','.join([self.describe(item, depth + 1, captured) for item in items])})"

    def _any_order(self, items: Iterable[Any], depth: int, captured: bool) -> str:
        return "".join(sorted([self.describe(item, depth + 1, captured) for item in items]))

    def _string(self, text: str) -> str:
        if text in self._inputs:
            self._strings[text] = f"input {self.used.setdefault(text, len(self.used))}"
        else:
            self._strings[text] = repr(_TOKEN.sub("", text))
        return self._strings[text]

    def _object(self, item: Any, depth: int, captured: bool) -> str:
        if isinstance(item, list | set) and captured:
            return ""  # A function often fills these as it runs, as with a log.
        if isinstance(item, list | tuple):
            return self._all(item, depth, captured)
        if isinstance(item, dict | set | frozenset):
            return self._any_order(
                item.items() if isinstance(item, dict) else item, depth, captured
            )
        if isinstance(item, np.generic | np.dtype | int | float | str):
            return repr(item)
        if stamp := file_stamp(item):
            return stamp
        if isinstance(item, np.ndarray):
            return _describe_array(item)
        if isinstance(item, TaskRef):  # A future's data is out of reach, so its token stands in.
            return repr(item.key)
        if isinstance(item, _NAMED):
            return str(item.__name__)
        if isinstance(item, types.FunctionType):
            return self._all(_function_parts(item), depth, captured=True)
        if (parts := _parts_of(item)) is not None:
            return self._all(parts, depth, captured)
        if _is_users(type(item).__module__):
            parts = (
                type(item),
                getattr(item, "__dict__", None),
                inspect.getattr_static(item, "__call__", None),
            )
            return self._all(parts, depth, captured=True)
        if wrapped := inspect.getattr_static(item, "__wrapped__", None):
            return self.describe(wrapped, depth + 1, captured=True)
        return self._leave(item, captured)

    def _leave(self, item: Any, captured: bool) -> str:
        if not captured:  # A function may as well write to a store that it refers to.
            self.undescribed.append(item)
        return type(item).__name__


def _parts_of(item: Any) -> tuple[Any, ...] | None:
    match item:
        case DataNode():
            return (item.value,)
        case Alias():
            return (item.target,)
        case partial():
            return item.func, item.args, item.keywords
        case types.MethodType():
            return item.__func__, item.__self__
        case types.CodeType():
            return item.co_code, item.co_consts, item.co_names
        case Call():
            return item.op.name, dict(item.options)
    return None


def _function_parts(function: types.FunctionType) -> list[Any]:
    """A library's function goes by its name, and by what it wraps."""
    parts: list[Any] = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            parts.append(cell.cell_contents)
    if not _is_users(function.__globals__.get("__name__", "")):
        return [function.__qualname__, *parts]
    codes = [function.__code__]
    for code in codes:  # It grows by the functions that are defined inside.
        codes += [value for value in code.co_consts if isinstance(value, types.CodeType)]
        parts += [function.__globals__.get(name) for name in code.co_names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *parts]


def _describe_array(array: Any) -> str:
    """A checksum is enough against accidents, and costs far less than a cryptographic digest."""
    checksum = 0
    if not array.dtype.hasobject:
        for part in (np.ma.getdata(array), np.ma.getmask(array)):
            distinct = np.ascontiguousarray(without_repeats(np.asarray(part), 0))
            checksum = google_crc32c.extend(checksum, as_bytes(distinct))
    return f"{array.dtype.str}{array.shape}{checksum}"


@cache
def _is_users(module: str | None) -> bool:
    """Whether this module is neither Python's own nor an installed package."""
    package = str(module).partition(".")[0]
    if package == "distlin" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "__main__" or not re.search(r"(site|dist)-packages", file)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
