"""Determinants, inverses and solutions, all by LU with partial pivoting."""

from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, OperationSpec, OutputSpec
from distlin._core.options import VECTOR
from distlin._core.status import Status
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import determinant
from distlin._engines.lanes.algorithms import lu as lanes
from distlin._ops.common import ADJOINT, SQUARE, Keywords, Stack, cubic, square_to_square, system
from distlin._ops.derivatives import factors, solvers
from distlin._ops.registry import public

_DET = KernelSpec(
    lambda: lapack.lu.det,
    LanesSpec(determinant.det, reads=("none",), unchecked=(0,)),
    derivative=solvers.det,
)
_SLOGDET = KernelSpec(
    lambda: lapack.lu.slogdet,
    LanesSpec(determinant.slogdet, unchecked=(1,)),
    derivative=solvers.slogdet,
)
_INV = KernelSpec(
    lambda: lapack.lu.inv,
    LanesSpec(lanes.inv, reads=("none",), unchecked=(0,)),
    derivative=solvers.inv,
)
_LU = KernelSpec(lambda: lapack.lu.lu, LanesSpec(lanes.lu, unchecked=(1,)), derivative=factors.lu)
_SOLVE = KernelSpec(
    lambda: lapack.lu.solve, LanesSpec(lanes.solve), factored=(0,), derivative=solvers.solve
)

DET = OperationSpec(
    "det",
    lambda: Form(SQUARE, (OutputSpec("result", ""),), _DET),
    cubic(2 / 3),
    hints={Status.OVERFLOW: "slogdet gives its logarithm."},
)
SLOGDET = OperationSpec(
    "slogdet",
    lambda: Form(SQUARE, (OutputSpec("sign", ""), OutputSpec("logabsdet", "", "real")), _SLOGDET),
    cubic(2 / 3),
)
INV = OperationSpec(
    "inv",
    lambda adjoint: square_to_square(_INV, inverts=not adjoint, adjoint=adjoint),
    cubic(2),
    (ADJOINT,),
)
# The rows are exchanged, so the labels of the input's rows would be wrong for them.
_FACTORS = OutputSpec("lu", "Em"), OutputSpec("perm", "E", "int32")
LU = OperationSpec("lu", lambda: Form(SQUARE, _FACTORS, _LU, new_dims={"E": "pivot"}), cubic(2 / 3))
SOLVE = OperationSpec(
    "solve",
    lambda adjoint, vector: system(
        SQUARE, _SOLVE, vector, "mM" if adjoint else "Mm", adjoint=adjoint
    ),
    cubic(2 / 3),
    (ADJOINT, VECTOR),
)


@public(DET)
def det(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The determinant of each matrix.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(...)`. It is 1 for a 0x0 matrix, and 0 for a zero pivot or an underflow. One that is too
            large is `OVERFLOW`; `slogdet` has no such limit.
    """
    return apply(DET, [a], **keywords)


@public(SLOGDET)
def slogdet(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The sign and the logarithm of the size of each determinant.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(sign, logabsdet)`, each `(...)`. A zero pivot gives `(0, -inf)`.
    """
    return apply(SLOGDET, [a], **keywords)


@public(INV)
def inv(a: Stack, *, adjoint: bool = False, **keywords: Unpack[Keywords]) -> Any:
    """The inverse of each matrix.

    Args:
        a: `(..., M, M)`.
        adjoint: Invert the conjugate transpose.

    Returns:
        `(..., M, M)`. A pivot that is zero or only rounding noise is `SINGULAR`.
    """
    return apply(INV, [a], adjoint=adjoint, **keywords)


@public(LU)
def lu(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The LU factors of each matrix, singular or not.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(lu, perm)`. `lu` is `(..., M, M)`, with the unit triangle L below the diagonal and U on
            and above it. `perm` is `(..., M)` and int32, and `a[perm] == L @ U`.
    """
    return apply(LU, [a], **keywords)


@public(SOLVE)
def solve(
    a: Stack, b: Stack, *, adjoint: bool = False, vector: bool = False, **keywords: Unpack[Keywords]
) -> Any:
    """Solve `a x = b` for each matrix.

    Rows are scaled by powers of two, and then factored with partial pivoting.

    Args:
        a: `(..., M, M)`.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        adjoint: Solve with the conjugate transpose of `a`.
        vector: Read `b` as one vector for each matrix.

    Returns:
        x, with the core shape of `b`. A pivot that is zero or only rounding noise is `SINGULAR`.
    """
    return apply(SOLVE, [a, b], adjoint=adjoint, vector=vector, **keywords)
