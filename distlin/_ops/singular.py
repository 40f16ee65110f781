"""The singular value decomposition, and what follows from it."""

from typing import Any

from distlin._arrays.apply import apply
from distlin._core.operation import Form, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._ops.common import RCOND, RECTANGLE, Dims, OnError, Stack, cubic
from distlin._ops.registry import public

FULL_MATRICES = Option("full_matrices", "flag", False, "make the orthogonal factors square")


def _svd_form(full_matrices: bool) -> Form:
    u, vh = ("ME", "FN") if full_matrices else ("MP", "PN")
    return Form(
        RECTANGLE, (OutputSpec("U", u), OutputSpec("S", "P", "real"), OutputSpec("Vh", vh)), "svd"
    )


def _single(kernel: str, core: str, dtype: str, **kernel_options: Any) -> Form:
    return Form(RECTANGLE, (OutputSpec("result", core, dtype),), kernel, kernel_options)


SVD = OperationSpec("svd", _svd_form, cubic(40), (FULL_MATRICES,))
SVDVALS = OperationSpec("svdvals", lambda: _single("svdvals", "P", "real"), cubic(12))
PINV = OperationSpec(
    "pinv", lambda rcond: _single("pinv", "NM", "same", rcond=rcond), cubic(42), (RCOND,)
)
MATRIX_RANK = OperationSpec(
    "matrix_rank",
    lambda rcond: _single("matrix_rank", "", "int32", rcond=rcond),
    cubic(12),
    (RCOND,),
)
COND = OperationSpec("cond", lambda: _single("cond", "", "real"), cubic(12))


@public(SVD)
def svd(
    a: Stack,
    *,
    full_matrices: bool = False,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The singular value decomposition of each matrix.

    In each column of U, the first component within a relative √eps of the largest is real and
    positive, and Vh follows.

    Args:
        a: `(..., M, N)`.
        full_matrices: Make U and Vh square. Unlike in NumPy, the default is False.

    Returns:
        `(U, S, Vh)`: `(..., M, P)`; `(..., P)`, descending; and `(..., P, N)`. P is min(M, N).
    """
    return apply(SVD, [a], on_error, return_status, dims, full_matrices=full_matrices)


@public(SVDVALS)
def svdvals(
    a: Stack,
    *,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The singular values of each matrix.

    Args:
        a: `(..., M, N)`.

    Returns:
        `(..., min(M, N))`, descending.
    """
    return apply(SVDVALS, [a], on_error, return_status, dims)


@public(PINV)
def pinv(
    a: Stack,
    *,
    rcond: float | None = None,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The Moore-Penrose pseudo-inverse of each matrix.

    Args:
        a: `(..., M, N)`.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `eps · max(16, 2√max(M, N))`.

    Returns:
        `(..., N, M)`.
    """
    return apply(PINV, [a], on_error, return_status, dims, rcond=rcond)


@public(MATRIX_RANK)
def matrix_rank(
    a: Stack,
    *,
    rcond: float | None = None,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The rank of each matrix, from its singular values.

    Args:
        a: `(..., M, N)`.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `eps · max(16, 2√max(M, N))`.

    Returns:
        `(...)`, int32.
    """
    return apply(MATRIX_RANK, [a], on_error, return_status, dims, rcond=rcond)


@public(COND)
def cond(
    a: Stack,
    *,
    on_error: OnError = None,
    return_status: bool = False,
    dims: Dims = None,
) -> Any:
    """The largest singular value of each matrix over its smallest.

    Args:
        a: `(..., M, N)`.

    Returns:
        `(...)`. It is inf if the smallest is zero, and 0 for an empty matrix.
    """
    return apply(COND, [a], on_error, return_status, dims)
