"""The specs of the operators in `raw_ops`, each derived from a function's spec."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from distlin._core.operation import Arrays, Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import REQUIRED, Option
from distlin._ops import cholesky, eigen, entries, least_squares, lu, singular, structured
from distlin._ops.common import ADJOINT, SQUARE


def _operator(
    name: str,
    base: OperationSpec,
    form: Callable[..., Form] | None = None,
    inputs: Sequence[str] = ("x",),
    outputs: Sequence[str] = ("result",),
    options: tuple[Option, ...] = (),
    **differences: Any,
) -> OperationSpec:
    """An operator with its own names for the inputs and outputs of `form`, or of `base`."""

    def renamed(**values: Any) -> Form:
        plain = (form or base.form)(**values)
        return replace(
            plain,
            inputs=tuple(replace(i, name=n) for i, n in zip(plain.inputs, inputs, strict=True)),
            outputs=tuple(replace(o, name=n) for o, n in zip(plain.outputs, outputs, strict=False)),
        )

    differences.setdefault("dtypes", ("float32", "float64") if base.can_fail else base.dtypes)
    differences["can_fail"] = base.can_fail
    return OperationSpec(
        name, renamed, base.cost, options, hints=base.hints, is_operator=True, **differences
    )


def _batched(op: OperationSpec) -> OperationSpec:
    return replace(op, name=f"Batch{op.name}", min_batch_rank=1)


def _solve_ls_form(l2: float, fast: bool) -> Form:
    form = least_squares.LSTSQ.form(l2=l2 if fast else 0.0, fast=fast, rcond=None, vector=False)
    x, *rest = form.outputs
    return replace(form, outputs=(x, *(replace(output, dropped=True) for output in rest)))


def _svd_form(compute_uv: bool, full_matrices: bool) -> Form:
    if not compute_uv:
        return singular.SVDVALS.form()
    form = singular.SVD.form(full_matrices=full_matrices)
    u, s, vh = form.outputs
    return replace(form, outputs=(s, u, replace(vh, core=vh.core[::-1])), arrange=_as_u_s_vh)


def _as_u_s_vh(inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    s, u, v = outputs
    return inputs, [u, s, v.swapaxes(-1, -2)]


def _lu_form(output_idx_type: str) -> Form:
    form = lu.LU.form()
    factors, perm = form.outputs
    return replace(form, outputs=(factors, replace(perm, dtype=output_idx_type)))


def _tridiagonal_form(partial_pivoting: bool) -> Form:
    inputs = (InputSpec("diagonals", "3M"), InputSpec("rhs", "MK"))
    options = {"pivot": partial_pivoting}
    return Form(
        inputs, (OutputSpec("result", "MK"),), structured.TRIDIAGONAL_KERNEL, options, _as_diagonals
    )


def _as_diagonals(inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    rows, rhs = inputs
    return [rows[..., 2, 1:], rows[..., 1, :], rows[..., 0, :-1], rhs], outputs


_SYSTEM = ("matrix", "rhs")

CHOLESKY = _operator("Cholesky", cholesky.CHOLESKY, lambda: cholesky.CHOLESKY.form(upper=False))
CHOLESKY_GRAD = _operator("CholeskyGrad", cholesky.CHOLESKY_GRAD, inputs=("x", "grad"))
DETERMINANT = _operator("MatrixDeterminant", lu.DET)
LOG_DETERMINANT = _operator("LogMatrixDeterminant", lu.SLOGDET, outputs=("sign", "y"))
INVERSE = _operator("MatrixInverse", lu.INV, options=(ADJOINT,))
BATCH_CHOLESKY = _batched(CHOLESKY)
BATCH_DETERMINANT = _batched(DETERMINANT)
BATCH_INVERSE = _batched(INVERSE)
SQUARE_ROOT = _operator("MatrixSquareRoot", eigen.SQRTM, lambda: eigen.SQRTM.form(hermitian=False))
DIAG = _operator("MatrixDiag", entries.MATRIX_DIAG, inputs=("d",))
DIAG_PART = _operator("MatrixDiagPart", entries.MATRIX_DIAG_PART)
SOLVE = _operator(
    "MatrixSolve",
    lu.SOLVE,
    lambda adjoint: lu.SOLVE.form(adjoint=adjoint, vector=False),
    _SYSTEM,
    options=(ADJOINT,),
)
TRIANGULAR_SOLVE = _operator(
    "MatrixTriangularSolve",
    structured.SOLVE_TRIANGULAR,
    lambda lower, adjoint: structured.SOLVE_TRIANGULAR.form(lower, adjoint, vector=False),
    _SYSTEM,
    options=(structured.LOWER, ADJOINT),
)
SOLVE_LS = _operator(
    "MatrixSolveLs",
    least_squares.LSTSQ,
    _solve_ls_form,
    _SYSTEM,
    ("result", "rss", "rank"),
    (
        least_squares.L2,
        Option(
            "fast",
            "flag",
            True,
            "solve the normal equations by Cholesky; without it, l2 is ignored",
        ),
    ),
    scalar_inputs=1,
)
QR = _operator(
    "Qr",
    least_squares.QR,
    lambda full_matrices: least_squares.QR.form("complete" if full_matrices else "reduced"),
    outputs=("q", "r"),
    options=(singular.FULL_MATRICES,),
    dtypes=("float16", "float32", "float64"),
)
_EIGEN_FIELDS = ("eigen_value", "eigen_vector")
EIG = _operator(
    "SelfAdjointEig",
    eigen.EIGH,
    lambda compute_v: replace((eigen.EIGH if compute_v else eigen.EIGVALSH).form(), inputs=SQUARE),
    outputs=_EIGEN_FIELDS,
    options=(Option("compute_v", "flag", True, "compute the eigenvectors too"),),
    result_fields=_EIGEN_FIELDS,
)
_SVD_FIELDS = ("sigma", "u", "v")
SVD = _operator(
    "Svd",
    singular.SVD,
    _svd_form,
    outputs=_SVD_FIELDS,
    options=(
        Option("compute_uv", "flag", True, "compute the singular vectors too"),
        singular.FULL_MATRICES,
    ),
    result_fields=_SVD_FIELDS,
)
LU = _operator(
    "Lu",
    lu.LU,
    _lu_form,
    outputs=("lu", "p"),
    options=(
        Option("output_idx_type", "index_type", REQUIRED, "the dtype of p", ("int32", "int64")),
    ),
)
TRIDIAGONAL_SOLVE = _operator(
    "TridiagonalSolve",
    structured.SOLVE_TRIDIAGONAL,
    _tridiagonal_form,
    ("diagonals", "rhs"),
    options=(Option("partial_pivoting", "flag", True, "exchange rows where that is more stable"),),
)
