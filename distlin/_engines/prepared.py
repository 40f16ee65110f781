"""Does the setup of a call once, so that later calls like it only run the kernel."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from distlin._core.call import Call
from distlin._core.kernel import PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import address_of, as_planes, spread
from distlin._engines.choice import find_kernel, lanes_spec
from distlin._engines.computing import arranged, move_entries, needs_copies
from distlin._engines.driver import returned, run, run_on_all
from distlin._engines.lanes.kernel import Variant
from distlin._engines.masks import most_to_gather
from distlin._engines.pieces import Workload, factored_inputs

Prepared = Callable[[Arrays], tuple[Array, ...]]
Start = Callable[[Arrays], None]


def prepare(call: Call, like: Arrays, count_threads: Callable[[], int]) -> Prepared:
    """`run`, for NumPy arrays with the shapes, strides and dtypes of these."""
    if isinstance(call.kernel, PlainKernel):
        return lambda arrays: (move_entries(call, arrays[0], count_threads),)
    cores = zip(like, call.input_cores, strict=True)
    batch = np.broadcast_shapes(*(array.shape[: array.ndim - len(core)] for array, core in cores))
    general = partial(run, call, offset=(0,) * len(batch), count_threads=count_threads)
    is_simple = all(batch) and all(array.size and array.flags.c_contiguous for array in like)
    if call.is_masked:
        is_simple &= call.engine == "simd" and like[-1].dtype == bool
        is_simple &= like[-1].shape == batch != ()
    if call.engine == "cuda" or not is_simple:
        return general
    inputs, size = _spread(call, like, batch), math.prod(batch)
    workload = Workload(call, find_kernel(call), inputs, size, len(batch), lambda: 1)
    is_one_piece = size < 2 * workload.piece_length(is_copied=False)
    if not (is_one_piece and (start := _one_launch(call, like, batch, workload))):
        return general
    types, origin = [(batch + out.core, out.dtype) for out in call.outputs], (0,) * len(batch)
    most_gathered = most_to_gather(call, inputs, batch) if call.is_masked else 0
    is_masked, captured = call.is_masked, call.form.captured

    def run_directly(arrays: Arrays) -> tuple[Array, ...]:
        mask = arrays[-1] if is_masked else None
        if (
            (workload.is_large and count_threads() > 1)
            or (call.engine == "lapack" and not all(array.flags.aligned for array in arrays))
            or (mask is not None and np.count_nonzero(mask) < most_gathered)
        ):
            return general(arrays)
        outputs, status = [np.empty(shape, dtype) for shape, dtype in types], np.zeros(batch, "u1")
        owners = *arrays, *outputs, status, *captured
        run_on_all(call, partial(start, owners), outputs, status, mask, origin)
        return returned(call, outputs, status, False)

    return run_directly


def _one_launch(
    call: Call, like: Arrays, batch: tuple[int, ...], workload: Workload
) -> Start | None:
    """A function that runs the kernel on the inputs, outputs and status, if one launch can."""
    kernel, rank, factored = find_kernel(call), len(batch), factored_inputs(call)
    # A view's array is found by address, so an array that overlaps another gets a stand-in.
    given = [
        np.empty_like(array) if any(np.may_share_memory(array, a) for a in like[:i]) else array
        for i, array in enumerate(like)
    ]
    made = [np.empty(batch + output.core, output.dtype) for output in call.outputs]
    status = np.empty(batch, np.uint8)
    inputs, outputs = arranged(call, _spread(call, given, batch), made, status)
    plane, *others = as_planes([*inputs, *outputs, status], batch, factored)
    if others or needs_copies(call, inputs, outputs, rank) or not all(view.size for view in plane):
        return None
    known = [*given, *made, status, *call.form.captured]
    places, count = [_place_of(view, known) for view in plane], len(inputs)

    if call.engine == "simd":
        from distlin._engines.lanes.cpu.launch import Launch

        spec = lanes_spec(call, skips=call.is_masked)
        if spec.puts_off and workload.is_large:
            return None
        variant = Variant.of(spec, factored, inputs, outputs, call.kernel_options, rank)
        launch = Launch(variant, plane, call.kernel_options)
        return lambda owners: launch([address_of(owners[i]) + offset for i, offset in places])

    layouts = [(v.shape, v.dtype, v.strides, *p) for v, p in zip(plane, places, strict=True)]

    def start(owners: Arrays) -> None:
        *views, codes = (
            np.ndarray(shape, dtype, owners[i], offset, strides)
            for shape, dtype, strides, i, offset in layouts
        )
        workload.run([partial(kernel, views[:count], views[count:], codes, **call.kernel_options)])

    return start


def _spread(call: Call, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
    """The inputs, without a mask."""
    cores = call.input_cores[: len(arrays) - call.is_masked]
    return [spread(a, batch, len(core)) for a, core in zip(arrays, cores, strict=False)]


def _place_of(view: Array, owners: Arrays) -> tuple[int, int]:
    """Which array it lies in, and how many bytes from the start."""
    number = next(i for i, owner in enumerate(owners) if np.may_share_memory(view, owner))
    return number, address_of(view) - address_of(owners[number])
