"""Non-negative least squares by Lawson and Hanson's method, which updates one QR factorisation."""

import numpy as np

from distlin._core.kernel import nnls_limits
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.lanes.language.complexes import Complex, square
from distlin._engines.lanes.language.control import (
    Counter,
    Index,
    Loop,
    Position,
    backwards,
    either,
    loop,
    when,
)
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Parameter,
    Variable,
    as_lanes,
    copysign,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.powers import exponent_of, times_two_to
from distlin._engines.lanes.language.tile import Tile, filled
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import by_columns, column, index_at
from distlin._engines.lapack.language.passes import (
    added,
    clear,
    copy,
    dot,
    normalise_columns,
    subtract,
    vector_loop,
)
from distlin._engines.lapack.language.routines import fail_if, is_ok
from distlin._engines.lapack.least_squares import squared_length


def nnls(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    noise, most_steps = nnls_limits(inputs[0].shape[-1], float(np.finfo(inputs[0].dtype).eps))
    _fit(inputs, outputs, status, first_noise=noise, most_steps=most_steps)


@kernel()
def _fit(
    a: Tile, b: Tile, x: Tile, rss: Tile, *, first_noise: Lanes, most_steps: Parameter
) -> None:
    system, noise = _System(a, b), Variable(first_noise)
    best, is_blocked = Counter(0), Counter(0)
    for _ in (steps := Loop(0, either(is_ok(), most_steps.index(), 0))):
        with when(is_blocked == 0):
            best.set(system.most_helpful(noise))
            steps.continue_while(best > -1)
            system.set_free(best)
        # A column that is thrown out as soon as it is freed only looked useful through rounding.
        noise *= where(system.advance() == 0, 4, 1)
        is_blocked.set(0)
        for place in backwards(0, system.free.get()):
            with when(((system.x[system.at(place)] <= 0) & (system.target[place] <= 0)).any()):
                system.hold(place)
                is_blocked.set(1)
    fail_if(best > -1, Status.NO_CONVERGENCE)
    exponent = exponent_of(system.sizes[a.columns])
    for j in loop(0, a.columns):
        x[j] = times_two_to(exponent - exponent_of(system.sizes[j]))(system.x[j])
        require_fits(x[j])
    total, own = squared_length(system.below(a.columns, system.free))
    rss[0] = times_two_to(2 * (own + exponent))(total)


class _System:
    """[a b] with scaled columns, rotated so that the free ones form a triangle in the first rows.

    A column's place is its turn in that triangle. The held columns come next, and then b.

    Attributes:
        target: The best x on the free columns, by place.
    """

    def __init__(self, a: Tile, b: Tile) -> None:
        self._n = n = a.columns
        self._columns, self.sizes = by_columns(a.rows, n + 1, a.dtype), Tile(n + 1)
        copy(a, self._columns.corner(a.rows, n))
        copy(b, column(self._columns, n))
        normalise_columns(self._columns, self.sizes)
        self._order = filled(n + 1, 1, lambda j, _: as_lanes(j), np.dtype(np.int32))
        self._lengths = filled(n + 1, 1, lambda j, _: _length(column(self._columns, j)))
        self.free, self.target, self.x = Counter(0), Tile(n), Tile(n)
        clear(self.x)

    def at(self, place: Position) -> Index:
        return index_at(self._order, place)

    def below(self, place: Position, row: Position) -> Tile:
        return column(self._columns, self.at(place), row)

    def most_helpful(self, noise: Lanes) -> Index:
        """The place of the held column that would shorten the residual most, or -1."""
        best, most = Counter(-1), Variable(noise * self._lengths[self._n])
        for place in loop(self.free, self._n):
            left, b = self.below(place, self.free), self.below(self._n, self.free)
            # Both sums take one pass, as the parts of a complex one.
            both = added((Complex(b[i], left[i]) * left[i] for i in vector_loop(0, b.rows)), True)
            slope, distance = both.real, sqrt(both.imag)
            is_new = distance > noise * self._lengths[self.at(place)]
            with when((is_new & (slope > most * distance)).any()):
                best.set(place)
                most.set(slope / distance)
        return best.get()

    def set_free(self, place: Index) -> None:
        """Adds a column to the triangle, by a reflection."""
        order, free = self._order, self.free.get()
        order[free], order[place] = order[place], order[free]
        v = self.below(free, free)
        head = -copysign(_length(v), v[0])
        v[0] -= head
        weight = -1 / (head * v[0])
        for later in loop(free + 1, self._n + 1):
            other = self.below(later, free)
            subtract(other, weight * dot(v, other), v)
        clear(v)
        v[0] = head
        self.free.set(free + 1)

    def hold(self, place: Position) -> None:
        """Takes a column out of the triangle, and closes the gap by rotations."""
        order, self.x[self.at(place)] = self._order, 0
        self.free.set(self.free - 1)
        for row in loop(place, self.free):
            order[row], order[row + 1] = order[row + 1], order[row]
            pair = self.below(row, row)
            length = sqrt(square(pair[0]) + square(pair[1]))
            c, s = pair[0] / length, pair[1] / length
            pair[0], pair[1] = length, 0
            for later in loop(row + 1, self._n + 1):
                pair = self.below(later, row)
                pair[0], pair[1] = c * pair[0] + s * pair[1], c * pair[1] - s * pair[0]

    def advance(self) -> Lanes:
        """Moves x toward the target until an entry is zero. Returns the share of the way."""
        x, target, share, blocker = self.x, self.target, Variable(1), Counter(-1)
        copy(self.below(self._n, 0), target.corner(self.free.get(), 1))
        for place in backwards(0, self.free.get()):
            own, now = self.below(place, 0), x[self.at(place)]
            target[place] /= own[place]
            subtract(target.corner(place, 1), target[place], own)
            way = where(now > 0, now / (now - target[place]), 0)
            with when(((target[place] <= 0) & (way <= share)).any()):
                share.set(way)
                blocker.set(place)
        for place in loop(0, self.free.get()):
            now = x[self.at(place)]
            moved = where(as_lanes(blocker) < 0, target[place], now + share * (target[place] - now))
            x[self.at(place)] = where(as_lanes(blocker) == as_lanes(place), 0, moved)
        return share.get()


def _length(vector: Tile) -> Lanes:
    return sqrt(dot(vector, vector))
