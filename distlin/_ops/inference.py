"""Shapes and dtypes of results, without any data."""

import difflib
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distlin._core.call import Policy, choose_form
from distlin._core.dtypes import DType, common_dtype, output_dtype
from distlin._core.errors import ShapeError
from distlin._core.operation import OperationSpec
from distlin._core.shapes import Shape, infer_shapes
from distlin._ops.registry import OPERATIONS


def infer(
    name: str, *shapes: Sequence[int | None] | None, dtype: DTypeLike = "float64", **options: Any
) -> dict[str, tuple[Shape | None, DType]]:
    """The shape and dtype of each result of an operation, without any data.

    Args:
        name: A function, such as "eigh", or an operator of `raw_ops`, such as "Svd".
        shapes: One for each input. None stands for an unknown length or, in place of a shape,
            for an unknown rank.
        dtype: The dtype of the inputs.
        options: The operation's options, `on_error` and `return_status` included.

    Returns:
        `{output name: (shape, dtype)}`. A single output is named "result".
    """
    op = find_operation(name)
    checked = [_checked(name, shape) for shape in shapes]
    policy = Policy()
    if op.can_fail and not op.always_raises:
        keywords = options.pop("on_error", None), options.pop("return_status", False)
        policy = Policy.from_keywords(name, *keywords)
    if op.scalar_inputs:
        arrays = len(op.form(**op.check_options(options)).inputs)
        if checked[arrays:] in ([()] * op.scalar_inputs, [None] * op.scalar_inputs):
            del checked[arrays:]
    _, form = choose_form(op, checked, options)
    inferred = infer_shapes(op, form, checked)
    common = common_dtype(op, form, [np.dtype(dtype)] * len(checked))
    return {
        output.name: (inferred.whole(output.core), output_dtype(output, common))
        for output in policy.results(form)
    }


def find_operation(name: str) -> OperationSpec:
    if name not in OPERATIONS:
        close = difflib.get_close_matches(str(name), OPERATIONS, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "`distlin ops` lists them"
        raise ValueError(f"there is no operation {name!r}; {hint}")
    return OPERATIONS[name]


def _checked(name: str, shape: Any) -> Shape | None:
    if shape is None:
        return None
    if isinstance(shape, tuple | list) and all(
        length is None or (isinstance(length, numbers.Integral) and int(length) >= 0)
        for length in shape
    ):
        return tuple(None if length is None else int(length) for length in shape)
    raise ShapeError(
        f"{name}: a shape is {shape!r}, but needs to be None or a tuple of lengths and Nones"
    )
