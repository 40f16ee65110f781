"""What a rule needs so that its own derivative is right too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distlin._trace.array import emit, stretched, traced
from distlin._trace.program import DerivedAs, Primitive


@dataclass(frozen=True)
class Nesting:
    """The derivatives that are being taken.

    Attributes:
        order: How many. The steps that are traced now will be differentiated that often.
        is_strict: Whether a kink gives NaN. If not, it gives one side's slope, as a solver needs.
        settled: The eigenproblems whose ties an inner derivative has already corrected.
    """

    order: int = 0
    is_strict: bool = True
    settled: set[Primitive] = field(default_factory=set)


_NESTING: ContextVar[Nesting | None] = ContextVar("nesting", default=None)


def nesting() -> Nesting:
    return _NESTING.get() or Nesting()


@contextmanager
def one_deeper(is_strict: bool) -> Iterator[None]:
    outer = nesting()
    token = _NESTING.set(Nesting(outer.order + 1, is_strict, outer.settled))
    try:
        yield
    finally:
        _NESTING.reset(token)


def derived_as(value: Any, other: Any) -> Any:
    """`value`, with the derivatives of `other`."""
    operands = [value, stretched(traced(other, value.dtype), value.shape)]
    return emit(DerivedAs(), operands, value.shape, value.dtype)


def with_slopes_of(formula: Callable[[], Any], value: Any, where: Any = True) -> Any:
    """`value`, with the derivatives of `formula()`. That is traced only if they are being taken.

    A rule needs this for any special case. sinc(0) = 1 is right, but has the slopes of a constant.
    """
    return derived_as(value, np.where(where, formula(), value)) if nesting().order else value


def frozen(value: Any) -> Any:
    """`value`, as a constant."""
    return emit(DerivedAs(), [value], value.shape, value.dtype)


def undefined_at(condition: Any, slopes: Any, point: Any) -> Any:
    """The slopes, or NaN under `condition`. It is `point * NaN`, so higher orders are NaN too."""
    return np.where(condition, point * np.nan, slopes) if nesting().is_strict else slopes
