"""Least squares: by QR, with an SVD of R where the rank is in doubt, or by normal equations."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.algorithms import cholesky
from distlin._engines.lanes.algorithms.householder import apply_q, triangularise
from distlin._engines.lanes.algorithms.scaling import normalise, normalise_columns, restore_columns
from distlin._engines.lanes.algorithms.spectral.singular import count_above, decompose
from distlin._engines.lanes.algorithms.triangular import invert_lower, substitute
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import loop, when
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Mask,
    Parameter,
    Variable,
    as_lanes,
    lanes,
    maximum,
    minimum,
    where,
)
from distlin._engines.lanes.language.outcome import has_finite_input
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse
from distlin._engines.lanes.language.tile import Tile, filled, identity, product, total
from distlin._engines.lanes.language.writer import limits, rolled

Fit = tuple[Tile, Tile, Lanes]  # x, rss and rank


def _squared_norm(lower: Tile) -> Lanes:
    return total(0, lower.rows, lambda i: total(0, i + 1, lambda j: square(lower[i, j])))


def filtered(value: Lanes, shrink: Lanes, damping: Lanes, cutoff: Lanes) -> tuple[Lanes, Lanes]:
    """For b's part along one singular vector: its factor in x, and in the residual."""
    scale = inverse(binade(maximum(value * shrink, damping)))
    fit, penalty = square(value * shrink * scale), square(damping * scale)
    kept = fit + penalty > square(cutoff * shrink * scale)
    gain = where(kept, value * scale / (fit + penalty) * scale, 0)
    return gain, where(kept, penalty / (fit + penalty), 1)


class _SpectralSolver:
    """Solves with R through its SVD, in the lanes that have a penalty or a doubtful rank."""

    def __init__(self, triangle: Tile, lower: bool, needed: Mask) -> None:
        self._triangle, self._lower, self.needed = triangle, lower, needed
        p = triangle.rows
        self._left, self._right = Tile(p, p, triangle.dtype), Tile(p, p, triangle.dtype)
        self._gains, self._leftovers = Tile(p), Tile(p)
        self.rank = Variable(p)

    def factor(self, shrink: Lanes, damping: Lanes, rcond: Lanes) -> None:
        """`damping` is √l2, scaled to match the singular values once they are times `shrink`."""
        p = self._triangle.rows
        with when(self.needed.any()):
            core = self._triangle.copy()
            with rolled():
                unit = identity(p, p, core.dtype)
                for i, j in core.entries():
                    stored = (
                        as_lanes(j) <= as_lanes(i) if self._lower else as_lanes(j) >= as_lanes(i)
                    )
                    core[i, j] = where(stored, core[i, j], 0)
                    self._left[i, j] = self._right[i, j] = unit[i, j]
                values = decompose(core, self._left, self._right)
                cutoff = rcond * values.largest()
                self.rank.set(where(self.needed, count_above(values, cutoff), p))
                for k in loop(0, p):
                    self._gains[k], self._leftovers[k] = filtered(
                        values[k], shrink, damping, cutoff
                    )

    def solve(self, b: Tile, x: Tile, rss: Tile) -> None:
        """Where needed, replaces x and adds the squared residuals to rss."""
        with when(self.needed.any()):
            b, residuals = b.copy(), Tile(x.columns)
            with rolled():
                parts = product(self._left.conj(), b)
                for j in loop(0, b.columns):
                    residuals[j] = total(
                        0, b.rows, lambda k: square(self._leftovers[k] * parts[k, j])
                    )
                for k, j in parts.entries():
                    parts[k, j] *= self._gains[k]
                solution = product(self._right.H, parts)
            for i, j in x.entries():
                x[i, j] = where(self.needed, solution[i, j], x[i, j])
            for j in loop(0, x.columns):
                rss[j] = where(self.needed, rss[j] + residuals[j], rss[j])


def lstsq(a: Tile, *, l2: Parameter, rcond: Lanes) -> Callable[[Tile], Fit]:
    damping = damping_of(l2)
    m, n, p = a.rows, a.columns, min(a.rows, a.columns)
    size = normalise(a)
    wide = m < n
    reflections = a.H if wide else a
    taus = triangularise(reflections)
    triangle = a.corner(p, p)
    as_lower = triangle if wide else triangle.T
    # These norms bound the condition number from above, so most matrices need no SVD.
    bound = _squared_norm(as_lower) * _squared_norm(invert_lower(as_lower))
    doubtful = ~(bound * rcond * rcond < 1) | (damping > 0)
    spectral = _SpectralSolver(triangle, wide, doubtful & has_finite_input())
    joint = maximum(binade(damping), size)
    spectral.factor(size * inverse(joint), damping * inverse(joint), rcond)
    exponent = exponent_of(size) - 2 * exponent_of(joint)

    def fit(b: Tile) -> Fit:
        sizes = normalise_columns(b)
        if not wide:
            apply_q(reflections, taus, b, adjoint=True)
        rss = filled(b.columns, 1, lambda j, _: total(p, m, lambda i: square(b[i, j]), 0))
        x = filled(n, b.columns, lambda i, j: 0, b.dtype)
        head = x.corner(p, b.columns)
        for key in head.entries():
            head[key] = b[key]
        substitute(triangle, head, lower=wide)
        spectral.solve(b.corner(p, b.columns), head, rss)
        if wide:
            apply_q(reflections, taus, x, adjoint=False)
        _restore(x, rss, sizes, exponent)
        return x, rss, spectral.rank

    return fit


def lstsq_fast(a: Tile, *, l2: Parameter) -> Callable[[Tile], Fit]:
    damping = damping_of(l2)
    size = binade(maximum(a.largest(), damping))
    a.scale(inverse(size))
    wide = a.rows < a.columns
    gram = product(a, a.H) if wide else product(a.H, a)
    for i in loop(0, gram.rows):
        gram[i, i] += square(damping * inverse(size))
    cholesky.factor_definite(gram, Status.SINGULAR)

    def fit(b: Tile) -> Fit:
        sizes = normalise_columns(b)
        x = b.copy() if wide else product(a.H, b)
        cholesky.solve_factored(gram, x)
        if wide:
            x = product(a.H, x)
        fitted = product(a, x)
        rss = filled(
            b.columns, 1, lambda j, _: total(0, b.rows, lambda i: square(fitted[i, j] - b[i, j]))
        )
        _restore(x, rss, sizes, -exponent_of(size))
        return x, rss, lanes(-1)

    return fit


def damping_of(l2: Parameter) -> Lanes:
    return minimum(l2.root(), float(limits().max))


def _restore(x: Tile, rss: Tile, sizes: Tile, exponent: Lanes) -> None:
    """Undoes the scaling of b, whose columns had these sizes, and that of the matrix."""
    restore_columns(x, sizes, exponent)
    for j in loop(0, rss.rows):
        rss[j] = rss[j] * sizes[j] * sizes[j]
