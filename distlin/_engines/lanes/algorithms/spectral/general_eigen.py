"""Eigenvalues and eigenvectors of general matrices, from the Schur form."""

import numpy as np

from distlin._engines.lanes.algorithms.pivoting import exchange_rows
from distlin._engines.lanes.algorithms.scaling import normalise
from distlin._engines.lanes.algorithms.spectral.balancing import (
    balance,
    isolate,
    undo_balance,
    undo_isolate,
)
from distlin._engines.lanes.algorithms.spectral.schur import split_block, triangularise_blocks
from distlin._engines.lanes.algorithms.spectral.spectrum import orient
from distlin._engines.lanes.language.complexes import Complex, snapshot, square, variable
from distlin._engines.lanes.language.control import Loop, Position, backwards, loop, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Variable,
    as_lanes,
    lanes,
    maximum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile, filled, identity, largest, total
from distlin._engines.lanes.language.writer import limits

# Back substitution scales a vector down before an entry would grow past this.
_MOST_GROWTH = 2.0**16
# Balancing can spoil eigenvectors. It is given up if a residual passes this many n eps ‖a‖.
_MOST_RESIDUAL = 9


def eigvals(a: Tile) -> Tile:
    isolate(a)
    balance(a, lanes(1) > 0)
    size = normalise(a)
    triangularise_blocks(a, None)
    values = Tile(a.rows, 1, np.result_type(a.dtype, 1j))
    _block_values(a, values)
    return in_order(values, size, [])


def eig(a: Tile) -> tuple[Tile, Tile]:
    n, dtype = a.rows, np.result_type(a.dtype, 1j)
    exchanges = isolate(a)
    values, vectors, size = Tile(n, 1, dtype), Tile(n, n, dtype), Variable(1)
    # A lane that needs no second attempt repeats its first, to the bit.
    balances, attempts = Variable(1), Loop(0, 2)
    for _ in attempts:
        h = a.copy()
        exponents = balance(h, balances > 0)
        size.set(normalise(h))
        _decompose(h, exponents, values, vectors)
        is_spoilt = (exponents.largest() > 0) & _has_large_residual(a, values, size, vectors)
        balances.set(where(is_spoilt, 0, 1))
        attempts.continue_while(is_spoilt.any())
    undo_isolate(vectors, exchanges)
    for k in loop(0, n):
        orient(vectors, k)
    if not a.is_complex:
        _mirror_pairs(vectors, values)
    return in_order(values, size, [vectors]), vectors.T


def _decompose(h: Tile, exponents: Tile, values: Tile, vectors: Tile) -> None:
    """Fills in the values of the balanced h, and the original matrix's unit vectors as rows."""
    n = h.rows
    basis = identity(n, n, h.dtype).T
    triangularise_blocks(h, basis)
    heads = _block_values(h, values)
    _eigenvectors(*_split_blocks(h, basis, heads), values, vectors)
    if not h.is_complex:
        _make_real(vectors, values)
    undo_balance(vectors, exponents)
    for k in loop(0, n):
        factor = 1 / sqrt(total(0, n, lambda j: square(vectors[k, j])))
        for j in loop(0, n):
            vectors[k, j] *= factor


def _has_large_residual(a: Tile, values: Tile, size: Lanes, vectors: Tile) -> Mask:
    n, a = a.rows, a.copy()
    ratio = size * inverse(normalise(a))

    def residual(k: Position) -> Lanes:
        value = snapshot(-values[k] * ratio)

        def entry(i: Position) -> Lanes:
            return total(0, n, lambda j: a[i, j] * vectors[k, j], value * vectors[k, i])

        return total(0, n, lambda i: entry(i).taxicab())

    norm = largest(0, n, lambda j: total(0, n, lambda i: a[i, j].peak()))
    return largest(0, n, residual) > _MOST_RESIDUAL * n * float(limits().eps) * norm  # type: ignore[no-any-return]


def _block_values(h: Tile, values: Tile) -> Tile:
    """Fills in the eigenvalues. Returns, at the top of each 2x2 block, the z of `split_block`."""
    n, heads = h.rows, Tile(h.rows, 1, values.dtype)
    values[0] = h[0, 0]
    for k in loop(0, n - 1):
        a, c, d = h[k, k], h[k + 1, k], h[k + 1, k + 1]
        moved, heads[k] = split_block(a, h[k, k + 1], c, d)
        upper, lower = a + moved, d - moved
        if not h.is_complex:
            lower = where(moved.imag > 0, upper.conj(), lower)
        values[k] = where(c == 0, values[k], upper)
        values[k + 1] = where(c == 0, d, lower)
    return heads


def _split_blocks(h: Tile, basis: Tile, heads: Tile) -> tuple[Tile, Tile]:
    """Complex copies of both, turned so that h is triangular. Its diagonal is not to be read."""
    n = h.rows
    t = filled(n, n, lambda i, j: h[i, j], heads.dtype)
    z = filled(n, n, lambda i, j: basis[j, i], heads.dtype).T
    for k in loop(0, n - 1):
        head, below = heads[k], h[k + 1, k]
        is_block = below.peak() > 0
        with when(is_block.any()):
            scale = inverse(binade(maximum(head.peak(), below.peak())))
            head, below = head * scale, snapshot(below * scale)
            reciprocal = 1 / sqrt(square(head) + square(below))
            turn = where(is_block, head * reciprocal, 1), where(is_block, below * reciprocal, 0)
            _turn_rows(t, k, *turn, k, n)
            _turn_rows(t.H, k, *turn, 0, k + 1)
            _turn_rows(z.H, k, *turn, 0, n)
    return t, z


def _turn_rows(a: Tile, k: Position, c: Lanes, s: Lanes, start: Position, stop: Position) -> None:
    """Multiplies rows k and k + 1 by the adjoint of the rotation whose first column is (c, s)."""
    for j in loop(start, stop):
        x, y = a[k, j], a[k + 1, j]
        a[k, j], a[k + 1, j] = c.conj() * x + s.conj() * y, c * y - s * x


def _eigenvectors(t: Tile, basis: Tile, values: Tile, vectors: Tile) -> None:
    """Fills in, as rows, the basis times each eigenvector of the triangle."""
    n, eps = t.rows, float(limits().eps)
    x = Tile(n, 1, t.dtype)
    for k in loop(0, n):
        x[k] = 1
        noise = maximum(eps * values[k].peak(), float(limits().tiny) / eps)
        for i in backwards(0, k):
            rest = total(i + 1, k + 1, lambda j: t[i, j] * x[j], t.zero)
            gap = values[k] - values[i]
            # Equal eigenvalues are moved apart by a rounding error of the matrix.
            gap = where(gap.peak() > noise, gap, eps)
            grows = rest.peak() > _MOST_GROWTH * gap.peak()
            scale = where(grows, binade(gap.peak()) * inverse(binade(rest.peak())), 1)
            with when(grows.any()):
                for j in loop(i + 1, k + 1):
                    x[j] *= scale
            x[i] = rest * scale / gap
        for i in loop(0, n):
            vectors[k, i] = total(0, k + 1, lambda j: basis[i, j] * x[j], t.zero)


def _make_real(vectors: Tile, values: Tile) -> None:
    """For a real eigenvalue of a real matrix, both parts are eigenvectors. It keeps the larger."""
    n = vectors.rows
    for k in loop(0, n):
        real = largest(0, n, lambda j: vectors[k, j].real)
        imag = largest(0, n, lambda j: vectors[k, j].imag)
        for j in loop(0, n):
            entry = vectors[k, j]
            part = where(real >= imag, entry.real, entry.imag)
            vectors[k, j] = where(values[k].imag == 0, part, entry)


def _mirror_pairs(vectors: Tile, values: Tile) -> None:
    for k in loop(0, vectors.rows - 1):
        for j in loop(0, vectors.rows):
            mirrored = Complex(vectors[k, j].real, 0 - vectors[k, j].imag)
            vectors[k + 1, j] = where(values[k].imag > 0, mirrored, vectors[k + 1, j])


def in_order(values: Tile, size: Lanes, vectors: list[Tile]) -> Tile:
    """Multiplies the values by `size`, and sorts them by real and then by imaginary part."""
    n = values.rows
    for k in loop(0, n):
        values[k] = values[k] * size - values.zero
    for k in loop(0, n - 1):
        least, place = variable(values[k]), Variable(as_lanes(k))
        for i in loop(k + 1, n):
            value = values[i]
            is_tie = value.real == least.real
            precedes = (value.real < least.real) | (is_tie & (value.imag < least.imag))
            least.set(where(precedes, value, least))
            place.set(where(precedes, as_lanes(i), place))
        exchange_rows([values, *vectors], k, place, n)
    return values
