"""Runs one of distlin's operations inside a kernel, by the same algorithm as a direct call."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.call import Call
from distlin._core.dtypes import DType, blank
from distlin._core.kernel import KernelSpec, LanesSpec, is_compiled_in
from distlin._core.status import Status
from distlin._engines.lanes.language.control import loop
from distlin._engines.lanes.language.numbers import Parameter
from distlin._engines.lanes.language.outcome import Outcome, check_input, fail, require_fits
from distlin._engines.lanes.language.tile import Tile, as_tiles
from distlin._engines.lanes.language.writer import current, part_dtype, using
from distlin._engines.lanes.lowering.entries import Entries, Vector, constant
from distlin._engines.lanes.lowering.vectors import cast, select
from distlin._trace.program import Operate, Value

Operands = Sequence[Entries] | Mapping[int, Entries]  # by position

_STATUS = np.dtype(np.uint8)


class Operation:
    """One `Operate` step, in two stages, so that a shared matrix is factored once for the batch.

    Attributes:
        factored: The positions of the operands that `factor` needs.
    """

    def __init__(self, primitive: Operate) -> None:
        self._call, self._is_checked = primitive.call, primitive.is_checked
        kernel = self._call.kernel
        assert isinstance(kernel, KernelSpec)
        assert isinstance(kernel.lanes, LanesSpec)
        self._spec, self._may_be_infinite = kernel.lanes, kernel.may_be_infinite
        self._inputs, self._outputs = _kernel_arrays(self._call)
        self._factored_inputs = [i for i in kernel.factored if i < len(self._inputs)]
        self.factored = {self._inputs[i][0] for i in self._factored_inputs}
        cores = [*self._call.input_cores, *(output.core for output in self._call.outputs)]
        longest = max(length for core in cores for length in core)
        self._settings = {"dtype": part_dtype(self._call.dtype), "longest": longest}

    def run(self, results: Sequence[Value], operands: Sequence[Entries]) -> list[Entries]:
        """Runs both stages, for each matrix along the operands' first axis."""
        stacked = [Entries.new(result.shape, result.dtype) for result in results]
        with using(most_unrolled=1):
            matrices = loop(0, results[0].shape[0])
        for i in matrices:
            rows = [operand.row(i) for operand in operands]
            for stack, result in zip(stacked, self.factor(rows)(rows), strict=True):
                stack.set_row(i, result)
        return stacked

    def factor(self, operands: Operands) -> Callable[[Operands], list[Entries]]:
        """Runs the first stage, and gives the second: from the operands to outputs and status."""
        with using(**self._settings, outcome=None):
            current().outcome = outcome = Outcome()
            options = {
                name: value if is_compiled_in(value) else Parameter(ir.DoubleType()(float(value)))
                for name, value in self._call.kernel_options.items()
            }
            algorithm: Any = partial(self._spec.algorithm, **options)
            if self._factored_inputs:
                algorithm = algorithm(*(self._read(operands, i) for i in self._factored_inputs))
        return partial(self._second_stage, algorithm, outcome)

    def _second_stage(
        self, algorithm: Callable[..., Any], factoring: Outcome, operands: Operands
    ) -> list[Entries]:
        with using(**self._settings, outcome=None):
            current().outcome = outcome = factoring.continued()
            others = (i for i in range(len(self._inputs)) if i not in self._factored_inputs)
            tiles = as_tiles(algorithm(*(self._read(operands, i) for i in others)))
            for position, tile in enumerate(tiles):
                for key in () if position in self._spec.unchecked else tile.entries():
                    require_fits(tile[key])
                if position not in self._may_be_infinite:
                    _check_rounding(tile, self._call.outputs[self._outputs[position][0]].dtype)
            status = Entries.new((), _STATUS)
            status[()] = cast(outcome.status().value, current().dtype, _STATUS)
        results = [Entries.new(output.core, output.dtype) for output in self._call.outputs]
        for tile, (position, places) in zip(tiles, self._outputs, strict=True):
            result = results[position].at(places)
            convert = partial(self._converted, tile.dtype, result.dtype, status[()])
            result.fill(convert, Entries.of_tile(tile, result.shape))
        return [*results, status]

    def _read(self, operands: Operands, position: int) -> Tile:
        source, places = self._inputs[position]
        tile = operands[source].take(places).to_tile()
        check_input(tile, self._spec, position)
        return tile

    def _converted(self, source: DType, dtype: DType, status: Vector, entry: Vector) -> Vector:
        entry = cast(entry, source, dtype)
        if self._is_checked:  # Nobody will see the outputs of a matrix that has failed.
            return entry
        return select(status, constant(np.array(blank(dtype), dtype))[()], entry)


def _check_rounding(tile: Tile, dtype: DType) -> None:
    """A finite result that is too large for an output of lower precision is `OVERFLOW`."""
    if dtype.kind in "fc" and dtype.itemsize < tile.dtype.itemsize:
        for key in tile.entries():
            for size in map(abs, tile[key].parts):
                fail((size > float(np.finfo(dtype).max)) & (size < np.inf), Status.OVERFLOW)


def _kernel_arrays(call: Call) -> tuple[list[tuple[int, Any]], ...]:
    """For each array that the algorithm sees: which of the call's it views, and which entries.

    `arrange` only makes views. So running it on arrays of 0, 1, 2, ... shows what it picks.
    """
    groups = call.input_cores, [output.core for output in call.outputs]
    numbered = [[np.arange(np.prod(core, dtype=int)) for core in cores] for cores in groups]
    inputs, outputs = (
        [flat.reshape(core) for flat, core in zip(flats, cores, strict=True)]
        for flats, cores in zip(numbered, groups, strict=True)
    )
    return tuple(
        [(next(i for i, flat in enumerate(flats) if view.base is flat), view) for view in views]
        for flats, views in zip(numbered, call.form.arrange(inputs, outputs), strict=True)
    )
