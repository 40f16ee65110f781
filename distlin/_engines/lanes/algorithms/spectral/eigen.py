"""Hermitian eigenproblems, by Householder reduction and implicit QL, and functions of a matrix."""

import math
from collections.abc import Callable
from functools import partial

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.closed_forms import or_else
from distlin._engines.lanes.algorithms.householder import (
    accumulate,
    make_reflection,
    reflections_for,
)
from distlin._engines.lanes.algorithms.scaling import normalise_triangle
from distlin._engines.lanes.algorithms.spectral import three_by_three
from distlin._engines.lanes.algorithms.spectral.spectrum import (
    MOST_SWEEPS,
    band_scale,
    couples,
    noise_floor,
    orient,
    rotate,
    rotation,
    sort,
    tangent_of,
)
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Loop, Position, backwards, loop
from distlin._engines.lanes.language.elementary import exp, log, power
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Parameter,
    Variable,
    as_lanes,
    maximum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.powers import exponent_of
from distlin._engines.lanes.language.tile import Tile, filled, identity, total
from distlin._engines.lanes.language.writer import limits


def tridiagonalise(a: Tile) -> Tile:
    """Reduces the lower triangle in place, and returns the taus of the reflections."""
    n = a.rows
    taus, v, w = reflections_for(a, n - 1, n), Tile(n, 1, a.dtype), Tile(n, 1, a.dtype)
    for k in loop(0, taus.rows):
        top = k + 1
        taus[k] = tau = make_reflection(a, top, k)
        v[top] = 1
        for i in loop(top + 1, n):
            v[i] = a[i, k]
        for i in loop(top, n):
            in_row = total(top, i + 1, lambda j: a[i, j] * v[j], a.zero)
            w[i] = tau * (in_row + total(i + 1, n, lambda j: a.H[i, j] * v[j], a.zero))
        correction = 0.5 * tau * total(top, n, lambda i: w[i].conj() * v[i], a.zero)
        for i in loop(top, n):
            w[i] -= correction * v[i]
        for i in loop(top, n):
            v_i, w_i = v[i], w[i]
            for j in loop(top, i + 1):
                a[i, j] = a[i, j] - v_i * w[j].conj() - w_i * v[j].conj()
            if a.is_complex:
                a[i, i] = a[i, i].real
    return taus


def _block_end(d: Tile, e: Tile, first: Position, floor: Lanes) -> tuple[Lanes, Lanes]:
    """The last row of the unreduced block that starts at `first`, and its diagonal entry."""
    last, corner = Variable(d.rows - 1), Variable(d[d.rows - 1])
    for i in backwards(first, d.rows - 1):
        coupled = couples(e[i], d[i], d[i + 1], floor)
        last.set(where(coupled, last, as_lanes(i)))
        corner.set(where(coupled, corner, d[i]))
    return last.get(), corner.get()


def _sweep(
    d: Tile, e: Tile, vectors: Tile | None, first: Position, last: Lanes, corner: Lanes
) -> None:
    """One QL sweep with Wilkinson's shift, from each lane's row `last` up to row `first`."""
    shift = d[first] - tangent_of(d[first], e[first], d[first + 1]) * e[first]
    g = Variable(corner - shift)
    sine, cosine, moved = Variable(1), Variable(1), Variable(0)
    for i in backwards(first, d.rows - 1):
        row = as_lanes(i)
        active = row < last
        b = cosine * e[i]
        c, s, r = rotation(g.get(), sine * e[i], active)
        e[i + 1] = where(row + 1 < last, r, where(active, 0, e[i + 1]))
        lower = d[i + 1] - moved
        r = (d[i] - lower) * s + (c + c) * b
        moved.set(where(active, s * r, 0))
        d[i + 1] = where(active, lower + moved, d[i + 1])
        for variable, value in ((g, c * r - b), (sine, s), (cosine, c)):
            variable.set(where(active, value, variable))
        rotate(vectors, i, c, -s)
    active = as_lanes(first) < last
    d[first] -= moved
    e[first] = where(active, g, e[first])


def _diagonalise(d: Tile, e: Tile, vectors: Tile | None) -> None:
    n = d.rows
    for first in loop(0, n - 2):
        sweeps = Loop(0, MOST_SWEEPS)
        for sweep in sweeps:
            last, corner = _block_end(d, e, first, noise_floor(sweep))
            active = as_lanes(first) < last
            sweeps.continue_while(active.any())
            fail(active & (as_lanes(sweep) == MOST_SWEEPS - 1), Status.NO_CONVERGENCE)
            _sweep(d, e, vectors, first, last, corner)
    if n > 1:
        k = n - 2
        is_coupled = couples(e[k], d[k], d[k + 1], noise_floor(0))
        tangent = where(is_coupled, tangent_of(d[k], e[k], d[k + 1]), 0)
        d[k] -= tangent * e[k]
        d[k + 1] += tangent * e[k]
        cosine = 1 / sqrt(1 + square(tangent))
        rotate(vectors, k, cosine, -tangent * cosine)


def _decompose(a: Tile, has_vectors: bool) -> tuple[Lanes, list[Tile]]:
    """A power of two; the unsorted eigenvalues divided by it; and if asked, the vectors as rows."""

    def by_sweeps(a: Tile) -> list[Tile]:
        taus = tridiagonalise(a)
        if not has_vectors:
            return [values_of_band(a, None)]
        vectors = accumulate(a, taus, identity(a.rows, a.rows, a.dtype).T, offset=1).T
        return [values_of_band(a, vectors), vectors]

    size = normalise_triangle(a)
    if not three_by_three.suits(a):
        return size, by_sweeps(a)
    values, vectors, is_safe = three_by_three.eigenpairs(a)
    or_else(is_safe, results := [values, vectors][: 1 + has_vectors], by_sweeps, a)
    return size, results


def values_of_band(a: Tile, vectors: Tile | None) -> Tile:
    """The unsorted eigenvalues of what `tridiagonalise` left. It rotates the rows of `vectors`."""
    n = a.rows
    d, e = filled(n, 1, lambda i, _: a[i, i].real * band_scale()), Tile(n)
    e[n - 1] = 0
    for i in loop(0, n - 1):
        e[i] = a[i + 1, i].real * band_scale()
    _diagonalise(d, e, vectors)
    for i in loop(0, n):
        d[i] = d[i] * (1 / band_scale()) + 0.0
    return d


def eigvalsh(a: Tile) -> Tile:
    size, (values,) = _decompose(a, False)
    sort(values, [], descending=False)
    values.scale(size)
    return values


def eigh(a: Tile) -> tuple[Tile, Tile]:
    size, (values, vectors) = _decompose(a, True)
    sort(values, [vectors], descending=False)
    values.scale(size)
    for k in loop(0, values.rows):
        orient(vectors, k)
    return values, vectors.T


def _matrix_function(a: Tile, function: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Tile:
    """V f(W) Vᴴ.

    `function(w, radius, size)` is f at the eigenvalue w · size. The spectral radius is
    radius · size, and size is a power of two.
    """
    n = a.rows
    result = Tile(n, n, a.dtype)
    size, (values, vectors) = _decompose(a, True)
    radius = values.largest()
    for k in loop(0, n):
        values[k] = function(values[k], radius, size)
    weighted = filled(n, n, lambda k, i: values[k] * vectors[k, i], a.dtype)
    for i, j in result.lower_entries():
        entry = total(0, n, lambda k: weighted[k, i] * vectors[k, j].conj(), -a.zero)
        result[i, j] = result.H[i, j] = entry
    for i in loop(0, n if a.is_complex else 0):
        result[i, i] = result[i, i].real
    return result


def root(w: Lanes, radius: Lanes, size: Lanes, rcond: Lanes) -> Lanes:
    fail(w < -rcond * radius, Status.NO_SOLUTION)
    return sqrt(maximum(w, 0)) * sqrt(size)


def raised(w: Lanes, radius: Lanes, size: Lanes, p: Parameter, rcond: Lanes) -> Lanes:
    counts = abs(w) > rcond * radius
    fail(counts & (w < 0) & ~p.is_whole(), Status.NO_SOLUTION)
    at_once = _fits(w * size) | (abs(p) > 1) | ~counts
    result, base = Variable(1), Variable(where(counts, where(at_once, w * size, w), 1))
    for _ in (factors := Loop(0, 2)):  # w and size, where they have to be raised apart
        result *= power(base.get(), p)
        base.set(where(at_once, 1, size))
        factors.continue_while((~at_once).any())
    return where(counts, result, 0)


def logarithm(w: Lanes, radius: Lanes, size: Lanes, rcond: Lanes) -> Lanes:
    fail(w <= rcond * radius, Status.NO_SOLUTION)
    fits = _fits(w * size)
    return log(where(fits, w * size, w)) + where(fits, 0, exponent_of(size)) * math.log(2)


def exponential(w: Lanes, radius: Lanes, size: Lanes) -> Lanes:
    return exp(w * size)


def _fits(eigenvalue: Lanes) -> Mask:
    """It may overflow or be subnormal although its logarithm or its power is ordinary."""
    return (abs(eigenvalue) >= float(limits().tiny)) & (abs(eigenvalue) < math.inf)


def sqrtm_hermitian(a: Tile, *, rcond: Lanes) -> Tile:
    return _matrix_function(a, partial(root, rcond=rcond))


def powm_hermitian(a: Tile, *, p: Parameter, rcond: Lanes) -> Tile:
    return _matrix_function(a, partial(raised, p=p, rcond=rcond))


def logm_hermitian(a: Tile, *, rcond: Lanes) -> Tile:
    return _matrix_function(a, partial(logarithm, rcond=rcond))


def expm_hermitian(a: Tile) -> Tile:
    return _matrix_function(a, exponential)
