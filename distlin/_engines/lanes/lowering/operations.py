"""Runs one of distlin's operations inside a kernel, with the algorithm that serves it alone."""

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
from distlin._engines.lanes.lowering.ufuncs import cast, select
from distlin._trace.program import Operate, Value

_STATUS = np.dtype(np.uint8)


class Operation:
    """One `Operate` step. `factor` comes first, and may be outside the loop over the batch.

    Attributes:
        factored: The positions of the operands that `factor` needs.
    """

    def __init__(self, primitive: Operate) -> None:
        self._call, self._blanks = primitive.call, not primitive.is_checked
        kernel = self._call.kernel
        assert isinstance(kernel, KernelSpec)
        assert isinstance(kernel.lanes, LanesSpec)
        self._spec, self._may_be_infinite = kernel.lanes, kernel.may_be_infinite
        self._inputs, self._outputs = _kernel_arrays(self._call)
        self._first = [i for i in kernel.factored if i < len(self._inputs)]
        self.factored = {self._inputs[i][0] for i in self._first}
        cores = [*self._call.input_cores, *(output.core for output in self._call.outputs)]
        self._settings = {
            "dtype": part_dtype(self._call.dtype),
            "longest": max(max(cores, key=_longest)),
        }

    def run(self, results: Sequence[Value], operands: Sequence[Entries]) -> list[Entries]:
        """All of it, for each matrix along the operands' first axis."""
        stacked = [Entries.new(result.shape, result.dtype) for result in results]
        with using(most_unrolled=1):
            matrices = loop(0, results[0].shape[0])
        for i in matrices:
            rows = dict(enumerate(operand.row(i) for operand in operands))
            for stack, result in zip(stacked, self.factor(rows)(rows), strict=True):
                stack.set_row(i, result)
        return stacked

    def factor(
        self, operands: Mapping[int, Entries]
    ) -> Callable[[Mapping[int, Entries]], list[Entries]]:
        """A function of the other operands, which gives one matrix's outputs and status."""
        with using(**self._settings, outcome=None):
            current().outcome = outcome = Outcome()
            options = {
                name: value if is_compiled_in(value) else Parameter(ir.DoubleType()(float(value)))
                for name, value in self._call.kernel_options.items()
            }
            algorithm: Any = partial(self._spec.algorithm, **options)
            if self._first:
                algorithm = algorithm(*(self._read(operands, i) for i in self._first))
        return partial(self._finish, algorithm, outcome)

    def _finish(
        self, algorithm: Callable[..., Any], factoring: Outcome, operands: Mapping[int, Entries]
    ) -> list[Entries]:
        with using(**self._settings, outcome=None):
            current().outcome = outcome = factoring.continued()
            others = (i for i in range(len(self._inputs)) if i not in self._first)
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

    def _read(self, operands: Mapping[int, Entries], position: int) -> Tile:
        source, places = self._inputs[position]
        tile = operands[source].at(operands[source].places.reshape(-1)[places]).to_tile()
        check_input(tile, self._spec, position)
        return tile

    def _converted(self, source: DType, dtype: DType, status: Vector, entry: Vector) -> Vector:
        entry = cast(entry, source, dtype)
        return (
            select(status, constant(np.array(blank(dtype), dtype))[()], entry)
            if self._blanks
            else entry
        )


def _check_rounding(tile: Tile, dtype: DType) -> None:
    """A finite result that is too large for an output of lower precision is `OVERFLOW`."""
    if dtype.kind in "fc" and dtype.itemsize < tile.dtype.itemsize:
        for key in tile.entries():
            for size in map(abs, tile[key].parts):
                fail((size > float(np.finfo(dtype).max)) & (size < np.inf), Status.OVERFLOW)


def _longest(core: Sequence[int]) -> int:
    return max(core, default=0)


def _kernel_arrays(call: Call) -> tuple[list[tuple[int, Any]], ...]:
    """For each input and output of the kernel: which of the call's it is, and which entries.

    `arrange` only makes views, so it is run on arrays that hold each entry's own number.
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
