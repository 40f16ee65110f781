"""The singular value decomposition, and what follows from it."""

from functools import partial
from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms.spectral import singular as lanes
from distlin._ops.common import RCOND, RECTANGLE, Keywords, Stack, cubic, rcond_or_default
from distlin._ops.derivatives import eigen, linear_fits
from distlin._ops.registry import public

FULL_MATRICES = Option("full_matrices", "flag", False, "make the orthogonal factors square")

_by_sweeps = partial(LanesSpec, two_vectors=True)
_SVD = KernelSpec(
    lambda: lapack.singular.svd, _by_sweeps(lanes.svd, unchecked=(0, 2)), derivative=eigen.svd
)
_FULL_SVD = KernelSpec(
    lambda: lapack.singular.svd, _by_sweeps(lanes.full_svd, unchecked=(0, 2)), derivative=eigen.svd
)
_VALUES = KernelSpec(
    lambda: lapack.singular.svdvals, _by_sweeps(lanes.svdvals), derivative=eigen.svdvals
)
_PINV = KernelSpec(
    lambda: lapack.singular.pinv, _by_sweeps(lanes.pinv), derivative=linear_fits.pinv
)
_RANK = KernelSpec(
    lambda: lapack.singular.matrix_rank, _by_sweeps(lanes.matrix_rank, unchecked=(0,))
)
_COND = KernelSpec(
    lambda: lapack.singular.cond, _by_sweeps(lanes.cond, unchecked=(0,)), derivative=eigen.cond
)


def _svd_form(full_matrices: bool) -> Form:
    u, vh, kernel = ("ME", "FN", _FULL_SVD) if full_matrices else ("MP", "PN", _SVD)
    outputs = (OutputSpec("U", u), OutputSpec("S", "P", "real"), OutputSpec("Vh", vh))
    # A complete U can have more columns than S has values, so the two need different names.
    return Form(RECTANGLE, outputs, kernel, new_dims={"E": "left_mode"})


def _single(kernel: KernelSpec, core: str, dtype: str, **kernel_options: Any) -> Form:
    return Form(RECTANGLE, (OutputSpec("result", core, dtype),), kernel, kernel_options)


SVD = OperationSpec("svd", _svd_form, cubic(40), (FULL_MATRICES,))
SVDVALS = OperationSpec("svdvals", lambda: _single(_VALUES, "P", "real"), cubic(12))
PINV = OperationSpec(
    "pinv",
    lambda rcond: _single(_PINV, "NM", "same", rcond=rcond_or_default(rcond)),
    cubic(42),
    (RCOND,),
)
MATRIX_RANK = OperationSpec(
    "matrix_rank",
    lambda rcond: _single(_RANK, "", "int32", rcond=rcond_or_default(rcond)),
    cubic(12),
    (RCOND,),
)
COND = OperationSpec("cond", lambda: _single(_COND, "", "real"), cubic(12))


@public(SVD)
def svd(a: Stack, *, full_matrices: bool = False, **keywords: Unpack[Keywords]) -> Any:
    """The singular value decomposition of each matrix.

    In each column of U, the first component within a relative √eps of the largest is real and
    positive, and Vh follows.

    Args:
        a: `(..., M, N)`.
        full_matrices: Make U and Vh square. Unlike in NumPy, the default is False.

    Returns:
        `(U, S, Vh)`: `(..., M, P)`; `(..., P)`, descending; and `(..., P, N)`. P is min(M, N).
    """
    return apply(SVD, [a], full_matrices=full_matrices, **keywords)


@public(SVDVALS)
def svdvals(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The singular values of each matrix.

    Args:
        a: `(..., M, N)`.

    Returns:
        `(..., min(M, N))`, descending.
    """
    return apply(SVDVALS, [a], **keywords)


@public(PINV)
def pinv(a: Stack, *, rcond: float | None = None, **keywords: Unpack[Keywords]) -> Any:
    """The Moore-Penrose pseudo-inverse of each matrix.

    Args:
        a: `(..., M, N)`.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `eps · max(16, 2√max(M, N))`.

    Returns:
        `(..., N, M)`.
    """
    return apply(PINV, [a], rcond=rcond, **keywords)


@public(MATRIX_RANK)
def matrix_rank(a: Stack, *, rcond: float | None = None, **keywords: Unpack[Keywords]) -> Any:
    """The rank of each matrix, from its singular values.

    Args:
        a: `(..., M, N)`.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `eps · max(16, 2√max(M, N))`.

    Returns:
        `(...)`, int32.
    """
    return apply(MATRIX_RANK, [a], rcond=rcond, **keywords)


@public(COND)
def cond(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The largest singular value of each matrix over its smallest.

    Args:
        a: `(..., M, N)`.

    Returns:
        `(...)`. It is inf if the smallest is zero, and 0 for an empty matrix.
    """
    return apply(COND, [a], **keywords)
