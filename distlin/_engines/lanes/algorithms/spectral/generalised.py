"""Hermitian eigenproblems with a second matrix, a x = w b x, or for only some of the values."""

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.cholesky import factor_definite
from distlin._engines.lanes.algorithms.householder import reflect
from distlin._engines.lanes.algorithms.scaling import normalise_columns, normalise_triangle
from distlin._engines.lanes.algorithms.spectral import eigen
from distlin._engines.lanes.algorithms.spectral.spectrum import orient, scale_vector, sort
from distlin._engines.lanes.algorithms.triangular import substitute
from distlin._engines.lanes.language.control import backwards, loop
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.tile import Tile, filled, identity
from distlin._engines.lanes.language.writer import current


def eigvalsh(a: Tile, b: Tile | None = None, *, subset: tuple[int, ...] = ()) -> Tile:
    if b is not None:
        _reduce(a, b)
    values = eigen.eigvalsh(a)
    first, last = subset or (0, a.rows - 1)
    return filled(last - first + 1, 1, lambda k, _: values[first + k])


def eigh(a: Tile, b: Tile | None = None, *, subset: tuple[int, ...] = ()) -> tuple[Tile, Tile]:
    """It finds every vector of the band, as close values need, but transforms only the subset."""
    if b is None and not subset:
        return eigen.eigh(a)
    if b is not None:
        _reduce(a, b)
    n, size = a.rows, normalise_triangle(a)
    taus, rotations = eigen.tridiagonalise(a), identity(n, n, current().dtype)
    values = eigen.values_of_band(a, rotations)
    sort(values, [rotations], descending=False)

    first, last = subset or (0, n - 1)
    count = last - first + 1
    x = filled(n, count, lambda i, k: rotations[first + k, i], a.dtype)
    for k in backwards(0, taus.rows):
        reflect(a, k + 1, k, taus[k], x, 0)
    if b is not None:
        substitute(b.H, x, lower=False)
    lengths = normalise_columns(x)
    for k in loop(0, count):
        orient(x.T, k)
        scale_vector(x.T, k, lengths[k])
    for key in x.entries():
        require_fits(x[key])
    return filled(count, 1, lambda k, _: values[first + k] * size), x


def _reduce(a: Tile, b: Tile) -> None:
    """Overwrites b with its Cholesky factor L, and a with L⁻¹ a L⁻ᴴ."""
    factor_definite(b, Status.NOT_POSITIVE_DEFINITE)
    for i in loop(0, a.rows):
        for j in loop(0, i):
            a.H[i, j] = a[i, j]
    substitute(b, a, lower=True)
    substitute(b, a.H, lower=True)
    for key in a.lower_entries():
        require_fits(a[key])
    for i in loop(0, a.rows if a.is_complex else 0):
        a[i, i] = a[i, i].real
