"""Scaling by powers of two, which is exact, done on the bits of the numbers."""

import math
from collections.abc import Callable
from typing import Any

from distlin._engines.lanes.language.numbers import Lanes, lanes, maximum, minimum, where
from distlin._engines.lanes.language.writer import current, limits


def binade(size: Lanes) -> Lanes:
    """The largest power of two up to `size`, clamped so that it and its inverse are normal."""
    tiny = float(limits().tiny)
    clamped = minimum(maximum(size, tiny), 1 / tiny)
    return _from_bits(current().builder.and_(_bits(clamped), _bits(lanes(float("inf")))))


def inverse(power: Lanes) -> Lanes:
    """1 / power, for a power of two from `binade`."""
    twice_one = current().bits(2 * _bias() << limits().nmant)
    return _from_bits(current().builder.sub(twice_one, _bits(power)))


def exponent_of(power: Lanes) -> Lanes:
    writer = current()
    field = writer.builder.lshr(_bits(power), writer.bits(limits().nmant))
    # The last bit of the float 2**nmant is worth 1, so an OR with an integer adds that integer.
    carrier = 2.0 ** limits().nmant
    return _from_bits(writer.builder.or_(field, _bits(lanes(carrier)))) - (carrier + _bias())


def frexp(x: Lanes) -> tuple[Lanes, Lanes]:
    """m and the integer e with x = m 2**e, for 0 < x < inf. Unlike C's, m is in [√½, √2)."""
    builder, digits = current().builder, limits().nmant
    is_subnormal = x < float(limits().tiny)
    bits = _bits(where(is_subnormal, x * 2.0**digits, x))
    # Adding the bits of 1 less those of √½ raises the exponent if the fraction is √2 or more.
    one, low = _bits(lanes(1)), _bits(lanes(math.sqrt(0.5)))
    power = builder.and_(builder.add(bits, builder.sub(one, low)), _bits(lanes(math.inf)))
    fraction = _from_bits(builder.add(builder.sub(bits, power), one))
    return fraction, exponent_of(_from_bits(power)) - where(is_subnormal, digits, 0)


def times_two_to(exponent: Lanes) -> Callable[[Lanes], Lanes]:
    """Multiplication by 2**exponent, in two steps because that number itself may not fit."""
    first = _clamped(exponent)
    factors = _two_to(first), _two_to(_clamped(exponent - first))
    return lambda x: x * factors[0] * factors[1]


def times_two_to_by_halves(exponent: Lanes) -> Callable[[Lanes], Lanes]:
    """As `times_two_to` in fewer instructions, if 2**(exponent / 2) is known to be normal."""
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
