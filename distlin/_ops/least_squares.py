"""QR and least squares."""

from typing import Any, Literal, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Arrays, Form, InputSpec, OperationSpec, OutputSpec, as_given
from distlin._core.options import VECTOR, Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import householder, least_squares
from distlin._ops.common import RCOND, RECTANGLE, Keywords, Stack, cubic, rcond_or_default
from distlin._ops.derivatives import factors, linear_fits
from distlin._ops.registry import public

L2 = Option("l2", "non_negative", 0.0, "the weight of the penalty on the squared length of x")

_QR = KernelSpec(
    lambda: lapack.householder.qr, LanesSpec(householder.qr, unchecked=(0,)), derivative=factors.qr
)
_COMPLETE_QR = KernelSpec(
    lambda: lapack.householder.qr,
    LanesSpec(householder.complete_qr, unchecked=(0,)),
    derivative=factors.qr,
)
_LSTSQ = KernelSpec(
    lambda: lapack.least_squares.lstsq,
    LanesSpec(least_squares.lstsq, unchecked=(1, 2)),
    factored=(0,),
    may_be_infinite=(1,),
    derivative=linear_fits.lstsq,
)
_FAST_LSTSQ = KernelSpec(
    lambda: lapack.least_squares.lstsq_fast,
    LanesSpec(least_squares.lstsq_fast, unchecked=(1, 2)),
    factored=(0,),
    may_be_infinite=(1,),
    derivative=linear_fits.lstsq,
)


def _qr_form(mode: str) -> Form:
    inner, kernel = ("E", _COMPLETE_QR) if mode == "complete" else ("P", _QR)
    return Form(RECTANGLE, (OutputSpec("Q", f"M{inner}"), OutputSpec("R", f"{inner}N")), kernel)


def _lstsq_form(l2: float, fast: bool, rcond: float | None, vector: bool) -> Form:
    columns = "" if vector else "K"
    return Form(
        (*RECTANGLE, InputSpec("b", f"M{columns}")),
        (
            OutputSpec("x", f"N{columns}"),
            OutputSpec("rss", columns, "real"),
            OutputSpec("rank", "", "int32"),
        ),
        _FAST_LSTSQ if fast else _LSTSQ,
        {"l2": l2} if fast else {"l2": l2, "rcond": rcond_or_default(rcond)},
        _fit_as_columns if vector else as_given,
    )


def _fit_as_columns(inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    (a, b), (x, rss, rank) = inputs, outputs
    return [a, b[..., None]], [x[..., None], rss[..., None], rank]


QR = OperationSpec(
    "qr",
    _qr_form,
    cubic(4),
    (Option("mode", "choice", "reduced", "complete makes Q square", ("reduced", "complete")),),
)
LSTSQ = OperationSpec(
    "lstsq",
    _lstsq_form,
    cubic(6),
    (L2, Option("fast", "flag", False, "solve the normal equations by Cholesky"), RCOND, VECTOR),
)


@public(QR)
def qr(
    a: Stack, *, mode: Literal["reduced", "complete"] = "reduced", **keywords: Unpack[Keywords]
) -> Any:
    """The QR factors of each matrix, by Householder reflections and with LAPACK's signs.

    Args:
        a: `(..., M, N)`.
        mode: "complete" makes Q square.

    Returns:
        `(Q, R)`: `(..., M, P)` and `(..., P, N)`, where P is min(M, N), or M if complete.
    """
    return apply(QR, [a], mode=mode, **keywords)


@public(LSTSQ)
def lstsq(
    a: Stack,
    b: Stack,
    *,
    l2: float = 0.0,
    fast: bool = False,
    rcond: float | None = None,
    vector: bool = False,
    **keywords: Unpack[Keywords],
) -> Any:
    """Minimise `‖a x - b‖² + l2 ‖x‖²`, for any shape and rank; of several x, the shortest.

    Args:
        a: `(..., M, N)`.
        b: `(..., M, K)`, or `(..., M)` with `vector`. A 1-D `b` is a vector as well.
        l2: The weight of the penalty.
        fast: Solve the normal equations by Cholesky, which squares the condition number. The
            rank is then -1, and a pivot that is only rounding noise is `SINGULAR`.
        rcond: A direction with singular value s is left out if `√(s² + l2)` is at most this
            fraction of the largest s. The default is `eps · max(16, 2√max(M, N))`.
        vector: Read `b` as one vector for each matrix, and drop K from the results.

    Returns:
        `(x, rss, rank)`: `(..., N, K)`; `‖a x - b‖²` for each column, `(..., K)`; and the rank of
            `a`, `(...)` and int32.
    """
    options = {"l2": l2, "fast": fast, "rcond": rcond, "vector": vector}
    return apply(LSTSQ, [a, b], **options, **keywords)
