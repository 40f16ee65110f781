"""Hands a call's arrays to its kernel. What needs another dtype or layout is copied in pieces."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distlin._core.call import Call
from distlin._core.devices import is_on_gpu, module_of
from distlin._core.dtypes import DType, in_ticks, working_dtype
from distlin._core.kernel import Kernel, KernelSpec, PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.batches import (
    as_planes,
    count_distinct,
    cut,
    has_contiguous_core,
    spread,
    without_repeats,
)
from distlin._engines.choice import find_kernel, lanes_spec
from distlin._engines.lanes.kernel import Variant
from distlin._engines.pieces import (
    COPIED_BYTES,
    MOVED_BYTES,
    CountThreads,
    Work,
    Workload,
    factored_inputs,
    share_out,
)
from distlin._engines.sharing import work_in_stages
from distlin._engines.windows import underlying_array


def compute(
    call: Call,
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    count_threads: CountThreads = None,
    skips: bool = False,
) -> None:
    """Fills `outputs` and `status`. Every array has the whole batch, which is not empty.

    With `skips`, which only `simd` takes, matrices that are already marked `SKIPPED` are blanked.
    """
    if is_on_gpu(status):  # It takes the whole batch in one launch.
        _compute_piece(call, find_kernel(call), *arranged(call, inputs, outputs, status), status)
        return
    varies = [n == 1 or any(a.strides[i] for a in inputs) for i, n in enumerate(status.shape)]
    if not all(varies) and not skips:
        once = tuple(slice(None) if does else slice(1) for does in varies)
        firsts = [output[once] for output in outputs]
        compute(call, [array[once] for array in inputs], firsts, status[once], count_threads)
        for array in (*outputs, status):
            array[...] = array[once]
        return

    kernel, rank = find_kernel(call, skips), status.ndim
    workload = Workload(call, kernel, inputs, status.size, rank, count_threads)
    inputs, outputs = arranged(call, inputs, outputs, status)
    inputs = [
        _conformed(call, array, rank, dtype) if count_distinct(array, rank) == 1 else array
        for array, dtype in zip(inputs, _input_dtypes(call, inputs), strict=True)
    ]
    is_copied = needs_copies(call, inputs, outputs, rank)
    length = workload.piece_length(is_copied)

    def work() -> Iterator[Work]:
        for plane in as_planes([*inputs, *outputs, status], status.shape, factored_inputs(call)):
            for *piece, codes in cut(plane, length):
                own, targets = piece[: len(inputs)], piece[len(inputs) :]
                yield partial(_compute_piece, call, kernel, own, targets, codes)

    in_stages = None if is_copied else work_in_stages(call, inputs, outputs, status, skips)
    workload.run(in_stages or work())


def move_entries(call: Call, array: Array, count_threads: CountThreads = None) -> Array:
    """The result of a `PlainKernel`."""
    kernel, (output,), xp = call.kernel, call.outputs, module_of(array)
    assert isinstance(kernel, PlainKernel)
    batch = array.shape[: array.ndim - len(call.input_cores[0])]
    allocate = getattr(xp, kernel.allocate if array.size else "zeros")
    result: Array = allocate(batch + output.core, output.dtype)

    def move(piece: Array, target: Array) -> None:
        with np.errstate(all="ignore"):
            kernel.function(piece, target, **call.kernel_options)

    # The bytes moved. Of a large matrix, a diagonal reads only a cache line for each entry.
    moved = result.nbytes + min(array.nbytes, 64 * math.prod(batch) * max(array.shape[-1:]))
    moved = max(moved, array.nbytes * kernel.copies_views)
    threads = count_threads() if count_threads and moved > 2 * MOVED_BYTES else 1
    is_copied = kernel.copies_views and not array.flags.c_contiguous
    if xp is np and not array.dtype.hasobject and array.size and (is_copied or threads > 1):
        length = max(1, math.prod(batch) * (COPIED_BYTES if is_copied else MOVED_BYTES) // moved)
        pieces = (p for plane in as_planes([array, result], batch, ()) for p in cut(plane, length))
        share_out((partial(move, *piece) for piece in pieces), threads)
    elif array.size:
        move(array, result)
    return result


def generated_code(call: Call) -> str:
    """What `simd` or `cuda` compiles for this call, on contiguous arrays."""
    from distlin._engines.lanes.cpu import launch
    from distlin._engines.lanes.cuda import ptx

    spec, status = lanes_spec(call), np.zeros((1, 2), np.uint8)
    given = zip(call.input_cores, call.input_dtypes, strict=True)
    inputs = [np.zeros(status.shape + core, dtype) for core, dtype in given]
    outputs = [np.zeros(status.shape + output.core, output.dtype) for output in call.outputs]
    ready, targets = _for_kernel(call, *arranged(call, inputs, outputs, status), status.ndim)
    variant = Variant.of(spec, factored_inputs(call), ready, targets, call.kernel_options)
    return (ptx if call.engine == "cuda" else launch).generated_code(variant, ready)  # type: ignore[no-any-return]


def arranged(call: Call, inputs: Arrays, outputs: Arrays, status: Array) -> tuple[Arrays, Arrays]:
    """The arrays in the kernel's order and shapes."""
    captured = [spread(array, status.shape, array.ndim) for array in call.form.captured]
    return call.form.arrange([*inputs, *captured], outputs)


def needs_copies(call: Call, inputs: Arrays, outputs: Arrays, rank: int) -> bool:
    """Whether the kernel cannot take these arranged arrays, with `rank` batch axes, as they are."""
    dtypes = zip(inputs, _input_dtypes(call, inputs), strict=True)
    is_read = all(_is_readable(call, array, rank, dtype) for array, dtype in dtypes)
    return not is_read or not all(_is_writable(call, array, rank) for array in outputs)


def _compute_piece(
    call: Call, kernel: Kernel, inputs: Arrays, outputs: Arrays, status: Array
) -> None:
    ready, targets = _for_kernel(call, inputs, outputs, status.ndim)
    kernel(ready, targets, status, **call.kernel_options)

    spec = call.kernel
    assert isinstance(spec, KernelSpec)
    for position, (target, output) in enumerate(zip(targets, outputs, strict=True)):
        if target is output:
            continue
        with np.errstate(all="ignore"):
            output[...] = target
        is_rounded = output.dtype.kind in "fc" and output.itemsize < target.itemsize
        if is_rounded and call.op.can_fail and position not in spec.may_be_infinite:
            lost = (np.isinf(output) & np.isfinite(target)).reshape(*status.shape, -1).any(axis=-1)
            status[lost & (status == 0)] = Status.OVERFLOW.value


def _for_kernel(call: Call, inputs: Arrays, outputs: Arrays, rank: int) -> tuple[Arrays, Arrays]:
    """The same arrays, or stand-ins with the dtypes and the strides that the kernel needs."""
    dtypes = zip(inputs, _input_dtypes(call, inputs), strict=True)
    targets = [
        array
        if _is_writable(call, array, rank)
        else module_of(array).empty(array.shape, _output_dtype(call, array))
        for array in outputs
    ]
    xp = module_of(outputs[0])
    return [_conformed(call, array, rank, dtype, xp) for array, dtype in dtypes], targets


def _input_dtypes(call: Call, inputs: Arrays) -> list[DType]:
    if not call.op.keeps_dtypes:
        return [working_dtype(call.dtype)] * len(inputs)
    own = call.input_dtypes[: len(call.form.inputs)]
    return [*map(in_ticks, own), *(in_ticks(array.dtype) for array in call.form.captured)]


def _output_dtype(call: Call, array: Array) -> DType:
    if call.op.keeps_dtypes:
        return in_ticks(array.dtype)
    if call.op.in_double and array.dtype.kind in "fc":
        return np.promote_types(array.dtype, np.float64)
    is_index = call.op.can_fail and array.dtype.kind == "i"
    return np.dtype(np.int32) if is_index else working_dtype(array.dtype)


def _is_readable(call: Call, array: Array, rank: int, dtype: DType) -> bool:
    takes_any_strides = call.engine != "lapack"
    return array.dtype == dtype and (
        takes_any_strides or has_contiguous_core(array, array.ndim - rank)
    )


def _is_writable(call: Call, array: Array, rank: int) -> bool:
    is_packed = array.flags.c_contiguous or has_contiguous_core(array, array.ndim - rank)
    return is_packed and array.dtype == _output_dtype(call, array)


def _conformed(call: Call, array: Array, rank: int, dtype: DType, xp: Any = np) -> Array:
    """The array, or a copy that the kernel can read. `xp` is NumPy or CuPy, as the kernel needs."""
    is_there = isinstance(array, xp.ndarray)
    if is_there and _is_readable(call, array, rank, dtype):
        return array
    distinct = without_repeats(array, array.ndim - rank)
    if xp is not np and (found := underlying_array(distinct)):  # A GPU gets the whole batch.
        under, windows = found
        copy: Array = replace(windows, dtype=dtype)(
            [xp.array(under, dtype, order="C")], windows.whole
        )
    else:
        copy = xp.array(distinct, dtype, order="C")
    return spread(copy, array.shape[:rank], array.ndim - rank)
