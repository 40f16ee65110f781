"""The polar decomposition, from the singular value decomposition."""

from typing import Any, Unpack

import numpy as np

from distlin._arrays.apply import apply
from distlin._core.operation import Form, Lengths, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._ops.common import RECTANGLE, Keywords, Stack, cubic
from distlin._ops.composed import composed
from distlin._ops.derivatives import factors
from distlin._ops.lu import det
from distlin._ops.registry import public
from distlin._ops.singular import svd


def _factors(a: Any, proper: bool) -> tuple[Any, Any]:
    if proper and a.dtype.kind == "c":
        raise TypeError(f"polar: a has dtype {a.dtype}, but proper=True needs a real one")
    left, values, right = svd(a)
    if proper:  # The nearest rotation turns back the direction that is stretched least.
        is_last = np.arange(len(a)) == len(a) - 1
        turns = is_last & (det(left @ right) < 0)
        left, values = np.where(turns, -left, left), np.where(turns, -values, values)
    half = (right.T.conj() * (values / 2)) @ right
    return left @ right, half + half.T.conj()


def _unless_square(lengths: Lengths) -> str | None:
    sides = [lengths[letter] for letter in "MN" if letter in lengths]
    problem = f"a is {'x'.join(map(str, sides))}, but proper=True needs it square"
    return problem if len(set(sides)) > 1 else None


def _form(proper: bool) -> Form:
    return Form(
        RECTANGLE,
        (OutputSpec("u", "MN"), OutputSpec("p", "Nn")),
        composed(_factors, {"proper": proper}, derivative=factors.polar),
        objection=_unless_square if proper else None,
    )


POLAR = OperationSpec(
    "polar", _form, cubic(44), (Option("proper", "flag", False, "make u a rotation"),)
)


@public(POLAR)
def polar(a: Stack, *, proper: bool = False, **keywords: Unpack[Keywords]) -> Any:
    """The factors of `a = u p`, where u is the nearest unitary matrix and p is Hermitian.

    Args:
        a: `(..., M, N)`.
        proper: Make u the nearest rotation, of determinant 1. Where `a` is a reflection, the
            smallest eigenvalue of p is then negative. `a` must be real and square.

    Returns:
        `(u, p)`: `(..., M, N)`, with orthonormal columns, or rows if it is wide; and
            `(..., N, N)`, positive semi-definite.
    """
    return apply(POLAR, [a], proper=proper, **keywords)
