"""Complex numbers, each a pair of real ones. They answer to the same names as real `Lanes`."""

import math
from typing import Any, NoReturn, Self

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Number,
    Variable,
    lanes,
    maximum,
    rounded,
    sqrt,
    where,
)
from distlin._engines.lanes.language.powers import binade, inverse


class Complex(Lanes):
    is_complex = True

    def __init__(self, real: Number, imag: Number) -> None:
        self._parts = lanes(real), lanes(imag)

    @classmethod
    def select(cls, mask: Mask, yes: Lanes, no: Lanes) -> Lanes:
        return Complex(where(mask, yes.real, no.real), where(mask, yes.imag, no.imag))

    @property
    def value(self) -> NoReturn:
        raise TypeError("a complex number stands where only a real one can")

    @property
    def real(self) -> Lanes:
        return self._parts[0]

    @property
    def imag(self) -> Lanes:
        return self._parts[1]

    @property
    def parts(self) -> tuple[Lanes, ...]:
        return self.real, self.imag

    def conj(self) -> Lanes:
        return Complex(self.real, -self.imag)

    def peak(self) -> Lanes:
        return maximum(abs(self.real), abs(self.imag))

    def taxicab(self) -> Lanes:
        return abs(self.real) + abs(self.imag)

    def __add__(self, other: Number) -> Lanes:
        other = lanes(other)
        if isinstance(other, _Product):
            return other + self
        return Complex(
            self.real + other.real, self.imag + other.imag if other.is_complex else self.imag
        )

    def __neg__(self) -> Lanes:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Number) -> Lanes:
        if lanes(other).is_complex:
            return _Product(snapshot(self), snapshot(lanes(other)))
        return Complex(self.real * other, self.imag * other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> Lanes:
        other = lanes(other)
        if other.is_complex:
            return _quotient(self, other)
        return Complex(self.real / other, self.imag / other)

    def __rtruediv__(self, other: Number) -> Lanes:
        return _quotient(Complex(other, 0), self)

    def __abs__(self) -> Lanes:
        return hypot(self.real, self.imag)

    def __eq__(self, other: Number) -> Mask:  # type: ignore[override]
        return (self.real == lanes(other).real) & (self.imag == lanes(other).imag)

    def is_nan(self) -> Mask:
        return self.real.is_nan() | self.imag.is_nan()


class _Product(Complex):
    """A product whose four terms fuse with an addition. Each use writes them anew."""

    def __init__(self, left: Lanes, right: Lanes) -> None:
        self._factors = left, right

    @property
    def real(self) -> Lanes:
        a, b = self._factors
        return a.real * b.real - a.imag * b.imag

    @property
    def imag(self) -> Lanes:
        a, b = self._factors
        return a.real * b.imag + a.imag * b.real

    def __add__(self, other: Number) -> Lanes:
        (a, b), other = self._factors, lanes(other)
        real = other.real + a.real * b.real - a.imag * b.imag
        return Complex(real, other.imag + a.real * b.imag + a.imag * b.real)

    __radd__ = __add__

    def __neg__(self) -> Lanes:
        return _Product(-self._factors[0], self._factors[1])


class _ComplexVariable(Complex, Variable):
    def __init__(self, initial: Lanes) -> None:
        self._parts = self._slots = Variable(initial.real), Variable(initial.imag)

    def get(self) -> Lanes:
        return snapshot(self)

    def set(self, number: Number) -> Self:
        number = snapshot(lanes(number))
        self._slots[0].set(number.real)
        self._slots[1].set(number.imag)
        return self


def variable(initial: Number) -> Variable:
    """A variable that is complex if its first value is."""
    initial = lanes(initial)
    return _ComplexVariable(initial) if initial.is_complex else Variable(initial)


def zero_of(dtype: DType) -> Lanes:
    """A negative zero, because the compiler knows that adding one changes nothing."""
    return Complex(-0.0, -0.0) if dtype.kind == "c" else lanes(-0.0)


def snapshot(x: Lanes) -> Lanes:
    """The present value, which neither follows a variable nor fuses with an addition."""
    return from_vectors(vectors_of(x))


def vectors_of(x: Lanes) -> Any:
    """LLVM's value for a real number, and a pair of them for a complex one."""
    return (x.real.value, x.imag.value) if x.is_complex else x.value


def from_vectors(vectors: Any) -> Lanes:
    return Complex(*map(Lanes, vectors)) if isinstance(vectors, tuple) else Lanes(vectors)


def square(x: Lanes) -> Lanes:
    """The square of the size."""
    return x.real * x.real + x.imag * x.imag if x.is_complex else x * x


def hypot(x: Lanes, y: Lanes) -> Lanes:
    size = binade(maximum(abs(x), abs(y)))
    a, b = x * inverse(size), y * inverse(size)
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, sqrt(a * a + b * b) * size)


def _quotient(a: Lanes, b: Lanes) -> Lanes:
    """It overflows only if the result does, and a number over itself is exactly 1."""
    scale = 0.25 * inverse(binade(b.peak()))
    a, b = snapshot(a * scale), snapshot(b * scale)
    imag = rounded(a.imag * b.real) - rounded(a.real * b.imag)
    return Complex(a.real * b.real + a.imag * b.imag, imag) / square(b)
