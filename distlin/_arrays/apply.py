"""Applies an operation to whatever the caller gave: arrays, labelled arrays or traced values."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from distlin._arrays.shortcuts import as_scalars, find_shortcut
from distlin._arrays.unlabelled import apply_arrays
from distlin._core.call import Call, Policy
from distlin._core.operation import OperationSpec
from distlin._core.results import package
from distlin._trace.array import holds_traced
from distlin._trace.failing import operate
from distlin._trace.recorder import is_tracing, own_code


def apply(
    op: OperationSpec,
    inputs: Sequence[Any],
    on_error: str | None = None,
    return_status: bool = False,
    where: Any = None,
    dims: Any = None,
    **options: Any,
) -> Any:
    """What a public function returns."""
    given = inputs if where is None else [*inputs, where]
    shortcut = dims is None and find_shortcut(
        op, given, len(inputs), on_error, return_status, options
    )
    if shortcut:
        return shortcut(given)
    policy = Policy.from_keywords(op.name, on_error, return_status)
    return package(*apply_any(op, inputs, options, policy, where, dims))


def apply_any(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any,
    dims: Any,
) -> tuple[Call, Sequence[Any]]:
    """The bound call, and a value of the inputs' kind for each of its `results`."""
    given = inputs if where is None else [*inputs, where]
    xarray = sys.modules.get("xarray")  # There is no DataArray unless the caller imported it.
    if xarray and any(isinstance(value, xarray.DataArray | xarray.Dataset) for value in given):
        from distlin._arrays.labelled import apply_labelled

        return apply_labelled(op, inputs, options, policy, where, dims)
    if dims is not None:
        raise TypeError(f"{op.name}: dims names dimensions, but no input is an xarray.DataArray")
    if is_tracing() and holds_traced(given):
        with own_code():
            return operate(op, inputs, options, policy, where)
    call, results = apply_arrays(op, inputs, options, policy, where)
    return call, as_scalars(results)
