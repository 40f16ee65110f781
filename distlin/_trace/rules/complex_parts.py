"""The real and imaginary parts of an array, which are views of it."""

from typing import Any

import numpy as np

from distlin._trace.array import Traced, broadcast, emit, promoted, rule, traced
from distlin._trace.layouts import filled_like
from distlin._trace.program import Complex, ComplexPart


def complex_from(real: Any, imag: Any) -> Any:
    """Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    real, imag = broadcast(*promoted(real, imag))
    return emit(Complex(), [real, imag], real.shape, np.result_type(real.dtype, np.complex64))


def _part(z: Traced, is_imaginary: bool) -> Any:
    dtype = np.finfo(z.dtype).dtype

    def read(is_imaginary: bool = is_imaginary) -> Any:
        return emit(ComplexPart(is_imaginary), [z], z.shape, dtype)

    def write(new: Traced) -> None:
        z.assign(
            ..., complex_from(read(False), new) if is_imaginary else complex_from(new, read(True))
        )

    if z.is_scalar:
        return Traced(read().value, z.is_weak)
    return z.linked(filled_like(z.places, 0, z.dtype).real, read, write)


@rule(np.real)
def _real(val: Any) -> Any:
    val = traced(val)
    return _part(val, False) if val.dtype.kind == "c" else val


@rule(np.imag)
def _imag(val: Any) -> Any:
    val = traced(val)
    return _part(val, True) if val.dtype.kind == "c" else np.zeros_like(val)
