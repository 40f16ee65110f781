"""`curve_fit`: a vectorized function that is made for each model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from distlin._arrays.located import is_labelled
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._core.results import named_results
from distlin._core.status import Status
from distlin._ops.common import Keywords, Stack, no_arithmetic
from distlin._ops.fitting.losses import LOSSES
from distlin._ops.fitting.series import PARAMETER, SeriesFit
from distlin._ops.fitting.solver import MAX_STEPS
from distlin._ops.regression.plain import MISSING
from distlin._ops.vectorize.function import Vectorized
from distlin._trace.array import holds_traced, traced

_ONE, _OTHER = f"{PARAMETER}:0", f"{PARAMETER}:1"
_X, _Y, _WEIGHTS = (InputSpec(name, "M") for name in ("x", "y", "weights"))
_RESULTS = {"params": (_ONE,), "stderr": (_ONE,), "rss": (), "nobs": ()}
_EXTRAS = {"cov": (_ONE, _OTHER), "residuals": ("M",), "steps": ()}
_INSTEAD = {
    "c": "for complex data, use dl.least_squares",
    "M": 'count from the first date, as in (x - x[0]) / np.timedelta64(1, "D")',
    "m": 'divide by a unit, such as np.timedelta64(1, "D")',
}
_HINT = (
    "Look at the model at p0, start nearer or raise max_steps. Series of mere noise often have no "
    "best fit: leave them out with where."
)


def _form(extras: Sequence[str], **options: Any) -> Form:
    cores = _RESULTS | {name: _EXTRAS[name] for name in extras}
    return Form((_X, _Y, _WEIGHTS), tuple(map(OutputSpec, cores, cores.values())), None)


# The options and results that all models share. The spec that runs is made for each model.
CURVE_FIT = OperationSpec(
    "curve_fit",
    _form,
    no_arithmetic,
    (
        MISSING,
        Option(
            "loss", "choice", "squared", "huber resists outliers; poisson is for counts", (*LOSSES,)
        ),
        MAX_STEPS,
        Option("extras", "choices", (), "further results", (*_EXTRAS,)),
    ),
    optional_inputs=1,
)


def curve_fit(
    model: Callable[..., Any],
    x: "Stack | tuple[Stack, ...]",
    y: Stack,
    p0: "Stack | Callable[[Any, Any], Any]",
    weights: "Stack | None" = None,
    *,
    bounds: Any = None,
    missing: Literal["error", "omit", "omit-any"] = "error",
    loss: Literal["squared", "huber", "poisson"] = "squared",
    max_steps: int = 200,
    extras: Sequence[Literal["cov", "residuals", "steps"]] = (),
    **keywords: Unpack[Keywords],
) -> Any:
    """Fit a nonlinear model to each series, with its own gaps and standard errors. Real only.

    The units of x, y and the parameters do not matter. It is computed in double precision, and
    the results have the dtype of x and y.

    Args:
        model: `model(x, *params)` for one series, as for SciPy, in NumPy that `vectorize` takes.
        x: `(..., M)`. Several predictors come as a tuple, and reach the model as rows of one array.
        y: `(..., M)`.
        p0: `(..., P)`, or a function `guess(x, y)` of one series. It is moved into the bounds.
        weights: `(..., M)`, multiplying each row's loss. Rows of weight zero are left out, and a
            negative weight is `NO_SOLUTION`.
        bounds: `(lower, upper)`, each a number or one for each parameter. Equal ones fix it.
            Labelled ones are read by their `parameter`, as `p0` is.
        missing: "omit" leaves out the rows where `y` is NaN, series by series. "omit-any" also
            leaves out those where a predictor is.
        loss: "huber" resists outliers, as in `regress`. "poisson" is maximum likelihood for
            counts, with errors from the Fisher information.
        max_steps: A fit that has not settled after this many is `NO_CONVERGENCE`. For "huber" it
            counts how often the rows are weighted anew.
        extras: Further results, in the order given. "cov" is that of `params`, `(..., P, P)`.
            "residuals" is y less the model, `(..., M)`, and NaN in the rows that are left out.
            "steps" counts those that were tried, `(...)`.

    Returns:
        `(params, stderr, rss, nobs)`: `(..., P)`, `(..., P)`, `(...)`, and `(...)` as int32; then
            the extras. `stderr` is inf for a parameter that the data do not determine, 0 for a
            fixed one, and NaN when there is no degree of freedom.
    """
    options = {"missing": missing, "loss": loss, "max_steps": max_steps, "extras": extras}
    if unknown := keywords.keys() - Keywords.__annotations__.keys():
        raise TypeError(f"curve_fit() got an unexpected keyword argument {unknown.pop()!r}")
    # SciPy reads a tuple of numbers as one predictor.
    several: Any = x if isinstance(x, tuple) and not all(map(np.isscalar, x)) else ()
    guess, start = (p0, []) if callable(p0) else (None, [_in_order("p0", _as_start(p0), model)])
    series = [*(several or [x]), y, *([] if weights is None else [weights])]
    if isinstance(bounds, list | tuple):
        bounds = tuple(_in_order("a side of bounds", side, model) for side in bounds)
    function = fit_function(model, guess, bounds, options, len(several), weights is not None)
    if not any(map(is_labelled, (*series, *start, keywords.get("where")))):
        results = function(*series, *start, **keywords)
    else:
        from distlin._arrays.labelled import cores_named
        from distlin._ops.fitting.labelled import with_names

        # A labelled vector x says along which dimension the series lie.
        dims, along = keywords.get("dims"), set(getattr(series[0], "dims", ()))
        is_shared = len(along) == 1 and all(along <= {*getattr(s, "dims", along)} for s in series)
        dims = along.pop() if dims is None and is_shared else dims
        named: Any = cores_named(CURVE_FIT, function.inputs, series, dims) + [None] * len(start)
        keywords["dims"] = named
        results = with_names(function(*series, *start, **keywords), model)
    return named_results("curve_fit", tuple(results), list(results.values()))


def _in_order(subject: str, values: Any, model: Callable[..., Any]) -> Any:
    if not is_labelled(values):
        return values
    from distlin._ops.fitting.labelled import in_order

    return in_order(subject, values, model)


def _as_start(p0: Any) -> Any:
    if isinstance(p0, list | tuple) and holds_traced(p0):
        return traced(p0)
    if isinstance(p0, list | tuple) and any(hasattr(one, "dims") for one in p0):
        raise TypeError(
            f"curve_fit: p0 is a list of labelled arrays; join them along {PARAMETER!r} with "
            "xr.concat, or pass a function guess(x, y)"
        )
    if isinstance(p0, list | tuple) and len({np.shape(one) for one in p0}) > 1:
        raise ShapeError(
            "curve_fit: p0 holds arrays of several shapes, but needs (..., P); stack them along a "
            "last axis, or pass a function guess(x, y)"
        )
    return p0 if np.ndim(p0) or hasattr(p0, "dims") else np.reshape(p0, 1)


def fit_function(
    model: Callable[..., Any],
    guess: Callable[..., Any] | None,
    bounds: Any,
    options: Mapping[str, Any],
    predictors: int,
    is_weighted: bool,
) -> Vectorized:
    """Its inputs are x or so many predictors, y, any weights, and p0 unless there is a guess."""
    if not callable(model):
        raise TypeError(f"curve_fit: model is {model!r}, but needs to be a function")
    options = CURVE_FIT.check_options(options)
    count = predictors or 1
    xs = [InputSpec(f"x[{i}]", "M") for i in range(count)] if predictors else [_X]
    inputs = (*xs, _Y, *[_WEIGHTS] * is_weighted, *[InputSpec("p0", (_ONE,))] * (guess is None))
    names = [argument.name for argument in inputs]

    def curve_fit(*arrays: Any) -> dict[str, Any]:
        for name, array in zip(names, arrays, strict=True):
            if array.dtype.kind in _INSTEAD:
                raise TypeError(
                    f"curve_fit: {name} has dtype {array.dtype}, but needs real numbers; "
                    f"{_INSTEAD[array.dtype.kind]}"
                )
        x, weights = np.stack(arrays[:count]) if predictors else arrays[0], arrays[count + 1 :]
        fit = SeriesFit(model, bounds, **options)
        return fit(x, arrays[count], guess or arrays[-1], weights[0] if is_weighted else None)

    form = replace(_form(**options), inputs=inputs)
    return Vectorized.of_form(curve_fit, form, {Status.NO_CONVERGENCE: _HINT})
