"""The Cholesky factor, its gradient, and solving with it."""

from collections.abc import Callable

from distlin._core.status import Status
from distlin._engines.lanes.control import blocks, loop
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.lanes import Lanes, sqrt
from distlin._engines.lanes.powers import exponent_of, times_two_to
from distlin._engines.lanes.scaling import normalise_columns, normalise_triangle, restore_columns
from distlin._engines.lanes.tile import Tile, square, sums, total
from distlin._engines.lanes.triangular import require_diagonal, substitute


def factor(a: Tile, check: Callable[[Lanes, Lanes], None]) -> None:
    """Overwrites the lower triangle with L. `check` sees each pivot and its diagonal entry."""
    n = a.rows
    for j in loop(0, n):
        pivot = total(0, j, lambda k: -square(a[j, k]), a[j, j])
        check(pivot, a[j, j])
        a[j, j] = root = sqrt(pivot)
        reciprocal = 1 / root
        for some in blocks(j + 1, n):
            rest = sums(0, j, lambda k: [-a[j, k] * a[i, k] for i in some], [a[i, j] for i in some])
            for i, value in zip(some, rest, strict=True):
                a[i, j] = value * reciprocal


def solve_factored(l: Tile, b: Tile) -> None:
    substitute(l, b, lower=True)
    substitute(l.T, b, lower=False)


def cholesky(group: Group, *, upper: bool) -> None:
    a = group.read(0, "upper" if upper else "lower")
    l = a.T if upper else a
    factor(l, lambda pivot, _: group.fail(~(pivot > 0), Status.NOT_POSITIVE_DEFINITE))
    for i in loop(0, l.rows):
        for j in loop(i + 1, l.rows):
            l[i, j] = 0
    # An entry that overflowed has already spoilt the pivot of its row.
    group.write(0, a, "any")


def cholesky_solve(group: Group) -> None:
    l = group.read(0, "lower")
    require_diagonal(group, l)
    l_exponent = exponent_of(normalise_triangle(l))
    with group.each_right_hand_side():
        b = group.read(1)
        sizes = normalise_columns(b)
        solve_factored(l, b)
        restore_columns(b, sizes, -2 * l_exponent)
        group.write(0, b)


def cholesky_grad(group: Group) -> None:
    """L⁻ᵀ S L⁻¹ / 2, where S is symmetric and has the lower triangle of Lᵀ grad."""
    l, grad = group.read(0, "lower"), group.read(1, "lower")
    n = l.rows
    require_diagonal(group, l)
    exponent = exponent_of(normalise_triangle(grad)) - exponent_of(normalise_triangle(l))
    s = Tile(n, n)
    for i, j in s.lower_entries():
        s[i, j] = s[j, i] = total(i, n, lambda k: l[k, i] * grad[k, j])
    substitute(l.T, s, lower=False)
    substitute(l.T, s.T, lower=False)
    restore = times_two_to(exponent - 2)
    for i, j in s.lower_entries():
        s[i, j] = s[j, i] = restore(s[i, j] + s[j, i])
    group.write(0, s)
