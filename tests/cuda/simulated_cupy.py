"""The part of CuPy that distlin uses, over host memory and the simulated grid.

Like CuPy, it never mixes its arrays with NumPy's, and converts them only when asked.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from dask.array.dispatch import concatenate_lookup
from dask.base import normalize_token
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from distlin._engines.lanes.cuda import launch, ptx
from distlin._engines.lanes.cuda.kernel import write_kernel
from tests.cuda import grid

_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides"}
_METHODS = {"any", "astype", "copy", "diagonal", "max", "reshape", "swapaxes", "transpose"}
_FUNCTIONS = {np.broadcast_to, np.concatenate, np.empty_like, np.flatnonzero, np.shape, np.ndim}
_FUNCTIONS |= {np.count_nonzero}

cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0))


def install(patch):
    """Stands in for CuPy, with a `pytest.MonkeyPatch`. The "PTX" is then code for the CPU."""
    patch.setitem(sys.modules, "cupy", sys.modules[__name__])
    patch.setattr(ptx, "compile_ptx", lambda *given: grid.compile_for_cpu(write_kernel(*given)))
    concatenate_lookup.register(ndarray, np.concatenate)
    normalize_token.register(ndarray, lambda array: normalize_token(array.get()))
    launch._loaded.cache_clear()


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, memory):
        self._memory = np.asarray(memory)
        self.data = SimpleNamespace(ptr=self._memory.ctypes.data)
        self.flags = SimpleNamespace(c_contiguous=self._memory.flags.c_contiguous)

    def get(self):
        return self._memory.copy()

    def __reduce__(self):
        return array, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name in _ATTRIBUTES:
            return getattr(self._memory, name)
        if name in _METHODS:
            return lambda *args, **keywords: _on_gpu(getattr(self._memory, name), args, keywords)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        return _on_gpu(ufunc, args, keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, keywords):
        return _on_gpu(function, args, keywords) if function in _FUNCTIONS else NotImplemented

    def __getitem__(self, key):
        return ndarray(self._memory[_memory_of(key)])

    def __setitem__(self, key, value):
        self._memory[_memory_of(key)] = _memory_of(value)

    def __len__(self):
        return len(self._memory)

    def __bool__(self):
        return bool(self._memory)

    def __int__(self):
        return int(self._memory)


def _memory_of(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_memory_of, value))
    # CuPy knows numbers by their exact type, which an IntEnum does not have.
    if isinstance(value, np.ndarray) or (isinstance(value, int) and type(value) not in (int, bool)):
        raise TypeError(f"Unsupported type {type(value)}")
    return value._memory if isinstance(value, ndarray) else value


def _on_gpu(function, args, keywords):
    with np.errstate(all="ignore"):
        result = function(*_memory_of(args), **{k: _memory_of(v) for k, v in keywords.items()})
    return ndarray(result) if isinstance(result, np.ndarray | np.generic) else result


def array(values, dtype=None, order="K"):
    return ndarray(np.array(getattr(values, "_memory", values), dtype, order=order))


def asarray(values, dtype=None):
    is_ready = isinstance(values, ndarray) and dtype in (None, values.dtype)
    return values if is_ready else array(values, dtype)


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


def empty(shape, dtype=float):
    """Filled with junk, so that an entry which no thread writes cannot be right by chance."""
    return ndarray(np.full(shape, 77, dtype))


def pad(values, *args, **keywords):
    return ndarray(np.pad(values._memory, *args, **keywords))


def _view_by(function):
    return lambda values, *args: ndarray(function(values._memory, *args))


lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(
        as_strided=_view_by(as_strided), sliding_window_view=_view_by(sliding_window_view)
    )
)


class RawModule:
    def __init__(self, *, path):
        self._path = path

    def get_function(self, name):
        return grid.Kernel(Path(self._path).read_bytes(), name)
