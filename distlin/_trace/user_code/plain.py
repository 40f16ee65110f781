"""The stand-in for a plain array in the user's code.

A NumPy array takes neither a traced index nor a traced value. This one is the real array until a
traced value is written to it. From then on it, and every view of it, is a traced array.
"""

import operator
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.operation import Array
from distlin._trace import refusals
from distlin._trace.array import Traced, Wrapper, holds_traced, traced, unwrapped
from distlin._trace.dispatch import call_rule, call_ufunc
from distlin._trace.layouts import numbered_like, root_of
from distlin._trace.memory import LinkedMemory, Memory
from distlin._trace.recorder import Scope, is_tracing, recorder
from distlin._trace.refusals import is_library, needs_plain_value, refusal


@dataclass(eq=False)
class _Origin:
    """What a plain array and its views share.

    Attributes:
        scope: Where the function made the array, or None if it is from outside.
        memory: The traced memory that replaces `root` once a traced value is written.
        lent: The real views that a library was given. While one lives, traced writes are refused.
    """

    root: Array
    scope: Scope | None
    memory: Memory | None = None
    lent: list[weakref.ref[Array]] = field(default_factory=list)


class Plain(Wrapper):
    __slots__ = ("_array", "_origin")
    __hash__ = None  # type: ignore[assignment]
    _array: Array
    _origin: _Origin

    def __init__(self, array: Array, origin: _Origin | None = None) -> None:
        object.__setattr__(self, "_array", array)
        object.__setattr__(self, "_origin", origin or _Origin(root_of(array), None))

    def _is_traced(self) -> bool:
        return self._origin.memory is not None

    def _held(self) -> Any:
        array, root, memory = self._array, self._origin.root, self._origin.memory
        if memory is None:
            return array
        start, rest = divmod(array.ctypes.data - root.ctypes.data, root.itemsize)
        strides = [stride // root.itemsize * np.intp().itemsize for stride in array.strides]
        numbers = np.arange(root.size + 1)[start:]
        view = Traced.view_of(
            memory, as_strided(numbers, array.shape, strides, False, array.flags.writeable)
        )
        if array.dtype == root.dtype:
            return view
        if array.dtype != root.real.dtype or any(n % root.itemsize for n in array.strides):
            raise refusal(f"a view of a {root.dtype} array as {array.dtype} cannot be traced")
        return view.imag if rest else view.real

    def _writable(self) -> Traced:
        origin = self._origin
        if origin.memory is None:
            if origin.scope not in recorder().scopes or any(
                view() is not None for view in origin.lent
            ):
                raise refusal(refusals.IN_PLACE)
            if origin.scope is not recorder().scopes[-1]:
                raise refusal(refusals.OUTER_STATE)
            flat = origin.root.ravel("K")
            is_zero = flat.tobytes() == bytes(flat.nbytes)
            start = np.broadcast_to(traced(0, flat.dtype), flat.shape) if is_zero else traced(flat)
            origin.memory = Memory(traced(start).value)
        return self._held()  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._is_traced():
            raise needs_plain_value(refusals.ARRAY)
        view = self._array
        if self._origin.scope and is_tracing():
            view = as_strided(view)  # It does not own its memory, so its own views keep it alive.
            self._origin.lent.append(weakref.ref(view))
        return np.array(view, dtype, copy=copy)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The user's code sees an ndarray. A library does not, so that it calls `np.asarray`."""
        return Plain if is_library(sys._getframe(1).f_code.co_filename) else np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(np.ndarray, name, None)):
            return partial(_method, name, self)
        return call_plain(operator.attrgetter(name), [self], {})

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._writable() if holds_traced(value) else self._held(), name, unwrapped(value))

    def __getitem__(self, key: Any) -> Any:
        result = _method("__getitem__", self, key)
        if self._is_traced() or not isinstance(getattr(result, "memory", None), LinkedMemory):
            return result
        # A traced index has given a view of a copy, and NumPy's is a view of the array itself.
        memory = LinkedMemory(
            None,
            lambda: traced(self)[key].value,
            lambda new: self._writable().__setitem__(key, Traced(new)),
        )
        return Traced.view_of(memory, numbered_like(result.places))

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self._array)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return call_rule(function, *args, **kwargs)
        return call_plain(function._implementation, args, kwargs, _is_for_library())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if holds_traced([*args, *kwargs.values()]):
            return call_ufunc(ufunc, method, args, kwargs)
        return call_plain(getattr(ufunc, method), args, kwargs, _is_for_library())


def _is_for_library() -> bool:
    return is_library(sys._getframe(2).f_code.co_filename)


def call_plain(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    lends: bool = False,
) -> Any:
    """Calls the function on what the stand-ins hold.

    Args:
        lends: Whether the function may keep the real arrays. If not, its results get stand-ins.
    """
    given: list[Any] = []

    def held(value: Any) -> Any:
        if type(value) in (list, tuple):
            parts = list(map(held, value))
            return value if all(map(operator.is_, parts, value)) else type(value)(parts)
        if isinstance(value, Plain | np.ndarray):
            given.append(value)
        if type(value) is not Plain:
            return value
        return np.asarray(value) if lends and not value._is_traced() else value._held()

    result = function(*map(held, args), **{name: held(value) for name, value in kwargs.items()})
    return _with_stand_ins(result, given) if is_tracing() and not lends else result


def _with_stand_ins(result: Any, given: Sequence[Any]) -> Any:
    if isinstance(result, tuple | list) and any(type(part) is np.ndarray for part in result):
        parts = [_with_stand_ins(part, given) for part in result]
        is_ordinary = type(result) in (tuple, list) or hasattr(result, "_make")
        return getattr(result, "_make", type(result))(parts) if is_ordinary else result
    if type(result) is not np.ndarray or result.dtype.kind not in "biufc":
        return result
    root = root_of(result)
    for source in given:
        if type(source) is Plain and source._origin.root is root:
            return source if source._array is result else Plain(result, source._origin)
        if type(source) is not Plain and root_of(source) is root:
            return Plain(result)
    return Plain(result, _Origin(root, recorder().scopes[-1] if root.flags.owndata else None))


def real_array(value: Any) -> Any:
    """The array itself in place of its stand-in, unless it has become traced."""
    return value._array if type(value) is Plain and not value._is_traced() else value


def _method(name: str, self: Plain, /, *args: Any, **kwargs: Any) -> Any:
    if not holds_traced([self, *args, *kwargs.values()]):
        return call_plain(getattr(np.ndarray, name), [self, *args], kwargs)
    if name not in _CHANGING:
        return getattr(traced(self), name)(*args, **kwargs)
    result = getattr(self._writable(), name)(*args, **kwargs)
    return result if result is None else self


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *args: _method(name, self, *args)


_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor matmul lshift rshift".split()  # noqa: SIM905
_CHANGING = {"fill", "partition", "sort", "__setitem__", *(f"__i{name}__" for name in _ARITHMETIC)}
for _name in (
    *(prefix + name for name in _ARITHMETIC for prefix in ("", "r", "i")),
    *("divmod", "rdivmod", "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"),
    *("setitem", "len", "contains", "copy", "deepcopy", "repr", "str", "format"),
    *("bool", "int", "float", "complex", "index"),
):
    setattr(Plain, f"__{_name}__", _forwarded(f"__{_name}__"))
