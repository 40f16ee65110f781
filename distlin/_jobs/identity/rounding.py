"""Whether a block that was computed again is the one that is stored."""

import math

import numpy as np

from distlin._core.operation import Array

# With fewer matrices than this, a block does not show what size each entry usually has.
_FEWEST_MATRICES = 8
_NOISE = 64  # in units of eps times the largest entry of a matrix


def are_identical(stored: Array, computed: Array) -> bool:
    """To the bit, but for the payload of a NaN."""
    if stored.dtype.kind == "c":
        parts = (stored.real, computed.real), (stored.imag, computed.imag)
        return all(are_identical(*pair) for pair in parts)
    if stored.dtype.kind != "f":
        return np.array_equal(stored, computed, equal_nan=stored.dtype.kind in "mM")
    bits = f"u{stored.itemsize}"
    differ = stored.view(bits) != computed.view(bits)
    return bool(np.isnan(stored[differ]).all() and np.isnan(computed[differ]).all())


def agree(stored: Array, computed: Array, batch_rank: int) -> bool:
    """Whether two blocks differ by no more than rounding, as on another processor.

    An entry's error is taken relative to its size plus the usual size of that entry in the block.
    Half of the errors must be near rounding, and ill-conditioned matrices may lose half the digits.
    """
    if np.array_equal(stored, computed, equal_nan=stored.dtype.kind in "fcmM"):
        return True
    finite = np.isfinite(stored)
    if stored.dtype.kind not in "fc" or not (
        np.array_equal(finite, np.isfinite(computed))
        and np.array_equal(stored[~finite], computed[~finite], equal_nan=True)
    ):
        return False
    matrices = math.prod(stored.shape[:batch_rank])
    columns = stored.size // matrices if matrices >= _FEWEST_MATRICES else 1
    eps = float(np.finfo(stored.dtype).eps)
    wide = np.result_type(stored.dtype, np.float64)
    with np.errstate(all="ignore"):
        old, new = (
            np.where(finite, a, 0).astype(wide).reshape(matrices, -1) for a in (stored, computed)
        )
        is_noise = _noise(old, new, eps)
        old, new = (np.where(is_noise, 0, a).reshape(-1, columns) for a in (old, new))
        sizes = np.maximum(abs(old), abs(new))
        errors = abs(old - new) / (sizes + _median_of_nonzero(sizes, sizes))
    errors[sizes == 0] = 0
    return bool(errors.max() <= eps**0.5 and _median_of_nonzero(errors, sizes).max() <= eps**0.75)


def _noise(old: Array, new: Array, eps: float) -> Array:
    """The entries that would be 0 but for rounding, as beside the diagonal of `a @ inv(a)`.

    A real value can be tiny too. So they count as noise only if some, but not all, change sign.
    """
    sizes = np.maximum(abs(old), abs(new))
    is_tiny = (sizes > 0) & (sizes <= _NOISE * eps * sizes.max(axis=1, keepdims=True))
    flips = (np.sign(old.real) != np.sign(new.real))[is_tiny]
    return np.asarray(is_tiny & flips.any() & ~flips.all())


def _median_of_nonzero(values: Array, sizes: Array) -> Array:
    """The median of each column, leaving out entries of size 0, such as blank matrices."""
    counts = np.count_nonzero(sizes, axis=0)
    ordered = np.sort(np.where(sizes > 0, values, -1), axis=0)
    middle = ordered[len(values) - 1 - counts // 2, np.arange(values.shape[1])]
    return np.asarray(np.maximum(middle, 0))
