"""Eigenvalues and eigenvectors of general matrices."""

from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, OperationSpec, OutputSpec
from distlin._engines import lapack
from distlin._engines.lanes.algorithms.spectral import general_eigen as lanes
from distlin._ops.common import SQUARE, Keywords, Stack, cubic
from distlin._ops.derivatives import eigen
from distlin._ops.registry import public

_EIG = Form(
    SQUARE,
    (OutputSpec("eigenvalues", "E", "complex"), OutputSpec("eigenvectors", "ME", "complex")),
    KernelSpec(
        lambda: lapack.general_eigen.eig,
        LanesSpec(lanes.eig, two_vectors=True),
        derivative=eigen.eig,
    ),
)
_EIGVALS = Form(
    SQUARE,
    (OutputSpec("result", "E", "complex"),),
    KernelSpec(
        lambda: lapack.general_eigen.eig,
        LanesSpec(lanes.eigvals, two_vectors=True),
        derivative=eigen.eig,
    ),
)

EIG = OperationSpec("eig", lambda: _EIG, cubic(60))
EIGVALS = OperationSpec("eigvals", lambda: _EIGVALS, cubic(30))


@public(EIG)
def eig(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The eigenvalues and right eigenvectors of each square matrix.

    Both are always complex. For a real matrix, each eigenvalue and its vector are either exactly
    real or the exact conjugates of another two. Each vector has length 1, and its first component
    within a relative √eps of the largest is real and positive. A defective matrix is no failure:
    some of its vectors are parallel, or nearly.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(eigenvalues, eigenvectors)`: `(..., M)`, ascending by real and then by imaginary part,
            and `(..., M, M)`, as columns.
    """
    return apply(EIG, [a], **keywords)


@public(EIGVALS)
def eigvals(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The eigenvalues of each square matrix.

    They are always complex. For a real matrix, each is exactly real or the exact conjugate of
    another.

    Args:
        a: `(..., M, M)`.

    Returns:
        `(..., M)`, ascending by real and then by imaginary part, as `np.sort` orders them.
    """
    return apply(EIGVALS, [a], **keywords)
