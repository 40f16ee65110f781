"""Weighted least squares, which has a kernel of its own on each engine."""

from typing import Any

from distlin._arrays.apply import apply
from distlin._core.dtypes import DType
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._engines import lapack
from distlin._engines.lanes.algorithms import regression
from distlin._ops.common import RCOND, cubic, rcond_or_default
from distlin._ops.derivatives import linear_fits

MISSING = Option(
    "missing",
    "choice",
    "error",
    "omit leaves out the rows where y is NaN, and omit-any also those where a predictor is",
    ("error", "omit", "omit-any"),
)
MIN_OBS = Option(
    "min_obs", "count", None, "the fewest rows that a fit may use (default: its terms)"
)

_KERNEL = KernelSpec(
    lambda: lapack.regression.regress,
    LanesSpec(regression.regress, reads=("none",) * 3, unchecked=(1, 2, 3)),
    factored=(0, 2),
    may_be_infinite=(2,),
    derivative=linear_fits.regress,
)


def plain_form(missing: str, min_obs: int | None, rcond: float | None = None) -> Form:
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
        _KERNEL,
        {"omit": missing != "error", "min_obs": fewest_rows, "rcond": rcond_or_default(rcond)},
        new_dims={"N": "term", "n": "term"},
    )


_PLAIN = OperationSpec(
    "regress", plain_form, cubic(2), (MISSING, MIN_OBS, RCOND), dtypes="real", optional_inputs=1
)


def plain_fit(*inputs: Any, return_status: bool = False, **options: Any) -> Any:
    """The operation that the other kinds of regression are built on."""
    return apply(_PLAIN, inputs, return_status=return_status, **options)
