"""Roots, powers, logarithms and exponentials of matrices. All are right at repeated eigenvalues."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._ops.common import adjoint
from distlin._ops.derivatives.common import eps_of, from_lower, is_significant, quiet
from distlin._trace.derivatives.nesting import frozen, nesting, undefined_at
from distlin._trace.derivatives.operations import Point
from distlin._trace.derivatives.ties import noise_of


def sqrtm(at: Point, rcond: float) -> list[Any]:
    """Any function of [[a, e], [0, a]] has its derivative along e in the corner."""
    (a,), (da,) = at.inputs, at.tangents
    sizes = abs(da).max(axis=(1, 2), keepdims=True)
    scales = frozen(abs(a).max() / np.where(sizes > 0, sizes, 1))
    twice = np.broadcast_to(a, da.shape)
    blocks = np.block([[twice, da * scales], [np.zeros_like(da), twice]])
    return [quiet.sqrtm(blocks)[:, : len(a), len(a) :] / scales]


def expm_hermitian(at: Point) -> Any:
    return at.same_as([quiet.expm(from_lower(*at.inputs))])


def logm_hermitian(at: Point, rcond: float) -> list[Any]:
    def taylor(x: Any, order: int) -> Any:
        return -((-x) ** -order) / order if order else np.log(x)

    spectrum = _Spectrum(at, rcond)
    return [spectrum.slopes(taylor, lambda low, growth: growth)]


def sqrtm_hermitian(at: Point, rcond: float) -> list[Any]:
    return powm_hermitian(at, 0.5, rcond)


def powm_hermitian(at: Point, p: float, rcond: float) -> list[Any]:
    def taylor(x: Any, order: int) -> Any:
        binomial = math.prod((p - k) / (k + 1) for k in range(order))
        is_unbounded = binomial and 0 < p < order and order > 1
        at_zero = np.nan if is_unbounded else float(p == order > 0)
        return np.where(abs(x) > spectrum.cutoff, binomial * x ** (p - order), at_zero)

    spectrum = _Spectrum(at, rcond)
    slopes = spectrum.slopes(taylor, lambda low, growth: low**p * np.expm1(p * growth))
    return [undefined_at(spectrum.gains_rank(), slopes, at.inputs[0][0, 0]) if p < 1 else slopes]


class _Spectrum:
    """Expands f(a) about a's own eigenbasis, by the formula of Daleckii and Krein.

    The basis is frozen, as it has no derivative at ties. A term of order m is a product of m
    changes of the matrix in that basis, times the m-th divided differences of f.
    """

    def __init__(self, at: Point, rcond: float) -> None:
        (a,), (da,) = at.inputs, at.tangents
        self._values, self._vectors = quiet.eigh(frozen(a))
        self._rotated, self._drift = (
            adjoint(self._vectors) @ from_lower(x) @ self._vectors for x in (da, a - frozen(a))
        )
        self.cutoff = rcond * abs(self._values).max()

    def gains_rank(self) -> Any:
        """For each direction, whether it moves an eigenvalue that is zero."""
        is_zero = abs(self._values) <= np.minimum(self.cutoff, noise_of(self._values))
        return is_significant(np.where(is_zero[:, None] & is_zero, self._rotated, 0), self._rotated)

    def slopes(self, taylor: Callable[[Any, int], Any], rise: Callable[[Any, Any], Any]) -> Any:
        """`taylor(x, m)` is f's m-th coefficient at x, and `rise(x, log(y / x))` is f(y) - f(x)."""
        n, total = len(self._values), np.zeros_like(self._rotated)
        table = taylor(self._values, 0)
        for order in range(1, nesting().order + 1):
            table = self._divided(table, order, taylor, rise)
            for moving in range(order):
                term = table
                for i in range(order):
                    factor = self._rotated if i == moving else self._drift
                    term = term * factor.reshape(-1, *[1] * i, n, n, *[1] * (order - 1 - i))
                total += term.sum(axis=tuple(range(2, order + 1)))
        return self._vectors @ total @ adjoint(self._vectors)

    def _divided(self, table: Any, order: int, taylor: Any, rise: Any) -> Any:
        """The divided differences of this order, from those of the one before."""
        indices = np.sort(np.indices([len(self._values)] * (order + 1)), axis=0)
        points = self._values[indices]
        low, gap = points[0], points[-1] - points[0]
        differences = table[tuple(indices[1:])] - table[tuple(indices[:-1])]
        is_kept = abs(points) > self.cutoff
        if order == 1:  # Between close points, this form does not cancel.
            is_close = is_kept.all(axis=0) & (gap < abs(low) / 2)
            differences = np.where(is_close, rise(low, np.log1p(gap / low)), differences)
        closest = 0 if order == 1 else eps_of(low) ** (1 / (order + 2))
        is_one_point = (gap <= closest * abs(low)) | ~is_kept.any(axis=0)
        return np.where(is_one_point, taylor(points.mean(axis=0), order), differences / gap)
