"""Operations that only move, add or multiply entries. They cannot fail, and take integers too."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec, PlainKernel
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import REQUIRED, Option
from distlin._engines import plain
from distlin._engines.lanes.language.tile import product
from distlin._ops.common import Dims, Stack, cubic, no_arithmetic
from distlin._ops.registry import public

ORDER = Option(
    "order", "choice", REQUIRED, "the triangle that is packed, row by row", ("lower", "upper")
)


def _moving(
    kernel: PlainKernel,
    source: InputSpec,
    core: str,
    *options: Option,
    dtype: str = "same",
    **new_dims: str,
) -> OperationSpec:
    def form(**values: Any) -> Form:
        outputs = (OutputSpec("result", core, dtype),)
        return Form((source,), outputs, kernel, values, new_dims=new_dims)

    return OperationSpec(
        kernel.function.__name__, form, no_arithmetic, options, dtypes="any", can_fail=False
    )


_MATMUL = KernelSpec(
    lambda: plain.matmul,
    # From 8 columns on, one row fills a vector register, so BLAS is faster than lanes.
    LanesSpec(product, reads=("none", "none"), unchecked=(0,), slower_above=7),
)

MATRIX_DIAG = _moving(
    PlainKernel(plain.matrix_diag, "zeros", takes_cupy=True), InputSpec("d", "M"), "Mm"
)
MATRIX_DIAG_PART = _moving(
    PlainKernel(plain.matrix_diag_part, takes_cupy=True), InputSpec("a", "MN"), "P", P="diagonal"
)
MATRIX_TRANSPOSE = _moving(
    PlainKernel(plain.matrix_transpose, takes_cupy=True), InputSpec("a", "MN"), "NM"
)
PACK_SYMMETRIC = _moving(
    PlainKernel(plain.pack_symmetric, copies_views=True), InputSpec("a", "Mm"), "T", ORDER
)
UNPACK_SYMMETRIC = _moving(
    PlainKernel(plain.unpack_symmetric, copies_views=True), InputSpec("v", "T"), "Mm", ORDER
)
TRACE = replace(
    _moving(PlainKernel(plain.trace, "zeros"), InputSpec("a", "MN"), "", dtype="sum"),
    dtypes="number",
    in_numpy=np.linalg.trace,
)
MATMUL = OperationSpec(
    "matmul",
    lambda: Form(
        (InputSpec("a", "MN"), InputSpec("b", "NK")), (OutputSpec("result", "MK"),), _MATMUL
    ),
    cubic(0),
    dtypes="number",
    can_fail=False,
    in_numpy=np.matmul,
)


@public(MATRIX_DIAG)
def matrix_diag(d: Stack, *, dims: Dims = None) -> Any:
    """A diagonal matrix from each vector.

    Args:
        d: `(..., M)`, of any dtype.

    Returns:
        `(..., M, M)`, exactly zero off the diagonal.
    """
    return apply(MATRIX_DIAG, [d], dims=dims)


@public(MATRIX_DIAG_PART)
def matrix_diag_part(a: Stack, *, dims: Dims = None) -> Any:
    """The diagonal of each matrix.

    Args:
        a: `(..., M, N)`, of any dtype.

    Returns:
        `(..., min(M, N))`.
    """
    return apply(MATRIX_DIAG_PART, [a], dims=dims)


@public(MATRIX_TRANSPOSE)
def matrix_transpose(a: Stack, *, dims: Dims = None) -> Any:
    """The transpose of each matrix, without conjugation.

    Args:
        a: `(..., M, N)`, of any dtype.

    Returns:
        `(..., N, M)`, a copy.
    """
    return apply(MATRIX_TRANSPOSE, [a], dims=dims)


@public(TRACE)
def trace(a: Stack, *, dims: Dims = None) -> Any:
    """The sum of each matrix's diagonal.

    Args:
        a: `(..., M, N)`.

    Returns:
        `(...)`. As in NumPy, booleans and small integers are added as 64-bit integers.
    """
    return apply(TRACE, [a], dims=dims)


@public(MATMUL)
def matmul(a: Stack, b: Stack, *, dims: Dims = None) -> Any:
    """The product of each pair of matrices, always on the last two axes.

    Args:
        a: `(..., M, N)`.
        b: `(..., N, K)`.

    Returns:
        `(..., M, K)`.
    """
    return apply(MATMUL, [a, b], dims=dims)


@public(PACK_SYMMETRIC)
def pack_symmetric(a: Stack, order: Literal["lower", "upper"], *, dims: Dims = None) -> Any:
    """One triangle of each matrix as a vector.

    Args:
        a: `(..., M, M)`, of any dtype. Only that triangle is read.
        order: For 3x3, "lower" gives xx, xy, yy, xz, yz, zz and "upper" xx, xy, xz, yy, yz, zz.

    Returns:
        `(..., M(M+1)/2)`.
    """
    return apply(PACK_SYMMETRIC, [a], dims=dims, order=order)


@public(UNPACK_SYMMETRIC)
def unpack_symmetric(v: Stack, order: Literal["lower", "upper"], *, dims: Dims = None) -> Any:
    """A symmetric matrix from each packed triangle.

    Args:
        v: `(..., M(M+1)/2)`, of any dtype.
        order: For 3x3, "lower" reads xx, xy, yy, xz, yz, zz and "upper" xx, xy, xz, yy, yz, zz.

    Returns:
        `(..., M, M)`. Complex entries are mirrored without conjugation.
    """
    return apply(UNPACK_SYMMETRIC, [v], dims=dims, order=order)
