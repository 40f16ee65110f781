"""Eigenvalues and eigenvectors of Hermitian matrices."""

from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import LOWER, NONE, VECTORS, heevd, work_length
from distlin._engines.lapack.dense import copy, normalise, result_status, shift, transpose
from distlin._engines.lapack.launching import NO_CONVERGENCE, NON_FINITE_INPUT, OK, for_each_matrix
from distlin._engines.lapack.pointers import Pointer, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.signs import orient
from distlin._engines.lapack.small_eigen import small_eigh

# Up to this side small_eigen.py is faster than LAPACK, whose time there goes on inner calls.
_SMALL_WITH_VECTORS = 32
# For values alone LAPACK has a quicker iteration, and so wins sooner.
_SMALL_WITHOUT_VECTORS = 16


class Spectrum(NamedTuple):
    """Space for one eigendecomposition, and its results."""

    n: int
    has_vectors: bool
    is_small: bool
    matrix: Pointer
    values: Pointer
    vectors: Pointer  # one after another. LAPACK leaves them in place of the matrix.
    work: Pointer
    work_length: int
    real_work: Pointer
    real_work_length: int
    integer_work: Pointer


def spectrum_for(a: Array, has_vectors: bool) -> Spectrum:
    n, real = a.shape[-1], real_dtype(a)
    is_small = n <= (_SMALL_WITH_VECTORS if has_vectors else _SMALL_WITHOUT_VECTORS)
    least = 1 + 6 * n + 2 * n * n * has_vectors
    length = work_length(least, n)
    real_length = work_length(least if a.dtype.kind == "c" else n, 0)
    matrix = scratch(n * n, a.dtype)
    return Spectrum(
        n,
        has_vectors,
        is_small,
        matrix,
        scratch(n, real),
        scratch(n * n, a.dtype) if is_small else matrix,
        scratch(length, a.dtype),
        length,
        scratch(real_length, real),
        real_length,
        scratch(3 + 5 * n, np.int32),
    )


def eigh(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_eigh, [*inputs, *outputs], status, spectrum_for(inputs[0], True))


def eigvalsh(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    for_each_matrix(_eigvalsh, [*inputs, *outputs], status, spectrum_for(inputs[0], False))


@routine
def decompose_hermitian(a: Pointer, spectrum: Spectrum) -> tuple[int, int]:
    """Decompose a / 2^e, reading only its lower triangle. Returns a status and e."""
    (
        n,
        has_vectors,
        is_small,
        matrix,
        values,
        vectors,
        work,
        length,
        reals,
        real_length,
        integers,
    ) = spectrum
    for i in range(n):
        for j in range(i):
            matrix[j * n + i], matrix[i * n + j] = a[i * n + j], a[i * n + j].conjugate()
        matrix[i * n + i] = a[i * n + i].real
    is_finite, exponent = normalise(matrix, n * n)
    if not is_finite:
        return NON_FINITE_INPUT, 0
    if is_small:
        converged = small_eigh(matrix, n, values, vectors, has_vectors, work, reals)
    else:
        job = VECTORS if has_vectors else NONE
        info = heevd(
            job, LOWER, n, matrix, n, values, work, length, reals, real_length, integers, 3 + 5 * n
        )
        converged = info == 0
    return (OK if converged else NO_CONVERGENCE), exponent


@routine
def _eigvalsh(a: Pointer, values: Pointer, spectrum: Spectrum) -> int:
    code, exponent = decompose_hermitian(a, spectrum)
    if code != OK:
        return code
    copy(spectrum.values, values, spectrum.n)
    shift(values, spectrum.n, exponent)
    return result_status(values, spectrum.n)


@routine
def _eigh(a: Pointer, values: Pointer, vectors: Pointer, spectrum: Spectrum) -> int:
    code = _eigvalsh(a, values, spectrum)
    if code == OK:
        n = spectrum.n
        for j in range(n):
            orient(skip(spectrum.vectors, j * n), n, 1)
        transpose(spectrum.vectors, n, n, vectors)
    return code
