"""distlin's kernels under the operator names of TensorFlow and Ascend GraphEngine.

Inputs are positional-only and attributes keyword-only. All inputs must have one dtype, float32 or
float64, unless an operator says otherwise. A matrix that fails always raises `MatrixError`.
"""

from typing import Any

from numpy.typing import DTypeLike

from distlin._arrays.apply import apply
from distlin._ops import raw_specs as specs
from distlin._ops.common import Stack
from distlin._ops.registry import public

__all__ = [
    "BatchCholesky",
    "BatchMatrixDeterminant",
    "BatchMatrixInverse",
    "Cholesky",
    "CholeskyGrad",
    "LogMatrixDeterminant",
    "Lu",
    "MatrixDeterminant",
    "MatrixDiag",
    "MatrixDiagPart",
    "MatrixInverse",
    "MatrixSolve",
    "MatrixSolveLs",
    "MatrixSquareRoot",
    "MatrixTriangularSolve",
    "Qr",
    "SelfAdjointEig",
    "Svd",
    "TridiagonalSolve",
]


@public(specs.CHOLESKY)
def Cholesky(x: Stack, /) -> Any:
    """The lower Cholesky factor, as `cholesky`."""
    return apply(specs.CHOLESKY, [x])


@public(specs.BATCH_CHOLESKY)
def BatchCholesky(x: Stack, /) -> Any:
    """`Cholesky`, for rank 3 or more."""
    return apply(specs.BATCH_CHOLESKY, [x])


@public(specs.CHOLESKY_GRAD)
def CholeskyGrad(x: Stack, grad: Stack, /) -> Any:
    """The gradient through the Cholesky factor `x`, as `cholesky_grad`."""
    return apply(specs.CHOLESKY_GRAD, [x, grad])


@public(specs.DETERMINANT)
def MatrixDeterminant(x: Stack, /) -> Any:
    """The determinant, as `det`."""
    return apply(specs.DETERMINANT, [x])


@public(specs.BATCH_DETERMINANT)
def BatchMatrixDeterminant(x: Stack, /) -> Any:
    """`MatrixDeterminant`, for rank 3 or more."""
    return apply(specs.BATCH_DETERMINANT, [x])


@public(specs.LOG_DETERMINANT)
def LogMatrixDeterminant(x: Stack, /) -> Any:
    """`(sign, y)`, where y is the logarithm of the determinant's size, as `slogdet`."""
    return apply(specs.LOG_DETERMINANT, [x])


@public(specs.INVERSE)
def MatrixInverse(x: Stack, /, *, adjoint: bool = False) -> Any:
    """The inverse, as `inv`."""
    return apply(specs.INVERSE, [x], adjoint=adjoint)


@public(specs.BATCH_INVERSE)
def BatchMatrixInverse(x: Stack, /, *, adjoint: bool = False) -> Any:
    """`MatrixInverse`, for rank 3 or more."""
    return apply(specs.BATCH_INVERSE, [x], adjoint=adjoint)


@public(specs.SQUARE_ROOT)
def MatrixSquareRoot(x: Stack, /) -> Any:
    """The principal square root, as `sqrtm`."""
    return apply(specs.SQUARE_ROOT, [x])


@public(specs.DIAG)
def MatrixDiag(d: Stack, /) -> Any:
    """A diagonal matrix from each vector, of any dtype, as `matrix_diag`."""
    return apply(specs.DIAG, [d])


@public(specs.DIAG_PART)
def MatrixDiagPart(x: Stack, /) -> Any:
    """The diagonal of each matrix, of any dtype, as `matrix_diag_part`."""
    return apply(specs.DIAG_PART, [x])


@public(specs.SOLVE)
def MatrixSolve(matrix: Stack, rhs: Stack, /, *, adjoint: bool = False) -> Any:
    """`solve`, where `rhs` is always a matrix."""
    return apply(specs.SOLVE, [matrix, rhs], adjoint=adjoint)


@public(specs.TRIANGULAR_SOLVE)
def MatrixTriangularSolve(
    matrix: Stack, rhs: Stack, /, *, lower: bool = True, adjoint: bool = False
) -> Any:
    """`solve_triangular`, where `rhs` is always a matrix."""
    return apply(specs.TRIANGULAR_SOLVE, [matrix, rhs], lower=lower, adjoint=adjoint)


@public(specs.SOLVE_LS)
def MatrixSolveLs(matrix: Stack, rhs: Stack, l2: float, /, *, fast: bool = True) -> Any:
    """The x of `lstsq`. `l2` is a scalar, and is ignored when `fast` is False."""
    return apply(specs.SOLVE_LS, [matrix, rhs], l2=l2 if fast else 0.0, fast=fast)


@public(specs.QR)
def Qr(x: Stack, /, *, full_matrices: bool = False) -> Any:
    """`(q, r)`, as `qr`. It takes float16 too."""
    return apply(specs.QR, [x], full_matrices=full_matrices)


@public(specs.EIG)
def SelfAdjointEig(x: Stack, /, *, compute_v: bool = True) -> Any:
    """`(eigen_value, eigen_vector)`, as `eigh`. The second is None without `compute_v`."""
    return apply(specs.EIG, [x], compute_v=compute_v)


@public(specs.SVD)
def Svd(x: Stack, /, *, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    """`(sigma, u, v)`, with v and not its transpose. u and v are None without `compute_uv`."""
    return apply(specs.SVD, [x], compute_uv=compute_uv, full_matrices=full_matrices)


@public(specs.LU)
def Lu(x: Stack, /, *, output_idx_type: DTypeLike) -> Any:
    """`(lu, p)`, as `lu`, with p as int32 or int64."""
    return apply(specs.LU, [x], output_idx_type=output_idx_type)


@public(specs.TRIDIAGONAL_SOLVE)
def TridiagonalSolve(diagonals: Stack, rhs: Stack, /, *, partial_pivoting: bool = True) -> Any:
    """`solve_tridiagonal`, where `diagonals` is `(..., 3, M)`: super, main, sub.

    The last entry of super and the first of sub are ignored.
    """
    return apply(specs.TRIDIAGONAL_SOLVE, [diagonals, rhs], partial_pivoting=partial_pivoting)
