"""Eigenvalues and eigenvectors of general matrices."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import (
    BOTH,
    NONE,
    PERMUTE,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    VECTORS,
    gebak,
    gebal,
    geevx,
    work_length,
)
from distlin._engines.lapack.dense import (
    copy,
    normalise,
    peak,
    product,
    result_status,
    scale,
    shift,
    shifted,
    subtract,
    sum_of_squares,
    transpose,
)
from distlin._engines.lapack.launching import NO_CONVERGENCE, NON_FINITE_INPUT, OK, for_each_matrix
from distlin._engines.lapack.pointers import (
    Pointer,
    Scalar,
    as_reals,
    parts,
    real_dtype,
    scratch,
    skip,
)
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, from_parts, size_of, squared
from distlin._engines.lapack.signs import orient

# Balancing can spoil eigenvectors. It is given up if a residual passes this many n eps ‖a‖.
_MOST_RESIDUAL = 24


class Eigensystem(NamedTuple):
    n: int
    has_vectors: bool
    matrix: Pointer
    values: Pointer
    reals: Pointer  # for a real dtype, the imaginary parts of the values
    packed: Pointer  # the vectors, one after another. If real, a pair's two parts are neighbours.
    images: Pointer  # the matrix times each of those
    balance: Pointer
    ends: Pointer  # the first and last row, from 1, that zeros do not isolate; then two unused
    order: Pointer  # where LAPACK left each of the sorted values
    vector: Pointer  # one complex vector, and its image
    work: Pointer
    work_length: int


def _eigensystem_for(a: Array, has_vectors: bool) -> Eigensystem:
    n, length = a.shape[-1], work_length(4 * a.shape[-1], 3 * a.shape[-1])
    return Eigensystem(
        n,
        has_vectors,
        scratch(n * n, a.dtype),
        scratch(n, a.dtype),
        scratch(2 * n, real_dtype(a)),
        scratch(n * n * has_vectors, a.dtype),
        scratch(n * n * has_vectors, a.dtype),
        scratch(n, real_dtype(a)),
        scratch(4, np.int32),
        scratch(n, np.int32),
        scratch(2 * n, np.result_type(a, 1j)),
        scratch(length, a.dtype),
        length,
    )


def eig(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    """Both `eig` and `eigvals`, which has one output. They share one compiled loop."""
    system = _eigensystem_for(inputs[0], has_vectors=len(outputs) == 2)
    for_each_matrix(_eig, [*inputs, outputs[0], outputs[-1]], status, system)


@routine
def _eig(a: Pointer, values: Pointer, vectors: Pointer, system: Eigensystem) -> int:
    n = system.n
    if n == 0:
        return OK
    if not math.isfinite(peak(a, n * n)):
        return NON_FINITE_INPUT
    for job in (BOTH, PERMUTE):
        converged, exponent = _decompose(a, job, system)
        if not converged:
            return NO_CONVERGENCE
        _sort_values(system, exponent, values)
        if not (system.has_vectors and _was_scaled(system)) or _is_accurate(a, exponent, system):
            break
    for k in range(n if system.has_vectors else 0):
        vector = system.vector
        _unpack(system, system.packed, system.order[k], vector)
        normalise(vector, n)
        scale(vector, n, 1 / math.sqrt(sum_of_squares(vector, n)))
        orient(vector, n, 1)
        for i in range(n):
            vectors[i * n + k] = vector[i]
    return result_status(values, n)


@routine
def _decompose(a: Pointer, job: np.uint8, system: Eigensystem) -> tuple[bool, int]:
    """Returns whether it converged, and e. The system's values are those of a divided by 2^e."""
    n, has_vectors, matrix, w, reals, v, _, balance, ends, _, _, work, length = system
    transpose(a, n, n, matrix)
    gebal(job, n, matrix, n, ends, skip(ends, 1), balance)
    # This keeps LAPACK from scaling, which some builds of OpenBLAS then fail to undo.
    _, exponent = normalise(matrix, n * n)
    right, spare, integers = (
        VECTORS if has_vectors else NONE,
        as_reals(system.vector),
        skip(ends, 2),
    )
    # fmt: off
    info = geevx(
        NONE, NONE, right, NONE, n, matrix, n, w, reals, v, 1, v, n, integers, skip(integers, 1),
        spare, skip(spare, n), spare, spare, work, length, integers, reals,
    )
    # fmt: on
    if has_vectors:
        gebak(job, RIGHT, n, ends[0], ends[1], balance, n, v, n)
    return info == 0, exponent


@routine
def _was_scaled(system: Eigensystem) -> bool:
    count = 0
    for i in range(system.ends[0] - 1, system.ends[1]):
        count += system.balance[i] != 1
    return count > 0


@routine
def _is_accurate(a: Pointer, exponent: int, system: Eigensystem) -> bool:
    n, matrix, vector, image = system.n, system.matrix, system.vector, skip(system.vector, system.n)
    copy(a, matrix, n * n)
    exponent -= normalise(matrix, n * n)[1]
    product(PLAIN, system.packed, TRANSPOSED, matrix, (n, n, n), system.images, 1.0, 0.0)
    norm = 0.0
    for j in range(n):
        total = 0.0
        for i in range(n):
            total += math.sqrt(squared(matrix[i * n + j]))
        norm = total if total > norm else norm
    for k in range(n):
        _unpack(system, system.packed, k, vector)
        _unpack(system, system.images, k, image)
        subtract(image, n, shifted(_value(system, k), exponent), vector)
        shift(image, n, -normalise(vector, n)[1])
        residual = 0.0
        for i in range(n):
            residual += size_of(image[i])
        unit = n * epsilon(a) * norm * math.sqrt(sum_of_squares(vector, n))
        if not residual <= _MOST_RESIDUAL * unit:
            return False
    return True


@routine
def _value(system: Eigensystem, k: int) -> Scalar:
    w = system.values
    return from_parts(system.vector, w[k].real, system.reals[k] if parts(w) == 1 else w[k].imag)


@routine
def _sort_values(system: Eigensystem, exponent: int, values: Pointer) -> None:
    """Multiplies them by 2^exponent, and sorts them by real and then by imaginary part."""
    order = system.order
    for k in range(system.n):
        value, place = shifted(_value(system, k), exponent), k
        while place and (value.real, value.imag) < (values[place - 1].real, values[place - 1].imag):
            values[place], order[place] = values[place - 1], order[place - 1]
            place -= 1
        values[place], order[place] = value, k


@routine
def _unpack(system: Eigensystem, packed: Pointer, k: int, vector: Pointer) -> None:
    n, own = system.n, skip(packed, k * system.n)
    side = system.reals[k] if parts(own) == 1 else 0.0  # of the real axis
    for i in range(n):
        if side > 0:
            vector[i] = from_parts(vector, own[i].real, own[n + i].real)
        elif side < 0:
            vector[i] = from_parts(vector, own[i - n].real, -own[i].real)
        else:
            vector[i] = own[i]
