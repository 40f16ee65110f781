"""The kernel that is being written.

The algorithms in this package are ordinary Python that runs once, at compile time. Each operation
on a `Lanes` value appends a vector instruction to the current program, which Numba then optimises,
compiles and caches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)
SCRATCH_ALIGNMENT = 128

# Up to this many vectors go on the stack, from where LLVM can move them into registers.
_MOST_ON_STACK = 100


@dataclass
class Program:
    builder: Any
    limits: "np.finfo[Any]"
    lanes: int
    unrolled: bool  # whether loops with known bounds are written out in full
    longest: int  # the longest axis of any core
    scratch: Any
    scratch_bytes: int = 0

    @property
    def scalar(self) -> Any:
        return ir.FloatType() if self.limits.bits == 32 else ir.DoubleType()

    @property
    def vector(self) -> Any:
        return ir.VectorType(self.scalar, self.lanes)

    @property
    def bits(self) -> Any:
        return ir.VectorType(ir.IntType(self.limits.bits), self.lanes)

    def on_stack(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)

    def reserve(self, count: int) -> Any:
        """A pointer to room for this many vectors."""
        if count <= _MOST_ON_STACK:
            start = self.on_stack(ir.ArrayType(self.vector, count))
        else:
            start = self.builder.gep(self.scratch, [I64(self.scratch_bytes)])
            self.scratch_bytes += count * self.lanes * self.limits.bits // 8
        return self.builder.bitcast(start, self.vector.as_pointer())

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Calls an LLVM intrinsic on vectors, such as "sqrt"."""
        kind = arguments[0].type
        symbol = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        module = self.builder.module
        if symbol not in module.globals:
            ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), symbol)
        return self.builder.call(module.globals[symbol], arguments)

    def prefetch(self, address: Any) -> None:
        """Into the second-level cache. Any address will do, because a prefetch cannot fault."""
        signature = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        self.builder.call(function, [address, I32(0), I32(2), I32(1)])

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.VectorType(I32, len(picks))(picks))

    def splat(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, I32(0))
        return self.shuffle(first, empty, [0] * self.lanes)


_CURRENT: ContextVar[Program] = ContextVar("program")


def current() -> Program:
    return _CURRENT.get()


def limits() -> "np.finfo[Any]":
    """The floating-point limits of the current program's dtype."""
    return current().limits


@contextmanager
def writing(program: Program) -> Iterator[None]:
    token = _CURRENT.set(program)
    try:
        yield
    finally:
        _CURRENT.reset(token)
