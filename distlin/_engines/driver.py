"""Runs a call on arrays: checks inputs, allocates outputs, and deals with failures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from distlin._core.call import Call, check_mask, selection
from distlin._core.devices import is_on_gpu, load_cupy, to_host
from distlin._core.dtypes import DType, blank, in_ticks, is_time
from distlin._core.errors import CARRY_ON, MatrixError, ShapeError
from distlin._core.kernel import PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status, has_failed
from distlin._engines.batches import put_matrices, spread
from distlin._engines.computing import compute, move_entries
from distlin._engines.masks import compute_selected, most_to_gather
from distlin._engines.pieces import CountThreads, Work

_RAW_ADVICE = 'To carry on past such matrices, use the function in distlin with on_error="nan".'
_SKIPPED = np.uint8(Status.SKIPPED)

Offset = tuple[int, ...] | None


def run(
    call: Call,
    arrays: Sequence[Any],
    offset: Offset,
    with_dropped: bool = False,
    count_threads: CountThreads = None,
) -> tuple[Array, ...]:
    """The call's results, which are on the GPU if any input is.

    Args:
        offset: Where these arrays start in the whole batch, if known.
        count_threads: Says how many threads a large batch may use. The default is one.
    """
    came_from_gpu = any(map(is_on_gpu, arrays))
    stays_there = came_from_gpu and isinstance(call.kernel, PlainKernel) and call.kernel.takes_cupy
    xp = load_cupy() if call.engine == "cuda" or stays_there else np
    if came_from_gpu:  # An array on another GPU is copied to the current one.
        arrays = [(to_host if xp is np else xp.asarray)(a) if is_on_gpu(a) else a for a in arrays]
    mask = xp.asarray(selection(_without_gaps(arrays[-1]))) if call.is_masked else None
    given = arrays[: len(arrays) - call.is_masked]
    inputs = [_filled(call, position, array) for position, array in enumerate(given)]
    batch = np.broadcast_shapes(*(_batch_of(call, i, array) for i, array in enumerate(inputs)))

    results: tuple[Array, ...]
    if isinstance(call.kernel, PlainKernel):
        results = (move_entries(call, inputs[0], count_threads),)
    else:
        inputs = [spread(a, batch, len(c)) for a, c in zip(inputs, call.input_cores, strict=False)]
        outputs = [xp.empty(batch + out.core, in_ticks(out.dtype)) for out in call.outputs]
        status = xp.zeros(batch, np.uint8)
        if status.size:
            _compute_where(call, inputs, outputs, status, mask, offset, count_threads)
        outputs = [_typed(a, o.dtype, status) for a, o in zip(outputs, call.outputs, strict=True)]
        results = returned(call, outputs, status, with_dropped)
    return tuple(map(load_cupy().asarray if came_from_gpu else to_host, results))


def _typed(output: Array, dtype: DType, status: Array) -> Array:
    """Kernels write dates as integers, whose blank is not NaT."""
    if is_time(dtype):
        output = to_host(output).view(dtype)
        output[to_host(status) != 0] = blank(dtype)
    return output


def returned(call: Call, outputs: Arrays, status: Array, with_dropped: bool) -> tuple[Array, ...]:
    if not with_dropped and len(outputs) + call.policy.returns_status > len(call.results):
        outputs = [a for a, out in zip(outputs, call.form.outputs, strict=True) if not out.dropped]
    return (*outputs, status) if call.policy.returns_status else tuple(outputs)


def _compute_where(
    call: Call,
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    mask: Array | None,
    offset: Offset,
    count_threads: CountThreads,
) -> None:
    if mask is not None:
        check_mask(call.op.name, status.shape, mask.shape, mask.dtype)
        mask, may_gather = spread(mask, status.shape, 0), status.ndim and not is_on_gpu(status)
        if may_gather and np.count_nonzero(mask) <= most_to_gather(call, inputs, status.shape):
            compute_selected(call, inputs, outputs, status, mask, count_threads)
            _handle_failures(call, outputs, status, offset, skipped_are_blank=True)
            return
    skips = mask is not None and call.engine == "simd"
    start = partial(compute, call, inputs, outputs, status, count_threads, skips)
    run_on_all(call, start, outputs, status, mask, offset)


def run_on_all(
    call: Call,
    start: Work,
    outputs: Arrays,
    status: Array,
    mask: Array | None,
    offset: Offset,
) -> None:
    """Runs the kernel on the whole batch by calling `start`, and deals with masks and failures."""
    if mask is not None and call.engine == "simd":  # Its kernel skips and blanks what is marked.
        # `np.where` is slower, as a random mask makes its branches unpredictable.
        np.logical_not(mask, out=status.view(bool))
        status *= _SKIPPED
        start()
        _handle_failures(call, outputs, status, offset, skipped_are_blank=True)
        return
    start()
    if mask is not None:
        status *= mask
        status += ~mask * _SKIPPED
    if np.count_nonzero(status):  # `any` takes five times as long.
        _handle_failures(call, outputs, status, offset, skipped_are_blank=False)


def _handle_failures(
    call: Call, outputs: Arrays, status: Array, offset: Offset, skipped_are_blank: bool
) -> None:
    """Raises if the call asks for that, and blanks the outputs of matrices that are not `OK`."""
    if skipped_are_blank and int(np.bitwise_or.reduce(status, axis=None)) in (0, Status.SKIPPED):
        return
    if call.policy.raises and len(failed := np.flatnonzero(has_failed(status))):
        first, index = int(failed[0]), None
        if offset is not None:
            place = np.unravel_index(first, status.shape)
            index = tuple(int(i + o) for i, o in zip(place, offset, strict=True))
        advice = _RAW_ADVICE if call.op.always_raises else CARRY_ON
        code = Status(int(status.reshape(-1)[first]))
        raise MatrixError(call.op.name, code, index, advice, call.op.hints.get(code, ""))
    places = np.flatnonzero(has_failed(status) if skipped_are_blank else status != 0)
    for output in outputs:
        rows = output.reshape(status.size, -1)
        if is_on_gpu(rows):
            rows[places] = blank(rows.dtype)
        else:
            put_matrices(rows, places, np.full_like(rows[:1], blank(rows.dtype)))


def _without_gaps(mask: Any) -> Any:
    """A masked entry of `where` selects nothing."""
    return mask.filled(0) if np.ma.isMaskedArray(mask) else mask


def _filled(call: Call, position: int, array: Any) -> Array:
    """The array with NaN for its masked entries."""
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
