"""The bounds of a fit's parameters, from the forms in which SciPy takes them."""

import math
from typing import Any, NamedTuple

import numpy as np

from distlin._core.errors import ShapeError
from distlin._trace.array import holds_traced, traced
from distlin._trace.loops import require
from distlin._trace.rules.axes import plain_or_traced


class Bounds(NamedTuple):
    lower: Any
    upper: Any
    may_be_equal: bool

    @property
    def sides(self) -> tuple[Any, Any]:
        return self.lower, self.upper

    @property
    def are_equal(self) -> Any:
        return self.lower == self.upper

    def holds(self, x: Any, gradient: Any) -> Any:
        """Whether each parameter lies on a bound that keeps it from improving the fit."""
        return ((x == self.lower) & (gradient >= 0)) | ((x == self.upper) & (gradient <= 0))


def checked_bounds(op: str, given: Any, shape: tuple[int, ...]) -> Bounds | None:
    """As vectors, or None if they are known to bound nothing."""
    if given is None:
        return None
    pair = (given.lb, given.ub) if hasattr(given, "lb") else given
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(
            f"{op}: bounds is {given!r}, but needs to be a pair (lower, upper), each a number or "
            "one for each parameter"
        )
    sides = [plain_or_traced(side) for side in pair]
    is_traced = holds_traced(sides)
    for side in sides:
        if side.dtype.kind not in "iuf":
            raise TypeError(f"{op}: bounds holds {side!r}, but needs real numbers; np.inf is one")
        if side.shape not in ((), (1,), shape):
            raise ShapeError(
                f"{op}: a side of bounds has shape {side.shape}, but needs a number, or one for "
                f"each parameter: {shape}"
            )
    lower, upper = (np.broadcast_to(side.astype(float).ravel(), math.prod(shape)) for side in sides)
    has_room = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if is_traced:
        require(has_room)
    elif not has_room.all():
        i = has_room.argmin()
        raise ValueError(
            f"{op}: parameter {i} has the bounds {lower[i]} and {upper[i]}, with no number between"
        )
    elif np.isinf(lower).all() and np.isinf(upper).all():
        return None
    return Bounds(traced(lower), traced(upper), is_traced or bool((lower == upper).any()))
