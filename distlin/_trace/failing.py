"""Steps that can fail a matrix: distlin's operations, and conditions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distlin._core.call import Call, Policy, bind, check_mask, selection, without_extra_axes
from distlin._core.dtypes import blank
from distlin._core.operation import OperationSpec
from distlin._core.status import Status
from distlin._trace.array import Traced, constant, stretched, traced
from distlin._trace.program import Check, Operate
from distlin._trace.recorder import recorder

WITH_STATUS = Policy(raises=False, returns_status=True)


def fail_with(codes: Any) -> None:
    """Fails the matrix with the first of these statuses that is not `OK`."""
    active = recorder()
    if active.caught is None:
        if codes.size:
            active.emit(Check(), [codes.value])
        return
    for code in codes.ravel():
        active.caught = np.where(active.caught == 0, code, active.caught)


def fail_unless(condition: Any, status: Status) -> None:
    holds = traced(condition).all()
    fail_with(np.where(holds, constant(Status.OK, np.uint8), constant(status, np.uint8)))


def catching(function: Callable[[], Sequence[Any]], blanks: bool = True) -> list[Any]:
    """Runs a function without failing the matrix. Gives its results, and then its status."""
    active = recorder()
    outer, active.caught = active.caught, constant(Status.OK, np.uint8)
    try:
        results, status = function(), active.caught
    finally:
        active.caught = outer
    if blanks:
        results = [np.where(status == 0, r, constant(blank(r.dtype))) for r in results]
    return [*results, status]


def masked(op: str, results: Sequence[Any], where: Any, policy: Policy) -> list[Any]:
    """Applies `where` to the results of a call that was made `WITH_STATUS` and without a mask."""
    *outputs, status = results
    mask = without_extra_axes(traced(where), status.ndim)
    check_mask(op, status.shape, mask.shape, mask.dtype)
    selected = stretched(selection(mask), status.shape)
    if policy.raises:
        fail_with(np.where(selected, status, constant(Status.OK, np.uint8)))
    kept = []
    for output in outputs:
        is_kept = selected.reshape(status.shape + (1,) * (output.ndim - status.ndim))
        kept.append(np.where(is_kept, output, constant(blank(output.dtype))))
    status = np.where(selected, status, constant(Status.SKIPPED, np.uint8))
    return [*kept, status] if policy.returns_status else kept


def operate(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any = None,
) -> tuple[Call, list[Any]]:
    """The bound call, and one traced array for each of its `results`."""
    arrays = [traced(given) for given in inputs]
    shapes, dtypes = [array.shape for array in arrays], [array.dtype for array in arrays]
    call = bind(op, shapes, dtypes, options, policy)
    if where is not None:
        return call, masked(op.name, operate(op, inputs, options, WITH_STATUS)[1], where, policy)
    arrays = [traced(array, call.dtype) for array in arrays]
    if not op.can_fail:
        return call, [_in_numpy(call, arrays)]

    cores = list(zip(arrays, call.input_cores, strict=True))
    batch = np.broadcast_shapes(*(a.shape[: a.ndim - len(core)] for a, core in cores))
    count = math.prod(batch)
    stacks = [stretched(a, batch + core).reshape(count, *core).value for a, core in cores]
    types = [((count, *output.core), output.dtype) for output in call.outputs]
    primitive = Operate(bind(op, shapes, dtypes, options, WITH_STATUS), policy.raises)
    values = recorder().emit(primitive, stacks, *types, ((count,), np.dtype(np.uint8)))
    *outputs, status = (Traced(v).reshape(batch + v.shape[1:]).copy() for v in values)
    if policy.raises:
        fail_with(Traced(values[-1]))
    kept = [a for a, output in zip(outputs, call.form.outputs, strict=True) if not output.dropped]
    return call, [*kept, status] if policy.returns_status else kept


def _in_numpy(call: Call, arrays: Sequence[Any]) -> Any:
    if call.op.in_numpy:
        return call.op.in_numpy(*arrays)
    # The kernel only moves entries, so running it on 1, 2, 3... shows where each goes. 0 is a zero.
    (array,), kernel = arrays, call.kernel
    numbers = np.arange(1, array.size + 1).reshape(array.shape)
    places = np.zeros(call.outputs[0].core, numbers.dtype)
    kernel.function(numbers, places, **call.kernel_options)  # type: ignore[union-attr]
    return Traced(recorder().rearrange([traced(0, array.dtype).value, array.value], places))
