"""The sign, or phase, that makes an eigenvector or a singular vector unique."""

import math

from distlin._engines.lapack.pointers import Pointer, Scalar
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import epsilon, larger, mul, over, real_like, squared


@routine
def orient(x: Pointer, count: int, step: int) -> Scalar:
    """Make the first component within a relative √eps of the largest real and positive.

    x is a unit vector whose entries are `step` apart. Returns the factor that it was given.
    """
    largest = real_like(x, 0)
    for i in range(count):
        largest = larger(largest, squared(x[i * step]))
    margin = 1 - math.sqrt(epsilon(x))
    leader = 0
    while leader + 1 < count and squared(x[leader * step]) < margin * margin * largest:
        leader += 1
    modulus = math.sqrt(squared(x[leader * step]))
    phase = over(x[leader * step].conjugate(), modulus)
    for i in range(count):
        x[i * step] = mul(x[i * step], phase)
    x[leader * step] = modulus
    return phase
