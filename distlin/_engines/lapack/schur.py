"""The Schur form of a general matrix, and the square root of its triangle."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._engines.lapack.bindings import NONE, PLAIN, VECTORS, gees, trsyl, work_length
from distlin._engines.lapack.dense import peak
from distlin._engines.lapack.pointers import Pointer, parts, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import from_parts, like, over, size_of


class Schur(NamedTuple):
    """Space for one Schur decomposition, and its results."""

    n: int
    triangle: Pointer  # by columns; if real, with a 2x2 block for each complex pair of eigenvalues
    basis: Pointer
    half: Pointer  # for a product of two matrices, on the way to one of three
    values: Pointer
    reals: Pointer  # for a real dtype, the imaginary parts of the values
    work: Pointer
    work_length: int
    integers: Pointer  # for the arguments that LAPACK needs only to sort the values


def schur_for(a: Array) -> Schur:
    n = a.shape[-1]
    triangle, basis, half = (scratch(n * n, a.dtype) for _ in range(3))
    length = work_length(3 * n, 2 * n)
    vectors = scratch(n, a.dtype), scratch(n, real_dtype(a)), scratch(length, a.dtype)
    return Schur(n, triangle, basis, half, *vectors, length, scratch(n, np.int32))


@routine
def triangularise(schur: Schur) -> bool:
    """Overwrite the matrix in `triangle` with its Schur form. False if that does not converge."""
    n, t, z, _, w, reals, work, size, unused = schur
    info = gees(VECTORS, NONE, unused, n, t, n, unused, w, reals, z, n, work, size, reals, unused)
    return bool(info == 0)


@routine
def moduli(schur: Schur, zeros: int) -> tuple[float, float]:
    """The least and the largest |re| + |im| of an eigenvalue, leaving out so many exact zeros."""
    least, most = math.inf, 0.0
    for j in range(schur.n):
        size = size_of(schur.values[j]) + (abs(schur.reals[j]) if parts(schur.values) == 1 else 0.0)
        if size == 0 and zeros:
            zeros -= 1
            continue
        least, most = (size if size < least else least), (size if size > most else most)
    return least, most


@routine
def root_of_triangle(schur: Schur, noise: float, slack: float) -> bool:
    """Overwrite the triangle with its principal root, if it has one of its dtype.

    An eigenvalue within `noise` of the negative axis counts as on it. A negative one within
    `slack` of zero counts as positive.
    """
    n, t, shrinkage = schur.n, schur.triangle, schur.reals
    j = 0
    while j < n:
        size = 2 if j + 1 < n and t[j * n + j + 1] != 0 else 1
        above, block = skip(t, j * n), skip(t, j * n + j)
        if not _root_of_block(block, size, n, noise, slack):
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
def _root_of_block(block: Pointer, size: int, step: int, noise: float, slack: float) -> bool:
    real, imag = like(noise, block[0].real), like(noise, block[0].imag)
    if size == 2:
        # LAPACK leaves such a block as [[a, b], [c, a]], with the eigenvalues a ± √(bc).
        imag = math.sqrt(abs(block[1].real)) * math.sqrt(abs(block[step].real))
    if -slack < real < 0 and abs(imag) < slack:
        real = -real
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
def _complex_root(real: float, imag: float) -> tuple[float, float]:
    major = math.sqrt(0.5 * (math.hypot(real, imag) + abs(real)))
    minor = 0.5 * abs(imag) / major if major else 0.0
    if real >= 0:
        return major, math.copysign(minor, imag)
    return minor, math.copysign(major, imag)
