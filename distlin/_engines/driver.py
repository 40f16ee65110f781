"""Runs a call on NumPy arrays: converts inputs, allocates outputs, and deals with failures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import DType, blank, working_dtype
from distlin._core.errors import CARRY_ON, MatrixError, ShapeError
from distlin._core.kernel import KernelSpec, LanesSpec, PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.batches import as_planes, has_contiguous_core, spread, without_repeats
from distlin._engines.choice import find_kernel

_RAW_ADVICE = 'To carry on past such matrices, use the function in distlin with on_error="nan".'


def run(
    call: Call, arrays: Sequence[Any], offset: tuple[int, ...] | None, with_dropped: bool = False
) -> tuple[Array, ...]:
    """The call's results. `offset` is where these arrays start in the whole batch, if known."""
    inputs = [_unmasked(call, position, array) for position, array in enumerate(arrays)]
    batches = [_batch_of(call, position, array) for position, array in enumerate(inputs)]
    kernel = call.form.kernel
    if isinstance(kernel, PlainKernel):
        return (_move_entries(call, kernel, inputs[0], batches[0]),)

    batch = np.broadcast_shapes(*batches)
    outputs = [np.empty(batch + output.core, output.dtype) for output in call.outputs]
    status = np.zeros(batch, np.uint8)
    if status.size:
        _compute(call, kernel, *_arranged(call, inputs, outputs, batch), status)
        if status.any():
            _handle_failures(call, outputs, status, offset)

    declared = zip(outputs, call.form.outputs, strict=True)
    results = [array for array, output in declared if with_dropped or not output.dropped]
    return (*results, status) if call.policy.returns_status else tuple(results)


def _move_entries(call: Call, kernel: PlainKernel, array: Array, batch: tuple[int, ...]) -> Array:
    (output,) = call.outputs
    if not array.size:
        return np.zeros(batch + output.core, output.dtype)
    with np.errstate(all="ignore"):
        result: Array = kernel.function(array, output.dtype, **call.kernel_options)
    return result


def _unmasked(call: Call, position: int, array: Any) -> Array:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    dtype = call.input_dtypes[position]
    if dtype.kind not in "fc":
        name = call.form.inputs[position].name
        raise TypeError(
            f"{call.op.name}: {name} has masked entries and dtype {array.dtype}, but needs a "
            "float dtype to hold them as NaN"
        )
    return np.asarray(array.astype(dtype).filled(np.nan))


def _batch_of(call: Call, position: int, array: Array) -> tuple[int, ...]:
    """Compiled kernels trust shapes, and a Dask block can differ from what its array declares."""
    core = call.input_cores[position]
    split = array.ndim - len(core)
    if split < 0 or array.shape[split:] != core:
        raise ShapeError(
            f"{call.op.name}: a block of {call.form.inputs[position].name} has shape "
            f"{array.shape}, but needs to end in {core} as its array declares"
        )
    return array.shape[:split]


def generated_code(call: Call) -> str:
    """What the `simd` engine compiles for this call, on contiguous arrays."""
    from distlin._engines.lanes.cpu import launch

    spec, batch = call.form.kernel, (1, 2)
    assert isinstance(spec, KernelSpec)
    assert isinstance(spec.lanes, LanesSpec)
    given = zip(call.input_cores, call.input_dtypes, strict=True)
    inputs, outputs = _arranged(
        call,
        [np.zeros(batch + core, dtype) for core, dtype in given],
        [np.zeros(batch + output.core, output.dtype) for output in call.outputs],
        batch,
    )
    ready, targets = _for_kernel(call, inputs, outputs, batch)
    factored = _factored(spec, inputs)
    return launch.generated_code(spec.lanes, factored, ready, targets, call.kernel_options)


def _arranged(
    call: Call, inputs: Arrays, outputs: Arrays, batch: tuple[int, ...]
) -> tuple[Arrays, Arrays]:
    """The arrays in the kernel's order and shapes, each with the whole batch."""
    own = [spread(a, batch, len(core)) for a, core in zip(inputs, call.input_cores, strict=True)]
    captured = [spread(array, batch, array.ndim) for array in call.form.captured]
    return call.form.arrange([*own, *captured], outputs)


def _for_kernel(
    call: Call, inputs: Arrays, outputs: Arrays, batch: tuple[int, ...]
) -> tuple[Arrays, Arrays]:
    """The same arrays, or stand-ins with the dtypes and the strides that the kernel needs."""
    if call.op.dtypes == "own":
        dtypes = [*call.input_dtypes, *(array.dtype for array in call.form.captured)]
    else:
        dtypes = [working_dtype(call.dtype)] * len(inputs)
        outputs = [_writable_by_kernel(array, batch, call.op.can_fail) for array in outputs]
    any_strides = call.engine == "simd"
    pairs = zip(inputs, dtypes, strict=True)
    return [_conformed(array, batch, dtype, any_strides) for array, dtype in pairs], outputs


def _factored(spec: KernelSpec, inputs: Arrays) -> tuple[int, ...]:
    return tuple(position for position in spec.factored if position < len(inputs))


def _compute(call: Call, spec: KernelSpec, inputs: Arrays, outputs: Arrays, status: Array) -> None:
    batch, factored = status.shape, _factored(spec, inputs)
    ready, targets = _for_kernel(call, inputs, outputs, batch)
    kernel = find_kernel(spec, call.engine, factored)
    for *plane, codes in as_planes([*ready, *targets, status], batch, factored):
        kernel(plane[: len(ready)], plane[len(ready) :], codes, **call.kernel_options)

    for position, (target, output) in enumerate(zip(targets, outputs, strict=True)):
        if target is output:
            continue
        with np.errstate(all="ignore"):
            output[...] = target
        if output.dtype == np.float16 and call.op.can_fail and position not in spec.may_be_infinite:
            lost = (np.isinf(output) & np.isfinite(target)).reshape(*batch, -1).any(axis=-1)
            status[lost & (status == Status.OK)] = Status.OVERFLOW


def _conformed(array: Array, batch: tuple[int, ...], dtype: DType, any_strides: bool) -> Array:
    core_rank = array.ndim - len(batch)
    if array.dtype == dtype and (any_strides or has_contiguous_core(array, core_rank)):
        return array
    return spread(np.array(without_repeats(array, core_rank), dtype, order="C"), batch, core_rank)


def _writable_by_kernel(array: Array, batch: tuple[int, ...], can_fail: bool) -> Array:
    is_index = can_fail and array.dtype.kind == "i"
    dtype = np.dtype(np.int32) if is_index else working_dtype(array.dtype)
    if array.dtype == dtype and has_contiguous_core(array, array.ndim - len(batch)):
        return array
    return np.empty(array.shape, dtype)


def _handle_failures(
    call: Call, outputs: Arrays, status: Array, offset: tuple[int, ...] | None
) -> None:
    failed = np.flatnonzero(status != 0)
    if call.policy.raises:
        index = None
        if offset is not None:
            place = np.unravel_index(failed[0], status.shape)
            index = tuple(int(i + o) for i, o in zip(place, offset, strict=True))
        advice = _RAW_ADVICE if call.op.always_raises else CARRY_ON
        code = Status(status.flat[failed[0]])
        raise MatrixError(call.op.name, code, index, advice, call.op.hints.get(code, ""))
    for output in outputs:
        output.reshape(status.size, -1)[failed] = blank(output.dtype)
