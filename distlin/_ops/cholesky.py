"""The Cholesky factor, its gradient, and solving with it."""

from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import VECTOR, Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import cholesky as lanes
from distlin._ops.common import Keywords, Stack, cubic, square_to_square, system
from distlin._ops.derivatives import factors, solvers
from distlin._ops.registry import public


def _cholesky_form(upper: bool) -> Form:
    on_lanes = LanesSpec(
        lanes.cholesky, reads=("upper" if upper else "lower",), is_hermitian=True, unchecked=(0,)
    )
    return square_to_square(
        KernelSpec(lambda: lapack.cholesky.cholesky, on_lanes, derivative=factors.cholesky),
        upper=upper,
    )


_GRAD = KernelSpec(
    lambda: lapack.cholesky.cholesky_grad,
    LanesSpec(lanes.cholesky_grad, reads=("lower", "lower")),
    derivative=factors.cholesky_grad,
)
_SOLVE = KernelSpec(
    lambda: lapack.triangular.cholesky_solve,
    LanesSpec(lanes.cholesky_solve, reads=("lower",)),
    factored=(0,),
    derivative=solvers.cholesky_solve,
)

CHOLESKY = OperationSpec(
    "cholesky",
    _cholesky_form,
    cubic(1 / 3),
    (Option("upper", "flag", False, "read and return the upper triangle"),),
)
CHOLESKY_GRAD = OperationSpec(
    "cholesky_grad",
    lambda: Form(
        (InputSpec("l", "Mm"), InputSpec("grad", "Mm")), (OutputSpec("result", "Mm"),), _GRAD
    ),
    cubic(3),
    dtypes="real",
)
CHOLESKY_SOLVE = OperationSpec(
    "cholesky_solve",
    lambda vector: system([InputSpec("l", "Mm")], _SOLVE, vector, "MM"),
    cubic(0),
    (VECTOR,),
)


@public(CHOLESKY)
def cholesky(a: Stack, *, upper: bool = False, **keywords: Unpack[Keywords]) -> Any:
    """The Cholesky factor of each Hermitian positive definite matrix.

    Args:
        a: `(..., M, M)`. Only the triangle that is returned is read.
        upper: Return U with `a = Uᴴ U`, instead of L with `a = L Lᴴ`.

    Returns:
        `(..., M, M)`, zero in the other triangle. A computed pivot that is not positive is
            `NOT_POSITIVE_DEFINITE`.
    """
    return apply(CHOLESKY, [a], upper=upper, **keywords)


@public(CHOLESKY_GRAD)
def cholesky_grad(l: Stack, grad: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The gradient with respect to A of a function of its Cholesky factor. Real only.

    Args:
        l: `(..., M, M)`, the lower factor of A. Only the lower triangle is read.
        grad: `(..., M, M)`, the gradient with respect to `l`. Only the lower triangle is read.

    Returns:
        `(..., M, M)`, symmetric. A zero on the diagonal of `l` is `SINGULAR`.
    """
    return apply(CHOLESKY_GRAD, [l, grad], **keywords)


@public(CHOLESKY_SOLVE)
def cholesky_solve(
    l: Stack, b: Stack, *, vector: bool = False, **keywords: Unpack[Keywords]
) -> Any:
    """Solve `A x = b` from the lower Cholesky factor of A.

    Args:
        l: `(..., M, M)`. Only the lower triangle is read.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        vector: Read `b` as one vector for each matrix.

    Returns:
        x, with the core shape of `b`. A zero on the diagonal of `l` is `SINGULAR`.
    """
    return apply(CHOLESKY_SOLVE, [l, b], vector=vector, **keywords)
