"""The Cholesky factor, its gradient, and solving with it."""

from typing import Any

from distlin._arrays.apply import apply
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._ops.common import VECTOR, Dims, OnError, Stack, cubic, square_to_square, system
from distlin._ops.registry import public

CHOLESKY = OperationSpec(
    "cholesky",
    lambda upper: square_to_square("cholesky", upper=upper),
    cubic(1 / 3),
    (Option("upper", "flag", False, "read and return the upper triangle"),),
)
CHOLESKY_GRAD = OperationSpec(
    "cholesky_grad",
    lambda: Form(
        (InputSpec("l", "Mm"), InputSpec("grad", "Mm")),
        (OutputSpec("result", "Mm"),),
        "cholesky_grad",
    ),
    cubic(3),
    dtypes="real",
)
CHOLESKY_SOLVE = OperationSpec(
    "cholesky_solve",
    lambda vector: system([InputSpec("l", "Mm")], "cholesky_solve", vector, "MM"),
    cubic(0),
    (VECTOR,),
)


@public(CHOLESKY)
def cholesky(
    a: Stack,
    *,
    upper: bool = False,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The Cholesky factor of each Hermitian positive definite matrix.

    Args:
        a: `(..., M, M)`. Only the triangle that is returned is read.
        upper: Return U with `a = Uᴴ U`, instead of L with `a = L Lᴴ`.

    Returns:
        `(..., M, M)`, zero in the other triangle. A computed pivot that is not positive is
            `NOT_POSITIVE_DEFINITE`.
    """
    return apply(CHOLESKY, [a], on_error, return_status, dims, upper=upper)


@public(CHOLESKY_GRAD)
def cholesky_grad(
    l: Stack,
    grad: Stack,
    *,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The gradient with respect to A of a function of its Cholesky factor. Real only.

    Args:
        l: `(..., M, M)`, the lower factor of A. Only the lower triangle is read.
        grad: `(..., M, M)`, the gradient with respect to `l`. Only the lower triangle is read.

    Returns:
        `(..., M, M)`, symmetric. A zero on the diagonal of `l` is `SINGULAR`.
    """
    return apply(CHOLESKY_GRAD, [l, grad], on_error, return_status, dims)


@public(CHOLESKY_SOLVE)
def cholesky_solve(
    l: Stack,
    b: Stack,
    *,
    vector: bool = False,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """Solve `A x = b` from the lower Cholesky factor of A.

    Args:
        l: `(..., M, M)`. Only the lower triangle is read.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        vector: Read `b` as one vector for each matrix.

    Returns:
        x, with the core shape of `b`. A zero on the diagonal of `l` is `SINGULAR`.
    """
    return apply(CHOLESKY_SOLVE, [l, b], on_error, return_status, dims, vector=vector)
