"""NumPy's ufuncs on integers and booleans. Each takes the dtype, and then vectors."""

from functools import partial

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.control import Loop
from distlin._engines.lanes.language.writer import I8, current
from distlin._engines.lanes.lowering.entries import Entries, Vector
from distlin._engines.lanes.lowering.vectors import Rule, compare, is_nonzero, select, truth_of


def _integer_divmod(dtype: DType, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """As in NumPy, x // 0 is 0. The processor traps on that and on the least integer // -1."""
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
    signs_differ = compare("<", dtype, builder.xor(a, b), a.type(None))
    return select(left, select(signs_differ, builder.sub(left, b), left), left)


def _integer_power(dtype: DType, base: Vector, exponent: Vector) -> Vector:
    """By repeated squaring. The exponent is not negative. An overflow wraps, as in NumPy."""
    builder, one, held = current().builder, base.type(1), Entries.new((3,), dtype)
    held[0], held[1], held[2] = one, base, exponent
    steps = Loop(0, 8 * dtype.itemsize)
    for _ in steps:
        product, square, bits = held[0], held[1], held[2]
        steps.continue_while(truth_of(bits).any())
        held[0] = select(builder.and_(bits, one), builder.mul(product, square), product)
        held[1], held[2] = builder.mul(square, square), builder.lshr(bits, one)
    return held[0]


def _shifted(is_left: bool, dtype: DType, a: Vector, count: Vector) -> Vector:
    """As in NumPy, a negative or too large count shifts all bits out. In LLVM it is undefined."""
    builder, last = current().builder, a.type(8 * dtype.itemsize - 1)
    shift = builder.shl if is_left else builder.ashr if dtype.kind == "i" else builder.lshr
    is_past = builder.icmp_unsigned(">", count, last)
    moved = shift(a, builder.select(is_past, last, count))
    return builder.select(is_past, shift(moved, a.type(1)), moved)


def _instruction(name: str) -> Rule:
    return lambda dtype, *operands: getattr(current().builder, name)(*operands)


def _extreme(how: str) -> Rule:
    return lambda dtype, a, b: select(compare(how, dtype, a, b), a, b)


def _integer_sign(dtype: DType, a: Vector) -> Vector:
    zero = a.type(None)
    return select(compare("<", dtype, a, zero), a.type(-1), select(a, a.type(1), zero))


def _always(truth: int) -> Rule:
    return lambda dtype, a: ir.VectorType(I8, current().lanes)(truth)


def _unchanged(dtype: DType, a: Vector) -> Vector:
    return a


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
ON_BOOLEANS: dict[np.ufunc, Rule] = {
    **_ON_WHOLE_NUMBERS,
    np.add: _instruction("or_"),
    np.absolute: _unchanged,
    np.invert: lambda dtype, a: current().builder.xor(a, a.type(1)),
}
ON_INTEGERS: dict[np.ufunc, Rule] = {
    **_ON_WHOLE_NUMBERS,
    np.add: _instruction("add"),
    np.subtract: _instruction("sub"),
    np.invert: _instruction("not_"),
    np.left_shift: partial(_shifted, True),
    np.right_shift: partial(_shifted, False),
    np.negative: lambda dtype, a: current().builder.sub(a.type(None), a),
    np.square: lambda dtype, a: current().builder.mul(a, a),
    np.power: _integer_power,
    np.fmod: _integer_fmod,
    np.sign: _integer_sign,
    np.absolute: lambda dtype, a: current().builder.mul(a, _integer_sign(dtype, a)),
    np.floor_divide: lambda dtype, a, b: _integer_divmod(dtype, a, b)[0],
    np.remainder: lambda dtype, a, b: _integer_divmod(dtype, a, b)[1],
}
