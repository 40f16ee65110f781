"""The SVD, by Householder reduction and implicit QR, and what follows from it."""

from dataclasses import dataclass

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.closed_forms import or_else
from distlin._engines.lanes.algorithms.householder import (
    accumulate,
    make_reflection,
    reflect,
    reflections_for,
)
from distlin._engines.lanes.algorithms.scaling import normalise
from distlin._engines.lanes.algorithms.spectral import three_by_three
from distlin._engines.lanes.algorithms.spectral.spectrum import (
    MOST_SWEEPS,
    band_scale,
    couples,
    noise_floor,
    orient,
    rotate,
    rotation,
    scale_vector,
    sort,
)
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Loop, Position, backwards, loop
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    as_lanes,
    copysign,
    minimum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import fail, require_fits
from distlin._engines.lanes.language.powers import inverse
from distlin._engines.lanes.language.tile import Tile, filled, identity, product, total


@dataclass
class _Band:
    """An upper bidiagonal matrix. e[i] lies above d[i], and both ends of e are padding."""

    d: Tile
    e: Tile
    left: Tile | None
    right: Tile | None


def _bidiagonalise(a: Tile, left: Tile | None, right: Tile | None) -> _Band:
    """Reduces a matrix that has at least as many rows as columns."""
    m, n = a.rows, a.columns
    left_taus, right_taus = reflections_for(a, m, n), reflections_for(a, n - 1, n)

    def clear_column(k: Position) -> None:
        left_taus[k] = make_reflection(a, k, k)
        reflect(a, k, k, left_taus[k].conj(), a, k + 1)

    for k in loop(0, right_taus.rows):
        clear_column(k)
        right_taus[k] = make_reflection(a.T, k + 1, k)
        reflect(a.T, k + 1, k, right_taus[k].conj(), a.T, k + 1)
    for k in loop(right_taus.rows, left_taus.rows):
        clear_column(k)
    if left is not None and right is not None:
        accumulate(a, left_taus, left.T)
        accumulate(a.T, right_taus, right.T, offset=1)
    e = Tile(n + 1)
    e[0] = e[n] = 0
    for i in loop(1, n):
        e[i] = a[i - 1, i].real * band_scale()
    return _Band(filled(n, 1, lambda i, _: a[i, i].real * band_scale()), e, left, right)


def _block_start(band: _Band, last: Position, floor: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Of the unreduced block that ends at `last`: where it starts, d and e there, the least |d|."""
    d, e = band.d, band.e
    first, head, beside, least = Variable(0), Variable(d[0]), Variable(e[1]), Variable(abs(d[0]))
    for i in loop(1, last + 1):
        coupled = couples(e[i], d[i - 1], d[i], floor)
        for variable, value in ((first, as_lanes(i)), (head, d[i]), (beside, e[i + 1])):
            variable.set(where(coupled, variable, value))
        least.set(where(coupled, minimum(abs(d[i]), least), abs(d[i])))
    return first.get(), head.get(), beside.get(), least.get()


def _wilkinson_shift(band: _Band, last: Position) -> Lanes:
    """The singular value of the 2x2 block at `last` that is nearer its corner.

    Always taking the smaller one can stall on small integer matrices.
    """
    f, g, h = abs(band.d[last - 1]), band.e[last], abs(band.d[last])
    larger = 0.5 * (sqrt(square(f + h) + square(g)) + sqrt(square(f - h) + square(g)))
    return where(square(f) + square(g) < square(h), larger, f * h / larger)


def _sweep(band: _Band, first: Lanes, last: Position, f: Variable, g: Variable) -> None:
    """One QR sweep from each lane's row `first` down to `last`. It starts by rotating (f, g)."""
    d, e = band.d, band.e
    for i in loop(0, last):
        row = as_lanes(i)
        active = row >= first
        c, s, r = rotation(f.get(), g.get(), active)
        e[i] = where(row > first, r, where(active, 0, e[i]))
        rotate(band.right, i, c, s)
        beside, below = c * e[i + 1] - s * d[i], c * d[i + 1]
        c, s, d[i] = rotation(s * e[i + 1] + c * d[i], s * d[i + 1], active)
        rotate(band.left, i, c, s)
        e[i + 1], d[i + 1] = s * below + c * beside, c * below - s * beside
        f.set(where(active, e[i + 1], f))
        g.set(where(active, s * e[i + 2], g))
        e[i + 2] *= c


def _diagonalise(band: _Band) -> None:
    d = band.d
    for last in backwards(1, d.rows):
        sweeps = Loop(0, MOST_SWEEPS)
        for sweep in sweeps:
            floor = noise_floor(sweep)
            first, head, beside, least = _block_start(band, last, floor)
            active = first < as_lanes(last)
            sweeps.continue_while(active.any())
            fail(active & (as_lanes(sweep) == MOST_SWEEPS - 1), Status.NO_CONVERGENCE)
            # A shifted sweep stops at a zero on the diagonal. An unshifted one moves it to the end.
            shifted = least > floor
            shift = where(shifted, _wilkinson_shift(band, last), 0)
            for i in loop(0, last + 1):
                d[i] = where(active & (as_lanes(i) >= first) & (abs(d[i]) <= floor), 0, d[i])
            head = where(abs(head) > floor, head, 0)
            ratio = where(shift > 0, head / (abs(head) + shift), copysign(1, head))
            _sweep(band, first, last, Variable(abs(head) - shift), Variable(beside * ratio))


def decompose(a: Tile, left: Tile | None = None, right: Tile | None = None) -> Tile:
    """The unsorted singular values of a matrix whose largest entry is near 1. It is overwritten.

    `left` and `right` come as identities, and their rows become the columns of U and the
    rows of Vh.
    """
    if a.rows < a.columns:
        a, left, right = a.T, right, left
    band = _bidiagonalise(a, left, right)
    _diagonalise(band)
    values = band.d
    for k in loop(0, values.rows):
        if right is not None:
            scale_vector(right, k, where(values[k] < 0, -1, 1))
        values[k] = abs(values[k]) * (1 / band_scale())
    return values


def _decompose(a: Tile, *counts: int) -> tuple[Lanes, list[Tile]]:
    """A power of two; the unsorted values divided by it; and so many left and right vectors."""

    def by_sweeps(a: Tile) -> list[Tile]:
        lengths = zip(counts, (a.rows, a.columns), strict=False)
        vectors = [identity(count, length, a.dtype) for count, length in lengths]
        return [decompose(a, *vectors), *vectors]

    size = normalise(a)
    if not three_by_three.suits(a):
        return size, by_sweeps(a)
    values, left, right, is_safe = three_by_three.singular_triples(a)
    or_else(is_safe, results := [values, left, right][: 1 + len(counts)], by_sweeps, a)
    return size, results


def count_above(values: Tile, cutoff: Lanes) -> Lanes:
    return total(0, values.rows, lambda k: where(values[k] > cutoff, 1, 0))


def svd(a: Tile) -> tuple[Tile, Tile, Tile]:
    p = min(a.rows, a.columns)
    return _factors(a, p, p)


def full_svd(a: Tile) -> tuple[Tile, Tile, Tile]:
    return _factors(a, a.rows, a.columns)


def _factors(a: Tile, *counts: int) -> tuple[Tile, Tile, Tile]:
    size, (values, left, right) = _decompose(a, *counts)
    sort(values, [left, right], descending=True)
    for k in loop(0, values.rows):
        scale_vector(right, k, orient(left, k).conj())
    for k in loop(values.rows, left.rows):
        orient(left, k)
    values.scale(size)
    return left.T, values, right


def svdvals(a: Tile) -> Tile:
    size, (values,) = _decompose(a)
    sort(values, [], descending=True)
    values.scale(size)
    return values


def matrix_rank(a: Tile, *, rcond: Lanes) -> Lanes:
    _, (values,) = _decompose(a)
    return count_above(values, rcond * values.largest())


def cond(a: Tile) -> Lanes:
    _, (values,) = _decompose(a)
    sort(values, [], descending=True)
    return ratio_of_ends(values)


def ratio_of_ends(values: Tile) -> Lanes:
    least = values[values.rows - 1]
    ratio = values[0] / least
    require_fits(where(least == 0, 0, ratio))
    return where(least == 0, float("inf"), ratio)


def pinv(a: Tile, *, rcond: Lanes) -> Tile:
    p = min(a.rows, a.columns)
    size, (values, left, right) = _decompose(a, p, p)
    cutoff = rcond * values.largest()
    for k in loop(0, p):
        scale_vector(right, k, where(values[k] > cutoff, 1 / values[k], 0))
    result = product(right.H, left.conj())
    result.scale(inverse(size))
    return result
