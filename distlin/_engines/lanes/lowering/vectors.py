"""Selecting, comparing and casting vectors of any dtype. A boolean is a byte of 0 or 1."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.numbers import Lanes, Mask, where
from distlin._engines.lanes.language.writer import I8, current, element_type, part_dtype, using
from distlin._engines.lanes.lowering.entries import Vector, by_parts

Rule = Callable[..., Vector]


def vector_type(dtype: DType) -> Any:
    return ir.VectorType(element_type(dtype), current().lanes)


def is_nonzero(x: Vector) -> Vector:
    """One bit for each lane, as `select_by_bits` takes."""
    builder = current().builder
    if isinstance(x, tuple):
        return builder.or_(*map(is_nonzero, x))
    is_integer = isinstance(x.type.element, ir.IntType)
    return (builder.icmp_unsigned if is_integer else builder.fcmp_unordered)("!=", x, x.type(None))


def select(condition: Vector, yes: Vector, no: Vector) -> Vector:
    return select_by_bits(is_nonzero(condition), yes, no)


def select_by_bits(bits: Vector, yes: Vector, no: Vector) -> Vector:
    return by_parts(partial(current().builder.select, bits), yes, no)


def cast(x: Vector, source: DType, target: DType) -> Vector:
    builder, kind = current().builder, vector_type(target)
    if target.kind == "b":
        return as_bytes(is_nonzero(x))
    if "c" in (source.kind, target.kind):
        convert = partial(cast, source=part_dtype(source), target=part_dtype(target))
        if source.kind != "c":
            return convert(x), kind(None)
        return by_parts(convert, x) if target.kind == "c" else convert(x[0])
    if source.kind == "f" and target.kind != "f":
        return _truncated(x, source, target)
    if source.kind != "f" and target.kind == "f":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(x, kind)
    if source.itemsize == target.itemsize:
        return x
    if source.itemsize > target.itemsize:
        return (builder.fptrunc if source.kind == "f" else builder.trunc)(x, kind)
    return {"f": builder.fpext, "i": builder.sext}.get(source.kind, builder.zext)(x, kind)


def _truncated(x: Vector, source: DType, target: DType) -> Vector:
    """Floats to integers. One that does not fit is undefined in LLVM, so this follows x86."""
    builder = current().builder
    wide = np.dtype(np.int32 if target.kind == "i" and target.itemsize <= 4 else np.int64)
    least, kind = -(2.0 ** (8 * wide.itemsize - 1)), vector_type(wide)
    with using(dtype=source):
        number = Lanes(x)
        if target == np.uint64:  # A uint64 from 2**63 up has the bits of the int64 x - 2**64.
            number = where(number >= -least, number + 2 * least, number)
        whole = builder.fptosi(where(abs(number) < -least, number, least).value, kind)
    return cast(whole, wide, target)


def truth_of(x: Vector) -> Mask:
    return Mask(is_nonzero(x))


def as_bytes(bits: Vector) -> Vector:
    return current().builder.zext(bits, ir.VectorType(I8, current().lanes))


def comparison_for(dtype: DType) -> Callable[[str, Vector, Vector], Vector]:
    """LLVM's instruction, which takes an operator such as "<". With NaN it gives false."""
    builder = current().builder
    by_kind = {"f": builder.fcmp_ordered, "i": builder.icmp_signed}
    return by_kind.get(dtype.kind, builder.icmp_unsigned)  # type: ignore[no-any-return]


def compare(how: str, dtype: DType, a: Vector, b: Vector) -> Vector:
    if dtype.kind == "f" and how == "!=":  # This one is true with NaN.
        return as_bytes(current().builder.fcmp_unordered(how, a, b))
    return as_bytes(comparison_for(dtype)(how, a, b))
