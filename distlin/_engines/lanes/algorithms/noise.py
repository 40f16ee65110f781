"""Tests for a pivot of rounding noise. Rounding seldom leaves an exact zero in a singular matrix.

None of them depends on the units of the rows or of the columns.
"""

import math

from distlin._core.kernel import NOISE
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.triangular import substitute
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, loop, when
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
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.tile import Tile, filled, total
from distlin._engines.lanes.language.writer import limits, rolled


def _noise() -> float:
    return NOISE * float(limits().eps)


def is_band_noise(pivot: Lanes, subtracted: Lanes, n: Position) -> Mask:
    """For a band of n rows. Each row hands its error on to the next, so they add up as √n."""
    size, growth = pivot.taxicab(), maximum(sqrt(as_lanes(n)) * (4 / NOISE), 1)
    return size <= _noise() * growth * (size + subtracted)


class PivotCheck:
    """Makes a matrix `SINGULAR` if one of the n pivots of its LU factors is noise.

    Attributes:
        doubt: A pivot passes at once if it is more than this share of the terms that made it.
    """

    def __init__(self, n: Position) -> None:
        eps = float(limits().eps)
        self.doubt = maximum(square(as_lanes(n)) * eps, math.sqrt(eps))
        self._doubtful = Variable(-1)  # the last pivot that did not pass at once

    def see(self, lu: Tile, k: Position) -> None:
        is_doubtful = lu[k, k].taxicab() <= self.doubt * _terms(lu, k)
        self._doubtful.set(where(is_doubtful, as_lanes(k), self._doubtful))

    def finish(self, lu: Tile) -> None:
        """Tests for noise from a pivot's own step, and then from earlier steps."""
        with when((self._doubtful >= 0).any()):
            lu = lu.copy()  # Loops that index the original would keep it out of registers.
            with rolled():
                for k in loop(0, lu.rows):
                    fail(lu[k, k].taxicab() <= _noise() * _terms(lu, k), Status.SINGULAR)
            if not isinstance(lu.rows, int) or lu.rows > 2:
                fail(is_inherited_noise(lu, self._doubtful), Status.SINGULAR)


def _terms(lu: Tile, k: Position) -> Lanes:
    """(|L||U|)_kk: the sizes of all that was added up to make pivot k."""
    return total(0, k, lambda j: lu[k, j].taxicab() * lu[j, k].taxicab(), lu[k, k].taxicab())


def is_inherited_noise(lu: Tile, k: Lanes) -> Mask:
    """Whether |u_kk| <= NOISE eps Σ |y_j u_jj x_j|, which takes a condition of 1 / (NOISE eps).

    x and y are the null vectors that the matrix would have if u_kk were zero, with x_k = y_k = 1.
    """
    with rolled():
        y = Tile(lu.rows, 1, lu.dtype)
        for j in loop(0, lu.rows):
            y[j] = where(k == as_lanes(j), 1, 0)
        x = y.copy()
        substitute(lu.T, y, lower=False, unit=True)
        substitute(lu, x, lower=False)
        growth = total(0, lu.rows, lambda j: (lu[j, j] * x[j]).taxicab() * y[j].taxicab())
    return _noise() * growth >= 1


def diagonal_of(a: Tile) -> Tile:
    return filled(a.rows, 1, lambda j, _: a[j, j].real)


def require_definite(l: Tile, diagonal: Tile, status: Status) -> None:
    """Fails L Lᴴ if, with its `diagonal` scaled to 1, it has an eigenvalue below NOISE eps.

    Without pivoting, a pivot of noise can be of any size. So the eigenvalue is estimated, by one
    step of inverse iteration from signs that are chosen to make the solution grow.
    """
    n, determinant = l.rows, Variable(1)
    for j in loop(0, n):
        determinant *= square(l[j, j].real) / diagonal[j]
    # The other eigenvalues add up to less than n, so their product is less than 3.
    is_doubtful = determinant < 3 * _noise()
    with when(is_doubtful.any()):
        l, units = l.copy(), filled(n, 1, lambda j, _: sqrt(diagonal[j]))
        with rolled():
            x = Tile(n, 1, l.dtype)
            for i in loop(0, n):
                rest = total(0, i, lambda j: -l[i, j] * x[j], l.zero)
                x[i] = (rest + copysign(units[i], rest.real)) / l[i, i].real
            before = total(0, n, lambda j: square(x[j]))
            substitute(l.H, x, lower=False)
            after = total(0, n, lambda j: square(x[j] * units[j]))
        fail(is_doubtful & ~(_noise() * after < before), status)
