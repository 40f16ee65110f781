"""Scaling by powers of two, which is exact, done on the bits of the numbers."""

import math
from collections.abc import Callable
from typing import Any

from distlin._engines.lanes.language.numbers import Lanes, lanes, maximum, minimum, where
from distlin._engines.lanes.language.writer import current, limits


def binade(size: Lanes) -> Lanes:
    """The largest power of two up to `size`, kept where both it and its inverse are normal."""
    tiny = float(limits().tiny)
    clamped = minimum(maximum(size, tiny), 1 / tiny)
    return _from_bits(current().builder.and_(_bits(clamped), _bits(lanes(float("inf")))))


def inverse(power: Lanes) -> Lanes:
    twice_one = current().bits(2 * _bias() << limits().nmant)
    return _from_bits(current().builder.sub(twice_one, _bits(power)))


def exponent_of(power: Lanes) -> Lanes:
    writer = current()
    field = writer.builder.lshr(_bits(power), writer.bits(limits().nmant))
    # A small integer in the low bits of 2**nmant adds its value to that float.
    carrier = 2.0 ** limits().nmant
    return _from_bits(writer.builder.or_(field, _bits(lanes(carrier)))) - (carrier + _bias())


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """m in [√½, √2) and the integer e, such that a positive and finite x is m 2**e."""
    builder, digits = current().builder, limits().nmant
    is_subnormal = x < float(limits().tiny)
    bits = _bits(where(is_subnormal, x * 2.0**digits, x))
    # This sum carries into the exponent just where the fraction passes √2.
    one, low = _bits(lanes(1)), _bits(lanes(math.sqrt(0.5)))
    power = builder.and_(builder.add(bits, builder.sub(one, low)), _bits(lanes(math.inf)))
    fraction = _from_bits(builder.add(builder.sub(bits, power), one))
    return fraction, exponent_of(_from_bits(power)) - where(is_subnormal, digits, 0)


def times_two_to(exponent: Lanes) -> Callable[[Lanes], Lanes]:
    """Multiplication by 2**exponent, in two steps because that number itself may not fit."""
    first = _clamped(exponent)
    factors = _two_to(first), _two_to(_clamped(exponent - first))
    return lambda x: x * factors[0] * factors[1]


def in_two_halves(exponent: Lanes) -> Callable[[Lanes], Lanes]:
    """The same in fewer instructions, if half the exponent is known to fit."""
    builder, bits, digits = current().builder, current().bits, limits().nmant
    carried = _bits(exponent + (2.0**digits + 2 * _bias()))
    first = builder.shl(builder.lshr(carried, bits(1)), bits(digits))
    second = builder.sub(builder.shl(carried, bits(digits)), first)
    return lambda x: x * _from_bits(first) * _from_bits(second)


def _clamped(exponent: Lanes) -> Lanes:
    return minimum(maximum(exponent, 1 - _bias()), _bias())


def _two_to(exponent: Lanes) -> Lanes:
    writer = current()
    carried = exponent + (2.0 ** limits().nmant + _bias())
    return _from_bits(writer.builder.shl(_bits(carried), writer.bits(limits().nmant)))


def _bias() -> int:
    return limits().maxexp - 1


def _bits(x: Lanes) -> Any:
    return current().builder.bitcast(x.value, current().bits)


def _from_bits(bits: Any) -> Lanes:
    return Lanes(current().builder.bitcast(bits, current().vector))
