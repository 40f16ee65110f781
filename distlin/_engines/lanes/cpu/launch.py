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
from distlin._engines.lanes import compiling
from distlin._engines.lanes.cpu import processor
from distlin._engines.lanes.cpu.group import describe, layout_of
from distlin._engines.lanes.cpu.kernel import count_lanes, write_kernel
from distlin._engines.lanes.kernel import Variant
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
    text = write_kernel(variant, count_lanes(variant, host.vector_bytes))
    return str(compiling.optimised(text, host))


def _variant(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    options: Mapping[str, Any],
) -> Variant:
    variant = Variant.of(spec, factored, inputs, outputs, options)
    lanes = count_lanes(variant, processor.host().vector_bytes)
    return replace(variant, layouts=tuple(layout_of(array, lanes) for array in inputs))


class _LoadedKernel:
    def __init__(self, variant: Variant) -> None:
        host = processor.host()
        self.lanes = count_lanes(variant, host.vector_bytes)
        code = compiling.compiled(variant.key, lambda: write_kernel(variant, self.lanes), host)
        self._engine = host.load(code)
        self.call = _SIGNATURE(self._engine.get_function_address("kernel"))
        address = self._engine.get_global_value_address("scratch_bytes")
        self.scratch_bytes = ctypes.c_int64.from_address(address).value


_loaded = lru_cache(maxsize=1024)(_LoadedKernel)
