"""The singular value decomposition, and what follows from it."""

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.spectral.singular import count_above, ratio_of_ends
from distlin._engines.lanes.algorithms.spectral.spectrum import orient
from distlin._engines.lanes.language.control import Loop, Position, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, where
from distlin._engines.lanes.language.powers import inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import by_columns, column, integers
from distlin._engines.lapack.language.passes import (
    assign,
    copy,
    normalise,
    peak,
    scale,
    set_identity,
    store,
)
from distlin._engines.lapack.language.routines import (
    call,
    fail_if,
    is_ok,
    letter,
    multiply,
    workspace,
)


class Decomposition:
    """Room for the SVD of a matrix with no fewer rows than columns, which LAPACK does faster.

    Args:
        kept: The number of columns of `u`, or None for the values alone.
    """

    def __init__(self, a: Tile, kept: "Position | None" = None) -> None:
        self._a, self._has_vectors, n = a, kept is not None, a.columns
        self.u = by_columns(a.rows, 0 if kept is None else kept, a.dtype)
        self.vh = by_columns(n, 0 if kept is None else n, a.dtype)
        self.values, self.size = Tile(n), Variable(1)

    def compute(self) -> "Decomposition":
        """The values are those of the matrix divided by `size`."""
        a, (m, n) = self._a, (self._a.rows, self._a.columns)
        matrix, sides = by_columns(m, n, a.dtype), n * int(self._has_vectors)
        job = letter(self.u.columns > n, "A", "S") if self._has_vectors else "N"
        rest = [m, n, matrix, self.values, self.u, self.vh]
        rest += workspace(a, 4 * n * sides + 7 * n + m, m + n)
        rest += [Tile(7 * n + (5 * n + 2 * m) * sides)] if a.is_complex else []
        with when(n == 0):
            set_identity(self.u, self.u.columns)
        for attempt in (attempts := Loop(0, 2)):
            self.size.set(normalise(matrix, copy(a, matrix)))
            with when(attempt == 1):
                fail_if(call("gesvd", job, job, rest), Status.NO_CONVERGENCE)
            attempts.continue_while(attempt == 0)
            attempts.continue_while(call("gesdd", job, rest, integers(8 * n)))
        assign(self.values, lambda k, _: abs(self.values[k]))  # LAPACK may leave -0.
        return self

    def rank(self, rcond: Lanes) -> Lanes:
        return count_above(self.values, rcond * peak(self.values))


@kernel(by_shape=True)
def svd(a: Tile, u: Tile, s: Tile, vh: Tile, *, wide: bool) -> None:
    found = Decomposition(a.T if wide else a, vh.rows if wide else u.columns).compute()
    left, right = (found.vh.T, found.u.T) if wide else (found.u, found.vh)
    with when(is_ok()):
        store(found.values, s, lambda value: value * found.size)
        copy(right, vh)
        for k in loop(0, u.columns):
            phase = orient(left.T, k)
            with when(k < s.rows):
                scale(column(vh.T, k), phase.conj())
        copy(left, u)


@kernel(by_shape=True)
def svdvals(a: Tile, s: Tile, *, wide: bool) -> None:
    found = Decomposition(a.T if wide else a).compute()
    store(found.values, s, lambda value: value * found.size)


@kernel(by_shape=True)
def matrix_rank(a: Tile, rank: Tile, *, rcond: Lanes, wide: bool) -> None:
    rank[0] = Decomposition(a.T if wide else a).compute().rank(rcond)


@kernel(by_shape=True)
def cond(a: Tile, result: Tile, *, wide: bool) -> None:
    values, result[0] = Decomposition(a.T if wide else a).compute().values, 0
    with when(values.rows > 0):
        result[0] = ratio_of_ends(values)


@kernel(by_shape=True)
def pinv(a: Tile, result: Tile, *, rcond: Lanes, wide: bool) -> None:
    a, result = (a.T, result.T) if wide else (a, result)
    found = Decomposition(a, a.columns).compute()
    cutoff = rcond * peak(found.values)
    for k in loop(0, a.columns):
        scale(column(found.u, k), where(found.values[k] > cutoff, 1 / found.values[k], 0))
    product = multiply(by_columns(a.columns, a.rows, a.dtype), found.vh.H, found.u.H)
    store(product, result, lambda entry: entry * inverse(found.size))
