"""Least squares: by QR, with an SVD of R where the rank is in doubt, or by normal equations."""

from distlin._core.status import Status
from distlin._engines.contract import NOISE
from distlin._engines.lanes import cholesky
from distlin._engines.lanes.control import Position, as_lanes, loop, rolled, when
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.householder import apply_q, triangularise
from distlin._engines.lanes.lanes import Lanes, Mask, Variable, lanes, maximum, minimum, where
from distlin._engines.lanes.powers import binade, exponent_of, inverse
from distlin._engines.lanes.program import limits
from distlin._engines.lanes.scaling import normalise, normalise_columns, restore_columns
from distlin._engines.lanes.singular import count_above, decompose
from distlin._engines.lanes.tile import Tile, filled, identity, product, square, total
from distlin._engines.lanes.triangular import invert_lower, substitute


def _squared_norm(lower: Tile) -> Lanes:
    return total(0, lower.rows, lambda i: total(0, i + 1, lambda j: square(lower[i, j])))


def _copy(a: Tile) -> Tile:
    return filled(a.rows, a.columns, lambda i, j: a[i, j])


class _SpectralSolver:
    """Solves with the triangle through its SVD, in the lanes that need it."""

    def __init__(self, group: Group, triangle: Tile, lower: bool, needed: Mask) -> None:
        self._group, self._triangle, self._lower, self.needed = group, triangle, lower, needed
        p = triangle.rows
        self._left, self._right = Tile(p, p), Tile(p, p)
        self._gains, self._leftovers = Tile(p), Tile(p)
        self.rank = Variable(p)

    def factor(self, shrink: Lanes, damping: Lanes, rcond: Lanes) -> None:
        """`damping` is √l2, on a scale where the singular values are `shrink` times as large."""
        p = self._triangle.rows
        with when(self.needed.any()):
            core = _copy(self._triangle)
            with rolled():
                unit = identity(p, p)
                for i, j in core.entries():
                    stored = (
                        as_lanes(j) <= as_lanes(i) if self._lower else as_lanes(j) >= as_lanes(i)
                    )
                    core[i, j] = where(stored, core[i, j], 0)
                    self._left[i, j] = self._right[i, j] = unit[i, j]
                values = decompose(self._group, core, self._left, self._right)
                cutoff = rcond * values.largest()
                self.rank.set(where(self.needed, count_above(values, cutoff), p))
                for k in loop(0, p):
                    self._filter(k, values[k], shrink, damping, cutoff)

    def _filter(
        self, k: Position, value: Lanes, shrink: Lanes, damping: Lanes, cutoff: Lanes
    ) -> None:
        scale = inverse(binade(maximum(value * shrink, damping)))
        fit, penalty = square(value * shrink * scale), square(damping * scale)
        kept = fit + penalty > square(cutoff * shrink * scale)
        self._gains[k] = where(kept, value * scale / (fit + penalty) * scale, 0)
        self._leftovers[k] = where(kept, penalty / (fit + penalty), 1)

    def solve(self, b: Tile, x: Tile, rss: Tile) -> None:
        """Where needed, replaces x and adds the squared residuals to rss."""
        with when(self.needed.any()):
            b, residuals = _copy(b), Tile(x.columns)
            with rolled():
                parts = product(self._left, b)
                for j in loop(0, b.columns):
                    residuals[j] = total(
                        0, b.rows, lambda k: square(self._leftovers[k] * parts[k, j])
                    )
                for k, j in parts.entries():
                    parts[k, j] *= self._gains[k]
                solution = product(self._right.T, parts)
            for i, j in x.entries():
                x[i, j] = where(self.needed, solution[i, j], x[i, j])
            for j in loop(0, x.columns):
                rss[j] = where(self.needed, rss[j] + residuals[j], rss[j])


def lstsq(group: Group, *, damping: Lanes, rcond: Lanes) -> None:
    a = group.read(0)
    m, n, p = a.rows, a.columns, min(a.rows, a.columns)
    size = normalise(a)
    wide = m < n
    reflections = a.T if wide else a
    taus = triangularise(reflections)
    triangle = a.corner(p, p)
    as_lower = triangle if wide else triangle.T
    # These norms bound the condition number from above, so most matrices need no SVD.
    bound = _squared_norm(as_lower) * _squared_norm(invert_lower(as_lower))
    doubtful = ~(bound * rcond * rcond < 1) | (damping > 0)
    spectral = _SpectralSolver(group, triangle, wide, doubtful & group.has_finite_input())
    damping = minimum(damping, float(limits().max))
    joint = maximum(binade(damping), size)
    spectral.factor(size * inverse(joint), damping * inverse(joint), rcond)
    exponent = exponent_of(size) - 2 * exponent_of(joint)

    with group.each_right_hand_side():
        b = group.read(1)
        sizes = normalise_columns(b)
        if not wide:
            apply_q(reflections, taus, b, transposed=True)
        rss = filled(b.columns, 1, lambda j, _: total(p, m, lambda i: square(b[i, j]), 0))
        x = filled(n, b.columns, lambda i, j: 0)
        head = x.corner(p, b.columns)
        for key in head.entries():
            head[key] = b[key]
        substitute(triangle, head, lower=wide)
        spectral.solve(b.corner(p, b.columns), head, rss)
        if wide:
            apply_q(reflections, taus, x, transposed=False)
        _write_fit(group, x, rss, spectral.rank, sizes, exponent)


def lstsq_fast(group: Group, *, damping: Lanes) -> None:
    a = group.read(0)
    damping = minimum(damping, float(limits().max))
    size = binade(maximum(a.largest(), damping))
    a.scale(inverse(size))
    wide = a.rows < a.columns
    gram = product(a, a.T) if wide else product(a.T, a)
    for i in loop(0, gram.rows):
        gram[i, i] += square(damping * inverse(size))
    noise = NOISE * float(limits().eps)
    cholesky.factor(
        gram, lambda pivot, whole: group.fail(~(pivot > noise * whole), Status.SINGULAR)
    )

    with group.each_right_hand_side():
        b = group.read(1)
        sizes = normalise_columns(b)
        x = _copy(b) if wide else product(a.T, b)
        cholesky.solve_factored(gram, x)
        if wide:
            x = product(a.T, x)
        fitted = product(a, x)
        rss = filled(
            b.columns, 1, lambda j, _: total(0, b.rows, lambda i: square(fitted[i, j] - b[i, j]))
        )
        _write_fit(group, x, rss, lanes(-1), sizes, -exponent_of(size))


def _write_fit(group: Group, x: Tile, rss: Tile, rank: Lanes, sizes: Tile, exponent: Lanes) -> None:
    restore_columns(x, sizes, exponent)
    for j in loop(0, rss.rows):
        rss[j] = rss[j] * sizes[j] * sizes[j]
    group.write(0, x)
    group.write(1, rss, "any")
    group.write(2, rank, "int")
