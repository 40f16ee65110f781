"""QR, least squares and regression."""

from typing import Any, Literal

from distlin._arrays.apply import apply
from distlin._core.dtypes import DType
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Arrays, Form, InputSpec, OperationSpec, OutputSpec, as_given
from distlin._core.options import VECTOR, Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import householder, least_squares, regression
from distlin._ops.common import (
    RCOND,
    RECTANGLE,
    Dims,
    OnError,
    Stack,
    Where,
    cubic,
    rcond_or_default,
)
from distlin._ops.registry import public

L2 = Option("l2", "non_negative", 0.0, "the weight of the penalty on the squared length of x")

_QR = KernelSpec(lambda: lapack.householder.qr, LanesSpec(householder.qr, unchecked=(0,)))
_COMPLETE_QR = KernelSpec(
    lambda: lapack.householder.qr, LanesSpec(householder.complete_qr, unchecked=(0,))
)
_LSTSQ = KernelSpec(
    lambda: lapack.least_squares.lstsq,
    LanesSpec(least_squares.lstsq, unchecked=(1, 2)),
    factored=(0,),
    may_be_infinite=(1,),
)
_FAST_LSTSQ = KernelSpec(
    lambda: lapack.normal_equations.lstsq_fast,
    LanesSpec(least_squares.lstsq_fast, unchecked=(1, 2)),
    factored=(0,),
    may_be_infinite=(1,),
)
_REGRESS = KernelSpec(
    lambda: lapack.regression.regress,
    LanesSpec(regression.regress, reads=("none",) * 3, unchecked=(1, 2, 3)),
    factored=(0, 2),
    may_be_infinite=(2,),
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


def _regress_form(missing: str, min_obs: int | None) -> Form:
    def fewest_rows(dtype: DType, design: tuple[int, ...]) -> int:
        rows, terms = design
        return terms if min_obs is None else min(min_obs, rows + 1)

    return Form(
        (InputSpec("design", "MN"), InputSpec("y", "M"), InputSpec("weights", "M")),
        (
            OutputSpec("coef", "N"),
            OutputSpec("stderr", "N"),
            OutputSpec("rss", ""),
            OutputSpec("nobs", "", "int32"),
        ),
        _REGRESS,
        {"omit": missing == "omit", "min_obs": fewest_rows, "rcond": rcond_or_default(None)},
        new_dims={"N": "term"},
    )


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
REGRESS = OperationSpec(
    "regress",
    _regress_form,
    cubic(2),
    (
        Option(
            "missing",
            "choice",
            "error",
            "omit leaves out the rows where y is NaN",
            ("error", "omit"),
        ),
        Option("min_obs", "count", None, "the fewest rows that a fit may use (default: its terms)"),
    ),
    dtypes="real",
    optional_inputs=1,
)


@public(QR)
def qr(
    a: Stack,
    *,
    mode: Literal["reduced", "complete"] = "reduced",
    on_error: OnError = None,
    return_status: bool = False,
    where: Where = None,
    dims: Dims = None,
) -> Any:
    """The QR factors of each matrix, by Householder reflections and with LAPACK's signs.

    Args:
        a: `(..., M, N)`.
        mode: "complete" makes Q square.

    Returns:
        `(Q, R)`: `(..., M, P)` and `(..., P, N)`, where P is min(M, N), or M if complete.
    """
    return apply(QR, [a], on_error, return_status, where, dims, mode=mode)


@public(LSTSQ)
def lstsq(
    a: Stack,
    b: Stack,
    *,
    l2: float = 0.0,
    fast: bool = False,
    rcond: float | None = None,
    vector: bool = False,
    on_error: OnError = None,
    return_status: bool = False,
    where: Where = None,
    dims: Dims = None,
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
    return apply(LSTSQ, [a, b], on_error, return_status, where, dims, **options)


@public(REGRESS)
def regress(
    design: Stack,
    y: Stack,
    weights: "Stack | None" = None,
    *,
    missing: Literal["error", "omit"] = "error",
    min_obs: int | None = None,
    on_error: OnError = None,
    return_status: bool = False,
    where: Where = None,
    dims: Dims = None,
) -> Any:
    """Weighted least squares for each series, with its own gaps and standard errors. Real only.

    The fit is by QR with scaled columns, so the columns' units do not matter. Lost rank is
    `SINGULAR`. Nothing else is read in a row that is left out.

    Args:
        design: `(..., M, N)`: one for all series, or one for each.
        y: `(..., M)`.
        weights: `(..., M)`, multiplying the squared residuals. Rows of weight zero are left out,
            and a negative weight is `NO_SOLUTION`.
        missing: "omit" leaves out the rows where `y` is NaN, series by series.
        min_obs: Fewer rows than this is `TOO_FEW_OBSERVATIONS`. The default is N.

    Returns:
        `(coef, stderr, rss, nobs)`: `(..., N)`, `(..., N)`, `(...)`, and `(...)` as int32.
            `stderr` is NaN when there is no degree of freedom. For an exact fit, such as that of a
            constant series, it bounds the rounding error of `coef`.
    """
    inputs = [design, y] if weights is None else [design, y, weights]
    return apply(
        REGRESS, inputs, on_error, return_status, where, dims, missing=missing, min_obs=min_obs
    )
