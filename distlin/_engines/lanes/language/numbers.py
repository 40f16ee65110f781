"""Numbers that hold one value for each matrix of a group, and arithmetic on them."""

from collections.abc import Iterator
from typing import Any, Self, TypeAlias

from llvmlite import ir

from distlin._engines.lanes.language.control import Condition, Index, Position, Unknown
from distlin._engines.lanes.language.writer import I1, I32, I64, current

Number: TypeAlias = "Lanes | float"


class Mask(Unknown):
    """One truth value for each lane."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(current().builder.and_(self.value, other.value))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(current().builder.or_(self.value, other.value))

    def __invert__(self) -> "Mask":
        return Mask(current().builder.not_(self.value))

    def any(self) -> Condition:
        return Condition(current().call("vector.reduce.or", I1, self.value))


class Lanes(Unknown):
    """One number for each lane: a float, unless it is a `Complex`. NaN compares as false."""

    is_complex = False

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def select(cls, mask: Mask, yes: "Lanes", no: "Lanes") -> "Lanes":
        return Lanes(current().builder.select(mask.value, yes.value, no.value))

    @property
    def value(self) -> Any:
        return current().spread(self._value)

    @property
    def real(self) -> "Lanes":
        return self

    @property
    def imag(self) -> "Lanes":
        return lanes(0)

    @property
    def parts(self) -> tuple["Lanes", ...]:
        """The floats that it consists of."""
        return (self,)

    def conj(self) -> "Lanes":
        return self

    def peak(self) -> "Lanes":
        """The size of the larger part: a cheap measure that cannot overflow."""
        return abs(self)

    def taxicab(self) -> "Lanes":
        """The sum of the parts' sizes, by which LAPACK chooses pivots."""
        return abs(self)

    def __add__(self, other: Number) -> "Lanes":
        if _is_complex(other):
            return other + self
        for product, term in ((other, self), (self, other)):
            if isinstance(product, _Product):
                return intrinsic("fmuladd", *product.factors, term)
        return Lanes(current().builder.fadd(self.value, lanes(other).value))

    def __sub__(self, other: Number) -> "Lanes":
        return self + -other

    def __rsub__(self, other: float) -> "Lanes":
        return -self + other

    def __neg__(self) -> "Lanes":
        return Lanes(current().builder.fneg(self.value))

    def __mul__(self, other: Number) -> "Lanes":
        if _is_complex(other):
            return other * self
        return _Product(Lanes(self.value), Lanes(lanes(other).value))

    def __truediv__(self, other: Number) -> "Lanes":
        if isinstance(other, Lanes) and other.is_complex:
            return other.__rtruediv__(self)
        return Lanes(current().builder.fdiv(self.value, lanes(other).value))

    def __rtruediv__(self, other: Number) -> "Lanes":
        return lanes(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> "Lanes":
        return intrinsic("fabs", self)

    def _compare(self, how: str, other: Number) -> Mask:
        return Mask(current().builder.fcmp_ordered(how, self.value, lanes(other).value))

    def __lt__(self, other: Number) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Number) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Number) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Number) -> Mask:
        return self._compare(">=", other)

    def __eq__(self, other: Number) -> Mask:  # type: ignore[override]
        return self._compare("==", other)

    def is_nan(self) -> Mask:
        return ~self._compare("==", self)


class _Product(Lanes):
    """A product that fuses with an addition.

    Fusing here, instead of leaving it to LLVM, rounds every copy of a loop's body the same way.
    """

    def __init__(self, left: Lanes, right: Lanes) -> None:
        super().__init__(current().builder.fmul(left.value, right.value))
        self.factors = left, right

    def __neg__(self) -> Lanes:
        return _Product(-self.factors[0], self.factors[1])


class Variable(Lanes):
    """A number that loops and branches can change. `get` takes a snapshot."""

    def __init__(self, initial: Number) -> None:
        self._slot = current().on_stack(current().vector)
        self.set(initial)

    @property
    def value(self) -> Any:
        return current().spread(current().builder.load(self._slot))

    def get(self) -> Lanes:
        return Lanes(self.value)

    def set(self, number: Number) -> Self:
        current().builder.store(lanes(number).value, self._slot)
        return self

    def __iadd__(self, other: Number) -> Self:
        return self.set(self + other)

    def __isub__(self, other: Number) -> Self:
        return self.set(self - other)

    def __imul__(self, other: Number) -> Self:
        return self.set(self * other)


class Parameter(Lanes):
    """A numeric option, the same in all lanes. `exact` holds it in double precision."""

    def __init__(self, double: Any) -> None:
        self.exact = current().splat(double)
        super().__init__(narrowed(Lanes(self.exact)).value)

    def root(self) -> Lanes:
        """Taken in double precision, since the root may fit the dtype where the number does not."""
        return narrowed(Lanes(current().call("sqrt", self.exact.type, self.exact)))

    def index(self) -> Index:
        builder = current().builder
        return Index(builder.fptosi(builder.extract_element(self.exact, I32(0)), I64))

    def is_whole(self) -> Mask:
        writer = current()
        below = writer.call("floor", self.exact.type, self.exact)
        return Mask(writer.builder.fcmp_ordered("==", below, self.exact))


def lanes(number: Number) -> Lanes:
    return number if isinstance(number, Lanes) else Lanes(current().vector(float(number)))


def _is_complex(number: Number) -> bool:
    return isinstance(number, Lanes) and number.is_complex


def as_lanes(position: Position) -> Lanes:
    if isinstance(position, int):
        return lanes(position)
    writer = current()
    return Lanes(writer.splat(writer.builder.sitofp(position.value, writer.scalar)))


def each_lane(positions: Lanes) -> Iterator[tuple[Index, Mask]]:
    """The position that each lane holds, with a mask of just that lane."""
    builder, count = current().builder, current().lanes
    for lane in range(count):
        position = builder.fptosi(builder.extract_element(positions.value, I32(lane)), I64)
        yield Index(position), Mask(ir.VectorType(I1, count)([i == lane for i in range(count)]))


def where(mask: Mask, yes: Number, no: Number) -> Lanes:
    yes, no = lanes(yes), lanes(no)
    return (yes if yes.is_complex else no).select(mask, yes, no)


def maximum(left: Lanes, right: Number) -> Lanes:
    """The larger, or `right` if either is NaN."""
    return where(left > right, left, right)


def minimum(left: Lanes, right: Number) -> Lanes:
    """The smaller, or `right` if either is NaN."""
    return where(left < right, left, right)


def sqrt(x: Lanes) -> Lanes:
    return intrinsic("sqrt", x)


def floor(x: Lanes) -> Lanes:
    return intrinsic("floor", x)


def copysign(size: Number, sign: Lanes) -> Lanes:
    return intrinsic("copysign", size, sign)


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a b + c with a single rounding, even on a processor that has no such instruction."""
    return intrinsic("fma", a, b, c)


def rounded(x: Lanes) -> Lanes:
    """The number itself. If it is a product, it no longer fuses with an addition."""
    return Lanes(x.value)


def widened(x: Lanes) -> Lanes:
    """In double precision, which must be the current dtype. A parameter loses no digits."""
    value = x.exact if isinstance(x, Parameter) else x.value
    return Lanes(current().builder.fpext(value, current().vector))


def narrowed(x: Lanes) -> Lanes:
    """From double precision to the current dtype."""
    return Lanes(current().builder.fptrunc(x.value, current().vector))


def intrinsic(name: str, *numbers: Number) -> Lanes:
    """One of LLVM's functions of floats, such as "ceil"."""
    writer = current()
    return Lanes(writer.call(name, writer.vector, *(lanes(n).value for n in numbers)))
