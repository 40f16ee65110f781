"""The two tests for a pivot of rounding noise, which `_core/kernel.py` explains."""

from distlin._core.kernel import NOISE
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.triangular import substitute
from distlin._engines.lanes.language.complexes import square
from distlin._engines.lanes.language.control import Position, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, where
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.tile import Tile, total
from distlin._engines.lanes.language.writer import limits, rolled


class PivotCheck:
    """Makes a matrix `SINGULAR` if one of its n pivots is noise."""

    def __init__(self, n: int) -> None:
        self._n, self._eps = n, float(limits().eps)
        self._can_doubt = n * n > NOISE
        self._doubtful = Variable(-1)  # the last pivot that needs the second test

    def see(self, k: Position, size: Lanes, before_cancelling: Lanes) -> None:
        """Makes the first test on pivot k, given its size and (|L||U|)_kk."""
        is_noise = size <= NOISE * self._eps * before_cancelling
        fail(is_noise, Status.SINGULAR)
        if self._can_doubt:
            is_doubtful = ~is_noise & (size <= self._n**2 * self._eps * before_cancelling)
            self._doubtful.set(where(is_doubtful, as_lanes(k), self._doubtful))

    def finish(self, factors: Tile, *, is_cholesky: bool) -> None:
        """Makes the second test. `factors` holds L and U, or a lower Cholesky factor."""
        if not self._can_doubt:
            return
        n, k = self._n, self._doubtful
        with when((k >= 0).any()):
            a = factors.copy()  # Loops that index the original would keep it out of registers.
            with rolled():
                y = Tile(n, 1, a.dtype)
                for j in loop(0, n):
                    y[j] = where(k == as_lanes(j), 1, 0)
                x = y.copy()
                substitute(a.T, y, lower=False, unit=not is_cholesky)
                if is_cholesky:
                    growth = total(0, n, lambda j: square(y[j] * a[j, j]))
                else:
                    substitute(a, x, lower=False)
                    growth = total(0, n, lambda j: (a[j, j] * x[j]).taxicab() * y[j].taxicab())
                fail(NOISE * self._eps * growth >= 1, Status.SINGULAR)
