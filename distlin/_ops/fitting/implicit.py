"""The derivatives of a minimiser, from the condition that its gradient stays zero."""

from typing import Any

import numpy as np

from distlin._ops.fitting.bounds import Bounds
from distlin._ops.fitting.linear_model import LinearModel, Problem, with_slopes
from distlin._ops.lu import inv
from distlin._trace.derivatives.nesting import derived_as, frozen, nesting

# Below this cosine with the residuals, a parameter on a bound is about to leave it.
_LEAST_PRESSURE = 1e-7
# Keeps parameters that the data do not determine from spoiling the derivatives of the others.
_RIDGE = 1e-9


def as_minimiser(problem: Problem, found: Any, bounds: Bounds | None) -> tuple[Any, Any]:
    """`found` twice, with the minimiser's derivatives in place of those of the solver's steps.

    The first is the result, whose derivatives are NaN where it is not unique. Compute with the
    second, which follows one of the minimisers.
    """
    x = frozen(found)
    at = problem(x)
    model = LinearModel(*map(frozen, LinearModel.of(at)))
    norms = np.where(model.norms > 0, model.norms, 1)
    is_undetermined = np.isinf(model.uncertainty(len(at.values))[0])
    is_held, nearest, has_kink = False, 0, False
    if bounds:
        is_held = (x == bounds.lower) | (x == bounds.upper)
        nearest = np.where(x == bounds.lower, *bounds.sides)
        is_slack = (abs(model.cosines) <= _LEAST_PRESSURE) | is_undetermined
        has_kink = (is_held & is_slack & ~bounds.are_equal).any()

    def condition(x: Any) -> Any:
        at = problem(x)
        return np.where(is_held, (x - nearest) * norms, (at.slopes / norms[:, None]) @ at.values)

    ridge = np.diag(_RIDGE * is_undetermined)
    curvature = frozen(with_slopes(condition, x)[1].T / norms) + ridge
    inverse = inv(curvature, on_error="nan") * np.where(has_kink, np.nan, 1 / norms[:, None])
    # Each of these Newton steps makes one more order of derivatives right.
    for _ in range(nesting().order):
        x = derived_as(found, x - inverse @ condition(x))
    return derived_as(found, x * np.where(is_undetermined & np.logical_not(is_held), np.nan, 1)), x
