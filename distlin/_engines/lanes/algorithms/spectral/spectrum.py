"""What the eigenvalue and singular value iterations share.

Both sweep plane rotations over a band until its off-diagonal is negligible. A lane that is done
gets the identity rotation, so its result never depends on how long its neighbours take. Vectors
are kept as the rows of a tile, which makes a rotation run through consecutive memory.
"""

import math
from collections.abc import Sequence

from distlin._engines.lanes.algorithms.pivoting import exchange_rows, place_of_largest
from distlin._engines.lanes.language.complexes import square, variable
from distlin._engines.lanes.language.control import Position, backwards, blocks, loop
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    as_lanes,
    copysign,
    maximum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.tile import Tile, largest
from distlin._engines.lanes.language.writer import limits

# A value takes two or three sweeps. LAPACK gives up after an average of 30.
MOST_SWEEPS = 60
_PATIENT_SWEEPS = 8


def band_scale() -> float:
    """The size that a band is scaled up to, so that even tiny entries can be squared."""
    return 2.0 ** (limits().maxexp // 2 - 14)


def noise_floor(sweep: Position) -> Lanes:
    """The size up to which an entry of a band, scaled by `band_scale()`, counts as zero.

    In the first sweeps it is eps² of the matrix, so that small values come out accurately. After
    those it rises by eps / 2 a sweep. Otherwise two equal values could iterate for ever, because
    the shift's own rounding error keeps the entry between them from shrinking.
    """
    eps = float(limits().eps)
    rounding = band_scale() * eps
    return maximum((as_lanes(sweep) - _PATIENT_SWEEPS) * (rounding / 2), rounding * eps)


def couples(off_diagonal: Lanes, above: Lanes, below: Lanes, floor: Lanes) -> Mask:
    """Whether an off-diagonal entry still matters. In a lane with NaN, none does."""
    return abs(off_diagonal) > (abs(above) + abs(below)) * (float(limits().eps) / 2) + floor


def rotation(f: Lanes, g: Lanes, active: Mask) -> tuple[Lanes, Lanes, Lanes]:
    """The cosine and sine that turn (f, g) into (r, 0), and r."""
    length_squared = square(f) + square(g)
    turns = active & (length_squared > float(limits().tiny / limits().eps))
    r = sqrt(length_squared)
    return where(turns, f / r, 1), where(turns, g / r, 0), where(turns, r, f)


def tangent_of(first: Lanes, coupling: Lanes, second: Lanes) -> Lanes:
    """The tangent of the smaller angle of rotation that diagonalises a symmetric 2x2 matrix."""
    half_gap = 0.5 * (second - first)
    length = sqrt(square(half_gap) + (square(coupling) + float(limits().tiny)))
    return coupling / (half_gap + copysign(length, half_gap))


def rotate(vectors: Tile | None, i: Position, cosine: Lanes, sine: Lanes) -> None:
    """Rotates vectors i and i + 1."""
    if vectors is None:
        return
    for j in (j for some in blocks(0, vectors.columns) for j in some):
        x, y = vectors[i, j], vectors[i + 1, j]
        vectors[i, j], vectors[i + 1, j] = sine * y + cosine * x, cosine * y - sine * x


def sort(values: Tile, vectors: Sequence[Tile], *, descending: bool) -> None:
    n = values.rows
    for k in loop(0, n - 1):
        place = place_of_largest(k, n, lambda i: values[i] if descending else -values[i])
        exchange_rows([values, *vectors], k, place, n)


def orient(vectors: Tile, k: Position) -> Lanes:
    """Makes the first component within a relative √eps of the largest real and positive.

    Returns the sign, or phase, that unit vector k was multiplied by.
    """
    n = vectors.columns
    margin = (1 - math.sqrt(limits().eps)) ** 2
    threshold = largest(0, n, lambda j: square(vectors[k, j])) * margin
    leader, place = variable(1 + vectors.zero), Variable(0)
    for j in backwards(0, n):
        leads = square(vectors[k, j]) >= threshold
        leader.set(where(leads, vectors[k, j], leader))
        place.set(where(leads, as_lanes(j), place))
    phase = leader.conj() / sqrt(square(leader)) if vectors.is_complex else copysign(1, leader)
    scale_vector(vectors, k, phase)
    for j in loop(0, n if vectors.is_complex else 0):
        vectors[k, j] = where(place == as_lanes(j), vectors[k, j].real, vectors[k, j])
    return phase


def scale_vector(vectors: Tile, k: Position, sign: Lanes) -> None:
    for j in loop(0, vectors.columns):
        # This turns -0.0 into 0.0, since a zero's sign could depend on the neighbours' sweeps.
        vectors[k, j] = vectors[k, j] * sign - vectors.zero
