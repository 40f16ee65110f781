"""The pseudo-inverse, and the linear fits."""

from typing import Any

import numpy as np

from distlin._ops.common import adjoint
from distlin._ops.derivatives.common import eps_of, eye_like, is_significant, quiet
from distlin._ops.derivatives.eigen import dilated
from distlin._trace.derivatives.nesting import frozen, undefined_at
from distlin._trace.derivatives.operations import Point
from distlin._trace.rules.reductions import squared_size

# A larger `rcond`, in eps, cuts off real directions and not just noise.
_NOISE_RCOND = 1e4


def pinv(at: Point, rcond: float) -> Any:
    (a,), (x,) = at.inputs, at.outputs
    if rcond > _NOISE_RCOND * eps_of(a):
        inverse = quiet.powm_hermitian(dilated(a), -1, rcond=rcond)
        return at.same_as([inverse[len(a) :, : len(a)]])
    # Golub and Pereyra's formula, which holds while the rank stays the same.
    (da,) = at.tangents
    off_columns, off_rows = da - a @ (x @ da), da - (da @ x) @ a
    slopes = (x @ adjoint(x)) @ adjoint(off_columns) - (x @ da) @ x
    slopes += (adjoint(off_rows) @ adjoint(x)) @ x
    has_lost_rank = (x * a.T).sum().real < min(a.shape) - 0.5
    gains_rank = has_lost_rank & is_significant(off_rows - a @ (x @ off_rows), da)
    return [undefined_at(gains_rank, slopes, a[0, 0])]


def lstsq(at: Point, l2: float, rcond: float = 0) -> Any:
    a, b = at.inputs
    ridged = np.vstack([a, l2**0.5 * eye_like(a, a.shape[1])]) if l2 else a
    x = quiet.pinv(ridged, rcond=rcond)[:, : len(a)] @ b
    return at.same_as([x, squared_size(a @ x - b).sum(axis=0), None])


def regress(at: Point, omit: bool, min_obs: int, rcond: float) -> Any:
    design, y, *weights = at.inputs
    is_used = ~np.isnan(y) & (weights[0] > 0 if weights else True)
    roots = np.sqrt(np.where(is_used, weights[0], 1)) if weights else np.ones_like(y)
    design, y = (
        np.where(is_used[:, None], design * roots[:, None], 0),
        np.where(is_used, y * roots, 0),
    )
    sizes = frozen(abs(design).max(axis=0))
    inverse = quiet.pinv(design / sizes, rcond=0)
    coef = inverse @ y / sizes
    rss = np.square(y - design @ coef).sum()
    variance = rss / (is_used.sum(dtype=y.dtype) - len(coef))
    return at.same_as([coef, np.sqrt(variance * np.square(inverse).sum(axis=1)) / sizes, rss, None])


def nnls(at: Point) -> Any:
    """The entries that are zero stay so, unless one is just about to come free."""
    (a, b), is_free = at.inputs, at.outputs[0] > 0
    sizes = frozen(np.linalg.norm(a, axis=0))
    sizes = np.where(sizes > 0, sizes, 1)
    x = np.where(is_free, quiet.pinv(np.where(is_free, a / sizes, 0)) @ b / sizes, 0)
    residuals = b - a @ x
    noise = eps_of(a) ** 0.75 * np.linalg.norm(b)
    is_on_edge = ((abs(residuals @ a) / sizes + x * sizes <= noise) & a.any(axis=0)).any()
    return at.same_as([undefined_at(is_on_edge, x, b.sum() + a.sum()), residuals @ residuals])
