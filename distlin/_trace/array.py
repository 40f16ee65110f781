"""The stand-in for an array of one matrix. NumPy hands its functions on it to `RULES`."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from distlin._core.dtypes import DType, native
from distlin._core.operation import Array
from distlin._trace import refusals
from distlin._trace.program import Cast, Primitive, Value
from distlin._trace.recorder import Scope, recorder
from distlin._trace.refusals import located, needs_plain_value

Rule = TypeVar("Rule", bound=Callable[..., Any])

# By NumPy function. `np.ufunc` stands for the ufuncs that have no rule of their own.
RULES: dict[Any, Callable[..., Any]] = {}

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, function))
        return function

    return register


@dataclass(eq=False)
class _Memory:
    """What an array and its views share. Assigning to any of them gives it a new value."""

    value: Value
    scope: Scope


class Traced:
    """An array, as a view of some memory.

    Attributes:
        is_weak: Whether it stands for a Python number, which takes the dtype of what it meets.
    """

    __slots__ = ("_memory", "_places", "is_weak")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value, is_weak: bool = False) -> None:
        self._memory = _Memory(value, recorder().scopes[-1])
        self._places: Array | None = None  # None for all of the memory, in its order
        self.is_weak = is_weak

    @property
    def value(self) -> Value:
        """What it holds now."""
        whole = self._whole()
        return whole if self._places is None else recorder().rearrange([whole], self._places)

    def moved(self, move: Callable[[Array], Any]) -> Any:
        """What `move` makes of its entries: a view wherever NumPy gives one."""
        places = self._places
        if places is None:
            places = np.arange(self.size).reshape(self.shape)
        moved = move(places)
        if isinstance(moved, list | tuple):
            return type(moved)(self._at(part, places) for part in moved)
        return self._at(moved, places)

    def _at(self, places: Array, own: Array) -> "Traced":
        if not np.may_share_memory(places, own):
            return Traced(recorder().rearrange([self._whole()], np.asarray(places)))
        view = Traced(self._whole())
        view._memory, view._places = self._memory, places
        return view

    def assign(self, key: Any, new: "Traced") -> None:
        """`self[key] = new`, for a constant key and the same dtype."""
        whole = self._whole()
        if self._memory.scope is not recorder().scopes[-1]:
            raise TypeError(
                located(
                    "a step of dl.scan or dl.iterate cannot change an array from outside it. Put "
                    "the array in the carried state, or change a .copy()"
                )
            )
        if self._places is not None and not self._places.flags.writeable:
            raise ValueError("assignment destination is read-only")
        sources = np.arange(whole.size)
        own = sources.reshape(whole.shape) if self._places is None else self._places
        changed = own.copy()
        changed[key] = whole.size + np.arange(new.size).reshape(new.shape)
        sources[own.copy()] = changed
        self._memory.value = recorder().rearrange([whole, new.value], sources.reshape(whole.shape))

    def _whole(self) -> Value:
        if self._memory.scope not in recorder().scopes:
            raise TypeError(
                located(
                    "this traced value was kept from a function or a loop's step that has "
                    "returned. Return it from there instead"
                )
            )
        return self._memory.value

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._memory.value if self._places is None else self._places).shape

    @property
    def dtype(self) -> DType:
        return self._memory.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return self.moved(lambda places: places.reshape(*shape, **keywords))

    def transpose(self, *axes: Any) -> Any:
        return self.moved(lambda places: places.transpose(*axes))

    def flatten(self, order: Any = "C") -> Any:
        return self.moved(lambda places: places.flatten(order))

    def copy(self, order: Any = "C") -> "Traced":
        return Traced(self.value, self.is_weak)

    def astype(self, dtype: Any, *, copy: bool = True) -> "Traced":
        dtype = checked_dtype(np.dtype(dtype))
        if dtype == self.dtype:
            return Traced(self.value) if copy or self.is_weak else self
        source = self.real if self.dtype.kind == "c" and dtype.kind not in "bc" else self
        return source if source.dtype == dtype else emit(Cast(), [source], self.shape, dtype)

    def conj(self) -> Any:
        return np.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = RULES[np.sort](self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist"):
            raise needs_plain_value(refusals.NUMBER)
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(located(f"a traced array has no attribute {name!r}"))

    def __getitem__(self, key: Any) -> Any:
        return RULES[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        RULES[operator.setitem](self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __copy__(self, memo: object = None) -> "Traced":
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __bool__(self) -> NoReturn:
        raise refusals.CannotBranch(located(refusals.BRANCH))

    def __index__(self) -> NoReturn:
        raise needs_plain_value(refusals.INTEGER)

    def __float__(self) -> NoReturn:
        raise needs_plain_value(refusals.NUMBER)

    __int__ = __complex__ = __trunc__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise needs_plain_value(refusals.ARRAY)

    def __round__(self, digits: int | None = None) -> Any:
        rounded = RULES[np.round](self, digits or 0)
        return rounded.astype(int) if digits is None else rounded

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_rule(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return call_rule(getattr(np.ufunc, method), ufunc, *args, **kwargs)
        if ufunc in RULES:
            return call_rule(ufunc, *args, **kwargs)
        return call_rule(np.ufunc, ufunc, *args, **kwargs)


_AS_FUNCTIONS = {
    *("sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "argmin", "argmax"),
    *("argsort", "cumsum", "cumprod", "clip", "round", "dot", "trace"),
    *("ravel", "squeeze", "swapaxes", "diagonal", "repeat", "take", "nonzero", "searchsorted"),
}


def call_rule(function: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    if function not in RULES:
        raise TypeError(
            located(
                f"{_spelled(function, args)} cannot be traced. Write it with the functions that "
                "the guide to dl.vectorize lists, or apply it outside the vectorized function"
            )
        )
    (target,) = out if isinstance(out, tuple) else (out,)
    if target is not None and not isinstance(target, Traced):
        raise needs_plain_value(refusals.IN_PLACE)
    where = kwargs.pop("where", True) if function is np.ufunc and target is not None else True
    try:
        result = RULES[function](*args, **kwargs)
    except TypeError:
        _check_arguments(function, args, kwargs)
        raise
    if target is None:
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(located(f"a {result.dtype} result cannot go into a {target.dtype} array"))
    target[...] = result if where is True else np.where(where, result, target)
    return target


def _check_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    try:
        inspect.signature(RULES[function]).bind(*args, **kwargs)
    except TypeError as error:
        problem = f"{_spelled(function, args)} cannot be traced with these arguments: {error}"
        raise TypeError(located(problem)) from None


def _spelled(function: Any, args: Sequence[Any]) -> str:
    if args and isinstance(args[0], np.ufunc):
        return args[0].__name__ + ("" if function is np.ufunc else f".{function.__name__}")
    return f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        result = ufunc(*(operands[::-1] if is_reflected else operands))
        if all(map(is_weak, operands)) and isinstance(result, Traced):
            result.is_weak = result.dtype.kind != "b"
        return result

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        is_number = not self.shape and self._places is None  # Like a NumPy scalar, it is replaced.
        return _operator(ufunc)(self, other) if is_number else ufunc(self, other, out=self)

    return method


_BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "divmod": np.divmod, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_OTHERS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
for _name, _ufunc in (_BINARY | _OTHERS).items():
    setattr(Traced, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _BINARY.items():
    setattr(Traced, f"__r{_name}__", _operator(_ufunc, is_reflected=True))
    setattr(Traced, f"__i{_name}__", _in_place(_ufunc))


def emit(primitive: Primitive, operands: Sequence[Traced], shape: Sequence[int], dtype: Any) -> Any:
    """The one result of a new step."""
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    values = [operand.value for operand in operands]
    return Traced(recorder().emit(primitive, values, (tuple(shape), np.dtype(dtype)))[0])


def constant(values: Any, dtype: Any = None) -> Any:
    """Values that are compiled in."""
    return Traced(recorder().constant(np.asarray(values, dtype)))


def traced(given: Any, dtype: Any = None) -> Any:
    """Anything that NumPy takes for an array. A single integer is compiled in."""
    if isinstance(given, Traced):
        return given if dtype is None else given.astype(dtype, copy=False)
    if holds_traced(given):
        return traced(RULES[np.stack]([traced(item) for item in given]), dtype)
    if hasattr(given, "__array__"):  # A netCDF4 Variable, for one, becomes a masked array.
        given = np.asanyarray(given)
    if np.ma.is_masked(given):
        given = given.astype(np.result_type(given, 0.0)).filled(np.nan)
    array = np.asarray(given, dtype)
    array = array.astype(checked_dtype(array.dtype, given), copy=False)
    if type(given) is int or (not array.ndim and array.dtype.kind in "biu"):
        return constant(array)
    return Traced(recorder().capture(array))


def holds_traced(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(holds_traced, given))
    return isinstance(given, Traced)


def checked_dtype(dtype: DType, given: Any = None) -> DType:
    if dtype.kind not in "biufc":
        what = f"dtype {dtype}" if given is None and dtype.kind != "O" else type(given).__name__
        raise TypeError(located(f"only numbers and booleans can be traced, not {what}"))
    return native(dtype)


def is_weak(given: Any) -> bool:
    return given.is_weak if isinstance(given, Traced) else type(given) in (int, float, complex)


def as_operand(given: Any) -> Any:
    """A traced value, or a Python number, whose dtype is still open."""
    return given if is_weak(given) else traced(given)


def loop_type(operand: Any) -> Any:
    """A dtype, or the Python type by which NumPy knows a weak number."""
    if isinstance(operand, Traced):
        return _PYTHON_TYPES[operand.dtype.kind] if operand.is_weak else operand.dtype
    return type(operand)


def promoted(*given: Any) -> list[Any]:
    """The operands, traced and in their common dtype."""
    operands = [as_operand(one) for one in given]
    types = [loop_type(operand) for operand in operands]
    dtype = np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in types))
    return [traced(operand, dtype) for operand in operands]


def broadcast(*arrays: Traced) -> list[Any]:
    if all(array.shape == arrays[0].shape for array in arrays):
        return list(arrays)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [stretched(array, shape) for array in arrays]


def stretched(array: Traced, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else array.moved(lambda p: np.broadcast_to(p, shape))
