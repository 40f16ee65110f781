"""The Cholesky factor and its gradient."""

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.noise import diagonal_of, require_definite
from distlin._engines.lanes.algorithms.triangular import require_diagonal
from distlin._engines.lanes.language.control import loop, when
from distlin._engines.lanes.language.numbers import Lanes, sqrt, where
from distlin._engines.lanes.language.outcome import fail, require_fits
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import limits
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import column
from distlin._engines.lapack.language.passes import (
    MatrixPart,
    assign,
    clear,
    copy,
    copy_hermitian,
    normalise,
    scale,
    span,
)
from distlin._engines.lapack.language.routines import call, fail_if, is_ok, multiply
from distlin._engines.lapack.triangular import substitute_panel


def _factor(a: Tile, triangle: str, status: Status) -> None:
    fail_if(call("potrf", triangle, a.rows, a), status)
    for j in loop(0, a.rows):
        fail(~(a[j, j].real > 0), status)  # Some builds let a NaN pivot through.


def factor_definite(a: Tile, status: Status) -> None:
    """Overwrites a lower triangle, stored by columns, with L. A pivot of noise fails too."""
    diagonal = diagonal_of(a)
    _factor(a, "L", status)
    with when(is_ok()):
        require_definite(a, diagonal, status)


@kernel()
def cholesky(a: Tile, result: Tile, *, upper: bool) -> None:
    n, work = a.rows, Tile(a.rows, a.rows, a.dtype)
    part: MatrixPart = "upper" if upper else "lower"
    most = copy_hermitian(a, work, part)
    # No intermediate value exceeds the largest diagonal entry, so only tiny matrices need scaling.
    root = where(most < float(limits().eps), binade(sqrt(binade(most))), 1)
    with when((root < 1).any()):
        scale(work, inverse(root) * inverse(root), part)
    # LAPACK reads our rows as columns, so our lower triangle is its upper one.
    _factor(work, "L" if upper else "U", Status.NOT_POSITIVE_DEFINITE)
    for i in loop(0, n):
        own = span(part, i, n)
        copy(column(work.T, i, *own), column(result.T, i, *own), change=lambda x: x * root)
        clear(column(result.T, i, *span("below" if upper else "above", i, n)))


def _triangle(a: Tile) -> tuple[Tile, Lanes]:
    """The lower triangle divided by 2**e to be near 1, with zeros above it, and e."""
    clear(triangle := Tile(a.rows, a.rows), "above")
    return triangle, exponent_of(normalise(triangle, copy(a, triangle, "lower"), "lower"))


@kernel()
def cholesky_grad(l: Tile, grad: Tile, result: Tile) -> None:
    """L⁻ᵀ S L⁻¹ / 2, where S is symmetric and has the lower triangle of Lᵀ grad."""
    (factor, own), (y, other) = _triangle(l), _triangle(grad)
    require_diagonal(l)
    x = multiply(Tile(l.rows, l.rows), factor.T, y)
    copy(x.T, x, "above")
    substitute_panel(factor.T, x, lower=False)
    copy(x.T, y)
    substitute_panel(factor.T, y, lower=False)
    restore = times_two_to(other - own - 2)
    require_fits(assign(result, lambda i, j: restore(y[i, j] + y[j, i]), in_strips=True))
