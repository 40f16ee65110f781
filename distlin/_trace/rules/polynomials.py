"""Polynomials, as vectors of coefficients with the highest power first."""

from typing import Any

import numpy as np

from distlin._trace.array import constant, rule
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import as_array, check_values, looped, plain_or_traced


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = as_array(p), as_array(x)
    if not len(p):
        return np.zeros_like(x)
    return looped(lambda y, c: (y * x + c, None), np.zeros_like(x) * x + p[0], p[1:])[0]


@rule(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    p = as_array(p)
    for _ in range(m):
        p = p[:-1] * constant(np.arange(len(p) - 1, 0, -1))
    return p


@rule(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    p, k = as_array(p), np.atleast_1d(plain_or_traced(0.0 if k is None else k))
    for i in range(m):
        p = np.append(p / constant(np.arange(len(p), 0, -1)), k[i % len(k)])
    return p


def _of_one_degree(*polynomials: Any) -> list[Any]:
    arrays = [np.atleast_1d(as_array(p)) for p in polynomials]
    return [np.pad(p, (max(map(len, arrays)) - len(p), 0)) for p in arrays]


@rule(np.polyadd)
def _polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_of_one_degree(a1, a2))


@rule(np.polysub)
def _polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_of_one_degree(a1, a2))


@rule(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    """NumPy drops leading zeros, so a matrix that has one would get another length, and fails."""
    first, second = (np.atleast_1d(plain_or_traced(p)) for p in (a1, a2))
    for p in (first, second):
        check_values(len(p) == 1 or p[0] != 0, "np.polymul needs no leading zeros; use np.convolve")
    return np.convolve(first, second)


@rule(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    roots = np.atleast_1d(as_array(seq_of_zeros))
    if roots.ndim > 1 or roots.dtype.kind == "c":
        raise refusal(
            "np.poly can be traced only for a vector of real roots, since for others its dtype "
            "depends on their values. Multiply the factors [1, -root] with np.convolve"
        )
    roots = roots.astype(np.mintypecode(roots.dtype.char))
    degrees = constant(np.arange(len(roots) + 1))

    def times_factor(p: Any, x: Any) -> Any:
        root, degree = x
        return np.where(degrees <= degree, p - np.append(0 * p[0], root * p[:-1]), p), None

    p = looped(times_factor, (degrees == 0).astype(roots.dtype), (roots, degrees[1:]))[0]
    return p if len(roots) else 1.0
