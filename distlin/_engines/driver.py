"""Runs a call on arrays: converts inputs, allocates outputs, and deals with failures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlin._core.call import Call, check_mask
from distlin._core.devices import is_on_gpu, load_cupy, module_of, to_host
from distlin._core.dtypes import DType, blank, working_dtype
from distlin._core.errors import CARRY_ON, MatrixError, ShapeError
from distlin._core.kernel import KernelSpec, LanesSpec, PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status, has_failed
from distlin._engines.batches import as_planes, has_contiguous_core, spread, without_repeats
from distlin._engines.choice import find_kernel
from distlin._engines.masks import compute_selected, pays_to_gather

_RAW_ADVICE = 'To carry on past such matrices, use the function in distlin with on_error="nan".'


def run(
    call: Call, arrays: Sequence[Any], offset: tuple[int, ...] | None, with_dropped: bool = False
) -> tuple[Array, ...]:
    """The call's results, which are on the GPU if any input is.

    `offset` is where these arrays start in the whole batch, if known.
    """
    xp = load_cupy() if call.engine == "cuda" else np
    # An array on another GPU is copied to the current one.
    move = to_host if xp is np else xp.asarray
    results = _run(call, [move(a) if is_on_gpu(a) else a for a in arrays], offset, with_dropped, xp)
    return tuple(map(load_cupy().asarray if any(map(is_on_gpu, arrays)) else to_host, results))


def _run(
    call: Call, arrays: Sequence[Any], offset: tuple[int, ...] | None, with_dropped: bool, xp: Any
) -> tuple[Array, ...]:
    """`xp` is NumPy or CuPy, whichever holds the kernel's arrays."""
    mask = xp.asarray(_without_gaps(arrays[-1]), bool) if call.is_masked else None
    given = arrays[: len(arrays) - call.is_masked]
    inputs = [_unmasked(call, position, array) for position, array in enumerate(given)]
    batches = [_batch_of(call, position, array) for position, array in enumerate(inputs)]
    kernel = call.form.kernel
    if isinstance(kernel, PlainKernel):
        return (_move_entries(call, kernel, inputs[0], batches[0]),)

    batch = np.broadcast_shapes(*batches)
    outputs = [xp.empty(batch + output.core, output.dtype) for output in call.outputs]
    status = xp.zeros(batch, np.uint8)
    if status.size:
        blanks = _fill(call, kernel, inputs, outputs, status, mask)
        if blanks.any():
            _handle_failures(call, outputs, status, blanks, offset)

    declared = zip(outputs, call.form.outputs, strict=True)
    results = [array for array, output in declared if with_dropped or not output.dropped]
    return (*results, status) if call.policy.returns_status else tuple(results)


def _fill(
    call: Call, spec: KernelSpec, inputs: Arrays, outputs: Arrays, status: Array, mask: Array | None
) -> Array:
    """Computes outputs and statuses. It gives nonzero where outputs are yet to be blanked."""

    def compute(inputs: Arrays, outputs: Arrays, status: Array) -> None:
        _compute(call, spec, *_arranged(call, inputs, outputs, status.shape), status)

    if mask is None:
        compute(inputs, outputs, status)
        return status
    check_mask(call.op.name, status.shape, mask.shape, mask.dtype)
    selected, inputs = spread(mask, status.shape, 0), _spread(call, inputs, status.shape)
    if status.ndim and not is_on_gpu(status) and pays_to_gather(call, inputs, selected):
        compute_selected(call, compute, inputs, outputs, status, selected)
        return has_failed(status)  # type: ignore[no-any-return]
    compute(inputs, outputs, status)
    status[...] = module_of(status).where(selected, status, np.uint8(Status.SKIPPED))
    return status


def _without_gaps(mask: Any) -> Any:
    """A masked entry of `where` selects nothing."""
    return mask.filled(0) if np.ma.isMaskedArray(mask) else mask


def _move_entries(call: Call, kernel: PlainKernel, array: Array, batch: tuple[int, ...]) -> Array:
    (output,) = call.outputs
    if not array.size:
        return np.zeros(batch + output.core, output.dtype)
    with np.errstate(all="ignore"):
        result: Array = kernel.function(array, output.dtype, **call.kernel_options)
    return result


def _unmasked(call: Call, position: int, array: Any) -> Array:
    if not np.ma.is_masked(array):
        return array if is_on_gpu(array) else np.asarray(array)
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
    """What `simd` or `cuda` compiles for this call, on contiguous arrays."""
    from distlin._engines.lanes.cpu import launch
    from distlin._engines.lanes.cuda import ptx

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
    generate = ptx.generated_code if call.engine == "cuda" else launch.generated_code
    return generate(spec.lanes, factored, ready, targets, call.kernel_options)


def _arranged(
    call: Call, inputs: Arrays, outputs: Arrays, batch: tuple[int, ...]
) -> tuple[Arrays, Arrays]:
    """The arrays in the kernel's order and shapes, each with the whole batch."""
    captured = [spread(array, batch, array.ndim) for array in call.form.captured]
    return call.form.arrange([*_spread(call, inputs, batch), *captured], outputs)


def _spread(call: Call, inputs: Arrays, batch: tuple[int, ...]) -> Arrays:
    return [spread(a, batch, len(core)) for a, core in zip(inputs, call.input_cores, strict=False)]


def _for_kernel(
    call: Call, inputs: Arrays, outputs: Arrays, batch: tuple[int, ...]
) -> tuple[Arrays, Arrays]:
    """The same arrays, or stand-ins with the dtypes and the strides that the kernel needs."""
    if call.op.dtypes == "own":
        own = call.input_dtypes[: len(call.form.inputs)]
        dtypes = [*own, *(array.dtype for array in call.form.captured)]
    else:
        dtypes = [working_dtype(call.dtype)] * len(inputs)
        outputs = [_writable_by_kernel(array, call.op.can_fail) for array in outputs]
    any_strides, xp = call.engine != "lapack", module_of(outputs[0])
    pairs = zip(inputs, dtypes, strict=True)
    return [_conformed(array, batch, dtype, any_strides, xp) for array, dtype in pairs], outputs


def _factored(spec: KernelSpec, inputs: Arrays) -> tuple[int, ...]:
    return tuple(position for position in spec.factored if position < len(inputs))


def _compute(call: Call, spec: KernelSpec, inputs: Arrays, outputs: Arrays, status: Array) -> None:
    batch, factored = status.shape, _factored(spec, inputs)
    ready, targets = _for_kernel(call, inputs, outputs, batch)
    kernel = find_kernel(spec, call.engine, factored)
    arrays = [*ready, *targets, status]
    # A GPU takes the whole batch in one launch.
    for *plane, codes in [arrays] if is_on_gpu(status) else as_planes(arrays, batch, factored):
        kernel(plane[: len(ready)], plane[len(ready) :], codes, **call.kernel_options)

    for position, (target, output) in enumerate(zip(targets, outputs, strict=True)):
        if target is output:
            continue
        with np.errstate(all="ignore"):
            output[...] = target
        if output.dtype == np.float16 and call.op.can_fail and position not in spec.may_be_infinite:
            lost = (np.isinf(output) & np.isfinite(target)).reshape(*batch, -1).any(axis=-1)
            status[lost & (status == 0)] = Status.OVERFLOW.value


def _conformed(
    array: Array, batch: tuple[int, ...], dtype: DType, any_strides: bool, xp: Any
) -> Array:
    core_rank = array.ndim - len(batch)
    is_usable = isinstance(array, xp.ndarray) and array.dtype == dtype
    if is_usable and (any_strides or has_contiguous_core(array, core_rank)):
        return array
    return spread(xp.array(without_repeats(array, core_rank), dtype, order="C"), batch, core_rank)


def _writable_by_kernel(array: Array, can_fail: bool) -> Array:
    is_index = can_fail and array.dtype.kind == "i"
    dtype = np.dtype(np.int32) if is_index else working_dtype(array.dtype)
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    return module_of(array).empty(array.shape, dtype)  # type: ignore[no-any-return]


def _handle_failures(
    call: Call, outputs: Arrays, status: Array, blanks: Array, offset: tuple[int, ...] | None
) -> None:
    if call.policy.raises and len(failed := np.flatnonzero(has_failed(status))):
        first, index = int(failed[0]), None
        if offset is not None:
            place = np.unravel_index(first, status.shape)
            index = tuple(int(i + o) for i, o in zip(place, offset, strict=True))
        advice = _RAW_ADVICE if call.op.always_raises else CARRY_ON
        code = Status(int(status.reshape(-1)[first]))
        raise MatrixError(call.op.name, code, index, advice, call.op.hints.get(code, ""))
    places = np.flatnonzero(blanks != 0)
    for output in outputs:
        output.reshape(status.size, -1)[places] = blank(output.dtype)
