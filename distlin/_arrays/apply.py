"""Applies an operation to whatever the caller gave: arrays, labelled arrays or traced values."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distlin._arrays.shortcuts import Shortcuts, find_shortcut
from distlin._arrays.unlabelled import apply_arrays
from distlin._core.call import Call, Policy
from distlin._core.operation import OperationSpec
from distlin._core.results import package
from distlin._trace.array import holds_traced
from distlin._trace.failing import operate
from distlin._trace.recorder import is_tracing, own_code

_SHORTCUTS: dict[OperationSpec, Shortcuts] = defaultdict(dict)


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
    policy = Policy.from_keywords(op.name, on_error, return_status)
    return package(*apply_any(op, inputs, options, policy, where, dims, _SHORTCUTS[op]))


def apply_any(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any,
    dims: Any,
    kept: Shortcuts,
) -> tuple[Call, Sequence[Any]]:
    """The bound call, and a value of the inputs' kind for each of its `results`."""
    given = inputs if where is None else [*inputs, where]
    if dims is None and (shortcut := find_shortcut(kept, op, given, len(inputs), options, policy)):
        call, run = shortcut
        return call, _as_scalars(run(given))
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
    return call, _as_scalars(results)


def _as_scalars(results: Sequence[Any]) -> list[Any]:
    """As in NumPy, one number comes as a scalar."""
    return [r[()] if isinstance(r, np.ndarray) and not r.ndim else r for r in results]
