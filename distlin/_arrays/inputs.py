"""Turns whatever the caller passed into NumPy and Dask arrays."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr

from distlin._arrays.located import is_labelled
from distlin._arrays.open import open as open_store
from distlin._arrays.packed import unpacked
from distlin._core.call import WHERE, choose_form
from distlin._core.devices import is_on_gpu
from distlin._core.dtypes import DType
from distlin._core.errors import ShapeError
from distlin._core.operation import Array, OperationSpec
from distlin._core.shapes import Shape
from distlin._io.limits import check_fits
from distlin._io.sources.sliced import is_sliceable


def as_arrays(op: OperationSpec, inputs: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
    """Dask and CuPy arrays, and NumPy arrays with NaN for their masked entries."""
    if all(type(value) is np.ndarray for value in inputs):
        return list(inputs)
    _, form = choose_form(op, [None] * len(inputs), options)
    return [_as_array(op, a.name, value) for a, value in zip(form.inputs, inputs, strict=False)]


def as_mask(op: OperationSpec, where: Any) -> Any:
    """`where` as an array. A masked entry of it selects nothing."""
    return where.filled(0) if np.ma.isMaskedArray(where) else _as_array(op, WHERE.name, where)


def shape_of(array: Array | da.Array) -> Shape:
    return tuple(None if math.isnan(length) else int(length) for length in array.shape)


def dtype_of(op: OperationSpec, array: Array | da.Array) -> DType:
    """The dtype once masked entries are NaN. A masked Dask array is filled only in its tasks."""
    is_masked = isinstance(array, da.Array) and np.ma.isMaskedArray(array._meta)
    return _with_room_for_nan(op, array.dtype) if is_masked else array.dtype


def _with_room_for_nan(op: OperationSpec, dtype: DType) -> DType:
    return np.dtype(np.float64) if dtype.kind in "biu" and not op.always_raises else dtype


def _as_array(op: OperationSpec, name: str, value: Any) -> Any:
    if is_labelled(value):  # In a list, or where axes count by position.
        return unpacked(f"{op.name}: {name}", value, value.data)
    if isinstance(value, da.Array) or is_on_gpu(value):
        return value
    if isinstance(value, zarr.Array):
        return open_store(value)
    if isinstance(value, list | tuple):
        return _from_nested(op, name, value)
    is_location = isinstance(value, str | zarr.Group) or hasattr(value, "__fspath__")
    if not is_location:
        if is_sliceable(value) and not isinstance(value, np.ndarray | np.generic):
            nbytes = math.prod(value.shape or ()) * getattr(value.dtype, "itemsize", 1)
            advice = "pass it through dl.open, which reads it a block at a time"
            check_fits(nbytes, f"{op.name}: {name} would be read whole, and", advice)
        array = np.asanyarray(value)  # A netCDF4 Variable, for one, becomes a masked array.
        if np.ma.isMaskedArray(array):
            return _filled(op, name, array)
        if array.ndim or array.dtype != object:
            return np.asarray(array)
    hint = "; dl.open opens a store" if is_location else ""
    raise TypeError(f"{op.name}: {name} is {reprlib.repr(value)}, but needs to be an array{hint}")


def _filled(op: OperationSpec, name: str, array: Any) -> Array:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    dtype = _with_room_for_nan(op, array.dtype)
    if dtype.kind not in "fc":
        raise TypeError(
            f"{op.name}: {name} has masked entries and dtype {dtype}, but needs a float dtype to "
            "hold them as NaN"
        )
    return np.asarray(array.astype(dtype, copy=False).filled(np.nan))


def _from_nested(op: OperationSpec, name: str, items: Sequence[Any]) -> Any:
    try:
        if not _needs_care(items):
            return np.asarray(items)
        parts = [_as_array(op, name, item) for item in items]
        is_lazy = any(isinstance(part, da.Array) for part in parts)
        return da.stack(parts) if is_lazy else np.stack(parts)
    except ValueError as error:
        raise ShapeError(f"{op.name}: {name} is a list whose items need equal shapes") from error


def _needs_care(item: Any) -> bool:
    """`np.asarray` would drop the masks in a list, and compute its lazy arrays."""
    if isinstance(item, list | tuple):
        return any(map(_needs_care, item))
    return hasattr(item, "__array__") and not (type(item) is np.ndarray or np.isscalar(item))
