"""Values at the edges of each dtype, and a comparison with NumPy that tells them all apart."""

import itertools

import numpy as np

DTYPES = ["bool", "uint8", "int8", "int64", "uint64", "float16", "float32", "float64", "complex128"]


def edge_values(dtype, with_extremes=True):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        usual = [n for n in (0, 1, 2, 3, 7, 100, -1, -2, -7) if n >= limits.min]
        return np.array(usual + [limits.min, limits.max] * with_extremes, dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1, -1, 0.5, -2, 3, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 2.5, 3, 0.3, 100, np.inf]
    sizes = np.array(sizes + [limits.smallest_subnormal, limits.max] * with_extremes, dtype)
    return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)


def differs(found, expected, ulps, floor=0.0, signed_zeros=True):
    """Where two arrays of one dtype differ: in NaN, infinities, the signs of zeros, or in value.

    An error of `ulps` is allowed, on the size of the expected value plus `floor`.
    """
    if expected.dtype.kind not in "fc":
        return found != expected
    limits, is_wrong = np.finfo(expected.dtype), np.zeros(expected.shape, bool)
    pairs = [(found.real, expected.real), (found.imag, expected.imag)]
    size = np.maximum(*(abs(np.nan_to_num(theirs, posinf=0, neginf=0)) for _, theirs in pairs))
    with np.errstate(all="ignore"):
        allowed = ulps * (
            float(limits.eps) * (size + np.float64(floor)) + limits.smallest_subnormal
        )
        for ours, theirs in pairs:
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            is_wrong |= ~(is_same | (abs(ours - theirs) <= allowed))
            if signed_zeros:
                # C leaves the sign of a zero open where the other part is NaN.
                is_zero = (ours == 0) & (theirs == 0) & ~np.isnan(expected)
                is_wrong |= is_zero & (np.signbit(ours) != np.signbit(theirs))
    return is_wrong
