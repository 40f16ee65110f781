"""Symmetric eigenproblems, by Householder reduction and implicit QL, and functions of a matrix."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.control import Loop, Position, as_lanes, backwards, loop
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.householder import accumulate, make_reflection
from distlin._engines.lanes.lanes import (
    Lanes,
    Parameter,
    Variable,
    copysign,
    exp,
    log,
    maximum,
    power,
    sqrt,
    where,
)
from distlin._engines.lanes.scaling import normalise_triangle
from distlin._engines.lanes.spectrum import (
    MOST_SWEEPS,
    couples,
    flip,
    leading_sign,
    lift,
    noise_floor,
    rotate,
    rotation,
    sort,
)
from distlin._engines.lanes.tile import Tile, filled, identity, square, total


def _tridiagonalise(a: Tile) -> Tile:
    """Reduces the lower triangle in place, and returns the taus of the reflections."""
    n = a.rows
    taus, v, w = Tile(max(n - 2, 0)), Tile(n), Tile(n)
    for k in loop(0, n - 2):
        top = k + 1
        taus[k] = tau = make_reflection(a, top, k)
        v[top] = 1
        for i in loop(top + 1, n):
            v[i] = a[i, k]
        for i in loop(top, n):
            in_row = total(top, i + 1, lambda j: a[i, j] * v[j])
            w[i] = tau * (in_row + total(i + 1, n, lambda j: a[j, i] * v[j]))
        correction = 0.5 * tau * total(top, n, lambda i: w[i] * v[i])
        for i in loop(top, n):
            w[i] -= correction * v[i]
        for i in loop(top, n):
            v_i, w_i = v[i], w[i]
            for j in loop(top, i + 1):
                a[i, j] = a[i, j] - v_i * w[j] - w_i * v[j]
    return taus


def _tangent(d: Tile, e: Tile, k: Position) -> Lanes:
    """Of the smaller rotation that diagonalises the 2x2 block at k."""
    half_gap = 0.5 * (d[k + 1] - d[k])
    return e[k] / (half_gap + copysign(sqrt(square(half_gap) + square(e[k])), half_gap))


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
    """Chases one bulge up each lane's block, with Wilkinson's shift."""
    g = Variable(corner - (d[first] - _tangent(d, e, first) * e[first]))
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


def _diagonalise(group: Group, d: Tile, e: Tile, vectors: Tile | None) -> None:
    n = d.rows
    for first in loop(0, n - 2):
        sweeps = Loop(0, MOST_SWEEPS)
        for sweep in sweeps:
            last, corner = _block_end(d, e, first, noise_floor(sweep))
            active = as_lanes(first) < last
            sweeps.continue_while(active.any())
            group.fail(active & (as_lanes(sweep) == MOST_SWEEPS - 1), Status.NO_CONVERGENCE)
            _sweep(d, e, vectors, first, last, corner)
    if n > 1:
        k = n - 2
        tangent = where(couples(e[k], d[k], d[k + 1], noise_floor(0)), _tangent(d, e, k), 0)
        d[k] -= tangent * e[k]
        d[k + 1] += tangent * e[k]
        cosine = 1 / sqrt(1 + square(tangent))
        rotate(vectors, k, cosine, -tangent * cosine)


def _decompose(group: Group, vectors: Tile | None) -> tuple[Tile, Lanes]:
    """The unsorted eigenvalues, divided by the size that is returned with them.

    `vectors` comes as the identity, and its rows become the eigenvectors.
    """
    a = group.read(0, "lower")
    n = a.rows
    size = normalise_triangle(a)
    taus = _tridiagonalise(a)
    if vectors is not None:
        accumulate(a, taus, vectors.T, offset=1)
    d, e = filled(n, 1, lambda i, _: a[i, i] * lift()), Tile(n)
    e[n - 1] = 0
    for i in loop(0, n - 1):
        e[i] = a[i + 1, i] * lift()
    _diagonalise(group, d, e, vectors)
    for i in loop(0, n):
        d[i] = d[i] * (1 / lift()) + 0.0
    return d, size


def eigvalsh(group: Group) -> None:
    values, size = _decompose(group, None)
    sort(values, [], descending=False)
    values.scale(size)
    group.write(0, values)


def eigh(group: Group) -> None:
    vectors = identity(*group.output_shape(1))
    values, size = _decompose(group, vectors)
    sort(values, [vectors], descending=False)
    values.scale(size)
    for k in loop(0, values.rows):
        flip(vectors, k, leading_sign(vectors, k))
    group.write(0, values)
    group.write(1, vectors.T, "any")


def _apply(group: Group, function: Callable[[Lanes, Lanes, Lanes], Lanes]) -> None:
    """Writes V f(W) Vᵀ. `function` gets w / size, the largest of those in size, and size."""
    n = group.output_shape(0)[0]
    vectors, result = identity(n, n), Tile(n, n)
    values, size = _decompose(group, vectors)
    radius = values.largest()
    for k in loop(0, n):
        values[k] = function(values[k], radius, size)
    weighted = filled(n, n, lambda k, i: values[k] * vectors[k, i])
    for i, j in result.lower_entries():
        result[i, j] = result[j, i] = total(0, n, lambda k: weighted[k, i] * vectors[k, j], 0)
    group.write(0, result)


def sqrtm_hermitian(group: Group, *, rcond: Lanes) -> None:
    def root(w: Lanes, radius: Lanes, size: Lanes) -> Lanes:
        group.fail(w < -rcond * radius, Status.NO_SOLUTION)
        return sqrt(maximum(w, 0)) * sqrt(size)

    _apply(group, root)


def powm_hermitian(group: Group, *, p: Parameter, rcond: Lanes) -> None:
    def raised(w: Lanes, radius: Lanes, size: Lanes) -> Lanes:
        counts = abs(w) > rcond * radius
        group.fail(counts & (w < 0) & ~p.is_whole(), Status.NO_SOLUTION)
        return where(counts, power(where(counts, w * size, 1), p), 0)

    _apply(group, raised)


def logm_hermitian(group: Group, *, rcond: Lanes) -> None:
    def logarithm(w: Lanes, radius: Lanes, size: Lanes) -> Lanes:
        group.fail(w <= rcond * radius, Status.NO_SOLUTION)
        return log(w * size)

    _apply(group, logarithm)


def expm_hermitian(group: Group) -> None:
    _apply(group, lambda w, radius, size: exp(w * size))
