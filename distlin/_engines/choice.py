"""Which engine runs a call. The choice looks at the operation, the core shape and the dtype."""

import math
import warnings
from dataclasses import replace
from functools import partial

from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.kernel import (
    CUDA_MOST_BYTES,
    SIMD_MOST_ENTRIES,
    Kernel,
    KernelSpec,
    LanesSpec,
    PlainKernel,
)
from distlin._engines.pieces import factored_inputs

_UNTRIED = (
    "engine 'cuda' has been assembled and simulated, but has never run on a GPU; check its results "
    "against another engine's"
)


def choose_engine(call: Call, engine: str, on_gpu: bool = False) -> Call:
    """The call with its engine settled. Naming one that cannot do the job is an error."""
    chosen = engine_and_reason(call, "cuda" if on_gpu and engine == "auto" else engine)[0]
    if chosen == "cuda":
        warnings.warn(_UNTRIED, stacklevel=1)
    return replace(call, engine=chosen, engine_was_chosen=engine == "auto")


def engine_and_reason(call: Call, engine: str) -> tuple[str, str]:
    kernel = call.kernel
    if isinstance(kernel, PlainKernel):
        return "lapack", "this only moves or adds entries, which NumPy does under every engine"
    if engine == "lapack":
        return engine, "it was asked for"
    if any(0 in core for core in _cores_that_hold_data(call)):
        return "lapack", "an empty matrix has nothing to put in a lane"
    if engine == "cuda" and (
        obstacle := _too_large_for_cuda(call) or _obstacle_to_simd(call, kernel)
    ):
        raise ValueError(
            f"{call.op.name}: engine 'cuda' {obstacle}; use 'lapack', which computes on the host"
        )
    if obstacle := _obstacle_to_simd(call, kernel):
        if engine == "simd":
            raise ValueError(f"{call.op.name}: engine 'simd' {obstacle}; use 'auto' or 'lapack'")
        return "lapack", f"simd {obstacle}"
    if engine != "auto":
        return engine, "it was asked for"
    assert isinstance(kernel.lanes, LanesSpec)
    if objection := _objection_to_simd(call, kernel.lanes):
        return "lapack", objection
    return "simd", "the matrices are small enough to go one to each lane of a vector"


def _most_entries(call: Call) -> int:
    cores = [*call.input_cores, *(output.core for output in call.outputs)]
    return max(math.prod(core) for core in cores)


def _cores_that_hold_data(call: Call) -> list[tuple[int, ...]]:
    cores = zip(call.form.inputs, call.input_cores, strict=False)
    return [core for argument, core in cores if argument.core != "S"]


def _obstacle_to_simd(call: Call, kernel: KernelSpec) -> str | None:
    if not call.op.keeps_dtypes and working_dtype(call.dtype).char not in "fdFD":
        return f"needs floats of single or double precision, not {call.dtype}"
    if isinstance(kernel.lanes, str):
        return kernel.lanes
    if (entries := _most_entries(call)) > SIMD_MOST_ENTRIES:
        return f"takes matrices of at most {SIMD_MOST_ENTRIES} entries, not {entries}"
    return None


def _too_large_for_cuda(call: Call) -> str | None:
    arrays = [*zip(call.input_cores, call.input_dtypes, strict=True)]
    arrays += [(output.core, output.dtype) for output in call.outputs]
    arrays += [(array.shape, array.dtype) for array in call.form.captured]
    size = sum(math.prod(core) * working_dtype(dtype).itemsize for core, dtype in arrays)
    if size <= CUDA_MOST_BYTES:
        return None
    return f"takes at most {CUDA_MOST_BYTES} bytes of inputs and outputs for one matrix, not {size}"


def _objection_to_simd(call: Call, lanes: LanesSpec) -> str | None:
    if lanes.auto_objection:
        return lanes.auto_objection
    if lanes.slower_above is not None and min(call.input_cores[0]) > lanes.slower_above:
        return f"simd is slower above {lanes.slower_above} rows and columns"
    if (entries := _most_entries(call)) > lanes.auto_most_entries:
        return f"a matrix has {entries} entries, over {lanes.auto_most_entries}"
    return None


def find_kernel(call: Call, skips: bool = False) -> Kernel:
    kernel = call.kernel
    assert isinstance(kernel, KernelSpec)
    if call.engine == "lapack":
        return kernel.lapack()
    # These load LLVM, which takes a while.
    if call.engine == "cuda":
        from distlin._engines.lanes.cuda.launch import launch
    else:
        from distlin._engines.lanes.cpu.launch import launch

    return partial(launch, lanes_spec(call, skips), factored_inputs(call))


def lanes_spec(call: Call, skips: bool = False) -> LanesSpec:
    """For a call that `simd` or `cuda` runs."""
    spec = getattr(call.kernel, "lanes", None)
    assert isinstance(spec, LanesSpec)
    return replace(spec, skips=True) if skips else spec
