"""Calls an algorithm on arrays. It is compiled once for each set of core shapes and dtypes."""

import ctypes
import threading
from array import array
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from distlin._core.kernel import LanesSpec
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import address_of
from distlin._engines.lanes import compiling
from distlin._engines.lanes.cpu import processor
from distlin._engines.lanes.cpu.group import address_places, describe, layout_of
from distlin._engines.lanes.cpu.kernel import count_lanes, write_kernel
from distlin._engines.lanes.cpu.rounds import in_rounds
from distlin._engines.lanes.kernel import Variant
from distlin._engines.lanes.language.scratch import SCRATCH_ALIGNMENT

# ctypes releases the GIL while such a function runs.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_ONE_COMPILE_AT_A_TIME = threading.Lock()
_MOST_LAUNCHES = 256

_launches: dict[tuple[Any, ...], "Launch"] = {}


def launch(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    **options: Any,
) -> None:
    """A kernel, once `spec` and `factored` are bound. Boolean options are compiled in."""
    arrays = [*inputs, *outputs, status]
    layouts = [(a.shape, a.strides, a.dtype) for a in arrays]
    key = spec, factored, len(inputs), *layouts, *options.items()
    if (ready := _launches.get(key)) is None:
        if len(_launches) >= _MOST_LAUNCHES:
            _launches.clear()
        variant = Variant.of(spec, factored, inputs, outputs, options)
        ready = _launches[key] = Launch(variant, arrays, options)
    if not spec.puts_off:
        ready([address_of(one) for one in arrays])
        return

    def run(some: Arrays, may_put_off: bool) -> None:
        again = ready if some is arrays else ready.for_others(some)
        again([address_of(one) for one in some], may_put_off)

    in_rounds(run, arrays, [one == "packed" for one in ready.layouts], factored, ready.lanes)


class Launch:
    """A kernel for arrays laid out as these are: the inputs, the outputs and a status."""

    def __init__(self, variant: Variant, arrays: Arrays, options: Mapping[str, Any]) -> None:
        variant = _for_processor(variant, arrays[: len(variant.inputs)])
        with _ONE_COMPILE_AT_A_TIME:
            self._kernel = _loaded(variant)
        self.layouts, self.lanes = variant.layouts, self._kernel.lanes
        self._table = array("q", describe(arrays, self.layouts, self.lanes))
        self._places = address_places(len(arrays), self.lanes)
        self._parameters = [
            array("d", [{**options, "patience": patience}[name] for name in variant.parameters])
            for patience in (np.inf, 1)
        ]

    def for_others(self, arrays: Arrays) -> "Launch":
        """The same kernel, for arrays of the same `layouts`."""
        other = copy(self)
        other._table = array("q", describe(arrays, self.layouts, self.lanes))
        return other

    def __call__(self, addresses: list[int], may_put_off: bool = False) -> None:
        table, parameters = self._table[:], self._parameters[may_put_off]
        table[self._places] = array("q", addresses)
        scratch = np.empty(self._kernel.scratch_bytes + SCRATCH_ALIGNMENT, np.uint8)
        start = address_of(scratch)
        start += -start % SCRATCH_ALIGNMENT
        self._kernel.call(table.buffer_info()[0], parameters.buffer_info()[0], start)


def generated_code(variant: Variant, inputs: Arrays) -> str:
    """The optimised LLVM IR that `launch` would run on such inputs."""
    variant, host = _for_processor(variant, inputs), processor.host()
    text = write_kernel(variant, count_lanes(variant, host.vector_bytes))
    return str(compiling.optimised(text, host))


def _for_processor(variant: Variant, inputs: Arrays) -> Variant:
    lanes = count_lanes(variant, processor.host().vector_bytes)
    parameters = variant.parameters + ("patience",) * variant.spec.puts_off
    layouts = tuple(layout_of(one, lanes) for one in inputs)
    return replace(variant, parameters=parameters, layouts=layouts)


class _LoadedKernel:
    def __init__(self, variant: Variant) -> None:
        host = processor.host()
        self.lanes = count_lanes(variant, host.vector_bytes)
        write = partial(write_kernel, variant, self.lanes)
        code = compiling.compiled(variant.key, write, host, variant.spec.compiles_quickly)
        self._engine = host.load(code)
        self.call = _SIGNATURE(self._engine.get_function_address("kernel"))
        address = self._engine.get_global_value_address("scratch_bytes")
        self.scratch_bytes = ctypes.c_int64.from_address(address).value


_loaded = lru_cache(maxsize=1024)(_LoadedKernel)
