"""Writes the processor's kernel around an algorithm."""

import math
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._core.kernel import PartRead
from distlin._core.status import Status
from distlin._engines.lanes.cpu.group import Group
from distlin._engines.lanes.cpu.interleave import fill_with_blanks, gather, prefetch_group, scatter
from distlin._engines.lanes.cpu.strided import InPlace, gather_strided
from distlin._engines.lanes.kernel import Variant, Watcher, begin_kernel, run_on_batch
from distlin._engines.lanes.language.control import when
from distlin._engines.lanes.language.numbers import Lanes, Mask, where
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import I8, I32, I64, KernelWriter, current, writing

# A second vector saves a fifth up to this side. Above it, the registers that it takes cost more.
_TWO_VECTOR_SIDE = 16


def count_lanes(variant: Variant, vector_bytes: int) -> int:
    vectors = 2 if variant.spec.two_vectors and variant.longest <= _TWO_VECTOR_SIDE else 1
    return vectors * vector_bytes // variant.dtype.itemsize


def write_kernel(variant: Variant, lanes: int) -> str:
    """The IR of `kernel(table, parameters, scratch)`, and of the constant `scratch_bytes`."""
    module = ir.Module()
    builder = begin_kernel(module, [kind.as_pointer() for kind in (I64, ir.DoubleType(), I8)])
    for argument in builder.function.args:
        argument.add_attribute("noalias")
    table, parameters, scratch = builder.function.args
    places = (builder.gep(parameters, [I64(i)]) for i in range(len(variant.parameters)))
    writer = KernelWriter(builder, lanes, scratch, variant.dtype, variant.longest)
    with writing(writer):
        run_on_batch(variant, _Batch(table, variant), [builder.load(place) for place in places])
    builder.ret_void()
    ir.GlobalVariable(module, I64, "scratch_bytes").initializer = I64(writer.scratch.finish())
    return str(module)


class _Batch(Group):
    def __init__(self, table: ir.Value, variant: Variant) -> None:
        super().__init__(table)
        self._variant, self._layout = variant, variant.layout
        self._skipped: Any = None  # an LLVM mask

    def steps(self, axis: int) -> Iterator[None]:
        for _ in super().steps(axis):
            yield from (
                self._unless_all_are_skipped() if axis and self._variant.spec.skips else [None]
            )

    def _unless_all_are_skipped(self) -> Iterator[None]:
        first, outputs = len(self._variant.inputs), self._variant.outputs
        codes = self._read_status(first + len(outputs))
        self._skipped = current().builder.icmp_unsigned(
            "==", codes, codes.type(Status.SKIPPED.value)
        )
        with when(has_work := (~Mask(self._skipped)).any()):
            yield
        with when(~has_work):
            for array, (shape, dtype) in enumerate(self._variant.inputs + outputs):
                if self._layout(array) == "packed":
                    prefetch_group(self.addresses(array)[0], math.prod(shape) * dtype.itemsize)
            for array, (shape, dtype) in enumerate(outputs, first):
                fill_with_blanks(self.addresses(array), math.prod(shape), dtype)

    def _read_status(self, array: int) -> Any:
        builder, kind = current().builder, ir.VectorType(I8, current().lanes)
        addresses, codes = self.addresses(array), current().on_stack(kind)
        with when(adjacent := self.are_adjacent(array, 1)):
            whole = builder.bitcast(addresses[0], kind.as_pointer())
            builder.store(builder.load(whole, align=1), codes)
        with when(~adjacent):
            gathered = kind(None)
            for lane, address in enumerate(addresses):
                gathered = builder.insert_element(gathered, builder.load(address), I32(lane))
            builder.store(gathered, codes)
        return builder.load(codes)

    def read(self, array: int, tile: Tile, part: PartRead, watch: Watcher | None) -> None:
        if self._layout(array) == "packed" and array in self._variant.spec.read_once:
            tile.buffer, tile.strides = InPlace(self.addresses(array), tile), (tile.columns, 1)
        elif self._layout(array) == "packed":
            gather(self.addresses(array), tile, part, watch)
        else:
            gather_strided(self, array, tile, self._layout(array), watch)

    def write(self, array: int, tile: Tile, dtype: DType, watch: Watcher | None) -> None:
        is_one_number = tile.rows * tile.columns == 1 and not tile.is_complex
        adjacent = self.are_adjacent(array, dtype.itemsize) if is_one_number else None
        scatter(tile, self.addresses(array), dtype, watch, self._skipped, adjacent)

    def write_status(self, array: int, status: Lanes) -> None:
        writer = current()
        builder = writer.builder
        has_failed = status > Status.OK
        if self._skipped:
            has_failed &= ~Mask(self._skipped)
            status = where(Mask(self._skipped), Status.SKIPPED, status)
        with when(has_failed.any()):
            codes = builder.fptosi(status.value, ir.VectorType(I32, writer.lanes))
            for lane, address in enumerate(self.addresses(array)):
                builder.store(builder.trunc(builder.extract_element(codes, I32(lane)), I8), address)
