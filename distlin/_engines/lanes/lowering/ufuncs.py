"""NumPy's ufuncs and casts on vectors. A boolean is a byte that holds 0 or 1."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language import elementary, trigonometry
from distlin._engines.lanes.language.complexes import from_vectors, hypot, vectors_of
from distlin._engines.lanes.language.control import Loop
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    copysign,
    floor,
    intrinsic,
    lanes,
    sqrt,
    where,
)
from distlin._engines.lanes.language.writer import I8, current, element_type, part_dtype, using
from distlin._engines.lanes.lowering.complex_ufuncs import ON_COMPLEX
from distlin._engines.lanes.lowering.entries import Entries, Vector, by_parts

Rule = Callable[..., Vector]


def vector_type(dtype: DType) -> Any:
    return ir.VectorType(element_type(dtype), current().lanes)


def is_nonzero(x: Vector) -> Vector:
    """A vector of bits, as `select` takes."""
    builder = current().builder
    if isinstance(x, tuple):
        return builder.or_(*map(is_nonzero, x))
    compare = builder.icmp_unsigned if _is_integer(x) else builder.fcmp_unordered
    return compare("!=", x, x.type(None))


def select(condition: Vector, yes: Vector, no: Vector) -> Vector:
    return select_by_bits(is_nonzero(condition), yes, no)


def select_by_bits(bits: Vector, yes: Vector, no: Vector) -> Vector:
    return by_parts(partial(current().builder.select, bits), yes, no)


def cast(x: Vector, source: DType, target: DType) -> Vector:
    builder, kind = current().builder, vector_type(target)
    if target.kind == "b":
        return _as_bytes(is_nonzero(x))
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
    """What does not fit becomes the least integer, as on x86. LLVM would leave it undefined."""
    builder = current().builder
    wide = np.dtype(np.int32 if target.kind == "i" and target.itemsize <= 4 else np.int64)
    least, kind = -(2.0 ** (8 * wide.itemsize - 1)), vector_type(wide)
    with using(dtype=source):
        number = Lanes(x)
        if target == np.uint64:  # Its upper half has the bits of the negative numbers.
            number = where(number >= -least, number + 2 * least, number)
        whole = builder.fptosi(where(abs(number) < -least, number, least).value, kind)
    return cast(whole, wide, target)


def find_rule(ufunc: np.ufunc, dtype: DType, *others: DType) -> Rule | None:
    """The ufunc for operands of these dtypes, or all of the first, if it has been written."""
    if ufunc is np.ldexp:
        return partial(_ldexp, dtype, *others)
    if any(other != dtype for other in others):
        is_comparison = ufunc in _COMPARISONS
        return partial(_compare_mixed, _COMPARISONS[ufunc], dtype) if is_comparison else None
    if ufunc in _LOGICAL:
        return lambda *operands: _as_bytes(_LOGICAL[ufunc](*map(_truth, operands)).value)
    if dtype.kind == "c":
        return partial(_on_floats, ON_COMPLEX[ufunc], dtype) if ufunc in ON_COMPLEX else None
    if ufunc in _COMPARISONS:
        return partial(_compare, _COMPARISONS[ufunc], dtype)
    if dtype.kind == "f":
        function = _ON_FLOATS.get(ufunc) or SERIES.get(ufunc)
        return function and partial(_on_floats, function, dtype)
    rule = (_ON_BOOLEANS if dtype.kind == "b" else _ON_INTEGERS).get(ufunc)
    return rule and partial(rule, dtype)


def _is_integer(x: Vector) -> bool:
    return isinstance(x.type.element, ir.IntType)


def _truth(x: Vector) -> Mask:
    return Mask(is_nonzero(x))


def _as_bytes(bits: Vector) -> Vector:
    return current().builder.zext(bits, ir.VectorType(I8, current().lanes))


def _compare(how: str, dtype: DType, a: Vector, b: Vector) -> Vector:
    builder = current().builder
    if dtype.kind == "f":
        compare = builder.fcmp_unordered if how == "!=" else builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned
    return _as_bytes(compare(how, a, b))


def _compare_mixed(how: str, dtype: DType, a: Vector, b: Vector) -> Vector:
    """An int64 with a uint64. `dtype` is that of `a`."""
    signed, zero = np.dtype(np.int64), a.type(None)
    is_negative = _compare("<", signed, a if dtype == signed else b, zero)
    if_negative = _compare(how, signed, *((a, zero) if dtype == signed else (zero, b)))
    return select(is_negative, if_negative, _compare(how, np.dtype(np.uint64), a, b))


def _ldexp(dtype: DType, exponent_dtype: DType, x: Vector, exponent: Vector) -> Vector:
    return _on_floats(elementary.ldexp, dtype, x, cast(exponent, exponent_dtype, dtype))


def _on_floats(function: Callable[..., Lanes | Mask], dtype: DType, *operands: Vector) -> Vector:
    with using(dtype=part_dtype(dtype)):
        result = function(*map(from_vectors, operands))
        return _as_bytes(result.value) if isinstance(result, Mask) else vectors_of(result)


def _float_divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """As in Python, the remainder has the divisor's sign."""
    left = elementary.fmod(a, b)
    wraps = ((left < 0) & (b > 0)) | ((left > 0) & (b < 0))
    quotient = intrinsic("rint", (a - left) / b - where(wraps, 1, 0))
    quotient = where(b == 0, a / b, where(quotient == 0, copysign(0, a / b), quotient))
    return quotient, where(left == 0, copysign(0, b), where(wraps, left + b, left))


def _integer_divmod(dtype: DType, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Dividing by 0 gives 0, as in NumPy. The processor would trap on it, and on some by -1."""
    builder, zero, one = current().builder, a.type(None), a.type(1)
    if dtype.kind == "u":
        quotient = builder.udiv(a, select(b, b, one))
    else:
        negates = builder.icmp_signed("==", b, a.type(-1))
        divisor = builder.select(negates, one, select(b, b, one))
        left = builder.srem(a, divisor)
        wraps = builder.and_(is_nonzero(left), builder.icmp_signed("<", builder.xor(left, b), zero))
        quotient = builder.add(builder.sdiv(a, divisor), builder.sext(wraps, a.type))
        quotient = builder.select(negates, builder.sub(zero, a), quotient)
    return select(b, quotient, zero), select(b, builder.sub(a, builder.mul(quotient, b)), zero)


def _integer_fmod(dtype: DType, a: Vector, b: Vector) -> Vector:
    """Unlike the remainder, it has the sign of `a`."""
    builder, left = current().builder, _integer_divmod(dtype, a, b)[1]
    signs_differ = _compare("<", dtype, builder.xor(a, b), a.type(None))
    return select(left, select(signs_differ, builder.sub(left, b), left), left)


def _integer_power(dtype: DType, base: Vector, exponent: Vector) -> Vector:
    """By squaring, for each bit of an exponent that is not negative. It wraps, as in NumPy."""
    builder, one, held = current().builder, base.type(1), Entries.new((3,), dtype)
    held[0], held[1], held[2] = one, base, exponent
    steps = Loop(0, 8 * dtype.itemsize)
    for _ in steps:
        product, square, bits = held[0], held[1], held[2]
        steps.continue_while(_truth(bits).any())
        held[0] = select(builder.and_(bits, one), builder.mul(product, square), product)
        held[1], held[2] = builder.mul(square, square), builder.lshr(bits, one)
    return held[0]


def _shifted(is_left: bool, dtype: DType, a: Vector, count: Vector) -> Vector:
    """A count that is negative or past the width shifts all bits out. LLVM leaves it undefined."""
    builder, last = current().builder, a.type(8 * dtype.itemsize - 1)
    shift = builder.shl if is_left else builder.ashr if dtype.kind == "i" else builder.lshr
    is_past = builder.icmp_unsigned(">", count, last)
    moved = shift(a, builder.select(is_past, last, count))
    return builder.select(is_past, shift(moved, a.type(1)), moved)


def _instruction(name: str) -> Rule:
    return lambda dtype, *operands: getattr(current().builder, name)(*operands)


def _extreme(how: str) -> Rule:
    return lambda dtype, a, b: select(_compare(how, dtype, a, b), a, b)


def _negated(dtype: DType, a: Vector) -> Vector:
    return current().builder.sub(a.type(None), a)


def _integer_sign(dtype: DType, a: Vector) -> Vector:
    zero = a.type(None)
    return select(_compare("<", dtype, a, zero), a.type(-1), select(a, a.type(1), zero))


def _always(truth: int) -> Rule:
    return lambda dtype, a: ir.VectorType(I8, current().lanes)(truth)


def _unchanged(dtype: DType, a: Vector) -> Vector:
    return a


_LOGICAL: dict[np.ufunc, Callable[..., Mask]] = {
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_not: operator.invert,
    np.logical_xor: lambda a, b: (a | b) & ~(a & b),
}
_COMPARISONS: dict[np.ufunc, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
_ON_FLOATS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: abs,
    np.fabs: abs,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.sqrt: sqrt,
    np.copysign: copysign,
    np.sign: lambda x: where(x == 0, 0, where(x.is_nan(), x, copysign(1, x))),
    np.heaviside: lambda x, middle: where(x == 0, middle, where(x < 0, 0, where(x > 0, 1, x))),
    np.maximum: lambda a, b: where((a > b) | a.is_nan(), a, b),
    np.minimum: lambda a, b: where((a < b) | a.is_nan(), a, b),
    np.fmax: lambda a, b: where((a > b) | b.is_nan(), a, b),
    np.fmin: lambda a, b: where((a < b) | b.is_nan(), a, b),
    np.floor: floor,
    np.ceil: partial(intrinsic, "ceil"),
    np.trunc: partial(intrinsic, "trunc"),
    np.rint: partial(intrinsic, "rint"),
    np.isnan: Lanes.is_nan,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.signbit: elementary.is_negative,
    **dict.fromkeys([np.radians, np.deg2rad], lambda x: x * (math.pi / 180)),
    **dict.fromkeys([np.degrees, np.rad2deg], lambda x: x * (180 / math.pi)),
}
# These take tens of instructions each, so a loop over entries is not written out.
SERIES: dict[np.ufunc, Callable[..., Lanes]] = {
    np.exp: elementary.exp,
    np.exp2: lambda x: elementary.power(lanes(2), x),
    np.expm1: elementary.expm1,
    np.log: elementary.log,
    np.log2: elementary.log2,
    np.log10: elementary.log10,
    np.log1p: elementary.log1p,
    np.power: elementary.power,
    np.float_power: elementary.power,
    np.logaddexp: elementary.logaddexp,
    np.logaddexp2: elementary.logaddexp2,
    np.cbrt: elementary.cbrt,
    np.hypot: hypot,
    np.sinh: elementary.sinh,
    np.cosh: elementary.cosh,
    np.tanh: elementary.tanh,
    np.arcsinh: elementary.arcsinh,
    np.arccosh: elementary.arccosh,
    np.arctanh: elementary.arctanh,
    np.sin: trigonometry.sin,
    np.cos: trigonometry.cos,
    np.tan: trigonometry.tan,
    np.arcsin: trigonometry.arcsin,
    np.arccos: trigonometry.arccos,
    np.arctan: trigonometry.arctan,
    np.arctan2: trigonometry.arctan2,
    np.fmod: elementary.fmod,
    np.floor_divide: lambda a, b: _float_divmod(a, b)[0],
    np.remainder: lambda a, b: _float_divmod(a, b)[1],
}
_ON_WHOLE_NUMBERS: dict[np.ufunc, Rule] = {
    np.bitwise_and: _instruction("and_"),
    np.bitwise_or: _instruction("or_"),
    np.bitwise_xor: _instruction("xor"),
    np.multiply: _instruction("mul"),
    **dict.fromkeys([np.maximum, np.fmax], _extreme(">")),
    **dict.fromkeys([np.minimum, np.fmin], _extreme("<")),
    **dict.fromkeys([np.positive, np.conjugate, np.floor, np.ceil, np.trunc], _unchanged),
    **dict.fromkeys([np.isnan, np.isinf], _always(0)),
    np.isfinite: _always(1),
}
_ON_BOOLEANS: dict[np.ufunc, Rule] = {
    **_ON_WHOLE_NUMBERS,
    np.add: _instruction("or_"),
    np.absolute: _unchanged,
    np.invert: lambda dtype, a: current().builder.xor(a, a.type(1)),
}
_ON_INTEGERS: dict[np.ufunc, Rule] = {
    **_ON_WHOLE_NUMBERS,
    np.add: _instruction("add"),
    np.subtract: _instruction("sub"),
    np.invert: _instruction("not_"),
    np.left_shift: partial(_shifted, True),
    np.right_shift: partial(_shifted, False),
    np.negative: _negated,
    np.square: lambda dtype, a: current().builder.mul(a, a),
    np.power: _integer_power,
    np.fmod: _integer_fmod,
    np.sign: _integer_sign,
    np.absolute: lambda dtype, a: current().builder.mul(a, _integer_sign(dtype, a)),
    np.floor_divide: lambda dtype, a, b: _integer_divmod(dtype, a, b)[0],
    np.remainder: lambda dtype, a, b: _integer_divmod(dtype, a, b)[1],
}
