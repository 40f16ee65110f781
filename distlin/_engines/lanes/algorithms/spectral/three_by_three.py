"""Real 3x3 eigenvalues and singular values, without iterating.

The cubic gives only the eigenvalue that is furthest from the others, which it gives accurately, and
that gives its vector. One rotation then settles the plane of the other two.

Errors are a few eps of the matrix. Sweeps do better where rows are in very different units, and are
exact for a diagonal matrix, so such matrices are left to them.
"""

from collections.abc import Sequence
from functools import reduce

from distlin._engines.lanes.algorithms.closed_forms import added
from distlin._engines.lanes.algorithms.spectral.spectrum import sort, tangent_of
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    copysign,
    lanes,
    maximum,
    minimum,
    rounded,
    sqrt,
    where,
)
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import current, limits

Vector = Sequence[Lanes]

# No row or column may be this many times smaller than the largest entry.
_MOST_GRADING = 64
# The largest root of x³ - 3x = 2r for r in [0, 1], to 1e-4, from the highest power of r down.
_ROOT = 0.01863937, -0.08138239, 0.3306607, 1.73213266


def suits(a: Tile) -> bool:
    return (a.rows, a.columns) == (3, 3) and not a.is_complex


def eigenpairs(a: Tile) -> tuple[Tile, Tile, Mask]:
    """Of a lower triangle near 1: the values, the vectors as rows, and where they are safe."""
    given = [[a[max(i, j), min(i, j)] for j in range(3)] for i in range(3)]
    mean, b = _centred(given)
    value, (v, p, q), is_safe = _split(b)
    bp, bq = _times(b, p), _times(b, q)
    first, coupling, second = _dot(p, bp), _dot(p, bq), _dot(q, bq)
    tangent = tangent_of(first, coupling, second)
    values = [x + mean for x in (value, first - tangent * coupling, second + tangent * coupling)]
    vectors = _tile([v, *_turned(p, q, tangent)])
    return _tile([[x] for x in values]), vectors, is_safe & _are_alike(given)


def singular_triples(a: Tile) -> tuple[Tile, Tile, Tile, Mask]:
    """Of a matrix near 1: the values, the rows of Uᵀ and of Vᵀ, and where they are safe."""
    rows, columns = ([[t[i, j] for j in range(3)] for i in range(3)] for t in (a, a.T))
    gram = [[_dot(columns[min(i, j)], columns[max(i, j)]) for j in range(3)] for i in range(3)]
    _, (v, p, q), is_safe = _split(_centred(gram)[1])
    # aᵀ a has lost the digits of small values, so the rotation comes from a itself.
    ap, aq = _times(rows, p), _times(rows, q)
    tangent = tangent_of(_dot(ap, ap), _dot(ap, aq), _dot(aq, aq))
    images = [_times(rows, v), *_turned(ap, aq, tangent)]
    right, left = _tile([v, *_turned(p, q, tangent)]), _tile(images)
    squares = _tile([[_dot(image, image)] for image in images])
    sort(squares, [left, right], descending=True)

    # Short images are mostly rounding errors, so U is made orthogonal afresh.
    x, y, z = ([left[k, j] for j in range(3)] for k in range(3))
    largest = sqrt(squares[0])
    x = _scaled(x, 1 / largest)
    along = _dot(x, y)
    y = [rounded(y[j] - along * x[j]) for j in range(3)]
    middle = sqrt(_dot(y, y))
    y = _scaled(y, 1 / middle)
    normal = [x[j - 2] * y[j - 1] - x[j - 1] * y[j - 2] for j in range(3)]
    least = _dot(normal, z)
    is_safe &= (squares[1] > float(limits().eps)) & _are_alike([*rows, *columns])
    values = _tile([[largest], [middle], [abs(least)]])
    return values, _tile([x, y, _scaled(normal, copysign(1, least))]), right, is_safe


def _centred(a: Sequence[Vector]) -> tuple[Lanes, list[Vector]]:
    """The mean eigenvalue, and the matrix less that many identities."""
    mean = rounded(added(a[i][i] for i in range(3)) * (1 / 3))
    return mean, _shifted(a, mean)


def _split(b: Sequence[Vector]) -> tuple[Lanes, list[Vector], Mask]:
    """For a trace of zero: the eigenvalue furthest from 0, and a basis with its vector first."""
    (xx, xy, xz), (_, yy, yz), (*_, zz) = b
    spread = sqrt(
        _dot([xy, xz, yz], [xy, xz, yz]) * (1 / 3) + _dot([xx, yy, zz], [xx, yy, zz]) * (1 / 6)
    )
    scale = 1 / spread
    b = [_scaled(row, scale) for row in b]
    determinant = _dot(b[0], _adjugate(b)[0])
    r = 0.5 * abs(determinant)
    root = reduce(lambda total, factor: total * r + factor, _ROOT[1:], lanes(_ROOT[0]))
    for _ in range(current().dtype.itemsize // 4):  # Newton's steps
        slope = root * root - 1
        root = root - (root * (slope - 2) - abs(determinant)) / (3 * slope)
    root = copysign(root, determinant)

    # Each row of this adjugate is a multiple of the vector. The longest has the largest diagonal.
    candidates = _adjugate(_shifted(b, root))
    v, best = candidates[0], candidates[0][0]
    for k in (1, 2):
        v = [
            where(candidates[k][k] > best, new, old)
            for new, old in zip(candidates[k], v, strict=True)
        ]
        best = maximum(candidates[k][k], best)
    x, y, z = _scaled(v, 1 / sqrt(_dot(v, v)))
    # The other two columns of the reflection that takes the last axis to the vector.
    sign = copysign(1, z)
    weight = -1 / (1 + abs(z))
    mixed = rounded(x * y * weight)
    basis: list[Vector] = [
        [x, y, z],
        [1 + x * x * weight, mixed, -sign * x],
        [mixed, 1 + y * y * weight, -sign * y],
    ]
    is_coupled = minimum(minimum(abs(xy) + abs(xz), abs(xy) + abs(yz)), abs(xz) + abs(yz)) > 0
    return rounded(root * spread), basis, is_coupled & (best > 1) & (spread > float(limits().eps))


def _turned(p: Vector, q: Vector, tangent: Lanes) -> list[Vector]:
    cosine = 1 / sqrt(1 + tangent * tangent)
    return [
        _scaled([x - tangent * y for x, y in zip(p, q, strict=True)], cosine),
        _scaled([y + tangent * x for x, y in zip(p, q, strict=True)], cosine),
    ]


def _are_alike(lines: Sequence[Vector]) -> Mask:
    """Whether none of these rows or columns, of a matrix near 1, is small."""
    return reduce(minimum, (reduce(maximum, map(abs, line)) for line in lines)) > 1 / _MOST_GRADING


def _adjugate(b: Sequence[Vector]) -> list[Vector]:
    """Of a symmetric matrix."""
    upper = {
        (i, j): b[i - 2][j - 2] * b[i - 1][j - 1] - b[i - 2][j - 1] * b[i - 1][j - 2]
        for i in range(3)
        for j in range(i, 3)
    }
    return [[upper[min(i, j), max(i, j)] for j in range(3)] for i in range(3)]


def _shifted(a: Sequence[Vector], shift: Lanes) -> list[Vector]:
    return [[x - shift if i == j else x for j, x in enumerate(row)] for i, row in enumerate(a)]


def _dot(x: Vector, y: Vector) -> Lanes:
    return added(left * right for left, right in zip(x, y, strict=True))


def _times(rows: Sequence[Vector], x: Vector) -> Vector:
    return [_dot(row, x) for row in rows]


def _scaled(x: Vector, factor: Lanes) -> list[Lanes]:
    return [rounded(entry * factor) for entry in x]


def _tile(rows: Sequence[Vector]) -> Tile:
    tile = Tile(len(rows), len(rows[0]))
    for i, row in enumerate(rows):
        for j, entry in enumerate(row):
            tile[i, j] = entry
    return tile
