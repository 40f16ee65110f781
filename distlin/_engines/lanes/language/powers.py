"""Scaling by powers of two, which is exact, done on the bits of the numbers."""

from collections.abc import Callable
from typing import Any

from distlin._engines.lanes.language.numbers import Lanes, lanes, maximum, minimum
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


def times_two_to(exponent: Lanes) -> Callable[[Lanes], Lanes]:
    """Multiplication by 2**exponent, in two steps because that number itself may not fit."""
    first = _clamped(exponent)
    factors = _two_to(first), _two_to(_clamped(exponent - first))
    return lambda x: x * factors[0] * factors[1]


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
