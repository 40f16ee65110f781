"""The state of the kernel that is being written."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.scratch import Scratch

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

# A loop of up to this many steps is written out, so that small matrices stay in registers.
_MOST_UNROLLED = 4
# Writing out this many steps triples the compile time, which pays only for a factorisation.
_MOST_ELIMINATED = 8


def part_dtype(dtype: DType) -> DType:
    """That of each half of a complex number, and otherwise the dtype itself."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def element_type(dtype: DType) -> Any:
    """LLVM's type for one number in memory. A boolean is a byte, as in NumPy."""
    dtype = part_dtype(dtype)
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


@dataclass
class KernelWriter:
    """Appends instructions to one LLVM function.

    Attributes:
        scratch_start: The address of the memory that `scratch` shares out.
        dtype: That of the real floats in the part that is being written.
        longest: The longest axis in that part, which bounds every loop and sum of it.
        outcome: Where that part notes its failures.
        has_blocks: Whether `blocks` takes several positions at a time, for speed at a cost in code.
        allocate: Stands in for `Buffer`, in a kernel that learns its sizes only as it runs.
    """

    builder: Any
    lanes: int
    scratch_start: Any
    dtype: DType
    longest: int
    most_unrolled: int = _MOST_UNROLLED
    outcome: Any = None
    has_blocks: bool = True
    allocate: Callable[[Any, DType], Any] | None = None
    scratch: Scratch = field(default_factory=Scratch)

    @property
    def scalar(self) -> Any:
        return element_type(self.dtype)

    @property
    def vector(self) -> Any:
        return ir.VectorType(self.scalar, self.lanes)

    @property
    def bits(self) -> Any:
        """The vector of integers that is as wide as `vector`."""
        return ir.VectorType(ir.IntType(8 * self.dtype.itemsize), self.lanes)

    def on_stack(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Calls an LLVM intrinsic on vectors, such as "sqrt"."""
        kind = arguments[0].type
        symbol = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        return self.call_symbol(symbol, result, *arguments)

    def call_symbol(self, symbol: str, result: Any, *arguments: Any) -> Any:
        """Calls a function from outside the kernel, and declares it the first time."""
        module = self.builder.module
        if symbol not in module.globals:
            ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), symbol)
        return self.builder.call(module.globals[symbol], arguments)

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(I32, len(picks))(picks))

    def splat(self, scalar: Any) -> Any:
        """A vector with this scalar in every lane."""
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, I32(0))
        return self.shuffle(first, empty, [0] * self.lanes)

    def spread(self, vector: Any) -> Any:
        """A number that was made at a width of one is the same in all lanes of a wider part."""
        is_narrow = self.lanes > 1 and getattr(vector.type, "count", None) == 1
        return self.shuffle(vector, vector, [0] * self.lanes) if is_narrow else vector


_CURRENT: ContextVar[KernelWriter] = ContextVar("writer")


def current() -> KernelWriter:
    return _CURRENT.get()


def limits() -> "np.finfo[Any]":
    """The limits of the current float dtype."""
    return np.finfo(current().dtype)


@contextmanager
def writing(writer: KernelWriter) -> Iterator[None]:
    token = _CURRENT.set(writer)
    try:
        yield
    finally:
        _CURRENT.reset(token)


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Changes attributes of the writer for one part of the kernel."""
    writer = current()
    before = {name: getattr(writer, name) for name in settings}
    vars(writer).update(settings)
    yield
    vars(writer).update(before)


def elimination(n: Any, dtype: DType) -> AbstractContextManager[None]:
    """Writes out more of the short loops that factor a real n×n matrix."""
    pays = (
        dtype.kind == "f" and isinstance(n, int) and current().most_unrolled < n <= _MOST_ELIMINATED
    )
    return using(most_unrolled=n) if pays else using()


def rolled() -> AbstractContextManager[None]:
    """Keeps the loops of a rarely taken branch as loops, which compile faster.

    Those of a 3x3 matrix are still written out, so that a GPU's thread needs no stack.
    """
    return using(most_unrolled=1) if current().longest > 3 else using()
