"""Windows as NumPy makes them, and functions to run on them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import distlin as dl

MODES = ("reflect", "symmetric", "edge", "wrap", "constant")


def by_numpy(a, sizes, mode="reflect", fill=np.nan, steps=None):
    """`sizes` and `steps` are by axis."""
    widths = [(sizes[i] // 2, (sizes[i] - 1) // 2) if i in sizes else (0, 0) for i in range(a.ndim)]
    padded = np.pad(a, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))
    axes = sorted(sizes)
    view = sliding_window_view(padded, [sizes[axis] for axis in axes], axes)
    view = view[tuple(slice(None, None, (steps or {}).get(i)) for i in range(a.ndim))]
    first = axes[-1] + 1
    return np.moveaxis(view, range(a.ndim, view.ndim), range(first, first + len(axes)))


def image(*shape, seed=0):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-99, 99, shape).astype(float)


def weighted(w):
    """A sum that shows the place of each entry."""
    return (w * np.arange(1, w.size + 1).reshape(w.shape)).sum()


total = dl.vectorize(np.sum, signature="(y_window,x_window)->()")
placed = dl.vectorize(weighted, signature="(y_window,x_window)->()")
