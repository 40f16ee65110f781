"""`np.fft`. Each of its functions is one `Fourier` step for each axis."""

import math
from functools import partial
from typing import Any

import numpy as np

from distlin._trace.array import emit, rule, traced
from distlin._trace.program import Fourier
from distlin._trace.rules.axes import along, as_array
from distlin._trace.rules.complex_parts import complex_from


def _along_one(
    name: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
) -> Any:
    a, step = as_array(a), {"hfft": "irfft", "ihfft": "rfft"}.get(name, name)
    n = int(n or (2 * (a.shape[axis] - 1) if step == "irfft" else a.shape[axis]))
    is_divided = (norm == "forward") != name.startswith("i")
    divisor = math.sqrt(n) if norm == "ortho" else n if is_divided else 1
    given = np.result_type(a.dtype, 1.0)
    dtype = np.result_type(given, 1j)
    real, half = np.finfo(dtype).dtype, n // 2 + 1

    def of_rows(rows: Any) -> Any:
        taken = half if step == "irfft" else n
        rows = traced(rows[:, :taken], real if step == "rfft" else dtype)
        rows = np.pad(rows.conj() if name == "hfft" else rows, ((0, 0), (0, taken - rows.shape[1])))
        shape = len(rows), half if step == "rfft" else n
        terms = emit(Fourier(step, n), [rows], shape, real if step == "irfft" else dtype)
        if step == "irfft":
            return traced(terms / divisor if divisor != 1 else terms, np.finfo(given).dtype)
        terms = terms.conj() if name == "ihfft" else terms
        return complex_from(terms.real / divisor, terms.imag / divisor) if divisor != 1 else terms

    return along(a, axis, of_rows)


def _along_several(
    name: str, a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None
) -> Any:
    """`name` is the transform of the last of `axes`. Those of the others are complex."""
    a = as_array(a)
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else s
    lengths = [a.shape[axis] if n == -1 else n for n, axis in zip(lengths, axes, strict=True)]
    names = [*[name.replace("r", "")] * (len(axes) - 1), name]
    passes = list(zip(names, lengths, axes, strict=False))
    for own, n, axis in passes if name == "irfft" else passes[::-1]:
        a = _along_one(own, a, n, axis, norm)
    return a


def _along_two(
    name: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
) -> Any:
    return _along_several(name, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    rule(getattr(np.fft, _name))(partial(_along_one, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    rule(getattr(np.fft, f"{_name}2"))(partial(_along_two, _name))
    rule(getattr(np.fft, f"{_name}n"))(partial(_along_several, _name))
