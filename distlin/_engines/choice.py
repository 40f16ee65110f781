"""Which engine runs a call. The choice looks at the operation, the core shape and the dtype."""

import math
from dataclasses import replace
from functools import partial

from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.kernel import (
    AUTO_MOST_ENTRIES,
    SIMD_MOST_ENTRIES,
    Kernel,
    KernelSpec,
    LanesSpec,
    PlainKernel,
)


def choose_engine(call: Call, engine: str) -> Call:
    """The call with its engine settled. Naming one that cannot do the job is an error."""
    kernel, is_auto = call.form.kernel, engine == "auto"
    if isinstance(kernel, PlainKernel):
        return replace(call, engine="lapack", engine_was_chosen=is_auto)
    cores = [*call.input_cores, *(output.core for output in call.outputs)]
    entries = max(math.prod(core) for core in cores)
    obstacle = _obstacle_to_simd(call, kernel, entries)
    if engine == "simd" and obstacle:
        raise ValueError(f"{call.op.name}: engine 'simd' {obstacle}; use 'auto' or 'lapack'")
    if is_auto:
        engine = "lapack" if obstacle or _is_slower_on_simd(call, kernel, entries) else "simd"
    # An empty core has nothing to put in a lane.
    is_empty = any(0 in core for core in _cores_that_hold_data(call))
    return replace(call, engine="lapack" if is_empty else engine, engine_was_chosen=is_auto)


def _is_slower_on_simd(call: Call, kernel: KernelSpec, entries: int) -> bool:
    assert isinstance(kernel.lanes, LanesSpec)
    side = kernel.lanes.slower_above
    return entries > AUTO_MOST_ENTRIES or (side is not None and min(call.input_cores[0]) > side)


def _cores_that_hold_data(call: Call) -> list[tuple[int, ...]]:
    cores = zip(call.form.inputs, call.input_cores, strict=False)
    return [core for argument, core in cores if argument.core != "S"]


def _obstacle_to_simd(call: Call, kernel: KernelSpec, entries: int) -> str | None:
    if working_dtype(call.dtype).char not in "fdFD":
        return f"needs floats of single or double precision, not {call.dtype}"
    if isinstance(kernel.lanes, str):
        return kernel.lanes
    if entries > SIMD_MOST_ENTRIES:
        return f"takes matrices of at most {SIMD_MOST_ENTRIES} entries, not {entries}"
    return None


def find_kernel(kernel: KernelSpec, engine: str, factored: tuple[int, ...]) -> Kernel:
    if engine == "lapack":
        return kernel.lapack()
    from distlin._engines.lanes.cpu.launch import launch  # This loads LLVM, which takes a while.

    assert isinstance(kernel.lanes, LanesSpec)
    return partial(launch, kernel.lanes, factored)
