"""The residuals near one point, as lengths and angles. These are the same in any units."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distlin._trace.derivatives.forward import with_jacobians
from distlin._trace.derivatives.nesting import frozen
from distlin._trace.failing import catching

EPS, TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)
# Added to the diagonal of the correlations, so that rounding cannot make them singular.
RIDGE = 4 * EPS


class Residuals(NamedTuple):
    """What a problem gives for its P parameters.

    Attributes:
        values: (M,).
        slopes: (P, M): a column of the Jacobian in each row.
        misfit: The square root of the loss, or None if the loss is the residuals' sum of squares.
    """

    values: Any
    slopes: Any
    misfit: Any = None


Problem = Callable[[Any], Residuals]


def with_slopes(function: Callable[[Any], Any], x: Any) -> tuple[Any, Any]:
    """A vector function and its slopes. An operation that fails in it only makes them NaN."""
    (values,), (slopes,) = with_jacobians(lambda x: [or_nan(function, x)], x, is_strict=False)
    return values, slopes


def or_nan(function: Callable[[Any], Any], x: Any) -> Any:
    return catching(lambda: [function(x)])[0]


class LinearModel(NamedTuple):
    """All that the solver keeps of `Residuals`.

    Attributes:
        norms: Of the Jacobian's columns.
        correlations: The cosines between those columns.
        cosines: Those between each column and the residuals.
        length: The residuals' norm.
    """

    norms: Any
    correlations: Any
    cosines: Any
    length: Any
    misfit: Any

    @classmethod
    def of(cls, residuals: Residuals) -> "LinearModel":
        rows = np.vstack([residuals.slopes, residuals.values])
        # Divided by their sizes, the rows' squares neither overflow nor vanish.
        sizes = frozen(abs(rows).sum(axis=1) + TINY)
        rows = rows * (1 / sizes)[:, None]
        products = rows @ rows.T
        lengths = np.sqrt(np.diagonal(products))
        inverses = np.where(lengths == 0, 0, 1 / lengths)
        cosines, lengths = products * np.outer(inverses, inverses), lengths * sizes
        misfit = lengths[-1] if residuals.misfit is None else residuals.misfit
        return cls(lengths[:-1], cosines[:-1, :-1], cosines[-1, :-1], lengths[-1], misfit)

    def is_finite(self) -> Any:
        return np.isfinite(self.norms).all() & np.isfinite(self.length) & np.isfinite(self.misfit)

    def uncertainty(self, rows: int) -> tuple[Any, Any]:
        """The parameters' errors if the residuals have errors of 1, and their correlations.

        The error is inf for a parameter that the others can make up for, to within rounding.
        """
        inverse = inverse_with(self.correlations, np.full_like(self.norms, RIDGE))
        variances = np.diagonal(inverse)
        # About 1 / λ, for the eigenvalue λ that causes most of each parameter's variance.
        weakness = np.square(inverse).sum(axis=1) / variances
        is_determined = weakness * RIDGE * (1 + math.sqrt(rows)) < 0.1
        spreads = np.sqrt(variances)
        below = np.tril(inverse / np.outer(spreads, spreads), -1)
        errors = np.where(is_determined, spreads / self.norms, np.inf)
        return errors, below + below.T + np.eye(len(below))


def inverse_with(matrix: Any, diagonal: Any) -> Any:
    """The inverse of a positive semidefinite matrix plus a positive diagonal. It never fails."""
    swept = matrix + np.diag(diagonal)
    for k in range(len(matrix)):
        column = swept[k].copy()
        inverse_pivot = 1 / np.maximum(column[k], diagonal[k])
        row = column * inverse_pivot
        swept = swept - np.outer(column, row)
        swept[k] = swept[:, k] = row
        swept[k, k] = -inverse_pivot
    return -swept
