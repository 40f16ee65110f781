"""What several rules need."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distlin._ops.common import adjoint
from distlin._ops.registry import FUNCTIONS


class _Quiet:
    """distlin's functions with `on_error="nan"`. They are looked up late, to avoid a cycle."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(FUNCTIONS[name], on_error="nan")


quiet = _Quiet()


def hermitian_part(a: Any) -> Any:
    return (a + adjoint(a)) / 2


def from_lower(a: Any) -> Any:
    """The Hermitian matrix that a lower triangle stands for."""
    rows, columns = np.indices(a.shape[-2:])
    return np.where(rows > columns, a, np.where(rows == columns, a.real, adjoint(a)))


def eye_like(a: Any, rows: int, columns: int | None = None) -> Any:
    return np.eye(rows, columns, dtype=a.dtype)


def eps_of(a: Any) -> float:
    return float(np.finfo(a.dtype).eps)


def is_significant(part: Any, whole: Any) -> Any:
    """For each direction, whether this part of a tangent is more than rounding noise."""
    largest = [abs(x).max(axis=(-2, -1), keepdims=True) for x in (part, whole)]
    return largest[0] > eps_of(whole) ** 0.5 * largest[1]


def for_all_directions(solver: Callable[[Any], Any], sides: Any) -> Any:
    """Solves for (directions, M, K) with one factorisation. NaN stays in its own column."""
    count, rows, columns = sides.shape
    is_finite = np.isfinite(sides).all(axis=1, keepdims=True)
    joined = np.where(is_finite, sides, 0).swapaxes(0, 1).reshape(rows, count * columns)
    solved = solver(joined).reshape(-1, count, columns).swapaxes(0, 1)
    return np.where(is_finite, solved, solved * np.nan)


def leading_entries(vectors: Any, of: Any) -> Any:
    """For each column, the entry in the row that fixes the phase of that column of `of`."""
    sizes = abs(of)
    first = (sizes >= (1 - eps_of(of) ** 0.5) * sizes.max(axis=0)).argmax(axis=0)
    return np.where(np.arange(len(of))[:, None] == first, vectors, 0).sum(axis=-2, keepdims=True)


def phases_like(vectors: Any, of: Any) -> Any:
    """The factors that give these columns the phases of those of `of`."""
    return np.sign(leading_entries(vectors, of)).conj()


def keeping_phases(slopes: Any, vectors: Any) -> Any:
    """The slopes of these columns, less the turn that would make their leading entries complex."""
    if vectors.dtype.kind != "c":
        return slopes
    turns = leading_entries(slopes, vectors).imag / leading_entries(vectors, vectors).real
    return slopes - 1j * vectors * turns
