"""What a kernel does around an algorithm on any target: it reads, checks, writes and reports."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._core.kernel import LanesSpec, PartRead, is_compiled_in
from distlin._core.operation import Arrays
from distlin._engines.lanes.language.numbers import Lanes, Parameter
from distlin._engines.lanes.language.outcome import (
    Outcome,
    check_input,
    has_finite_input,
    require_finite,
    require_fits,
)
from distlin._engines.lanes.language.tile import Tile, as_tiles, tile_shape
from distlin._engines.lanes.language.writer import current, part_dtype, using

CoreType = tuple[tuple[int, ...], DType]
Watcher = Callable[[Lanes], None]

# A triangle with more rows is checked while it is read, as a pass of its own would cost a tenth.
_SMALL_TRIANGLE = 8


@dataclass(frozen=True)
class Variant:
    """All that a compiled kernel is specialised for.

    Attributes:
        flags: The options that are compiled in.
        parameters: The names of the options that come as numbers with each call.
        layouts: How each input lies in memory, in the target's terms. Others are "packed".
    """

    spec: LanesSpec
    factored: tuple[int, ...]
    inputs: tuple[CoreType, ...]
    outputs: tuple[CoreType, ...]
    flags: tuple[tuple[str, Any], ...]
    parameters: tuple[str, ...]
    layouts: tuple[Any, ...] = ()

    @classmethod
    def of(
        cls,
        spec: LanesSpec,
        factored: tuple[int, ...],
        inputs: Arrays,
        outputs: Arrays,
        options: Mapping[str, Any],
        batch_rank: int = 2,
    ) -> "Variant":
        return cls(
            spec,
            factored,
            tuple((array.shape[batch_rank:], array.dtype) for array in inputs),
            tuple((array.shape[batch_rank:], array.dtype) for array in outputs),
            tuple((name, value) for name, value in options.items() if is_compiled_in(value)),
            tuple(name for name, value in options.items() if not is_compiled_in(value)),
        )

    @property
    def dtype(self) -> DType:
        """The widest float."""
        floats = [
            part_dtype(dtype) for _, dtype in self.inputs + self.outputs if dtype.kind in "fc"
        ]
        return max(floats, default=np.dtype(np.float64))

    @property
    def longest(self) -> int:
        return max((n for shape, _ in self.inputs + self.outputs for n in shape), default=1)

    @property
    def key(self) -> str:
        """Text that is the same in every process, which a function's `repr` is not."""
        algorithm: Any = self.spec.algorithm
        name: Any = getattr(algorithm, "digest", None)
        name = name or (algorithm.__module__, algorithm.__qualname__)
        return repr(replace(self, spec=replace(self.spec, algorithm=name)))

    def layout(self, array: int) -> Any:
        return self.layouts[array] if array < len(self.layouts) else "packed"


class Batch(Protocol):
    """How a target moves matrices. The arrays are numbered: inputs, outputs, then the status."""

    def steps(self, axis: int) -> Iterator[None]:
        """Moves the lanes along the outer axis, 0, or the inner one, 1."""

    def read(self, array: int, tile: Tile, part: PartRead, watch: Watcher | None) -> None:
        """Fills at least this part of a new tile. `watch` sees all that is read."""

    def write(self, array: int, tile: Tile, dtype: DType, watch: Watcher | None) -> None:
        """Floats become integers if `dtype` says so. `watch` sees those that stay floats."""

    def write_status(self, array: int, status: Lanes) -> None:
        """The array comes as `OK`, so only failures need to be written."""


def begin_kernel(module: Any, arguments: Sequence[Any], result: Any = None) -> Any:
    """A builder for a new function `kernel`, whose first block is kept for variables."""
    function = ir.Function(module, ir.FunctionType(result or ir.VoidType(), arguments), "kernel")
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block("variables"))
    start = function.append_basic_block("start")
    builder.branch(start)
    builder.position_at_end(start)
    return builder


def run_on_batch(variant: Variant, batch: Batch, parameters: Sequence[Any]) -> None:
    """Writes the body of the kernel. `parameters` holds an LLVM double for each of its own."""
    writer, count = current(), len(variant.inputs)
    numbers = dict(zip(variant.parameters, map(Parameter, parameters), strict=True))
    algorithm = partial(variant.spec.algorithm, **dict(variant.flags), **numbers)
    for _ in batch.steps(0):
        writer.outcome = shared = Outcome()
        if variant.factored:
            with using(lanes=1 if variant.spec.is_uniform else writer.lanes):
                tiles = [_read(variant, batch, i) for i in variant.factored]
            algorithm = algorithm(*tiles)
        for _ in batch.steps(1):
            writer.outcome = shared.continued()
            others = [_read(variant, batch, i) for i in range(count) if i not in variant.factored]
            for position, tile in enumerate(as_tiles(algorithm(*others))):
                _write(variant, batch, position, tile)
            batch.write_status(count + len(variant.outputs), writer.outcome.status())


def _read(variant: Variant, batch: Batch, position: int) -> Tile:
    shape, dtype = variant.inputs[position]
    tile, part = Tile(*tile_shape(shape), dtype), variant.spec.part_read(position)
    if part == "all":
        batch.read(position, tile, part, require_finite)
    elif part == "none" or tile.rows <= _SMALL_TRIANGLE:
        batch.read(position, tile, part, None)
        check_input(tile, variant.spec, position)
    else:
        with using(outcome=Outcome()):  # Reading also sees entries outside the triangle.
            batch.read(position, tile, part, require_finite)
            saw_non_finite = (~has_finite_input()).any()
        check_input(tile, variant.spec, position, only_if=saw_non_finite)
    return tile


def _write(variant: Variant, batch: Batch, position: int, tile: Tile) -> None:
    shape, dtype = variant.outputs[position]
    assert tile.rows * tile.columns == math.prod(shape)
    watch = None if position in variant.spec.unchecked else require_fits
    batch.write(len(variant.inputs) + position, tile, dtype, watch)
