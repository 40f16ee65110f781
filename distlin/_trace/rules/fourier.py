"""`np.fft`. A transform of any length takes a few whole-array steps for each factor of it."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distlin._trace.array import constant, rule, traced
from distlin._trace.refusals import located
from distlin._trace.rules.axes import along, as_array
from distlin._trace.rules.complex_parts import complex_from

# A length is split into factors of up to this size, each of which is one matrix product.
_LARGEST_RADIX = 16
# Up to this prime, its matrix is quicker than the three longer transforms of `_by_chirp`.
_LARGEST_DIRECT = 127


def _roots(powers: Any, n: int, dtype: Any) -> Any:
    """exp(-2πi powers / n), exact on the axes.

    They are steps of the program, since a job's identity must not depend on a platform's sine.
    """
    real = np.promote_types(np.finfo(dtype).dtype, np.float64)
    # Each part is the sine of an angle within a quarter turn, counted in 4n-ths of a turn.
    angles = (np.add.outer([n, 2 * n], 4 * powers) + n) % (4 * n) - n
    angles, places = np.unique(np.minimum(angles, 2 * n - angles), return_inverse=True)
    sines = np.sin(constant(angles, real) / n * np.arccos(constant(0, real)))
    return traced(complex_from(*sines[places.reshape(2, *powers.shape)]), dtype)


def _transform(rows: Any) -> Any:
    """Of complex rows, by Cooley and Tukey's splitting of the length into radix × rest."""
    count, n = rows.shape
    radix = max(r for r in range(1, _LARGEST_RADIX + 1) if n % r == 0)
    radix = radix if radix > 1 else next((r for r in range(2, math.isqrt(n) + 1) if n % r == 0), n)
    if radix == n:
        if n > _LARGEST_DIRECT:
            return _by_chirp(rows)
        return rows @ _roots(np.outer(range(n), range(n)), n, rows.dtype) if n > 1 else rows
    rest = n // radix
    short = _transform(rows.reshape(count, radix, rest).mT.reshape(count * rest, radix))
    turned = short.reshape(count, rest, radix) * _roots(
        np.outer(range(rest), range(radix)), n, rows.dtype
    )
    long = _transform(turned.mT.reshape(count * radix, rest))
    return long.reshape(count, radix, rest).mT.reshape(count, n)


def _by_chirp(rows: Any) -> Any:
    """Bluestein's method: a convolution, done by transforms of a length that splits well."""
    n = rows.shape[1]
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, np.promote_types(rows.dtype, np.complex128))
    kernel = np.concatenate([np.pad(chirp, (0, size - 2 * n + 1)), chirp[:0:-1]]).conj()
    response, chirp = (traced(x, rows.dtype) for x in (_transform(kernel[None]) / size, chirp))
    spectrum = _transform(np.pad(rows * chirp, ((0, 0), (0, size - n))))
    return _transform(spectrum * response)[:, -np.arange(n)] * chirp


def _half_transform(rows: Any) -> Any:
    """The first n // 2 + 1 terms for real rows. An even length is packed into half as many."""
    n, dtype = rows.shape[1], np.result_type(rows.dtype, 1j)
    k = np.arange(n // 2 + 1)
    if n % 2:
        terms = _transform(traced(rows, dtype))[:, k]
    else:
        packed = _transform(complex_from(rows[:, ::2], rows[:, 1::2]))
        own, mirrored = packed[:, k % (n // 2)], packed[:, -k % (n // 2)].conj()
        turns = _roots(4 * k + n, 4 * n, dtype)
        terms = own * ((1 + turns) / 2) + mirrored * ((1 - turns) / 2)
    # These are real sums. Adding them directly keeps an infinity, and the phase of exactly 0 or π.
    last = [] if n % 2 else [(rows[:, ::2] - rows[:, 1::2]).sum(1, keepdims=True)]
    return np.hstack([rows.sum(1, keepdims=True), terms[:, 1 : (n + 1) // 2], *last])


def _completed(half: Any, n: int) -> Any:
    """All n terms of a real row's transform. Those that are their own mirror image are real."""
    inner = half[:, 1 : (n + 1) // 2]
    return np.hstack([half[:, :1].real, inner, half[:, (n + 1) // 2 :].real, inner[:, ::-1].conj()])


def _along_one(
    halved: str | None,
    is_inverse: bool,
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Any = None,
) -> Any:
    """`halved` names the side, "input" or "output", that holds only half of a symmetric row."""
    a = as_array(a)
    length = a.shape[normalize_axis_index(axis, a.ndim)]
    n = (2 * (length - 1) if halved == "input" else length) if n is None else operator.index(n)
    if n < 1:
        raise ValueError(located(f"a transform needs at least 1 point, not {n}"))
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(located(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}"))
    if halved == "output" and a.dtype.kind == "c":
        raise TypeError(located("this transform needs real numbers; use np.fft.fft, or x.real"))
    divisor = math.sqrt(n) if norm == "ortho" else n if (norm == "forward") != is_inverse else 1
    given = np.result_type(a.dtype, 1.0)
    taken = n // 2 + 1 if halved == "input" else n

    def of_rows(rows: Any) -> Any:
        rows = traced(rows[:, :taken], np.promote_types(given, np.float32))
        rows = np.pad(rows, ((0, 0), (0, taken - rows.shape[1])))
        if halved == "input":
            terms = _transform(_completed(traced(rows, np.result_type(given, 1j)), n))
        else:
            terms = _transform(rows) if given.kind == "c" else _completed(_half_transform(rows), n)
        # The inverse has the same terms, from the other end.
        k = np.arange(n // 2 + 1 if halved == "output" else n)
        terms = terms[:, -k if is_inverse else k]
        parts = [terms.real] if halved == "input" else [terms.real, terms.imag]
        parts = parts if divisor == 1 else [part / divisor for part in parts]
        return (
            traced(parts[0], np.finfo(given).dtype) if halved == "input" else complex_from(*parts)
        )

    return along(a, axis, of_rows)


def _along_several(
    is_real: bool,
    is_inverse: bool,
    a: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    out: Any = None,
) -> Any:
    """For real data the last of `axes` is the halved one."""
    a = as_array(a)
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = zip([None] * len(axes) if s is None else s, axes, strict=True)
    passes: list[Any] = [[None, a.shape[axis] if n == -1 else n, axis] for n, axis in lengths]
    if is_real:
        passes[-1][0] = "input" if is_inverse else "output"
    for halved, n, axis in passes if is_real and is_inverse else passes[::-1]:
        a = _along_one(halved, is_inverse, a, n, axis, norm)
    return a


rule(np.fft.fft)(partial(_along_one, None, False))
rule(np.fft.ifft)(partial(_along_one, None, True))
rule(np.fft.rfft)(partial(_along_one, "output", False))
rule(np.fft.irfft)(partial(_along_one, "input", True))
rule(np.fft.hfft)(partial(_along_one, "input", False))
rule(np.fft.ihfft)(partial(_along_one, "output", True))
rule(np.fft.fftn)(partial(_along_several, False, False))
rule(np.fft.ifftn)(partial(_along_several, False, True))
rule(np.fft.rfftn)(partial(_along_several, True, False))
rule(np.fft.irfftn)(partial(_along_several, True, True))


def _along_two(
    is_real: bool,
    is_inverse: bool,
    a: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    out: Any = None,
) -> Any:
    return _along_several(is_real, is_inverse, a, s, axes, norm)


rule(np.fft.fft2)(partial(_along_two, False, False))
rule(np.fft.ifft2)(partial(_along_two, False, True))
rule(np.fft.rfft2)(partial(_along_two, True, False))
rule(np.fft.irfft2)(partial(_along_two, True, True))
