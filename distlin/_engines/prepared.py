"""Settles, once, all that a small call does apart from its arithmetic."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from distlin._core.call import Call
from distlin._core.kernel import KernelSpec, LanesSpec, PlainKernel
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import address_of, as_planes, spread
from distlin._engines.choice import find_kernel
from distlin._engines.computing import arranged, move_entries, needs_copies
from distlin._engines.driver import handle_failures, returned, run
from distlin._engines.pieces import CountThreads, Workload, factored_inputs

Prepared = Callable[[Arrays], tuple[Array, ...]]


def prepare(call: Call, like: Arrays, count_threads: CountThreads) -> Prepared:
    """`run`, for NumPy arrays with the shapes, strides and dtypes of these, and without a mask."""
    if isinstance(call.form.kernel, PlainKernel):
        return lambda arrays: (move_entries(call, arrays[0]),)
    cores = zip(like, call.input_cores, strict=True)
    batch = np.broadcast_shapes(*(array.shape[: array.ndim - len(core)] for array, core in cores))
    is_direct = call.engine == "simd" and all(batch) and all(a.flags.c_contiguous for a in like)
    direct = _direct(call, like, batch) if is_direct else None
    return direct or partial(run, call, offset=(0,) * len(batch), count_threads=count_threads)


def _direct(call: Call, like: Arrays, batch: tuple[int, ...]) -> Prepared | None:
    """Where one launch on the arrays themselves will do, only their addresses can change."""
    from distlin._engines.lanes.cpu.launch import Launch

    whole = _spread(call, like, batch)
    if Workload(call, find_kernel(call), whole, math.prod(batch), len(batch)).is_large:
        return None
    types, origin = [(batch + out.core, out.dtype) for out in call.outputs], (0,) * len(batch)
    # The caller's arrays may overlap, which would hide whose view is whose.
    given = [np.empty_like(array) for array in like]
    made, status = [np.empty(*kind) for kind in types], np.empty(batch, np.uint8)
    inputs, outputs = arranged(call, _spread(call, given, batch), made, status)
    plane, *others = as_planes([*inputs, *outputs, status], batch, factored_inputs(call))
    if others or call.form.captured or needs_copies(call, inputs, outputs, len(batch)):
        return None
    spec = call.form.kernel
    assert isinstance(spec, KernelSpec)
    assert isinstance(spec.lanes, LanesSpec)
    launch = Launch(spec.lanes, factored_inputs(call), plane, len(inputs), call.kernel_options)
    places = [_place_of(view, [*given, *made, status]) for view in plane]

    def run_directly(arrays: Arrays) -> tuple[Array, ...]:
        outputs, status = [np.empty(shape, dtype) for shape, dtype in types], np.zeros(batch, "u1")
        owners = (*arrays, *outputs, status)
        launch([address_of(owners[owner]) + offset for owner, offset in places])
        if np.count_nonzero(status):
            handle_failures(call, outputs, status, status, origin)
        return returned(call, outputs, status, False)

    return run_directly


def _spread(call: Call, arrays: Arrays, batch: tuple[int, ...]) -> Arrays:
    return [spread(a, batch, len(core)) for a, core in zip(arrays, call.input_cores, strict=True)]


def _place_of(view: Array, owners: Arrays) -> tuple[int, int]:
    """Which array it lies in, and how many bytes from the start. An empty one is never read."""
    for number, owner in enumerate(owners):
        if np.may_share_memory(view, owner):
            return number, address_of(view) - address_of(owner)
    assert not view.size
    return 0, 0
