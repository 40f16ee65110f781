"""Arithmetic on single numbers that is the same for all four dtypes, and keeps their precision.

Numba's operators would not do: they widen float32 to float64 beside a literal, turn a real factor
into a complex one before multiplying, and raise on a complex division by zero.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distlin._engines.lapack.pointers import (
    Scalar,
    aggregate,
    entry_type,
    members,
    parts,
    real_type,
)
from distlin._engines.lapack.routines import intrinsic, routine


def _limits(kind: Any) -> "np.finfo[Any]":
    return np.finfo(str(entry_type(kind)))


def _components(builder: Any, kind: Any, value: Any) -> list[Any]:
    return members(builder, value) if isinstance(kind, types.Complex) else [value]


def _assembled(builder: Any, components: list[Any]) -> Any:
    if len(components) == 1:
        return components[0]
    return aggregate(builder, ir.LiteralStructType([components[0].type] * 2), components)


def _clamped(builder: Any, value: Any, low: int, high: int) -> Any:
    for comparison, bound in ("<", value.type(low)), (">", value.type(high)):
        value = builder.select(builder.icmp_signed(comparison, value, bound), bound, value)
    return value


def _magnitude_bits(builder: Any, value: Any, width: int) -> Any:
    integer = ir.IntType(width)
    return builder.and_(builder.bitcast(value, integer), integer((1 << width - 1) - 1))


@intrinsic
def like(typing: Any, model: Any, value: Any) -> Any:
    """`value` in the type of `model`, or of its entries if it is a pointer."""
    kind = entry_type(model)
    return kind(model, kind), lambda context, builder, signature, args: args[1]


@intrinsic
def real_like(typing: Any, model: Any, value: Any) -> Any:
    """`value` as a real number of the same precision as `model`."""
    kind = real_type(entry_type(model))
    return kind(model, kind), lambda context, builder, signature, args: args[1]


@intrinsic
def from_parts(typing: Any, model: Any, real: Any, imag: Any) -> Any:
    """A number in the type of `model`. A real type drops `imag`."""
    kind = entry_type(model)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _assembled(builder, list(args[1:])) if isinstance(kind, types.Complex) else args[1]

    return kind(model, real_type(kind), real_type(kind)), generate


def _constant(read: Callable[["np.finfo[Any]"], Any]) -> Any:
    @intrinsic
    def constant(typing: Any, model: Any) -> Any:
        kind, value = real_type(entry_type(model)), float(read(_limits(model)))
        return kind(model), lambda context, *_: context.get_constant(kind, value)

    return constant


epsilon = _constant(lambda limits: limits.eps)
# A number above this has a finite reciprocal, and underflowed terms are too small to change it.
safe_minimum = _constant(lambda limits: limits.tiny / limits.eps)


def _by_real(instruction: str) -> Any:
    @intrinsic
    def by_real(typing: Any, value: Any, real: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operate = getattr(builder, instruction)
            components = _components(builder, value, args[0])
            return _assembled(builder, [operate(part, args[1]) for part in components])

        return value(value, real_type(value)), generate

    return by_real


times = _by_real("fmul")  # a real or complex number times a real one
over = _by_real("fdiv")  # the same, divided by a real one


@intrinsic
def mul(typing: Any, left: Any, right: Any) -> Any:
    """`left * right`, for entries that may be complex.

    Numba compiles its complex product once, with the fast-math flags of whichever function needed
    it first. With `*`, the last bit of a result would depend on what the process ran before.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not isinstance(left, types.Complex):
            return builder.fmul(*args)
        (a, b), (c, d) = (_components(builder, left, arg) for arg in args)
        real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
        return _assembled(builder, [real, builder.fadd(builder.fmul(a, d), builder.fmul(b, c))])

    return left(left, left), generate


def _summed(term: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def summed(typing: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            terms = [term(builder, part) for part in _components(builder, value, args[0])]
            return builder.fadd(*terms) if len(terms) == 2 else terms[0]

        return real_type(value)(value), generate

    return summed


def _absolute(builder: Any, part: Any) -> Any:
    signature = ir.FunctionType(part.type, [part.type])
    return builder.call(
        builder.module.declare_intrinsic("llvm.fabs", [part.type], signature), [part]
    )


size_of = _summed(_absolute)  # |re| + |im|, by which LAPACK chooses pivots
squared = _summed(lambda builder, part: builder.fmul(part, part))  # |z|²


@intrinsic
def larger(typing: Any, peak: Any, value: Any) -> Any:
    """The largest of `peak` and the magnitudes of the parts of `value`. NaN is largest of all.

    It compares their bits as integers, which gives the same order and lets LLVM vectorise a loop.
    """
    real = real_type(value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = builder.bitcast(args[0], ir.IntType(real.bitwidth))
        for part in _components(builder, value, args[1]):
            bits = _magnitude_bits(builder, part, real.bitwidth)
            best = builder.select(builder.icmp_signed(">", bits, best), bits, best)
        return builder.bitcast(best, args[0].type)

    return real(real, value), generate


@intrinsic
def exponent_of(typing: Any, value: Any) -> Any:
    """floor(log2 |value|) of a real, clamped so that both 2^e and 2^-e are normal numbers."""
    limits = _limits(value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _magnitude_bits(builder, args[0], value.bitwidth)
        biased = builder.zext(builder.lshr(bits, bits.type(limits.nmant)), ir.IntType(64))
        exponent = builder.sub(biased, biased.type(limits.maxexp - 1))
        return _clamped(builder, exponent, limits.minexp, -limits.minexp)

    return types.intp(value), generate


@intrinsic
def power_of_two(typing: Any, model: Any, exponent: Any) -> Any:
    """2^exponent in the precision of `model`, with the exponent clamped as in `exponent_of`."""
    real, limits = real_type(entry_type(model)), _limits(model)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        held = _clamped(builder, args[1], limits.minexp, -limits.minexp)
        bits = builder.shl(builder.add(held, held.type(limits.maxexp - 1)), held.type(limits.nmant))
        narrow = builder.trunc(bits, ir.IntType(real.bitwidth))
        return builder.bitcast(narrow, context.get_value_type(real))

    return real(model, types.intp), generate


@routine
def quotient(value: Scalar, divisor: Scalar) -> Scalar:
    """`value / divisor`, without a reciprocal or a square that could overflow."""
    if parts(value) == 1:
        return over(value, divisor.real)
    scale = power_of_two(divisor, -exponent_of(larger(0.0, divisor)))
    unit = times(divisor, scale)
    return over(mul(times(value, scale), unit.conjugate()), squared(unit))
