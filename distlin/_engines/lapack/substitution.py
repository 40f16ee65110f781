"""Triangular solves on a row-major panel of right-hand sides.

BLAS's `trsm` multiplies by reciprocals, which overflow for a subnormal pivot, and runs well below
the speed of `gemm`. Here short loops divide, and `gemm` does nearly all of the work.
"""

from distlin._engines.lapack.bindings import PLAIN, TRANSPOSED, gemm
from distlin._engines.lapack.dense import divide, dot, set_identity, subtract
from distlin._engines.lapack.pointers import Pointer, skip
from distlin._engines.lapack.routines import routine
from distlin._engines.lapack.scalars import like, quotient

# Flags that describe a system. With none, its matrix is upper triangular and stored by rows.
IS_UPPER = 0
IS_LOWER = 1
BY_COLUMNS = 2
UNIT_DIAGONAL = 4
LOWER_PANEL = 8  # the panel is lower triangular like the matrix, so its zeros can be skipped

# Rows solved by plain loops, between calls of gemm.
_LEAF = 8


@routine
def substitute(t: Pointer, n: int, step: int, form: int, x: Pointer, width: int) -> None:
    """Overwrite the n by `width` panel x with T⁻¹ x. T's rows, or columns, are `step` apart."""
    if width == 1:
        substitute_vector(t, n, step, form, x)
        return
    lower = form & IS_LOWER
    down, across = (1, step) if form & BY_COLUMNS else (step, 1)
    for done in range(1, n + 1 if width else 0):
        i = done - 1 if lower else n - done
        row, used = skip(x, i * width), done if form & LOWER_PANEL else width
        for back in range(1, (done - 1) % _LEAF + 1):
            j = i - back if lower else i + back
            subtract(row, used, t[i * down + j * across], skip(x, j * width))
        if not form & UNIT_DIAGONAL:
            divide(row, used, t[i * step + i])
        if done % _LEAF or done == n:
            continue
        # Subtract the last `solved` rows from the next `due` rows. Taking the lowest set bit of
        # `done` gives the same large products as a recursion that halves T.
        solved = done & -done
        due = solved if solved < n - done else n - done
        source, target = (done - solved, done) if lower else (i, i - due)
        block, block_form = skip(t, target * down + source * across), PLAIN
        if form & BY_COLUMNS:
            block_form = TRANSPOSED
        known, unknown, one = skip(x, source * width), skip(x, target * width), like(x, 1)
        gemm(
            PLAIN,
            block_form,
            used,
            due,
            solved,
            -one,
            known,
            width,
            block,
            step,
            one,
            unknown,
            width,
        )


@routine
def substitute_vector(t: Pointer, n: int, step: int, form: int, x: Pointer) -> None:
    lower, by_columns = (form & IS_LOWER) != 0, (form & BY_COLUMNS) != 0
    for done in range(n):
        i = done if lower else n - 1 - done
        first, count = (0, i) if lower != by_columns else (i + 1, n - 1 - i)
        line, others, value = skip(t, i * step + first), skip(x, first), x[i]
        if not by_columns:
            value -= dot(line, others, count)
        if not form & UNIT_DIAGONAL:
            value = quotient(value, t[i * step + i])
        x[i] = value
        if by_columns:
            subtract(others, count, value, line)


@routine
def invert_transposed(r: Pointer, n: int, step: int, inverse: Pointer) -> None:
    """Write R⁻ᵀ by rows, for an upper triangle R whose columns are `step` apart."""
    set_identity(inverse, n, n)
    substitute(r, n, step, IS_LOWER | LOWER_PANEL, inverse, n)
