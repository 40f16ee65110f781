"""Loads a kernel and starts it, on CuPy's current device and stream. This alone needs a GPU."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from distlin._core.devices import load_cupy
from distlin._core.kernel import LanesSpec
from distlin._core.operation import Array, Arrays
from distlin._engines.lanes.cuda import ptx
from distlin._engines.lanes.cuda.memory import BLOCK_THREADS
from distlin._engines.lanes.kernel import Variant


def launch(
    spec: LanesSpec,
    factored: tuple[int, ...],
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    **options: Any,
) -> None:
    """A kernel on CuPy arrays with any number of batch axes. Outputs are C-contiguous."""
    variant = Variant.of(spec, factored, inputs, outputs, options, status.ndim)
    variant, batch, strides = ptx.specialise(variant, inputs, status.shape)
    arrays: list[Any] = [*inputs, *outputs, status]
    addresses = [array.data.ptr for array in arrays]
    parameters = np.array([options[name] for name in variant.parameters], np.float64)
    arguments = np.array([*batch, *addresses, *strides, *parameters.view(np.int64)], np.int64)
    kernel = _loaded(variant, len(batch), load_cupy().cuda.runtime.getDevice())
    kernel((-(-status.size // BLOCK_THREADS),), (BLOCK_THREADS,), tuple(arguments))


@cache
def _loaded(variant: Variant, batch_rank: int, device: int) -> Any:
    """CuPy takes PTX from a file only, and `get_function` loads it on the current device."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ptx")
        path.write_bytes(ptx.compile_ptx(variant, batch_rank))
        return load_cupy().RawModule(path=str(path)).get_function("kernel")
