"""Typed addresses, which is all that compiled code sees of an array.

Unlike an array view, a pointer has no reference count, rank or layout. So it costs nothing to make
one for each matrix, and one compiled signature serves every input, read-only or not.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from distlin._core.operation import Array
from distlin._engines.batches import address_of
from distlin._engines.lapack.routines import intrinsic

Pointer: TypeAlias = Any  # an `Address` in Python, a C pointer once compiled
Scalar: TypeAlias = Any

# BLAS may sum in an order that depends on alignment, so scratch always starts on a cache line.
_ALIGNMENT = 64


class Address:
    """Where an array starts. It keeps the array alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.value: int = address_of(array)


class StridedBatch(NamedTuple):
    """An array's two batch axes: their steps in bytes, and their lengths."""

    first: Pointer
    outer_step: int
    inner_step: int
    outer: int
    inner: int


def stack(array: Array) -> StridedBatch:
    return StridedBatch(Address(array), *array.strides[:2], *array.shape[:2])


def scratch(count: int, dtype: DTypeLike) -> Pointer:
    """Uninitialised space. It is allocated here because compiled code never allocates."""
    size = max(count, 1) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -address_of(raw) % _ALIGNMENT
    return Address(raw[start : start + size].view(dtype))


def real_dtype(array: Array) -> np.dtype[Any]:
    return np.finfo(array.dtype).dtype


def entry_type(kind: Any) -> Any:
    """The Numba type of a pointer's entries, or that of a number itself."""
    return getattr(kind, "dtype", kind)


def real_type(kind: Any) -> Any:
    return getattr(kind, "underlying_float", kind)


def members(builder: Any, whole: Any) -> list[Any]:
    """The LLVM values that a tuple or a complex number is made of."""
    return [builder.extract_value(whole, i) for i in range(len(whole.type))]


def aggregate(builder: Any, llvm_type: Any, values: list[Any]) -> Any:
    """The reverse of `members`."""
    whole = llvm_type(ir.Undefined)
    for i, value in enumerate(values):
        whole = builder.insert_value(whole, value, i)
    return whole


def _locate(builder: Any, batch: Any, outer: Any, inner: Any) -> Any:
    first, outer_step, inner_step = members(builder, batch)[:3]
    distance = builder.add(builder.mul(outer, outer_step), builder.mul(inner, inner_step))
    start = builder.bitcast(first, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [distance]), first.type)


@intrinsic
def at(typing: Any, batch: Any, outer: Any, inner: Any) -> Any:
    """The core at one place in a `StridedBatch`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _locate(builder, *args)

    return batch[0](batch, types.intp, types.intp), generate


@intrinsic
def each_at(typing: Any, batches: Any, outer: Any, inner: Any) -> Any:
    """The cores at one place in each of a tuple of stacks."""
    cores = types.Tuple([batch[0] for batch in batches])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        located = [_locate(builder, batch, *args[1:]) for batch in members(builder, args[0])]
        return aggregate(builder, context.get_value_type(cores), located)

    return cores(batches, types.intp, types.intp), generate


@intrinsic
def skip(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` entries further on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.intp), generate


@intrinsic
def as_reals(typing: Any, pointer: Any) -> Any:
    """The same memory as real numbers, of which there are `parts(pointer)` to an entry."""
    reals = types.CPointer(real_type(pointer.dtype))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(reals))

    return reals(pointer), generate


@intrinsic
def parts(typing: Any, model: Any) -> Any:
    """2 for a complex number or pointer, else 1. It is a constant, so tests of it cost nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, 1 + isinstance(entry_type(model), types.Complex))

    return types.intp(model), generate
