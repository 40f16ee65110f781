"""The stand-in for an array of one matrix. `dispatch` gives it NumPy's functions and operators."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from distlin._core.dtypes import DType, is_time, native
from distlin._core.operation import Array
from distlin._trace import refusals
from distlin._trace.description import Description
from distlin._trace.layouts import filled_like, numbered, numbered_like
from distlin._trace.memory import LinkedMemory, Memory
from distlin._trace.program import Cast, Primitive, Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import needs_plain_value, refusal

Rule = TypeVar("Rule", bound=Callable[..., Any])

# The rule for each NumPy function. The one under `np.ufunc` serves the ufuncs that have none of
# their own, and the one under `emit` serves every step on dates.
RULES: dict[Any, Callable[..., Any]] = {}
# The float literals of the user's code, by id. They are compiled in, and other floats are inputs.
LITERALS: dict[int, float | complex] = {}

_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, function))
        return function

    return register


class MissingAttribute(TypeError, AttributeError):
    """NumPy's arrays have it, and a traced one does not."""


class Traced:
    """An array, as a view of some memory.

    `places` gives each entry's position in that memory. It is a NumPy array with the strides that
    the real array would have, so NumPy itself decides what is a view and what is a copy.

    Attributes:
        is_scalar: Whether it stands for a NumPy scalar, and not for an array without axes.
        is_weak: Whether it stands for a Python number, which takes the dtype of what it meets.
    """

    __slots__ = ("_places", "is_scalar", "is_weak", "memory")

    def __init__(self, value: Value, is_weak: bool = False) -> None:
        self.memory = Memory(value)
        self._places: Array | None = None  # None for all of the memory, in C order
        self.is_scalar, self.is_weak = not value.shape, is_weak

    @classmethod
    def view_of(cls, memory: Memory, places: Array) -> "Traced":
        view = cls.__new__(cls)
        view.memory, view._places, view.is_scalar, view.is_weak = memory, places, False, False
        return view

    @property
    def value(self) -> Value:
        """What it holds now."""
        whole = self.memory.read()
        return whole if self._places is None else recorder().rearrange([whole], self._places)

    @property
    def places(self) -> Array:
        return numbered(self.shape) if self._places is None else self._places

    @property
    def is_in_c_order(self) -> bool:
        return self._places is None or self._places.flags.c_contiguous

    def moved(self, move: Callable[[Array], Any]) -> Any:
        """Applies a function that only moves entries. It gives a view wherever NumPy does."""
        places = self.places
        moved = move(places[()] if self.is_scalar else places)
        if isinstance(moved, list | tuple):
            return type(moved)(self._at(part, places) for part in moved)
        return self._at(moved, places)

    def _at(self, places: Array, own: Array) -> "Traced":
        if places is own:
            return self
        if np.may_share_memory(places, own):
            return Traced.view_of(self.memory, places)
        return laid_out(recorder().rearrange([self.memory.read()], np.asarray(places)), places)

    def linked(
        self, template: Array, read: Callable[[], "Traced"], write: Callable[["Traced"], None]
    ) -> "Traced":
        """A view whose reads and writes add steps, as `z.real` does. It lies like the template."""
        memory = LinkedMemory(self.memory, lambda: read().value, lambda new: write(Traced(new)))
        return Traced.view_of(memory, numbered_like(template))

    def assign(self, key: Any, new: "Traced") -> None:
        """`self[key] = new`, for a constant key and the same dtype."""
        whole, own = self.memory.read(), self.places
        if not own.flags.writeable:
            raise ValueError("assignment destination is read-only")
        sources, changed = np.arange(whole.size), own.copy()
        changed[key] = whole.size + numbered(new.shape)
        sources[own.copy()] = changed
        self.memory.write(recorder().rearrange([whole, new.value], sources.reshape(whole.shape)))

    def example(self) -> Any:
        """A real array or number with the same shape, dtype and strides, and made-up values."""
        # Zero is an index that always fits.
        one = np.array(int(self.dtype.kind not in "iu")).astype(self.dtype)[()]
        if self.is_scalar:
            return one.item() if self.is_weak else one
        if self._places is None:
            return np.full(self.shape, one)
        return filled_like(self._places, one, self.dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` in the user's code see a NumPy array or scalar."""
        asker = sys._getframe(1)
        asker = asker.f_back or asker if asker.f_code.co_name == "__instancecheck__" else asker
        if asker.f_code.co_filename.startswith(refusals.OWN_FOLDER):
            return Traced
        return type(self.example()) if self.is_scalar else np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.memory if self._places is None else self._places).shape

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real, lambda self, new: self.real.__setitem__(..., new))
    imag = property(np.imag, lambda self, new: self.imag.__setitem__(..., new))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return self.moved(lambda places: places.reshape(*shape, **keywords))

    def transpose(self, *axes: Any) -> Any:
        return self.moved(lambda places: places.transpose(*axes))

    def flatten(self, order: Any = "C") -> Any:
        return self.moved(lambda places: places.flatten(order))

    def copy(self, order: Any = "C") -> "Traced":
        if self.is_scalar or (self.ndim and order == "C"):
            return Traced(self.value, self.is_weak)
        return laid_out(self.value, np.empty_like(self.places, order=order))

    def astype(
        self,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> "Traced":
        dtype = checked_dtype(np.dtype(dtype))
        if is_time(dtype):  # Without a unit, it keeps the one that it has.
            dtype = np.empty(0, self.dtype).astype(dtype).dtype
        if casting != "unsafe":
            np.empty(0, self.dtype).astype(dtype, casting=casting)
        if dtype == self.dtype and order == "K" and not (copy or self.is_weak):
            return self
        source = self.real if self.dtype.kind == "c" and dtype.kind not in "bc" else self
        new = source if source.dtype == dtype else emit(Cast(), [source], self.shape, dtype)
        if self.is_scalar or (self.ndim and self._places is None and order == "K"):
            return Traced(new.value)
        own = self.places
        layout = own.astype(own.dtype, order, copy=copy or dtype != self.dtype)
        return self if layout is own else laid_out(new.value, layout)

    def conj(self) -> Any:
        if self.dtype.kind != "c":
            return self
        result: Any = np.conj(self)
        result.is_weak = self.is_weak
        return result

    conjugate = conj

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        return np.clip(self, min, max, *args, **kwargs)

    def fill(self, value: Any) -> None:
        if not self.is_scalar:  # NumPy fills a copy of a scalar.
            self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist"):
            raise needs_plain_value(refusals.NUMBER)
        if name in ("itemsize", "nbytes", "strides", "flags", "device"):
            return getattr(self.example(), name)
        if name.startswith("_") or not hasattr(self.example(), name):
            raise AttributeError(f"{type(self.example()).__name__!r} has no attribute {name!r}")
        problem = f"a traced array has no attribute {name!r}. Write this with NumPy's functions"
        raise needs_plain_value(problem, MissingAttribute)

    __getitem__: Callable[..., Any]
    __setitem__: Callable[..., None]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __copy__(self, memo: object = None) -> "Traced":
        return self.copy("K")

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return Description(f"Traced(shape={self.shape}, dtype={self.dtype})")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __bool__(self) -> NoReturn:
        raise needs_plain_value(refusals.BRANCH)

    def __index__(self) -> NoReturn:
        raise needs_plain_value(refusals.INTEGER)

    __hash__ = __index__

    def __float__(self) -> NoReturn:
        raise needs_plain_value(refusals.NUMBER)

    __int__ = __complex__ = __trunc__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise needs_plain_value(refusals.ARRAY)

    def __round__(self, digits: int | None = None) -> Any:
        return RULES[round](self, digits)


# The methods that are NumPy's functions of the same names.
AS_FUNCTIONS = {
    *("sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "argmin", "argmax"),
    *("argsort", "argpartition", "cumsum", "cumprod", "round", "dot", "trace", "choose"),
    *("ravel", "squeeze", "swapaxes", "diagonal", "repeat", "take", "nonzero", "searchsorted"),
}


class Wrapper:
    """A wrapper that the user's code sees in place of an array, which is plain or traced."""

    __slots__ = ()

    def _held(self) -> Any:
        raise NotImplementedError

    def _is_traced(self) -> bool:
        raise NotImplementedError

    def _writable(self) -> Traced:
        """What it holds, as an array that takes traced values."""
        raise NotImplementedError


def unwrapped(given: Any) -> Any:
    """Replaces each `Wrapper` by its array, within lists and tuples too."""
    if type(given) in (list, tuple):
        return type(given)(map(unwrapped, given))
    return given._held() if isinstance(given, Wrapper) else given


def writable(given: Any) -> Traced:
    if isinstance(given, Wrapper):
        return given._writable()
    if not isinstance(given, Traced):
        raise refusal(refusals.IN_PLACE)
    return given


def laid_out(value: Value, template: Any) -> Traced:
    """The value as a new array with the template's strides, or as a scalar if that is one."""
    if not isinstance(template, np.ndarray) or (template.ndim and template.flags.carray):
        return Traced(value)
    return Traced.view_of(Memory(value), numbered_like(template))


def emit(primitive: Primitive, operands: Sequence[Traced], shape: Sequence[int], dtype: Any) -> Any:
    """Adds a step that has one result, and gives that result."""
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    if is_time(dtype := np.dtype(dtype)) or any(is_time(operand.dtype) for operand in operands):
        return RULES[emit](primitive, operands, shape, dtype)
    values = [operand.value for operand in operands]
    return Traced(recorder().emit(primitive, values, (tuple(shape), dtype))[0])


def constant(values: Any, dtype: Any = None) -> Any:
    """A traced array whose values are compiled in."""
    return Traced(recorder().constant(np.asarray(values, dtype)))


def traced(given: Any, dtype: Any = None) -> Any:
    """Any array-like as a traced array. A single integer or a literal is compiled in."""
    if isinstance(given := unwrapped(given), Traced):
        return given if dtype is None else given.astype(dtype, copy=False)
    if holds_traced(given):
        return traced(RULES[np.stack]([traced(item) for item in given]), dtype)
    if hasattr(given, "__array__"):  # A netCDF4 Variable, for one, becomes a masked array.
        given = np.asanyarray(given)
    if np.ma.is_masked(given):
        given = given.astype(np.result_type(given, 0.0)).filled(np.nan)
    array = np.asarray(given, dtype)
    array = array.astype(checked_dtype(array.dtype, given), copy=False)
    is_integer = type(given) is int or (not array.ndim and array.dtype.kind in "biu")
    is_compiled_in = is_integer or id(given) in LITERALS
    value = recorder().constant(array) if is_compiled_in else recorder().capture(array)
    return Traced(value) if array.flags.c_contiguous else laid_out(value, np.empty_like(array))


def holds_traced(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(holds_traced, given))
    if isinstance(given, slice):
        return holds_traced((given.start, given.stop, given.step))
    return isinstance(given, Traced) or (isinstance(given, Wrapper) and given._is_traced())


def checked_dtype(dtype: DType, given: Any = None) -> DType:
    if dtype.kind not in "biufcmM":
        what = f"dtype {dtype}" if given is None and dtype.kind != "O" else type(given).__name__
        raise refusal(f"only numbers, booleans and NumPy's dates can be traced, not {what}")
    return native(dtype)


def is_weak(given: Any) -> bool:
    return given.is_weak if isinstance(given, Traced) else type(given) in (int, float, complex)


def as_operand(given: Any) -> Any:
    """Like `traced`, but a Python number stays one, so that it takes the dtype of what it meets."""
    return given if is_weak(given) else traced(given)


def promotion_type(operand: Any) -> Any:
    """What NumPy promotes the operand by: its dtype, or for a Python number its type."""
    if isinstance(operand, Traced):
        return _PYTHON_TYPES.get(operand.dtype.kind if operand.is_weak else "", operand.dtype)
    return type(operand)


def promoted(*given: Any) -> list[Any]:
    """The operands, traced and in their common dtype."""
    operands = [as_operand(one) for one in given]
    types = [promotion_type(operand) for operand in operands]
    dtype = np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in types))
    return [traced(operand, dtype) for operand in operands]


def broadcast(*arrays: Traced) -> list[Any]:
    if all(array.shape == arrays[0].shape for array in arrays):
        return list(arrays)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [stretched(array, shape) for array in arrays]


def stretched(array: Traced, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else array.moved(lambda p: np.broadcast_to(p, shape))
