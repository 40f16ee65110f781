"""An exact digest of a Dask layer that runs only NumPy's and Dask's own functions on constants.

Anything else may depend on state that no reading of the graph can find, so it has no digest.
Dask's tokens cannot serve, since they leave out a function's body and a store's contents.
"""

import hashlib
import operator
import re
import sys
import types
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import numpy as np
from dask.blockwise import Blockwise
from dask.highlevelgraph import Layer
from dask.layers import ArrayChunkShapeDep, ArraySliceDep
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.utils import Dispatch, methodcaller
from tlz import curry

from distlin._arrays.packed import unpack_block
from distlin._engines.batches import without_repeats
from distlin._io.codecs import as_bytes
from distlin._io.packing import Packing

_TOKEN = re.compile(r"[0-9a-f]{32}")
_PLAIN = (int, float, complex, bool, bytes, slice, range, type(None), type(...))
# The modules of Dask whose functions only compute. They may call others that they are given.
_DASK_MODULES = re.compile(
    r"dask\.array\.(chunk|core|creation|einsumfuncs|overlap|rechunk|reductions|routines|slicing"
    r"|ufunc|wrap|_reductions_generic|_shuffle)|dask\.(_task_spec|utils)"
)
_OTHER_FUNCTIONS = (
    np.asarray,
    np.asanyarray,
    np.eye,
    np.ma.filled,
    np.ma.masked_invalid,
    unpack_block,
)
_METHODS = ("astype", "copy", "reshape", "squeeze")


class _OpaqueError(Exception):
    pass


def describe(item: Any) -> str | None:
    return _Describer(()).digest(item)


def describe_layer(layer: Layer, inputs: Collection[str]) -> tuple[str | None, list[str]]:
    """The digest, and the layers that it reads in an order that is the same in every process."""
    describer = _Describer(inputs)
    if isinstance(layer, Blockwise):
        indices = layer.indices, layer.output_indices, layer.new_axes, layer.concatenate
        parts: Any = (*indices, layer.task, layer.io_deps)
    else:
        parts = dict(layer)
    chunks = (layer.collection_annotations or {}).get("chunks")
    digest = describer.digest((parts, chunks))
    used = [name for name in describer.names if name in inputs]
    return digest, [*used, *sorted(set(inputs) - set(used), key=str)]


def is_known_ufunc(function: Any) -> bool:
    """`np.frompyfunc` and Numba make ufuncs of any code."""
    modules = (np, sys.modules.get("scipy.special"))
    return isinstance(function, np.ufunc) and any(
        getattr(module, function.__name__, None) is function for module in modules
    )


class _Describer:
    """Names with a token differ between processes, so `names` replaces each with a number."""

    def __init__(self, inputs: Collection[str]) -> None:
        self.names: dict[str, int] = {}
        self._inputs = inputs

    def digest(self, item: Any) -> str | None:
        try:
            return hashlib.sha256(self._text(item).encode()).hexdigest()[:32]
        except (_OpaqueError, RecursionError):
            return None

    def _text(self, item: Any) -> str:
        kind = type(item)
        if kind in _PLAIN:
            return repr(item)
        if kind is str:
            is_name = item in self.names or item in self._inputs or _TOKEN.search(item)
            return f"#{self.names.setdefault(item, len(self.names))}" if is_name else ascii(item)
        if kind in (np.ndarray, np.ma.MaskedArray) or isinstance(item, np.generic):
            return _array_text(item)
        if kind in (tuple, list):
            return kind.__name__ + self._all(item)
        if isinstance(item, np.dtype | Packing):
            return repr(item)
        if _is_pure(item):
            cells = getattr(item, "__closure__", None) or ()
            name = str(getattr(item, "__qualname__", item.__name__))
            return name + self._all(cell.cell_contents for cell in cells)
        return kind.__name__ + self._all(_parts_of(item))

    def _all(self, items: Iterable[Any]) -> str:
        return f"({','.join([self._text(item) for item in items])})"


def _parts_of(item: Any) -> Iterable[Any]:
    match item:
        case dict():
            return item.items()
        case TaskRef() if type(item) is TaskRef:  # A future is one too, with data out of reach.
            return (item.key,)
        case Task():
            return item.func, item.args, item.kwargs
        case DataNode():
            return (item.value,)
        case Alias():
            return (item.target,)
        case partial() | curry():
            return item.func, item.args, item.keywords
        case ArrayChunkShapeDep() | ArraySliceDep():
            return item.chunks
        case methodcaller() if item.method in _METHODS:
            return (item.method,)
        case _ if type(item).__name__ == "Compose" and "toolz" in type(item).__module__:
            return item.first, *item.funcs
    raise _OpaqueError


def _is_pure(item: Any) -> bool:
    """Whether it is a function or a type whose results follow from its arguments."""
    if isinstance(item, type):
        return item in (*_PLAIN, list, tuple, dict) or issubclass(item, np.generic)
    if isinstance(item, Dispatch):
        return item.__name__ in ("concatenate", "divide", "nannumel", "numel", "tensordot")
    if type(item) is type(np.sum):  # These take arrays, and no files.
        return not item.__name__.startswith(("empty", "save"))
    # `functools.wraps` changes a function's `__module__`, but not its globals.
    home = item.__globals__.get("__name__", "") if isinstance(item, types.FunctionType) else ""
    if _DASK_MODULES.fullmatch(home):
        return True
    known = (*_OTHER_FUNCTIONS, *vars(operator).values())
    return is_known_ufunc(item) or (callable(item) and any(item is other for other in known))


def _array_text(array: Any) -> str:
    if array.dtype.hasobject:
        raise _OpaqueError
    hashed = hashlib.sha256()
    for part in (np.ma.getdata(array), np.ma.getmask(array)):
        distinct = np.asarray(without_repeats(np.asarray(part), 0), order="C")
        hashed.update(repr(distinct.shape).encode())
        hashed.update(as_bytes(distinct).data)
    return f"{type(array).__name__}{array.dtype!r}{array.shape}{hashed.hexdigest()}"
