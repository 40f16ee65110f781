"""Derivatives through repeated eigenvalues.

One of two equal eigenvalues has no derivative, but a symmetric function of both has. Only the steps
that follow show whether a result is symmetric. So its derivative is corrected at the end, from its
slopes and curvatures with respect to the eigenvalues themselves.
"""

from typing import Any

import numpy as np

from distlin._core.kernel import NOISE
from distlin._trace.derivatives.nesting import frozen
from distlin._trace.derivatives.operations import Eigenvalues


def noise_of(values: Any) -> Any:
    """How far apart rounding can put equal eigenvalues."""
    return NOISE * float(np.finfo(values.dtype).eps) * abs(values).max()


def corrected(
    slopes: Any, values: Any, spectrum: Eigenvalues, first: Any, second: Any, is_nested: bool
) -> Any:
    """The slopes of a flat result, (directions, size).

    Args:
        first: Its slopes by the eigenvalues, (n, size).
        second: Their slopes in turn, (n, n, size).
        is_nested: Whether the slopes will be differentiated with the eigenvectors frozen.
    """
    gaps, rises = values[:, None] - values, first[:, None] - first
    is_tied = abs(gaps) <= noise_of(values)
    own = np.moveaxis(np.diagonal(second), -1, 0)
    limit = (own[:, None] + own) / 2 - second
    curvature = abs(np.nan_to_num(second)).max(axis=(0, 1)) * abs(values).max()
    rounding = 4 * NOISE * float(np.finfo(values.dtype).eps) * (abs(first).max(axis=0) + curvature)
    is_uneven = is_tied[..., None] & (abs(rises) > rounding)

    if is_nested:
        # This term is zero, but its derivative is what the turning of the eigenvectors adds.
        fits_limit = is_tied[..., None] | (abs(rises - limit * gaps[..., None]) <= rounding)
        quotients = frozen(np.where(fits_limit, limit, rises / gaps[..., None]))
        turns = (spectrum.rotated.conj() * spectrum.drift).real
        below = np.tril_indices(len(values), -1)
        slopes = slopes + 2 * turns[:, *below] @ quotients[below]
        has_none = is_uneven.any(axis=(0, 1))
    else:
        moves = np.diagonal(spectrum.rotated, axis1=1, axis2=2)
        apart = np.where(np.eye(len(values), dtype=bool), 0, abs(spectrum.rotated)) + abs(
            moves[:, :, None] - moves[:, None]
        )
        is_split = is_tied & (apart > noise_of(spectrum.rotated))
        has_none = (is_split.any(axis=2)[..., None] & is_uneven.any(axis=1)).any(axis=1)
    return np.where(has_none, values.sum() * np.nan, slopes)
