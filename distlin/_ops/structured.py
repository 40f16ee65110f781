"""Solving triangular, tridiagonal and banded systems."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import AUTO_MOST_ENTRIES, SIMD_MOST_ENTRIES, KernelSpec, LanesSpec
from distlin._core.operation import Arrays, Form, InputSpec, Lengths, OperationSpec
from distlin._core.options import REQUIRED, VECTOR, Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import banded, triangular, tridiagonal
from distlin._ops.common import ADJOINT, SQUARE, Keywords, Stack, as_columns, cubic, system
from distlin._ops.derivatives import solvers
from distlin._ops.registry import public

LOWER = Option("lower", "flag", True, "read the lower triangle, or else the upper")

_NARROW = 16

TRIDIAGONAL_KERNEL = KernelSpec(
    lambda: lapack.banded.solve_tridiagonal,
    LanesSpec(tridiagonal.solve_tridiagonal),
    factored=(0, 1, 2),
    derivative=solvers.solve_tridiagonal,
)


def _triangular_form(lower: bool, adjoint: bool, vector: bool) -> Form:
    kernel = KernelSpec(
        lambda: lapack.triangular.solve_triangular,
        LanesSpec(triangular.solve_triangular, reads=("lower" if lower else "upper",)),
        factored=(0,),
        derivative=solvers.solve_triangular,
    )
    rows = "mM" if adjoint else "Mm"
    return system(SQUARE, kernel, vector, rows, lower=lower, adjoint=adjoint)


def _tridiagonal_form(pivot: bool, vector: bool) -> Form:
    diagonals = [InputSpec("sub", "S"), InputSpec("diag", "M"), InputSpec("sup", "S")]
    form = system(diagonals, TRIDIAGONAL_KERNEL, vector, "MM", pivot=pivot)
    return replace(form, arrange=partial(_without_padding, vector))


def _without_padding(vector: bool, inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    sub, diag, sup, b = inputs
    length = max(diag.shape[-1] - 1, 0)
    trimmed = [sub[..., sub.shape[-1] - length :], diag, sup[..., :length], b]
    return as_columns(trimmed, outputs) if vector else (trimmed, outputs)


def _banded_form(l_and_u: Sequence[int], vector: bool) -> Form:
    counts, needed = tuple(l_and_u), sum(l_and_u) + 1

    def objection(lengths: Lengths) -> str | None:
        rows = lengths.get("B", needed)
        problem = f"ab has {rows} rows, but l_and_u = {counts} needs l+u+1 = {needed}"
        return None if rows == needed else problem

    # Lanes stream through a narrow band, so they stay faster however long it is.
    most = SIMD_MOST_ENTRIES if vector and needed <= _NARROW else AUTO_MOST_ENTRIES
    lanes = LanesSpec(banded.solve_banded, reads=("none",), auto_most_entries=most)
    kernel = KernelSpec(
        lambda: lapack.banded.solve_banded, lanes, factored=(0,), derivative=solvers.solve_banded
    )
    form = system([InputSpec("ab", "BM")], kernel, vector, "MM", l_and_u=counts)
    return replace(form, objection=objection)


SOLVE_TRIANGULAR = OperationSpec(
    "solve_triangular", _triangular_form, cubic(0), (LOWER, ADJOINT, VECTOR)
)
SOLVE_TRIDIAGONAL = OperationSpec(
    "solve_tridiagonal",
    _tridiagonal_form,
    lambda lengths: 8 * lengths["M"] * (1 + lengths.get("K", 1)),
    (Option("pivot", "flag", True, "exchange rows where that is more stable"), VECTOR),
)
SOLVE_BANDED = OperationSpec(
    "solve_banded",
    _banded_form,
    lambda lengths: lengths["M"] * lengths["B"] * (lengths["B"] + 4 * lengths.get("K", 1)),
    (
        Option(
            "l_and_u", "pair", REQUIRED, "the numbers of diagonals below and above the main one"
        ),
        VECTOR,
    ),
)


@public(SOLVE_TRIANGULAR)
def solve_triangular(
    a: Stack,
    b: Stack,
    *,
    lower: bool = True,
    adjoint: bool = False,
    vector: bool = False,
    **keywords: Unpack[Keywords],
) -> Any:
    """Solve `a x = b` for each triangular matrix.

    Args:
        a: `(..., M, M)`. Only one triangle is read.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        lower: Read the lower triangle, or else the upper.
        adjoint: Solve with the conjugate transpose of that triangle.
        vector: Read `b` as one vector for each matrix.

    Returns:
        x, with the core shape of `b`. A zero on the diagonal is `SINGULAR`.
    """
    options = {"lower": lower, "adjoint": adjoint, "vector": vector}
    return apply(SOLVE_TRIANGULAR, [a, b], **options, **keywords)


@public(SOLVE_TRIDIAGONAL)
def solve_tridiagonal(
    sub: Stack,
    diag: Stack,
    sup: Stack,
    b: Stack,
    *,
    pivot: bool = True,
    vector: bool = False,
    **keywords: Unpack[Keywords],
) -> Any:
    """Solve each tridiagonal system, in time proportional to M·K.

    Args:
        sub: Below the diagonal: `(..., M-1)`, or `(..., M)` with the first entry ignored.
        diag: The diagonal, `(..., M)`.
        sup: Above the diagonal: `(..., M-1)`, or `(..., M)` with the last entry ignored.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        pivot: Exchange rows. Without it, only diagonally dominant or positive definite systems
            are safe.
        vector: Read `b` as one vector for each system.

    Returns:
        x, with the core shape of `b`. A pivot that is zero or only rounding noise is `SINGULAR`.
    """
    inputs = [sub, diag, sup, b]
    return apply(SOLVE_TRIDIAGONAL, inputs, pivot=pivot, vector=vector, **keywords)


@public(SOLVE_BANDED)
def solve_banded(
    l_and_u: Sequence[int],
    ab: Stack,
    b: Stack,
    *,
    vector: bool = False,
    **keywords: Unpack[Keywords],
) -> Any:
    """Solve `a x = b` for each banded matrix, with pivoting, in time proportional to M.

    Args:
        l_and_u: `(l, u)`: how many diagonals are below the main one, and how many above it.
        ab: `(..., l+u+1, M)`, with `ab[u + i - j, j] = a[i, j]` as in SciPy. The corners that
            stand for no entry are not read.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        vector: Read `b` as one vector for each matrix.

    Returns:
        x, with the core shape of `b`. A pivot that is zero or only rounding noise is `SINGULAR`.
    """
    options = {"l_and_u": l_and_u, "vector": vector}
    return apply(SOLVE_BANDED, [ab, b], **options, **keywords)
