"""`curve_fit` of one series: its rows, its start and its results."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlin._core.errors import ShapeError
from distlin._core.status import Status
from distlin._ops.fitting.bounds import checked_bounds
from distlin._ops.fitting.implicit import as_minimiser
from distlin._ops.fitting.linear_model import or_nan
from distlin._ops.fitting.losses import LOSSES
from distlin._trace.array import traced
from distlin._trace.derivatives.nesting import nesting
from distlin._trace.loops import require
from distlin._trace.user_code import call_traced

PARAMETER = "parameter"


@dataclass(frozen=True)
class SeriesFit:
    """All that the series of one call share."""

    model: Callable[..., Any]
    bounds: Any
    missing: str
    loss: str
    max_steps: int
    extras: Sequence[str]

    def __call__(self, x: Any, y: Any, p0: Any, weights: Any) -> dict[str, Any]:
        """`x` has a row for each predictor, or is the only one. `p0` may be the function."""
        given = [array for array in (x, y, weights) if array is not None]
        dtype = np.result_type(
            np.float32, *(a.dtype if a.dtype.kind == "f" else float for a in given)
        )
        x, y = x.astype(float), y.astype(float)
        is_used, roots = self._rows(x, y, None if weights is None else weights.astype(float))
        start = _guessed(p0, x, y) if callable(p0) else p0.astype(float)
        parameter_names(self.model, len(start))
        bounds = checked_bounds("curve_fit", self.bounds, start.shape)
        is_free = ~bounds.are_equal if bounds else np.ones(start.shape, bool)

        def curve(params: Any) -> Any:
            return _checked_values(call_traced(self.model, x.copy(), *params), y.shape)

        known = y if is_used is None else np.where(is_used, y, 0)
        loss = LOSSES[self.loss](curve, known, is_used, roots, bounds, self.max_steps)
        require(loss.count >= np.maximum(is_free.sum(), 1), Status.TOO_FEW_OBSERVATIONS)
        require(np.isfinite(start), Status.NON_FINITE_INPUT)
        params, model, steps, has_settled = loss.solve(start)
        require(has_settled, Status.NO_CONVERGENCE)
        followed = params
        if nesting().order:
            (params, followed), model = as_minimiser(loss.problem, params, bounds), None

        model, deviation, rss = loss.spread(followed, model, is_free.sum())
        errors, correlations = model.uncertainty(len(y))
        if self.loss != "poisson":
            deviation = np.where(loss.count > is_free.sum(), deviation, np.nan)
        stderr = np.where(is_free, np.where(np.isinf(errors), np.inf, errors * deviation), 0)
        floats = {"params": params, "stderr": stderr, "rss": rss}
        if "cov" in self.extras:
            floats["cov"] = np.where(
                is_free & is_free[:, None], correlations * np.outer(stderr, stderr), 0
            )
        if "residuals" in self.extras:
            residuals = y - or_nan(curve, followed)
            floats["residuals"] = (
                residuals if is_used is None else np.where(is_used, residuals, np.nan)
            )
        results = {name: array.astype(dtype) for name, array in floats.items()}
        require(np.isfinite(results["params"]), Status.OVERFLOW)
        results |= {"nobs": loss.count.astype(np.int32), "steps": steps.astype(np.int32)}
        return {name: results[name] for name in ("params", "stderr", "rss", "nobs", *self.extras)}

    def _rows(self, x: Any, y: Any, weights: Any) -> tuple[Any, Any]:
        """Which rows are used, and the roots of their weights. Each is None if not needed."""
        predictors = np.atleast_2d(x)
        is_used: Any = None if self.missing == "error" else ~np.isnan(y)
        if self.missing == "omit-any":
            is_used &= ~np.isnan(predictors).any(axis=0)
        is_finite = np.isfinite(y) & np.isfinite(predictors).all(axis=0)
        if weights is not None:
            is_used = weights != 0 if is_used is None else is_used & (weights != 0)
            is_finite &= np.isfinite(weights)
        require(is_finite if is_used is None else is_finite | ~is_used, Status.NON_FINITE_INPUT)
        if weights is None:
            return is_used, None
        require((weights > 0) | ~is_used)
        return is_used, np.sqrt(weights)


def parameter_names(model: Callable[..., Any], count: int) -> list[str]:
    """The names of the model's arguments after x. Raises if it cannot take this many."""
    try:
        signature = inspect.signature(model)
    except ValueError:  # A ufunc has none.
        signature = inspect.signature(lambda x, *p: None)
    try:
        taken = signature.bind(*range(count + 1)).arguments
    except TypeError as error:
        raise ShapeError(
            f"curve_fit: p0 has {count} parameters along its last axis, but the model takes "
            f"{signature}: {error}"
        ) from None
    if not count:
        raise ShapeError("curve_fit: p0 is empty, but needs a value for each parameter")
    names = []
    for name, place in taken.items():
        if isinstance(place, tuple):  # As in *params. Place 0 is that of x.
            names += [f"{name}_{i}" for i in range(len(place) - (0 in place))]
        elif place:
            names.append(name)
    return names


def _guessed(guess: Callable[..., Any], x: Any, y: Any) -> Any:
    start = call_traced(guess, x.copy(), y.copy())
    if start is None or (start := np.atleast_1d(traced(start))).ndim > 1 or start.dtype.kind == "c":
        raise TypeError("curve_fit: p0 needs to return one real number for each parameter")
    return start.astype(float)


def _checked_values(given: Any, shape: tuple[int, ...]) -> Any:
    if given is None:
        raise TypeError("curve_fit: the model returned None, but needs to return its values")
    values = traced(given)
    if values.dtype.kind == "c":
        raise TypeError(
            "curve_fit: the model returned complex values, but needs real ones; for complex data, "
            "use dl.least_squares"
        )
    if values.shape != shape:
        raise ShapeError(
            f"curve_fit: the model returned shape {values.shape}, but needs {shape} as y has. It "
            "sees one series of x; pass several predictors as a tuple"
        )
    return values.astype(float)
