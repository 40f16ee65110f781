"""Arrays in a GPU's memory. CuPy is optional, and is imported only when a GPU is asked for."""

import sys
from typing import Any

import numpy as np

from distlin._core.errors import to_install


def is_on_gpu(array: Any) -> bool:
    cupy = sys.modules.get("cupy")  # There is no such array unless the caller imported it.
    return isinstance(array, getattr(cupy, "ndarray", ()))


def module_of(array: Any) -> Any:
    return sys.modules["cupy"] if is_on_gpu(array) else np


def to_host(array: Any) -> Any:
    return array.get() if is_on_gpu(array) else array


def load_cupy() -> Any:
    """CuPy, if it has a GPU to work on."""
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"engine 'cuda' needs CuPy, which cannot be imported; {to_install('cuda12')} (cuda13 "
            "for CUDA 13), or use another engine"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise OSError(f"engine 'cuda' needs an NVIDIA GPU, but CuPy finds none: {error}") from error
    return cupy
