"""`least_squares`: the solver, for any function of a vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._core.errors import ShapeError
from distlin._core.results import named_results
from distlin._core.status import Status
from distlin._ops.differentiation import real_floats
from distlin._ops.fitting.bounds import checked_bounds
from distlin._ops.fitting.implicit import as_minimiser
from distlin._ops.fitting.linear_model import Residuals, with_slopes
from distlin._ops.fitting.solver import MAX_STEPS, minimise
from distlin._ops.vectorize.anywhere import traced_or_run
from distlin._trace.array import traced
from distlin._trace.derivatives.nesting import nesting
from distlin._trace.loops import require
from distlin._trace.user_code import call_traced


def least_squares(
    residuals: Callable[[Any], Any], x0: Any, *, bounds: Any = None, max_steps: int = 200
) -> Any:
    """Minimise the sum of the squares of `residuals(x)`, inside a vectorized function.

    It is the solver of `curve_fit`, and works on plain values too. To solve equations, minimise
    their residuals, and `require` that `rss` is small: a local minimum is `OK` too. A derivative
    through it is that of the minimiser.

    Args:
        residuals: Whatever `vectorize` takes. It gives one array, real or complex.
        x0: Where to start: a real array of any shape. It is moved into the bounds.
        bounds: `(lower, upper)`, each a number or one for each entry of `x0`.
        max_steps: A matrix that has not settled after this many is `NO_CONVERGENCE`.

    Returns:
        `(x, rss)`: the minimiser, in the shape and the precision of `x0`, and the sum of squares.
    """
    if not callable(residuals):
        raise TypeError(f"least_squares: residuals is {residuals!r}, but needs to be a function")
    max_steps = MAX_STEPS.check("least_squares", max_steps)
    return traced_or_run("least_squares", lambda: _solved(residuals, x0, bounds, max_steps))


def _solved(residuals: Callable[[Any], Any], x0: Any, given_bounds: Any, max_steps: int) -> Any:
    start = real_floats("least_squares: x0", x0)
    if not start.size:
        raise ShapeError(f"least_squares: x0 has shape {start.shape}, but needs an entry")
    bounds = checked_bounds("least_squares", given_bounds, start.shape)
    require(np.isfinite(start), Status.NON_FINITE_INPUT)

    def flat(x: Any) -> Any:
        if (given := call_traced(residuals, x.reshape(start.shape).copy())) is None:
            raise TypeError("least_squares: residuals returned None, but needs to return an array")
        values = traced(given).ravel()
        parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
        return np.concatenate(parts, dtype=float)

    def problem(x: Any) -> Residuals:
        return Residuals(*with_slopes(flat, x))

    found = minimise(problem, start.ravel().astype(float), bounds, max_steps)
    require(found.has_settled, Status.NO_CONVERGENCE)
    x, rss = found.x, np.square(found.model.length)
    if nesting().order:
        x, followed = as_minimiser(problem, x, bounds)
        rss = np.square(problem(followed).values).sum()
    x = x.reshape(start.shape).astype(start.dtype)
    require(np.isfinite(x), Status.OVERFLOW)
    return named_results("least_squares", ("x", "rss"), [x, rss.astype(start.dtype)])
