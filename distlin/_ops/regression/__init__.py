"""Regression: its spec and its public function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from distlin._arrays.apply import apply
from distlin._core.operation import Form, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._ops.common import Keywords, Stack, cubic
from distlin._ops.composed import composed
from distlin._ops.registry import public
from distlin._ops.regression.full import full_fit
from distlin._ops.regression.plain import MIN_OBS, MISSING, plain_form
from distlin._ops.regression.robust import LOSSES

_EXTRAS = {
    "cov": OutputSpec("cov", "Nn"),
    "pvalue": OutputSpec("pvalue", "N"),
    "residuals": OutputSpec("residuals", "M"),
    "converged": OutputSpec("converged", "", "bool"),
}


def _form(missing: str, min_obs: int | None, loss: str, extras: Sequence[str]) -> Form:
    form = plain_form(missing, min_obs)
    if missing != "omit-any" and loss == "squared" and not extras:
        return form
    options = {"missing": missing, "min_obs": min_obs, "loss": loss, "extras": tuple(extras)}
    return replace(
        form,
        outputs=(*form.outputs, *(_EXTRAS[name] for name in extras)),
        kernel=composed(
            full_fit, options, factored=(0, 2), may_be_infinite=(2,), checks_itself=True
        ),
        kernel_options={},
    )


REGRESS = OperationSpec(
    "regress",
    _form,
    cubic(2),
    (
        MISSING,
        MIN_OBS,
        Option(
            "loss", "choice", "squared", "huber and bisquare resist outliers", ("squared", *LOSSES)
        ),
        Option("extras", "choices", (), "further results", tuple(_EXTRAS)),
    ),
    dtypes="real",
    optional_inputs=1,
)


@public(REGRESS)
def regress(
    design: Stack,
    y: Stack,
    weights: "Stack | None" = None,
    *,
    missing: Literal["error", "omit", "omit-any"] = "error",
    min_obs: int | None = None,
    loss: Literal["squared", "huber", "bisquare"] = "squared",
    extras: Sequence[Literal["cov", "pvalue", "residuals", "converged"]] = (),
    **keywords: Unpack[Keywords],
) -> Any:
    """A linear regression for each series, with its own gaps and standard errors. Real only.

    The fit is by QR with scaled columns, so the columns' units do not matter. Lost rank is
    `SINGULAR`. Nothing else is read in a row that is left out.

    Args:
        design: `(..., M, N)`: one for all series, or one for each.
        y: `(..., M)`.
        weights: `(..., M)`, multiplying the squared residuals. Rows of weight zero are left out,
            and a negative weight is `NO_SOLUTION`.
        missing: "omit" leaves out the rows where `y` is NaN, series by series. "omit-any" also
            leaves out those where a predictor is.
        min_obs: Fewer rows than this is `TOO_FEW_OBSERVATIONS`. The default is N.
        loss: "huber" and "bisquare" resist outliers, with the defaults of statsmodels' `RLM`.
            Residuals are then judged times the roots of their weights. A fit that has not
            settled after 50 steps keeps its last estimate, and is `OK`.
        extras: Further results, in the order given. "cov" is that of `coef`, `(..., N, N)`.
            "pvalue" is two-sided, `(..., N)`: by Student's t, or for a robust loss by the normal
            distribution. "residuals" is `y - design @ coef`, `(..., M)`, and NaN in the rows
            that are left out. "converged" tells whether the fit settled, `(...)`.

    Returns:
        `(coef, stderr, rss, nobs)`: `(..., N)`, `(..., N)`, `(...)`, and `(...)` as int32; then
            the extras. `stderr` is NaN when there is no degree of freedom. For an exact fit, such
            as that of a constant series, it bounds the rounding error of `coef`.
    """
    inputs = [design, y] if weights is None else [design, y, weights]
    options = {"missing": missing, "min_obs": min_obs, "loss": loss, "extras": extras}
    return apply(REGRESS, inputs, **options, **keywords)
