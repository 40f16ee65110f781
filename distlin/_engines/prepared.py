"""Does the setup of a small call once, so that later calls like it only run the kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._core.call import Call
from distlin._core.kernel import PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import address_of, as_planes, spread
from distlin._engines.choice import find_kernel
from distlin._engines.computing import arranged, move_entries, needs_copies
from distlin._engines.driver import handle_failures, returned, run
from distlin._engines.lanes.kernel import Variant
from distlin._engines.pieces import CountThreads, Workload, factored_inputs

Prepared = Callable[[Arrays], tuple[Array, ...]]
Start = Callable[[Arrays], None]

# Planning allocates arrays of the call's size, and a larger call has little to gain from it.
_MOST_BYTES = 1 << 23


def prepare(call: Call, like: Arrays, count_threads: CountThreads) -> Prepared:
    """`run`, for NumPy arrays with the shapes, strides and dtypes of these."""
    if isinstance(call.kernel, PlainKernel):
        return lambda arrays: (move_entries(call, arrays[0], count_threads),)
    cores = zip(like, call.input_cores, strict=True)
    batch = np.broadcast_shapes(*(array.shape[: array.ndim - len(core)] for array, core in cores))
    general = partial(run, call, offset=(0,) * len(batch), count_threads=count_threads)
    is_simple = all(batch) and all(array.size and array.flags.c_contiguous for array in like)
    size = math.prod(batch) * call.output_bytes + sum(array.nbytes for array in like)
    if call.engine == "cuda" or call.is_masked or not is_simple or size > _MOST_BYTES:
        return general
    if not (start := _one_launch(call, like, batch)):
        return general
    types, origin = [(batch + out.core, out.dtype) for out in call.outputs], (0,) * len(batch)
    needs_alignment = call.engine == "lapack"

    def run_directly(arrays: Arrays) -> tuple[Array, ...]:
        if needs_alignment and not all(array.flags.aligned for array in arrays):
            return general(arrays)
        outputs, status = [np.empty(shape, dtype) for shape, dtype in types], np.zeros(batch, "u1")
        start((*arrays, *outputs, status))
        if np.count_nonzero(status):
            handle_failures(call, outputs, status, status, origin)
        return returned(call, outputs, status, False)

    return run_directly


def _one_launch(call: Call, like: Arrays, batch: tuple[int, ...]) -> Start | None:
    """What runs the kernel on the inputs, the outputs and the status, if it can take them whole."""
    kernel, rank, factored = find_kernel(call), len(batch), factored_inputs(call)
    if Workload(call, kernel, _spread(call, like, batch), math.prod(batch), rank).is_large:
        return None
    # The caller's arrays may overlap, which would hide whose view is whose.
    given = [np.empty_like(array) for array in like]
    made = [np.empty(batch + output.core, output.dtype) for output in call.outputs]
    status = np.empty(batch, np.uint8)
    inputs, outputs = arranged(call, _spread(call, given, batch), made, status)
    plane, *others = as_planes([*inputs, *outputs, status], batch, factored)
    if others or call.form.captured or needs_copies(call, inputs, outputs, rank):
        return None
    if not all(view.size for view in plane):
        return None
    places, count = [_place_of(view, [*given, *made, status]) for view in plane], len(inputs)

    if call.engine == "simd":
        from distlin._engines.lanes.cpu.launch import Launch

        spec: Any = call.kernel
        variant = Variant.of(spec.lanes, factored, inputs, outputs, call.kernel_options, rank)
        launch = Launch(variant, plane, call.kernel_options)
        return lambda owners: launch([address_of(owners[i]) + offset for i, offset in places])

    layouts = [(v.shape, v.dtype, v.strides, *p) for v, p in zip(plane, places, strict=True)]

    def start(owners: Arrays) -> None:
        *views, codes = (
            np.ndarray(shape, dtype, owners[i], offset, strides)
            for shape, dtype, strides, i, offset in layouts
        )
        kernel(views[:count], views[count:], codes, **call.kernel_options)

    return start


def _spread(call: Call, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
    return [spread(a, batch, len(core)) for a, core in zip(arrays, call.input_cores, strict=True)]


def _place_of(view: Array, owners: Arrays) -> tuple[int, int]:
    """Which array it lies in, and how many bytes from the start."""
    number = next(i for i, owner in enumerate(owners) if np.may_share_memory(view, owner))
    return number, address_of(view) - address_of(owners[number])
