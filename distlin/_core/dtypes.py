"""Dtype inference. No rule looks at values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlin._core.operation import Form, OperationSpec, OutputSpec

DType = np.dtype[Any]

_FLOATS = ("float16", "float32", "float64", "complex64", "complex128")


def common_dtype(op: OperationSpec, form: Form, dtypes: Sequence[DType]) -> DType:
    """The dtype that the inputs promote to, which is that of the main result."""
    promoted: list[DType] = []
    needs_floats = op.dtypes in ("float", "real")
    for argument, dtype in zip(form.inputs, dtypes, strict=False):
        dtype = native(dtype)
        dtype = in_ticks(dtype) if op.specialise or op.keeps_dtypes else dtype
        if needed := _needed_instead(op, dtype, promoted):
            raise TypeError(f"{op.name}: {argument.name} has dtype {dtype}, but needs {needed}")
        promoted.append(np.dtype("float64") if needs_floats and dtype.kind in "biu" else dtype)
    return np.result_type(*promoted)


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_time(dtype: DType) -> bool:
    """Whether it is one of dates or of durations."""
    return dtype.kind in "mM"


def in_ticks(dtype: DType) -> DType:
    """Kernels take a date or a duration as the integer that NumPy holds for it."""
    return np.dtype(np.int64) if is_time(dtype) else dtype


def _needed_instead(op: OperationSpec, dtype: DType, earlier: Sequence[DType]) -> str | None:
    if isinstance(op.dtypes, tuple):
        if earlier and dtype != earlier[0]:
            return f"{earlier[0]}, the dtype of the first input"
        return None if dtype.name in op.dtypes else " or ".join(op.dtypes)
    if op.dtypes == "any" or dtype.kind in "biu":
        return None
    if op.dtypes == "number":
        return None if dtype.kind in "fc" else "a numeric dtype"
    accepted = _FLOATS[:3] if op.dtypes == "real" else _FLOATS
    return None if dtype.name in accepted else f"{', '.join(accepted)}, an integer or bool"


def output_dtype(output: OutputSpec, common: DType) -> DType:
    if output.dtype == "same":
        return common
    if output.dtype == "sum":
        return np.cumsum(np.empty(0, common)).dtype
    if output.dtype == "complex":
        return np.result_type(common, np.complex64)
    return np.finfo(common).dtype if output.dtype == "real" else np.dtype(output.dtype)


def blank(dtype: DType) -> Any:
    """What the outputs of a failed matrix hold. In an unsigned integer, -1 is the largest."""
    values = {"b": False, "i": -1, "u": -1, "f": np.nan, "c": complex(np.nan, np.nan)}
    return np.array("NaT" if is_time(dtype) else values[dtype.kind]).astype(dtype)[()]


def working_dtype(dtype: DType) -> DType:
    """The dtype in which a kernel reads or writes an array of this dtype."""
    return np.dtype("float32") if dtype == np.float16 else dtype
