"""The principal square root of a general matrix, by the Schur method.

The root of a transpose is the transpose of the root, so LAPACK can read rows as columns.
"""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import ADJOINT, NONE, PLAIN, VECTORS, gees, trsyl, work_length
from distlin._engines.lapack.dense import (
    copy,
    normalise,
    peak,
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
    for_each_matrix,
)
from distlin._engines.lapack.pointers import Pointer, parts, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import from_parts, like, over
from distlin._engines.lapack.spectral import (
    SQUARE_ROOT,
    MatrixFunction,
    apply_function,
    function_for,
)

# Stands in for a status between the two passes.
_IS_HERMITIAN = 254


class Schur(NamedTuple):
    n: int
    rcond: float
    triangle: Pointer  # by columns; if real, with a 2x2 block for each complex pair of eigenvalues
    basis: Pointer
    half: Pointer
    values: Pointer
    reals: Pointer
    work: Pointer
    work_length: int
    integers: Pointer


def sqrtm(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    (a,) = inputs
    n = a.shape[-1]
    triangle, basis, half = (scratch(n * n, a.dtype) for _ in range(3))
    length = work_length(3 * n, 2 * n)
    vectors = scratch(n, a.dtype), scratch(n, real_dtype(a)), scratch(length, a.dtype)
    schur = Schur(n, float(rcond), triangle, basis, half, *vectors, length, scratch(n, np.int32))
    # Two passes, so that the Hermitian route is compiled only for those who have such matrices.
    for_each_matrix(_general_root, [a, *outputs], status, schur)
    if (status == _IS_HERMITIAN).any():
        function = function_for(a, SQUARE_ROOT, rcond)
        for_each_matrix(_hermitian_root, [a, *outputs, status], status, function)


@routine
def _hermitian_root(a: Pointer, result: Pointer, status: Pointer, function: MatrixFunction) -> int:
    return apply_function(a, result, function) if status[0] == _IS_HERMITIAN else status[0]


@routine
def _is_hermitian(a: Pointer, n: int) -> bool:
    for i in range(n):
        for j in range(i + 1):
            if a[i * n + j] != a[j * n + i].conjugate():
                return False
    return True


@routine
def _complex_root(real: float, imag: float) -> tuple[float, float]:
    major = math.sqrt(0.5 * (math.hypot(real, imag) + abs(real)))
    minor = 0.5 * abs(imag) / major if major else 0.0
    if real >= 0:
        return major, math.copysign(minor, imag)
    return minor, math.copysign(major, imag)


@routine
def _root_of_block(block: Pointer, size: int, step: int, noise: float) -> bool:
    """Overwrite a diagonal block of the Schur form with its root, if it has one of its dtype."""
    real, imag = like(noise, block[0].real), like(noise, block[0].imag)
    if size == 2:
        # LAPACK leaves such a block as [[a, b], [c, a]], with the eigenvalues a ± √(bc).
        imag = math.sqrt(abs(block[1].real)) * math.sqrt(abs(block[step].real))
    is_negative = real < 0 and abs(imag) <= noise and abs(imag) < -real
    if is_negative and parts(block) == 1:
        return False
    real, imag = _complex_root(real, imag)
    if is_negative and imag < 0:
        # Rounding put the eigenvalue just below the branch cut.
        real, imag = -real, -imag
    block[0] = from_parts(block, real, imag)
    if size == 2:
        block[1], block[step] = over(block[1], 2 * real), over(block[step], 2 * real)
        block[step + 1] = block[0]
    return True


@routine
def _root_of_triangle(t: Pointer, n: int, noise: float, shrinkage: Pointer) -> bool:
    j = 0
    while j < n:
        size = 2 if j + 1 < n and t[j * n + j + 1] != 0 else 1
        above, block = skip(t, j * n), skip(t, j * n + j)
        if not _root_of_block(block, size, n, noise):
            return False
        if peak(above, j) != 0 or peak(skip(above, (size - 1) * n), j) != 0:
            # R₁₁ X + X R₂₂ = T₁₂. LAPACK says when it had to perturb or shrink the problem.
            if trsyl(PLAIN, PLAIN, 1, j, size, t, n, block, n, above, n, shrinkage):
                return False
            if shrinkage[0] != 1:
                return False
        j += size
    return True


@routine
def _general_root(a: Pointer, result: Pointer, schur: Schur) -> int:
    n, rcond, t, basis, half, values, reals, work, length, integers = schur
    if _is_hermitian(a, n):
        return _IS_HERMITIAN
    copy(a, t, n * n)
    is_finite, exponent = normalise(t, n * n)
    if not is_finite:
        return NON_FINITE_INPUT
    scale(t, n * n, 1.0 + exponent % 2)
    noise = rcond * math.sqrt(sum_of_squares(t, n * n))
    unused = integers  # Nothing is sorted.
    if gees(
        VECTORS,
        NONE,
        unused,
        n,
        t,
        n,
        integers,
        values,
        reals,
        basis,
        n,
        work,
        length,
        reals,
        unused,
    ):
        return NO_CONVERGENCE
    if not _root_of_triangle(t, n, noise, reals):
        return NO_SOLUTION
    product(PLAIN, t, PLAIN, basis, (n, n, n), half, 1.0, 0.0)
    product(ADJOINT, basis, PLAIN, half, (n, n, n), t, 1.0, 0.0)
    shift(t, n * n, exponent // 2)
    copy(t, result, n * n)
    return result_status(result, n * n)
