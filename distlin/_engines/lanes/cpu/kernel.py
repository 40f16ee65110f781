"""Writes the kernel around an algorithm: it reads the inputs, and writes outputs and statuses."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._core.kernel import LanesSpec
from distlin._core.status import Status
from distlin._engines.lanes.cpu.group import Group, Layout
from distlin._engines.lanes.cpu.interleave import gather, scatter
from distlin._engines.lanes.cpu.strided import gather_strided
from distlin._engines.lanes.language.control import when
from distlin._engines.lanes.language.numbers import Lanes, Parameter
from distlin._engines.lanes.language.outcome import (
    Outcome,
    check_input,
    require_finite,
    require_fits,
)
from distlin._engines.lanes.language.tile import Tile, as_tiles, tile_shape
from distlin._engines.lanes.language.writer import (
    I8,
    I32,
    I64,
    KernelWriter,
    current,
    part_dtype,
    writing,
)

# A second vector saves a fifth up to this side. Above it, the registers that it takes cost more.
_TWO_VECTOR_SIDE = 16

Core = tuple[tuple[int, ...], DType]


@dataclass(frozen=True)
class Variant:
    """All that a compiled kernel is specialised for.

    Attributes:
        flags: The options that are compiled in.
        parameters: The names of the options that come as numbers with each call.
        layouts: How each input lies in memory. Those not listed are packed.
    """

    spec: LanesSpec
    factored: tuple[int, ...]
    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]
    flags: tuple[tuple[str, bool], ...]
    parameters: tuple[str, ...]
    layouts: tuple[Layout, ...] = ()

    @property
    def dtype(self) -> DType:
        """The widest float, which sets the number of lanes."""
        floats = [
            part_dtype(dtype) for _, dtype in self.inputs + self.outputs if dtype.kind in "fc"
        ]
        return max(floats, default=np.dtype(np.float64))

    @property
    def longest(self) -> int:
        return max((n for shape, _ in self.inputs + self.outputs for n in shape), default=1)

    def lanes(self, vector_bytes: int) -> int:
        vectors = 2 if self.spec.two_vectors and self.longest <= _TWO_VECTOR_SIDE else 1
        return vectors * vector_bytes // self.dtype.itemsize


def write_kernel(variant: Variant, lanes: int) -> str:
    """The IR of `kernel(table, parameters, scratch)`, and of the constant `scratch_bytes`."""
    module = ir.Module()
    pointers = [kind.as_pointer() for kind in (I64, ir.DoubleType(), I8)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), pointers), "kernel")
    function.attributes.add("nounwind")
    for argument in function.args:
        argument.add_attribute("noalias")
    table, parameters, scratch = function.args
    builder = ir.IRBuilder(function.append_basic_block("variables"))
    start = function.append_basic_block("start")
    builder.branch(start)
    builder.position_at_end(start)

    writer = KernelWriter(builder, lanes, scratch, variant.dtype, variant.longest)
    with writing(writer):
        numbers = {
            name: Parameter(builder.load(builder.gep(parameters, [I64(position)])))
            for position, name in enumerate(variant.parameters)
        }
        algorithm = partial(variant.spec.algorithm, **dict(variant.flags), **numbers)
        _run_on_batch(algorithm, variant, Group(table))
    builder.ret_void()
    ir.GlobalVariable(module, I64, "scratch_bytes").initializer = I64(writer.scratch.size)
    return str(module)


def _run_on_batch(algorithm: Callable[..., Any], variant: Variant, group: Group) -> None:
    writer, count = current(), len(variant.inputs)
    for _ in group.steps(0):
        writer.outcome = shared = Outcome()
        if variant.factored:
            algorithm = algorithm(*(_read(variant, group, i) for i in variant.factored))
        for _ in group.steps(1):
            writer.outcome = shared.continued()
            others = [_read(variant, group, i) for i in range(count) if i not in variant.factored]
            for position, tile in enumerate(as_tiles(algorithm(*others))):
                _write(variant, group, position, tile)
            _write_status(writer.outcome.status(), group, count + len(variant.outputs))


def _read(variant: Variant, group: Group, position: int) -> Tile:
    shape, dtype = variant.inputs[position]
    tile, part = Tile(*tile_shape(shape), dtype), variant.spec.part_read(position)
    layout = variant.layouts[position] if variant.layouts else "packed"
    watch = require_finite if part == "all" else None
    if layout == "packed":
        gather(group.addresses(position), tile, part, watch)
    else:
        gather_strided(group, position, tile, layout, watch)
    if part != "all":
        check_input(tile, variant.spec, position)
    return tile


def _write(variant: Variant, group: Group, position: int, tile: Tile) -> None:
    shape, dtype = variant.outputs[position]
    assert tile.rows * tile.columns == math.prod(shape)
    watch = None if position in variant.spec.unchecked else require_fits
    scatter(tile, group.addresses(len(variant.inputs) + position), dtype, watch)


def _write_status(status: Lanes, group: Group, array: int) -> None:
    """The array comes as `OK`, so most groups have nothing to write."""
    writer = current()
    builder = writer.builder
    with when((status > Status.OK).any()):
        codes = builder.fptosi(status.value, ir.VectorType(I32, writer.lanes))
        for lane, address in enumerate(group.addresses(array)):
            builder.store(builder.trunc(builder.extract_element(codes, I32(lane)), I8), address)
