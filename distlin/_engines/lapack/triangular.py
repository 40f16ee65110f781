"""Triangular solves, on a panel of right-hand sides that is stored by rows.

BLAS's `trsm` multiplies by reciprocals, which overflow for a subnormal pivot, and runs well below
the speed of `gemm`. Here short loops divide, and `gemm` does nearly all of the work.
"""

import math
from collections.abc import Callable, Iterator

from distlin._engines.lanes.algorithms.triangular import require_diagonal
from distlin._engines.lanes.language.complexes import variable
from distlin._engines.lanes.language.control import (
    Counter,
    Index,
    Loop,
    Position,
    either,
    loop,
    smaller,
    when,
)
from distlin._engines.lanes.language.numbers import Lanes, Mask, where
from distlin._engines.lanes.language.outcome import require_finite
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import limits
from distlin._engines.lapack.language.kernel import Problems, kernel
from distlin._engines.lapack.language.memory import block, column, index_at, is_by_columns
from distlin._engines.lapack.language.passes import (
    WIDTH,
    MatrixPart,
    Total,
    added,
    assign,
    copy,
    fetch,
    largest,
    peak,
    span,
    store,
    vector_loop,
)
from distlin._engines.lapack.language.routines import is_ok, multiply

# Rows solved by plain loops, between calls of gemm.
_LEAF = 8
# Memory delivers long rows faster side by side, and short ones faster one after another.
_ROWS_AT_A_TIME, _SHORT_ROW_BYTES = 4, 2048


def substitute(t: Tile, x: Tile, problems: Problems, *, lower: bool, unit: bool = False) -> None:
    """Overwrites x, a panel of these problems, with the solution of t x = b for a triangle of t."""
    if problems.are_vectors:
        with when(x.columns == 1):
            _substitute_vector(t, x, lower, unit)
    with when(x.columns > 1):
        substitute_panel(t, x, lower=lower, unit=unit)


def _substitute_vector(
    t: Tile, panel: Tile, lower: bool, unit: bool = False, scales: Tile | None = None
) -> None:
    """t is read line by line, as it is stored, and each line is multiplied by its scale."""
    n, down, x = t.rows, is_by_columns(t), Tile.over(panel.buffer, t.rows, 1)
    lines = t.T if down else t

    def place(step: Position) -> Position:
        return step if lower else n - 1 - step

    def places(start: Position, stop: Position) -> Iterator[Position]:
        return vector_loop(start, stop) if lower else vector_loop(n - stop, n - start)

    def entry(i: Position, j: Position, ahead: int = 0) -> Lanes:
        if ahead:  # Prefetch that many lines on, where the triangle is longer.
            fetch(column(lines.T, i), j + (lines.strides[0] + 2) * (ahead if lower else -ahead))
        return lines[i, j] * scales[i] if scales else lines[i, j]

    def subtract_known(first: Index, known: Index) -> None:
        rows = [place(smaller(first + k, n - 1)) for k in range(_ROWS_AT_A_TIME)]
        totals = [Total(x.is_complex) for _ in rows]
        for j in places(0, known):
            for i, total in zip(rows, totals, strict=True):
                total.add(entry(i, j, _ROWS_AT_A_TIME) * x[j])
        rests = [x[i] - total.result() for i, total in zip(rows, totals, strict=True)]
        for i, rest in zip(rows, rests, strict=True):
            x[i] = rest

    height = n if down else either(n > _SHORT_ROW_BYTES // t.dtype.itemsize, WIDTH, n)
    for start in Loop(0, n, height):
        stop = smaller(start + height, n)
        for first in () if down else Loop(start, either(start > 0, stop, 0), _ROWS_AT_A_TIME):
            subtract_known(first, start)
        for step in Loop(start, stop):
            i = place(step)
            if not down:
                x[i] -= added((entry(i, j, 2) * x[j] for j in places(start, step)), x.is_complex)
            x[i] = known = x[i] if unit else x[i] / entry(i, i)
            for j in places(step + 1, n) if down else ():
                x[j] -= entry(i, j, 2) * known


def substitute_panel(
    t: Tile, x: Tile, *, lower: bool, unit: bool = False, is_triangle: bool = False
) -> None:
    """With `is_triangle`, x is lower triangular like t, and its zeros are skipped."""
    n = t.rows
    for start in Loop(0, n, _LEAF):
        done = smaller(start + _LEAF, n)
        used = smaller((done + (WIDTH - 1)) & -WIDTH, x.columns) if is_triangle else x.columns
        for step in Loop(start, done):
            i = step if lower else n - 1 - step
            pivot = t[i, i]
            for j in vector_loop(0, used):
                rest = variable(x[i, j])
                for k in Loop(start, i) if lower else Loop(n - 1 - start, i, -1):
                    rest -= t[i, k] * x[k, j]
                x[i, j] = rest if unit else rest / pivot
        with when(done < n):
            # Subtract the last `solved` rows from the next `due` rows. Taking the lowest set bit of
            # `done` gives the same large products as a recursion that halves t.
            solved = done & (0 - done)
            due = smaller(solved, n - done)
            source, target = (done - solved, done) if lower else (n - done, n - done - due)
            known, unknown = block(x, source, 0, solved, used), block(x, target, 0, due, used)
            multiply(unknown, block(t, target, source, due, solved), known, -1.0, 1.0)


def solve_all(
    problems: Problems,
    n: Index,
    solve: Callable[[Tile], None],
    scales: Tile | None = None,
    order: Tile | None = None,
) -> None:
    """`solve` overwrites a panel, whose row i is row `order[i]` of b times that row's scale."""

    def gather(b: Tile, x: Tile, left: Position) -> Iterator[Lanes]:
        for i in loop(0, n):
            source = index_at(order, i) if order else i
            factor = scales[source] if scales else 1
            for j in vector_loop(0, b.columns):
                x[i, left + j] = (entry := b[source, j]) * factor
                yield entry

    for panel in problems.panels(n):
        x = Tile(n, panel.width, problems.given(0).dtype)
        for (b, _), left in panel.each():
            require_finite(largest(gather(b, x, left)))
        with when(is_ok()):
            solve(x)
        for (_, result), left in panel.each():
            store(block(x, 0, left, n, result.columns), result)


class _Triangle:
    """Each row is scaled to near 1, so that only a huge x overflows. Only a panel needs a copy."""

    def __init__(self, a: Tile, lower: bool, problems: Problems) -> None:
        n, self._has_vectors = a.rows, problems.are_vectors
        part: MatrixPart = "lower" if lower else "upper"
        if is_by_columns(a):
            copy(a, a := Tile(n, n, a.dtype), part)
        self._a, self._lower, self.scales, self._scaled = a, lower, Tile(n), Tile(n, n, a.dtype)
        for i in loop(0, n):
            require_finite(size := peak(column(a.T, i, *span(part, i, n))))
            self.scales[i] = inverse(binade(size))
        require_diagonal(a)
        with when(problems.width > 1):
            assign(self._scaled, lambda i, j: a[i, j] * self.scales[i], part)

    def solve(self, x: Tile, adjoint: bool = False) -> None:
        a, scaled = (self._a.H, self._scaled.H) if adjoint else (self._a, self._scaled)
        if self._has_vectors:
            with when(x.columns == 1):
                _substitute_vector(a, x, self._lower != adjoint, scales=self.scales)
        with when(x.columns > 1):
            substitute_panel(scaled, x, lower=self._lower != adjoint)


def _solve_unscaled(t: Tile, b: Tile, x: Tile, lower: bool) -> Mask:
    """Reads t only once, and says whether x is right. NaN or inf off the diagonal reaches x."""
    copy(b, x)
    _substitute_vector(t, x, lower)
    sizes = (t[i, i].peak() for i in loop(0, t.rows))
    worst = largest(where(size > float(limits().eps), size, math.inf) for size in sizes)
    return (worst < math.inf) & (peak(x) < math.inf)


@kernel(factored=(0,))
def solve_triangular(problems: Problems, a: Tile, *, lower: bool, adjoint: bool) -> None:
    a, lower, is_done = a.H if adjoint else a, lower != adjoint, Counter(0)
    if problems.are_vectors:
        with when(problems.width == 1):
            for b, x in problems.one(0):
                is_done.set(either(_solve_unscaled(a, b, x, lower).any(), 1, 0))
    with when(is_done == 0):
        t = _Triangle(a, lower, problems)
        solve_all(problems, a.rows, t.solve, t.scales)


@kernel(factored=(0,))
def cholesky_solve(problems: Problems, l: Tile) -> None:
    t = _Triangle(l, True, problems)

    def solve(x: Tile) -> None:
        t.solve(x)
        t.solve(x, adjoint=True)
        # Scaling the rows of L scaled the columns of L Lᴴ as well.
        assign(x, lambda i, j: x[i, j] * t.scales[i])

    solve_all(problems, l.rows, solve, t.scales)
