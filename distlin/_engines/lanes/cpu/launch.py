"""Calls an algorithm on arrays. It is compiled once for each set of core shapes and dtypes."""

import ctypes
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from distlin._core.kernel import LanesSpec
from distlin._core.operation import Array, Arrays
from distlin._engines.lanes.cpu import compiling, processor
from distlin._engines.lanes.cpu.group import describe, layout_of
from distlin._engines.lanes.cpu.kernel import Variant, write_kernel
from distlin._engines.lanes.language.scratch import SCRATCH_ALIGNMENT

# ctypes releases the GIL while such a function runs.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_ONE_COMPILE_AT_A_TIME = threading.Lock()


def launch(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    **options: Any,
) -> None:
    """A kernel, once `spec` and `factored` are bound. Boolean options are compiled in."""
    variant = _variant(spec, factored, inputs, outputs, options)
    with _ONE_COMPILE_AT_A_TIME:
        kernel = _loaded(variant)
    table = np.array(describe([*inputs, *outputs, status], variant.layouts, kernel.lanes), np.int64)
    parameters = np.array([options[name] for name in variant.parameters], np.float64)
    scratch = np.empty(kernel.scratch_bytes + SCRATCH_ALIGNMENT, np.uint8)
    start = scratch.ctypes.data
    kernel.call(table.ctypes.data, parameters.ctypes.data, start + -start % SCRATCH_ALIGNMENT)


def generated_code(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    options: Mapping[str, Any],
) -> str:
    """The optimised LLVM IR that `launch` would run on such arrays."""
    variant, host = _variant(spec, factored, inputs, outputs, options), processor.host()
    return str(compiling.optimised(write_kernel(variant, variant.lanes(host.vector_bytes)), host))


def _variant(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    options: Mapping[str, Any],
) -> Variant:
    variant = Variant(
        spec,
        factored,
        tuple((array.shape[2:], array.dtype) for array in inputs),
        tuple((array.shape[2:], array.dtype) for array in outputs),
        tuple((name, value) for name, value in options.items() if isinstance(value, bool)),
        tuple(name for name, value in options.items() if not isinstance(value, bool)),
    )
    lanes = variant.lanes(processor.host().vector_bytes)
    return replace(variant, layouts=tuple(layout_of(array, lanes) for array in inputs))


class _LoadedKernel:
    def __init__(self, variant: Variant) -> None:
        host = processor.host()
        self.lanes = variant.lanes(host.vector_bytes)
        code = compiling.object_code(_key(variant), lambda: write_kernel(variant, self.lanes), host)
        self._engine = compiling.load(code, host)
        self.call = _SIGNATURE(self._engine.get_function_address("kernel"))
        address = self._engine.get_global_value_address("scratch_bytes")
        self.scratch_bytes = ctypes.c_int64.from_address(address).value


_loaded = lru_cache(maxsize=1024)(_LoadedKernel)


def _key(variant: Variant) -> str:
    """The variant as text that is the same in every process, which a function's `repr` is not."""
    algorithm: Any = variant.spec.algorithm
    name: Any = getattr(algorithm, "digest", None) or (algorithm.__module__, algorithm.__qualname__)
    return repr(replace(variant, spec=replace(variant.spec, algorithm=name)))
