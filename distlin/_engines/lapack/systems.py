"""The loop of the square solvers: factor each matrix once, then solve a panel at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.dense import peak, result_status
from distlin._engines.lapack.launching import NON_FINITE_INPUT, OK, launch
from distlin._engines.lapack.pointers import (
    Pointer,
    StridedBatch,
    at,
    each_at,
    real_dtype,
    scratch,
    skip,
    stack,
)
from distlin._engines.lapack.routines import Routine, routine
from distlin._engines.lapack.scalars import times

# A panel is several right-hand sides side by side. With short columns it fits the fastest cache.
_PANEL_BYTES = 1 << 15
# With long columns it is this wide, which gemm needs to run fast, unless that takes too many bytes.
_WIDE_PANEL = 200
_WIDE_PANEL_BYTES = 1 << 21


class Rows(NamedTuple):
    """Row i of the system that was factored is row `order[i]` times `scales[order[i]]`."""

    n: int
    order: Pointer
    scales: Pointer


def rows_for(like: Array, n: int) -> Rows:
    order = scratch(n, np.int32)
    order.array[:] = np.arange(len(order.array))
    return Rows(n, order, scratch(n, real_dtype(like)))


def group_length(inner: int, rows: int, columns: int, itemsize: int) -> int:
    """How many right-hand-side matrices go in one panel."""
    column_bytes = max(rows, 1) * itemsize
    wide = min(_WIDE_PANEL, _WIDE_PANEL_BYTES // column_bytes)
    width = max(_PANEL_BYTES // column_bytes, wide)
    if width > 16:
        width = width // 16 * 16 - 8  # Rows a power of two apart compete for cache.
    return max(1, min(inner, width // max(columns, 1)))


def solve_systems(
    routines: Sequence[Routine], inputs: Arrays, x: Array, status: Array, factors: Any
) -> None:
    """Solve for the last input. `routines` holds `factor` and `solve`.

    `factor(*matrix cores, rows, factors)` fills in `rows` and `factors`, and returns a status.
    `solve(rows, factors, panel, width)` overwrites a panel, already ordered and scaled by `rows`.
    """
    *matrices, b = inputs
    n, k = b.shape[2:]
    group = group_length(b.shape[1], n, k, b.itemsize)
    stacks = tuple(map(stack, matrices)), stack(b), stack(x), stack(status)
    panel = scratch(n * k * group, b.dtype)
    launch(_system_loop, routines, b, *stacks, rows_for(b, n), factors, panel, k, group)


def _system_loop(factor: Routine, solve: Routine) -> Routine:
    def systems(
        matrices: tuple[StridedBatch, ...],
        b: StridedBatch,
        x: StridedBatch,
        status: StridedBatch,
        rows: Rows,
        factors: Any,
        panel: Pointer,
        k: int,
        group: int,
    ) -> None:
        for outer in range(status.outer):
            code = factor(*each_at(matrices, outer, 0), rows, factors)
            for first in range(0, status.inner, group):
                count = group if first + group < status.inner else status.inner - first
                for j in range(count):
                    at(status, outer, first + j)[0] = _gather(
                        code, at(b, outer, first + j), rows, k, skip(panel, j * k), count * k
                    )
                if code != OK:
                    continue
                solve(rows, factors, panel, count * k)
                for j in range(count):
                    outcome, solution = at(status, outer, first + j), at(x, outer, first + j)
                    if outcome[0] == OK:
                        outcome[0] = _scatter(skip(panel, j * k), count * k, rows.n, k, solution)

    return systems


@routine
def _gather(code: int, b: Pointer, rows: Rows, k: int, panel: Pointer, width: int) -> int:
    """Copy b into the panel, and return its status. `code` is the status of the matrix."""
    if not math.isfinite(peak(b, rows.n * k)):
        for i in range(rows.n * k):
            panel[i // k * width + i % k] = 0
        return NON_FINITE_INPUT
    if code != OK:
        return code
    for i in range(rows.n):
        source = rows.order[i]
        factor = rows.scales[source]
        if k == 1:
            panel[i * width] = times(b[source], factor)
        else:
            for j in range(k):
                panel[i * width + j] = times(b[source * k + j], factor)
    return OK


@routine
def _scatter(panel: Pointer, width: int, n: int, k: int, x: Pointer) -> int:
    """Copy one solution out of the panel, and return its status."""
    for i in range(n):
        if k == 1:
            x[i] = panel[i * width]
        else:
            for j in range(k):
                x[i * k + j] = panel[i * width + j]
    return result_status(x, n * k)
