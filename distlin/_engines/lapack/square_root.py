"""The principal square root of a general matrix, by the Schur method.

The root of a transpose is the transpose of the root, so LAPACK can read rows as columns.

A first pass over the batch marks the Hermitian matrices and those that may be singular. Each kind
has a pass of its own, which is compiled only for those who have such matrices.
"""

import math
from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import ADJOINT, PLAIN
from distlin._engines.lapack.dense import (
    clear,
    copy,
    normalise,
    product,
    result_status,
    scale,
    shift,
    sum_of_squares,
)
from distlin._engines.lapack.launching import (
    NO_CONVERGENCE,
    NO_SOLUTION,
    NON_FINITE_INPUT,
    SINGULAR,
    for_each_matrix,
)
from distlin._engines.lapack.lu import Factors, factor_regular, lu_plan
from distlin._engines.lapack.pivots import is_inherited_noise
from distlin._engines.lapack.pointers import Pointer, scratch
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.schur import Schur, moduli, root_of_triangle, schur_for, triangularise
from distlin._engines.lapack.singular import (
    Decomposition,
    decompose_by_lapack,
    decomposition_for,
    load_tall,
    rank_of,
    unload_vectors,
)
from distlin._engines.lapack.spectral import (
    SQUARE_ROOT,
    MatrixFunction,
    apply_function,
    function_for,
)
from distlin._engines.lapack.systems import Rows

# Marks that stand in for a status between the passes.
_IS_HERMITIAN = 64
_LOOKS_SINGULAR = 128  # It has no root, but has an eigenvalue near zero that may be to blame.
_MAY_BE_SINGULAR = 129  # Added to the status that stands if the matrix proves regular.


class Deflation(NamedTuple):
    """Space for finding a matrix's null space, and taking it out."""

    rows: Rows
    factors: Factors
    svd: Decomposition
    u: Pointer
    basis: Pointer


def sqrtm(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    (a,) = inputs
    n, schur = a.shape[-1], schur_for(a)
    for_each_matrix(_general_root, [a, *outputs], status, schur, float(rcond))
    if status.max() >= _LOOKS_SINGULAR:
        vectors = scratch(n * n, a.dtype), scratch(n * n, a.dtype)
        deflation = Deflation(*lu_plan(a), decomposition_for(a, n), *vectors)
        for_each_matrix(
            _singular_root, [a, *outputs, status], status, schur, deflation, float(rcond)
        )
    if status.max() == _IS_HERMITIAN:
        function = function_for(a, SQUARE_ROOT, rcond)
        for_each_matrix(_hermitian_root, [a, *outputs, status], status, function)


@routine
def _general_root(a: Pointer, result: Pointer, schur: Schur, rcond: float) -> int:
    n, t = schur.n, schur.triangle
    if _is_hermitian(a, n):
        return _IS_HERMITIAN
    is_finite, exponent = _load(a, n, t)
    if not is_finite:
        return NON_FINITE_INPUT
    size = math.sqrt(sum_of_squares(t, n * n))
    if not triangularise(schur):
        return NO_CONVERGENCE
    # How far rounding may have moved a zero eigenvalue. Those of a triangular matrix are exact.
    drift = 0.0 if _is_permutation(schur.basis, n) else math.sqrt(rcond)
    least, most = moduli(schur, 0)
    if not root_of_triangle(schur, rcond * size, 0.0):
        return _LOOKS_SINGULAR if least < drift * most else _MAY_BE_SINGULAR + NO_SOLUTION
    is_doubtful = least < drift * size or drift * sum_of_squares(t, n * n) > size
    _change_basis(t, schur.basis, schur)
    return _unload(t, n, exponent, result) + _MAY_BE_SINGULAR * is_doubtful


@routine
def _hermitian_root(a: Pointer, result: Pointer, status: Pointer, function: MatrixFunction) -> int:
    return apply_function(a, result, function) if status[0] == _IS_HERMITIAN else status[0]


@routine
def _singular_root(
    a: Pointer, result: Pointer, status: Pointer, schur: Schur, deflation: Deflation, rcond: float
) -> int:
    """Rounding can move a zero eigenvalue far, but not a zero singular value. So use the SVD."""
    n, mark = schur.n, int(status[0])
    rows, factors, svd, u, basis = deflation
    if mark < _LOOKS_SINGULAR:
        return mark
    if mark != _LOOKS_SINGULAR and not _is_singular(a, rows, factors):
        return mark - _MAY_BE_SINGULAR
    load_tall(a, svd)
    if not decompose_by_lapack(a, svd):
        return NO_CONVERGENCE
    unload_vectors(svd, u, basis)
    for i in range(n):  # Uᴴ with its rows reversed, which puts the null vectors first
        for j in range(n):
            basis[j * n + i] = u[i * n + n - 1 - j].conjugate()
    # A product of matrices can carry errors well above rcond, so a second try allows rcond^(3/4).
    slack = math.sqrt(rcond) * math.sqrt(math.sqrt(rcond))
    for cut in (rcond, slack):
        exponent = _load(a, n, schur.triangle)[1]
        if _deflated_root(schur, basis, rank_of(svd, cut), rcond, slack):
            return _unload(schur.triangle, n, exponent, result)
    return NO_SOLUTION


@routine
def _is_singular(a: Pointer, rows: Rows, factors: Factors) -> bool:
    """Unlike singular values, pivots tell a singular matrix from one that is only badly scaled."""
    if factor_regular(a, rows, factors) == SINGULAR:
        return True
    return is_inherited_noise(factors.lu, rows.n, rows.n - 1, factors.null_vectors)


@routine
def _deflated_root(schur: Schur, basis: Pointer, rank: int, rcond: float, slack: float) -> bool:
    """Overwrite `schur.triangle` with its root, given its rank. False if it has none."""
    n, t, half = schur.n, schur.triangle, schur.half
    size, nullity = math.sqrt(sum_of_squares(t, n * n)), n - rank
    # In this basis the first rows are noise. Once they are exactly zero, they stay first in the
    # Schur form, and give zero rows of the root.
    product(PLAIN, basis, PLAIN, t, (n, n, n), half, 1.0, 0.0)
    product(PLAIN, half, ADJOINT, basis, (n, n, n), t, 1.0, 0.0)
    clear(t, nullity * n)
    if not triangularise(schur):
        return False
    has_more_zeros = moduli(schur, nullity)[0] <= rcond * size
    if not root_of_triangle(schur, rcond * size, slack * size):
        return False
    # Rounding gives a root to a matrix such as [[0, 1], [0, 0]], but a huge one.
    if (math.sqrt(rcond) if has_more_zeros else slack) * sum_of_squares(t, n * n) > size:
        return False
    _change_basis(t, schur.basis, schur)
    _change_basis(t, basis, schur)
    return True


@routine
def _is_hermitian(a: Pointer, n: int) -> bool:
    for i in range(n):
        for j in range(i + 1):
            if a[i * n + j] != a[j * n + i].conjugate():
                return False
    return True


@routine
def _is_permutation(unitary: Pointer, n: int) -> bool:
    count = 0
    for i in range(n * n):
        count += unitary[i] != 0
    return count == n


@routine
def _load(a: Pointer, n: int, t: Pointer) -> tuple[bool, int]:
    """Copy a / 4^e, whose largest entry is near 1. Returns (all are finite, e)."""
    copy(a, t, n * n)
    is_finite, exponent = normalise(t, n * n)
    scale(t, n * n, 1.0 + exponent % 2)
    return is_finite, exponent // 2


@routine
def _change_basis(t: Pointer, basis: Pointer, schur: Schur) -> None:
    """Overwrite t with basisᴴ t basis."""
    n = schur.n
    product(PLAIN, t, PLAIN, basis, (n, n, n), schur.half, 1.0, 0.0)
    product(ADJOINT, basis, PLAIN, schur.half, (n, n, n), t, 1.0, 0.0)


@routine
def _unload(root: Pointer, n: int, exponent: int, result: Pointer) -> int:
    shift(root, n * n, exponent)
    copy(root, result, n * n)
    return result_status(result, n * n)
