"""Hermitian eigenproblems with a second matrix, a x = w b x, or for only some of the values."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack import eigen
from distlin._engines.lapack.bindings import (
    BY_INDEX,
    LEFT,
    LOWER,
    NONE,
    PLAIN,
    UPPER,
    VECTORS,
    heevr,
    hegst,
    potrf,
    trsm,
)
from distlin._engines.lapack.dense import (
    conjugate,
    copy,
    copy_hermitian,
    normalise,
    peak,
    result_status,
    shift,
    transpose,
)
from distlin._engines.lapack.eigen import Spectrum, decompose_hermitian, spectrum_for
from distlin._engines.lapack.launching import (
    NON_FINITE_INPUT,
    NOT_POSITIVE_DEFINITE,
    OK,
    OVERFLOW,
    for_each_matrix,
)
from distlin._engines.lapack.pivots import is_definite
from distlin._engines.lapack.pointers import Pointer, real_dtype, scratch, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import like, real_like
from distlin._engines.lapack.signs import orient

# Above this side, finding values one by one beats finding all, for up to one value in 8.
_SMALL = 16
_SPARSE_SUBSET = 8


class Problem(NamedTuple):
    """Both matrices are lower triangles by rows, which LAPACK reads as their conjugates' upper."""

    has_b: bool
    first: int
    wanted: int
    matrix: Pointer
    factor: Pointer
    copied: Pointer  # the matrix again, for a search that destroys it and may fail
    spectrum: Spectrum
    reals: Pointer
    integers: Pointer


def eigh(inputs: Arrays, outputs: Arrays, status: Array, subset: tuple[int, ...] = ()) -> None:
    """Both `eigh` and `eigvalsh`, which has one output."""
    a, has_b, has_vectors = inputs[0], len(inputs) == 2, len(outputs) == 2
    if not has_b and not subset:
        (eigen.eigh if has_vectors else eigen.eigvalsh)(inputs, outputs, status)
        return
    n = a.shape[-1]
    problem = Problem(
        has_b,
        subset[0] if subset else 0,
        outputs[0].shape[-1],
        scratch(n * n, a.dtype),
        scratch(n * n * has_b, a.dtype),
        scratch(n * n, a.dtype),
        spectrum_for(a, has_vectors),
        scratch(24 * n, real_dtype(a)),
        scratch(12 * n + 1, np.int32),
    )
    # a stands in for the arrays that are absent, so that one compiled loop serves all cases.
    arrays = [a, inputs[-1], outputs[0], outputs[1] if has_vectors else a]
    for_each_matrix(_solve, arrays, status, problem)


@routine
def _solve(a: Pointer, b: Pointer, values: Pointer, vectors: Pointer, problem: Problem) -> int:
    spectrum, count = problem.spectrum, problem.wanted
    if count == 0:
        return OK
    code = _reduce(a, b, problem)
    if code != OK:
        return code
    (is_found, exponent), first = _find_subset(problem), 0
    if not is_found:
        (code, exponent), first = decompose_hermitian(problem.matrix, spectrum), problem.first
        if code != OK:
            return code
    copy(skip(spectrum.values, first), values, count)
    shift(values, count, exponent)
    if spectrum.has_vectors:
        found = skip(spectrum.vectors, first * spectrum.n)
        _finish_vectors(found, problem)
        transpose(found, count, spectrum.n, vectors)
        code = result_status(vectors, count * spectrum.n)
    return code if code != OK else result_status(values, count)


@routine
def _reduce(a: Pointer, b: Pointer, problem: Problem) -> int:
    """Leaves L⁻¹ a L⁻ᴴ in `matrix`, where b = L Lᴴ."""
    n, matrix, factor = problem.spectrum.n, problem.matrix, problem.factor
    copy_hermitian(a, n, True, matrix)
    if not math.isfinite(peak(matrix, n * n)):
        return NON_FINITE_INPUT
    if not problem.has_b:
        return OK
    copy_hermitian(b, n, True, factor)
    if not math.isfinite(peak(factor, n * n)):
        return NON_FINITE_INPUT
    if potrf(UPPER, n, factor, n) or not math.isfinite(peak(factor, n * n)):
        return NOT_POSITIVE_DEFINITE
    if not is_definite(factor, n, problem.copied):
        return NOT_POSITIVE_DEFINITE
    hegst(1, UPPER, n, matrix, n, factor, n)
    return OK if math.isfinite(peak(matrix, n * n)) else OVERFLOW


@routine
def _find_subset(problem: Problem) -> tuple[bool, int]:
    """Puts only the wanted values, divided by 2^e, in the spectrum. Returns whether it did, and e.

    LAPACK can find too few values where the subset ends inside a cluster.
    """
    n, first, count = problem.spectrum.n, problem.first, problem.wanted
    if n <= _SMALL or count * _SPARSE_SUBSET > n:
        return False, 0
    spectrum, a, found = problem.spectrum, problem.copied, problem.integers
    transpose(problem.matrix, n, n, a)
    _, exponent = normalise(a, n * n)
    job, zero = VECTORS if spectrum.has_vectors else NONE, real_like(a, 0)
    # fmt: off
    info = heevr(
        job, BY_INDEX, LOWER, n, a, n, zero, zero, first + 1, first + count, zero,
        found, spectrum.values, spectrum.vectors, n, skip(found, 1),
        spectrum.work, spectrum.work_length, problem.reals, 24 * n, skip(found, 1 + 2 * n), 10 * n,
    )
    # fmt: on
    return info == 0 and found[0] == count, exponent


@routine
def _finish_vectors(vectors: Pointer, problem: Problem) -> None:
    n, count = problem.spectrum.n, problem.wanted
    if problem.has_b:
        conjugate(vectors, count * n)
        trsm(LEFT, UPPER, PLAIN, NONE, n, count, like(vectors, 1), problem.factor, n, vectors, n)
        conjugate(vectors, count * n)
    for k in range(count):
        vector = skip(vectors, k * n)
        _, exponent = normalise(vector, n)
        orient(vector, n, 1)
        shift(vector, n, exponent)
