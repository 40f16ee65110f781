"""Gives a built-in operation its kernels by tracing a NumPy function of one matrix.

Its spec is like any other. The kernels are made once a call knows its core shapes and dtype.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.kernel import SIMD_MOST_ENTRIES, Kernel, KernelMaker, KernelSpec
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.interpreter import Interpreter
from distlin._engines.lanes.lowering import lower
from distlin._trace.derivatives.operations import Point
from distlin._trace.loops import require
from distlin._trace.passes import simplify, with_prologue
from distlin._trace.program import Program
from distlin._trace.tracing import trace


def composed(
    function: Callable[..., Sequence[Any]],
    options: Mapping[str, Any] | None = None,
    *,
    factored: tuple[int, ...] = (),
    may_be_infinite: tuple[int, ...] = (),
    checks_itself: bool = False,
    slower_above: int | None = None,
    lapack: Callable[[], Kernel] | None = None,
    derivative: Callable[..., Any] | None = None,
) -> KernelMaker:
    """The kernels of `function(*inputs, **options)`, which returns a sequence of outputs.

    Args:
        options: Hashable values, which are compiled in.
        checks_itself: Whether the function reports `NON_FINITE_INPUT` and `OVERFLOW` by itself.
        lapack: A kernel for that engine, where running the steps one by one is too slow.
        derivative: A rule, where the function's own steps have no derivative at some point.
    """
    frozen = tuple((options or {}).items())
    recipe = _Recipe(function, frozen, factored, may_be_infinite, checks_itself, slower_above)
    return partial(_kernels, recipe, lapack, derivative)


def binade(size: Any) -> Any:
    """A power of two near `size`, to divide by without rounding. Its inverse is normal too."""
    tiny = float(np.finfo(size.dtype).tiny)
    return np.exp2(np.floor(np.log2(np.clip(size, tiny, 1 / tiny))))


def rescaled(x: Any, above: Any, below: Any) -> Any:
    """x * above / below, for powers of two. Their ratio may overflow, so it goes in two halves."""
    half = binade(np.sqrt(above) / np.sqrt(below))
    return x * half * (above / half / below)


@dataclass(frozen=True)
class _Recipe:
    function: Callable[..., Sequence[Any]]
    options: tuple[tuple[str, Any], ...]
    factored: tuple[int, ...]
    may_be_infinite: tuple[int, ...]
    checks_itself: bool
    slower_above: int | None

    def checked(self, *inputs: Any) -> Sequence[Any]:
        for array in () if self.checks_itself else inputs:
            require(np.isfinite(array), Status.NON_FINITE_INPUT)
        outputs = self.function(*inputs, **dict(self.options))
        for position, array in () if self.checks_itself else enumerate(outputs):
            if position not in self.may_be_infinite:
                require(np.isfinite(array), Status.OVERFLOW)
        return outputs

    def by_its_steps(self, at: Point) -> Any:
        return at.same_as(self.function(*at.inputs, **dict(self.options)))


@lru_cache(maxsize=256)
def _kernels(
    recipe: _Recipe,
    lapack: Callable[[], Kernel] | None,
    derivative: Callable[..., Any] | None,
    cores: tuple[tuple[int, ...], ...],
    dtype: DType,
) -> KernelSpec:
    derivative = derivative or recipe.by_its_steps
    if lapack and (entries := max(map(math.prod, cores))) > SIMD_MOST_ENTRIES:
        obstacle = f"takes matrices of at most {SIMD_MOST_ENTRIES} entries, not {entries}"
        return KernelSpec(
            lapack, obstacle, recipe.factored, recipe.may_be_infinite, derivative=derivative
        )
    program, _ = trace(recipe.checked, [(core, dtype) for core in cores], captures=False)
    program = simplify(program)
    factored = tuple(position for position in recipe.factored if position < len(cores))
    lanes = lower(with_prologue(program, factored))
    return KernelSpec(
        lapack or cache(lambda: _StepByStep(program, factored)),
        lanes if isinstance(lanes, str) else replace(lanes, slower_above=recipe.slower_above),
        factored,
        recipe.may_be_infinite,
        derivative=derivative,
    )


class _StepByStep:
    """The `lapack` engine's kernel. It factors a matrix once if many problems share it."""

    def __init__(self, program: Program, factored: tuple[int, ...]) -> None:
        self._separate = Interpreter(with_prologue(program, ()), "lapack")
        self._sharing = (
            Interpreter(with_prologue(program, factored), "lapack") if factored else None
        )
        self.piece_length = self._separate.piece_length

    def __call__(self, inputs: Arrays, outputs: Arrays, status: Array) -> None:
        outer, inner = status.shape
        if not self._sharing or inner <= outer:
            self._separate(inputs, outputs, status)
            return
        for row in (slice(i, i + 1) for i in range(outer)):
            self._sharing([a[row] for a in inputs], [a[row] for a in outputs], status[row])
