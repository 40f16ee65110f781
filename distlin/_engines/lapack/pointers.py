"""Typed addresses, which is all that compiled code sees of an array.

Unlike an array view, a pointer has no reference count, rank or layout. So it costs nothing to make
one for each matrix, and one compiled signature serves every input, read-only or not.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox
from numpy.typing import DTypeLike

from distlin._core.operation import Array
from distlin._engines.lapack.routines import intrinsic

Pointer: TypeAlias = Any  # an `Address` in Python, a `PointerType` once compiled
Scalar: TypeAlias = Any

# BLAS may sum in an order that depends on alignment, so scratch always starts on a cache line.
_ALIGNMENT = 64


class PointerType(types.CPointer):
    """Indexes like a C pointer, and is made from an `Address`."""


register_model(PointerType)(models.PointerModel)


class Address:
    """Where an array starts. It keeps the array alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.value: int = array.ctypes.data

    @property
    def _numba_type_(self) -> PointerType:
        return PointerType(from_dtype(self.array.dtype))


@unbox(PointerType)
def _unbox_address(kind: Any, address: Any, c: Any) -> Any:
    value = c.pyapi.object_getattr_string(address, "value")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(value), c.context.get_value_type(kind))
    c.pyapi.decref(value)
    return NativeValue(pointer)


class StridedBatch(NamedTuple):
    """An array with the batch axes (outer, inner). Steps are in bytes."""

    first: Pointer
    outer_step: int
    inner_step: int
    outer: int
    inner: int


def stack(array: Array) -> StridedBatch:
    return StridedBatch(Address(array), *array.strides[:2], *array.shape[:2])


def scratch(count: int, dtype: DTypeLike) -> Pointer:
    size = max(count, 1) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return Address(raw[start : start + size].view(dtype))


def real_dtype(array: Array) -> np.dtype[Any]:
    return np.finfo(array.dtype).dtype


def real_type(kind: Any) -> Any:
    return getattr(kind, "underlying_float", kind)


def _locate(builder: Any, batch: Any, outer: Any, inner: Any) -> Any:
    first, outer_step, inner_step = (builder.extract_value(batch, i) for i in range(3))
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
        members = cgutils.unpack_tuple(builder, args[0])
        return context.make_tuple(builder, cores, [_locate(builder, m, *args[1:]) for m in members])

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
    reals = PointerType(real_type(pointer.dtype))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(reals))

    return reals(pointer), generate


@intrinsic
def parts(typing: Any, pointer: Any) -> Any:
    """2 if the entries are complex, else 1. It is a constant, so tests of it cost nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, 1 + isinstance(pointer.dtype, types.Complex))

    return types.intp(pointer), generate
