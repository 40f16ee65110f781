"""Functions of Hermitian matrices, by way of their eigenvalues."""

import math
from typing import NamedTuple

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import PLAIN, TRANSPOSED
from distlin._engines.lapack.dense import copy, product, result_status
from distlin._engines.lapack.eigen import Spectrum, decompose_hermitian, spectrum_for
from distlin._engines.lapack.launching import NO_SOLUTION, OK, OVERFLOW, for_each_matrix
from distlin._engines.lapack.pointers import Pointer, parts, scratch
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import from_parts, larger, like, mul, power_of_two

# The four functions share one compiled loop, since nearly all of it is the decomposition.
SQUARE_ROOT, POWER, LOGARITHM, EXPONENTIAL = range(4)


class MatrixFunction(NamedTuple):
    kind: int
    p: float
    rcond: float
    spectrum: Spectrum
    weighted: Pointer
    image: Pointer


def function_for(a: Array, kind: int, rcond: float, p: float = 1.0) -> MatrixFunction:
    weighted, image = (scratch(a.shape[-1] ** 2, a.dtype) for _ in range(2))
    return MatrixFunction(kind, float(p), float(rcond), spectrum_for(a, True), weighted, image)


def _apply(inputs: Arrays, outputs: Arrays, status: Array, kind: int, *options: float) -> None:
    function = function_for(inputs[0], kind, *options)
    for_each_matrix(apply_function, [*inputs, *outputs], status, function)


def sqrtm_hermitian(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    _apply(inputs, outputs, status, SQUARE_ROOT, rcond)


def powm_hermitian(inputs: Arrays, outputs: Arrays, status: Array, p: float, rcond: float) -> None:
    _apply(inputs, outputs, status, POWER, rcond, p)


def logm_hermitian(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    _apply(inputs, outputs, status, LOGARITHM, rcond)


def expm_hermitian(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    _apply(inputs, outputs, status, EXPONENTIAL, 0.0)


@routine
def _evaluate(kind: int, p: float, w: float, exponent: int, noise: float) -> tuple[float, float]:
    """The real and imaginary parts of the function at w 2^exponent. NaN outside its domain."""
    unit = power_of_two(w, exponent)
    if kind == SQUARE_ROOT:
        root = math.sqrt(abs(w) * power_of_two(w, exponent % 2)) * power_of_two(w, exponent // 2)
        return (root if w > 0 else 0.0), (root if w < -noise else 0.0)
    if kind == EXPONENTIAL:
        return math.exp(w * unit), 0.0
    if kind == POWER and abs(w) <= noise:
        return 0.0, 0.0
    if kind == LOGARITHM and w <= noise:
        return math.nan, 0.0
    # The eigenvalue may overflow or be subnormal although its logarithm or power is ordinary.
    if not 1e-300 < abs(w * unit) < math.inf:
        if kind == LOGARITHM:
            return math.log(w) + math.log(unit), 0.0
        if abs(p) <= 1:
            return math.pow(w, p) * math.pow(unit, p), 0.0
    return (math.pow(w * unit, p) if kind == POWER else math.log(w * unit)), 0.0


@routine
def apply_function(a: Pointer, result: Pointer, function: MatrixFunction) -> int:
    kind, p, rcond, spectrum, weighted, image = function
    n, values, vectors = spectrum.n, spectrum.values, spectrum.vectors
    code, exponent = decompose_hermitian(a, spectrum)
    if code != OK or n == 0:
        return code
    noise = rcond * larger(abs(values[0]), values[n - 1])
    is_hermitian = True
    for j in range(n):
        real, imag = _evaluate(kind, p, like(noise, values[j]), exponent, noise)
        if math.isnan(real) or (imag and parts(a) == 1):
            return NO_SOLUTION
        is_hermitian &= imag == 0
        weight = from_parts(a, real, imag)
        if not math.isfinite(larger(0.0, weight)):
            code = OVERFLOW
        for i in range(n):
            weighted[j * n + i] = mul(weight, vectors[j * n + i].conjugate())
    if code != OK:
        return code
    product(TRANSPOSED, vectors, PLAIN, weighted, (n, n, n), image, 1.0, 0.0)
    copy(image, result, n * n)
    for i in range(n if is_hermitian else 0):
        for j in range(i):
            result[j * n + i] = image[i * n + j].conjugate()
        result[i * n + i] = image[i * n + i].real
    return result_status(result, n * n)
