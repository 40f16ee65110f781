"""`dl.windows`: each position's neighbourhood, without a copy."""

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import dask.array as da
import numpy as np

from distlin._arrays.blocks import lazy_windows
from distlin._arrays.inputs import as_arrays, dtype_of
from distlin._arrays.layers import source_of
from distlin._arrays.located import is_labelled, relocated
from distlin._arrays.packed import packing_of
from distlin._core.dims import window_dims
from distlin._core.dtypes import DType
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, InputSpec, OperationSpec
from distlin._engines.windows import Slide, Windows
from distlin._io import grid
from distlin._io.limits import check_fits

Mode = Literal["reflect", "symmetric", "edge", "wrap", "constant"]
Lengths = int | Sequence[int] | Mapping[Any, int]

# This spec only serves to convert `a` as any operation converts an input.
_SPEC = OperationSpec("windows", lambda: Form((InputSpec("a", ""),), (), None), lambda lengths: 0)
# The tracer's tables take this many bytes for each entry of a window.
_TRACED_BYTES = 16


def windows(
    a: Any, shape: Lengths, *, mode: Mode = "reflect", fill: Any = np.nan, step: Lengths = 1
) -> Any:
    """Gives each position its window, as a view that operations read in place.

    The values are those of `np.pad` and then `sliding_window_view`. The window's axes come right
    after the last axis that has one, and are named as in `y_window`.

    Args:
        a: A NumPy, Dask, Zarr or xarray array.
        shape: The window's lengths along the leading axes, or a dict by axis or dimension. A window
            of length n reaches `n // 2` back.
        mode: What lies past the ends, as in `np.pad`: "reflect", "symmetric", "edge", "wrap" or
            "constant".
        fill: The value for "constant". Integers become float64 to hold NaN.
        step: Keeps every step-th position from the first on. One number, or one for each window
            axis in either form of `shape`.

    Returns:
        An array of the same kind as `a`. It is read-only, or lazy if `a` is lazy or stored.
    """
    if mode not in get_args(Mode):
        raise ValueError(f"windows: mode is {mode!r}, but needs to be one of {get_args(Mode)}")
    (array,) = as_arrays(_SPEC, [a], {})
    if math.isnan(sum(array.shape)):
        raise ShapeError(
            f"windows: a has shape {array.shape}, but needs known lengths; call "
            "compute_chunk_sizes() on it"
        )
    opened = source_of(array) if isinstance(array, da.Array) else None
    dims = a.dims if is_labelled(a) else (opened and opened.dims) or ()
    sizes = _by_axis("shape", shape, range(array.ndim), array.ndim, dims)
    steps = _by_axis("step", step, list(sizes), array.ndim, dims)
    if not np.iterable(step):
        steps = dict.fromkeys(sizes, *steps.values())
    if steps.keys() - sizes.keys() or (len(steps) < len(sizes) and not isinstance(step, Mapping)):
        raise ValueError(f"windows: step is {step!r}, but needs the same axes as shape, {shape!r}")
    slides = {}
    for axis, size in sorted(sizes.items()):
        length, every = array.shape[axis], steps.get(axis, 1)
        slides[axis] = Slide(length, size, every, size // 2, -(-length // every))
    first, rank = max(slides) + 1, array.ndim
    order = (*range(first), *range(rank, rank + len(slides)), *range(first, rank))
    dtype = dtype_of(_SPEC, array)
    dtype, fill = _with_fill(dtype, fill) if mode == "constant" else (dtype, None)
    made = Windows(array.shape, slides, order, dtype, mode, fill)

    advice = "use a smaller window"
    nbytes = math.prod(sizes.values()) * max(dtype.itemsize, _TRACED_BYTES)
    check_fits(nbytes, f"windows: one window of shape {shape!r}", advice)
    if not array.size:
        values: Any = np.empty_like(array, dtype, shape=grid.extent(made.whole))
    elif isinstance(array, da.Array):
        values = lazy_windows(array, made)
    else:
        check_fits(made.nbytes(made.whole), "windows: a with its padding", f"{advice}, or dl.open")
        values = made.view(array, grid.whole(array.shape), made.whole)
    return _labelled(a, values, made) if is_labelled(a) else values


def _by_axis(
    name: str, given: Any, axes: Sequence[int], rank: int, dims: Sequence[Hashable]
) -> dict[int, int]:
    """Positive lengths by axis. Those of a sequence go to the first of `axes`."""
    subject = f"windows: {name} is {given!r}"
    if not isinstance(given, Mapping):
        lengths = list(given) if np.iterable(given) else [given]
        if len(lengths) > len(axes):
            raise ShapeError(f"{subject}, but needs at most {len(axes)} lengths")
        dims, given = (), dict(zip(axes, lengths, strict=False))
    found = {}
    for key, length in given.items():
        is_number = isinstance(key, int | np.integer) and -rank <= key < rank
        if not (is_number or key in dims):
            has = f"the dimensions {tuple(dims)}" if dims else f"{rank} axes without names"
            raise ShapeError(f"{subject}, but a has {has}")
        if not hasattr(length, "__index__") or isinstance(length, bool):
            raise TypeError(f"{subject}, but needs integers")
        axis = dims.index(key) if key in dims else int(key) % rank
        if length < 1 or axis in found:
            raise ValueError(f"{subject}, but needs one length of 1 or more for each of its axes")
        found[axis] = operator.index(length)
    if not found:
        raise ValueError(f"{subject}, but needs at least one length")
    return found


def _with_fill(dtype: DType, fill: Any) -> tuple[DType, Any]:
    """The dtype of the windows, and `fill` as one of its values."""
    if dtype.kind in "biu" and isinstance(fill, float | np.floating) and math.isnan(fill):
        dtype = np.dtype(np.float64)
    if not np.ndim(fill) and (dtype.kind == "c" or not np.iscomplexobj(fill)):
        with suppress(TypeError, ValueError, ArithmeticError), np.errstate(all="raise"):
            if (value := np.array(fill, dtype)[()]) == fill or dtype.kind not in "biu":
                return dtype, value
    raise ValueError(f"windows: fill is {fill!r}, but needs to be one value of a's dtype, {dtype}")


def _labelled(a: Any, values: Any, made: Windows) -> Any:
    dims = window_dims(a.dims, made.slides, made.order)
    if len(set(dims)) < len(dims) or set(dims).difference(a.dims).intersection(a.coords):
        raise ShapeError(
            f"windows: the result would have the dimensions {dims}, but needs a new name for "
            "each; rename those of a"
        )
    kept = {a.dims[axis]: slice(None, None, slide.step) for axis, slide in made.slides.items()}
    coords = a.coords.to_dataset().isel(kept, missing_dims="ignore").coords
    spent = packing_of("windows: a", a).spent_attributes
    attributes = {key: value for key, value in a.attrs.items() if key not in spent}
    result = type(a)(values, coords, dims, attrs=attributes)
    result.name = a.name  # The default would be Dask's token.
    result.encoding = {key: a.encoding[key] for key in a.encoding.keys() & {"grid_mapping"}}
    return relocated(result)
