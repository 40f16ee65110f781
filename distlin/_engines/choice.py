"""Which engine runs a call. The choice looks at the operation, the core shape and the dtype."""

import math
from dataclasses import replace
from importlib import import_module

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.operation import Array, Arrays
from distlin._engines import plain
from distlin._engines.contract import Kernel

# simd holds one group of matrices in scratch memory, at up to 128 bytes an entry.
SIMD_MOST_ENTRIES = 1 << 16

# The limits of `auto`, from `benchmarks/every_operation.py --engines`.
# simd wins for every factorisation up to 64x64. Larger groups leave the second-level cache.
_AUTO_MOST_ENTRIES = 64 * 64
# From 8 float64 numbers a row fills a vector by itself, and BLAS needs no transposition.
_AUTO_MATMUL_SIDE = 7


def choose_engine(call: Call, engine: str) -> Call:
    """The call with its engine settled. Naming one that cannot do the job is an error."""
    if call.form.kernel in plain.KERNELS:
        return replace(call, engine="lapack")
    cores = [*call.input_cores, *(output.core for output in call.outputs)]
    entries = [math.prod(core) for core in cores]
    obstacle = _obstacle_to_simd(call, max(entries))
    if engine == "simd" and obstacle:
        raise ValueError(f"{call.op.name}: engine 'simd' {obstacle}; use 'auto' or 'lapack'")
    if engine == "auto":
        blas_wins = call.form.kernel == "matmul" and min(cores[0]) > _AUTO_MATMUL_SIDE
        engine = "lapack" if obstacle or blas_wins or max(entries) > _AUTO_MOST_ENTRIES else "simd"
    # An empty core has nothing to put in a lane.
    is_empty = any(0 in core for core in _cores_that_hold_data(call))
    return replace(call, engine="lapack" if is_empty else engine)


def _cores_that_hold_data(call: Call) -> list[tuple[int, ...]]:
    cores = zip(call.form.inputs, call.input_cores, strict=False)
    return [core for argument, core in cores if argument.core != "S"]


def _obstacle_to_simd(call: Call, entries: int) -> str | None:
    if working_dtype(call.dtype) not in (np.float32, np.float64):
        return f"needs real floats, not {call.dtype}"
    if call.form.kernel == "sqrtm":
        return "takes square roots only with hermitian=True"
    if entries > SIMD_MOST_ENTRIES:
        return f"takes matrices of at most {SIMD_MOST_ENTRIES} entries, not {entries}"
    return None


def find_kernel(call: Call) -> Kernel:
    if (call.engine, call.form.kernel) == ("lapack", "matmul"):
        return _matmul
    kernel: Kernel = import_module(
        "distlin._engines." + call.engine.replace("simd", "lanes")
    ).KERNELS[call.form.kernel]
    return kernel


def _matmul(inputs: Arrays, outputs: Arrays, status: Array) -> None:
    with np.errstate(all="ignore"):
        np.matmul(inputs[0], inputs[1], out=outputs[0])
