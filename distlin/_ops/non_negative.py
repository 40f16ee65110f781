"""Non-negative least squares, by Lawson and Hanson's active set method."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from distlin._arrays.apply import apply
from distlin._core.kernel import nnls_limits
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._engines import lapack
from distlin._ops.common import RECTANGLE, Keywords, Stack, cubic
from distlin._ops.composed import binade, composed, rescaled
from distlin._ops.derivatives import linear_fits
from distlin._ops.least_squares import qr
from distlin._ops.registry import public
from distlin._ops.structured import solve_triangular
from distlin._trace.loops import iterate, require, scan


def _fit(a: Any, b: Any) -> tuple[Any, Any]:
    if not a.size:
        return np.zeros_like(a, shape=a.shape[1]), b @ b
    a_sizes, b_size = binade(abs(a).max(axis=0)), binade(abs(b).max())
    a, b = a * (1 / a_sizes), b * (1 / b_size)
    system = np.column_stack([a, b])
    if a.shape[0] > a.shape[1]:
        q, r = qr(a, on_error="nan")
        system = np.column_stack([r, b @ q])
    x = _active_set(system, np.sqrt(b @ b))
    length = np.linalg.norm(b - a @ x) * b_size
    return rescaled(x, b_size, a_sizes), length * length


def _fractions(a: Any, b: Any, total: float) -> tuple[Any, Any]:
    """For fractions z that add up to 1, the residual is (total a - b) z, with no constant term.

    So a plain fit with one more row for the sum gives a multiple of z, whatever that row's weight.
    """
    require(a.shape[1] > 0 or total == 0)
    if not a.shape[1]:
        return _fit(a, b)
    apart = total * a - b[:, None]
    weight = binade(abs(apart).max(axis=0, initial=0).min())
    system = np.vstack([apart, np.full_like(a, weight, shape=a.shape[1])])
    shares = nnls(system, np.append(np.zeros_like(b), weight)).x
    x = total * (shares / shares.sum())
    return x, np.square(b - a @ x).sum()


def _active_set(system: Any, b_length: Any) -> Any:
    """x for the system [a b]. A column is free, or else its x is held at zero."""
    n = system.shape[1] - 1
    first_noise, most_steps = nnls_limits(n, float(np.finfo(system.dtype).eps))
    lengths, columns = np.linalg.norm(system[:, :n], axis=0), np.arange(n)

    def step(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        x, is_free, noise = state
        target, left = _project(system, is_free)
        # Go toward the target until an entry of x reaches zero.
        blocks = is_free & ~(target > 0)
        shares = np.where(blocks, np.where(x > 0, x / (x - target), 0), 1)
        share, is_blocked = shares.min(), blocks.any()
        x = np.where(is_blocked, x + share * (target - x), target)
        is_free = is_free & (x > 0) & ~(blocks & (shares == share))
        # A column that is thrown out as soon as it is freed only looked useful through rounding.
        noise = np.where(share == 0, 4 * noise, noise)

        distances = np.linalg.norm(left[:, :n], axis=0)
        gains = left[:, n] @ left[:, :n] / distances
        helps = ~is_blocked & ~is_free & (distances > noise * lengths) & (gains > noise * b_length)
        is_best = helps & (columns == np.where(helps, gains, 0).argmax())
        return (np.where(is_free, x, 0), is_free | is_best, noise), ~is_blocked & ~helps.any()

    start = (
        np.zeros_like(lengths),
        np.zeros_like(lengths, bool),
        np.full_like(b_length, first_noise),
    )
    return iterate(step, start, max_steps=most_steps)[0]


def _project(system: Any, is_free: Any) -> tuple[Any, Any]:
    """The best x on the free columns, and what they leave of every column and of b.

    This is modified Gram-Schmidt, which is stable for least squares as b is one of the columns.
    """
    n = len(is_free)

    def take_out(left: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
        unit, is_used = row
        column = left @ unit
        products = column @ left
        shares = np.where(is_used, products / (products @ unit), 0)
        return left - np.outer(column, shares), np.where(is_used, shares, unit)

    left, triangle = scan(take_out, system, (np.eye(n, n + 1, dtype=system.dtype), is_free))
    return solve_triangular(triangle[:, :n], triangle[:, n], lower=False), left


_FORM = Form(
    (*RECTANGLE, InputSpec("b", "M")),
    (OutputSpec("x", "N"), OutputSpec("rss", "")),
    composed(
        _fit,
        factored=(0,),
        may_be_infinite=(1,),
        # simd factors afresh at each step. lapack updates its factors, which wins above this size.
        slower_above=8,
        lapack=lambda: lapack.non_negative.nnls,
        derivative=linear_fits.nnls,
    ),
)
_SUM_TO = Option("sum_to", "non_negative", None, "what the entries of x must add up to")


def _form(sum_to: float | None = None) -> Form:
    if sum_to is None:
        return _FORM
    return replace(_FORM, kernel=composed(_fractions, {"total": sum_to}, may_be_infinite=(1,)))


# A heavily weighted row, as for a sum of one, leaves single precision no digits for the others.
NNLS = OperationSpec("nnls", _form, cubic(4), (_SUM_TO,), dtypes="real", in_double=True)


@public(NNLS)
def nnls(a: Stack, b: Stack, *, sum_to: float | None = None, **keywords: Unpack[Keywords]) -> Any:
    """Minimise `‖a x - b‖²` over `x >= 0`. Real only.

    The columns' units do not matter. If they are dependent, x is one of the minimisers. As in
    SciPy it is computed in double precision, but the results have the inputs' dtype.

    Args:
        a: `(..., M, N)`.
        b: `(..., M)`: one vector for each problem.
        sum_to: What the entries of x must add up to. With 1 they are fractions, as in unmixing.

    Returns:
        `(x, rss)`: `(..., N)`, with exact zeros, and `‖a x - b‖²`, `(...)`.
    """
    return apply(NNLS, [a, b], sum_to=sum_to, **keywords)
