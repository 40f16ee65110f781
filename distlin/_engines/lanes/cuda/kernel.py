"""Writes the GPU's kernel around an algorithm. A thread is a group of one lane.

Every argument is a 64-bit integer: the lengths of the batch's axes, the address of each array, the
strides of the inputs that are not packed, and the bits of the numeric options.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._core.kernel import CUDA_MOST_LOCAL_BYTES, PartRead
from distlin._core.status import Status
from distlin._engines.lanes.cuda.memory import ContiguousArray, SharedMemory, StridedArray, Thread
from distlin._engines.lanes.kernel import CoreType, Variant, Watcher, begin_kernel, run_on_batch
from distlin._engines.lanes.language.complexes import from_vectors
from distlin._engines.lanes.language.control import Index, Position, when
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.scratch import SCRATCH_ALIGNMENT
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import (
    I8,
    I64,
    KernelWriter,
    current,
    element_type,
    writing,
)

_STATUS: CoreType = (), np.dtype(np.uint8)


def write_kernel(variant: Variant, batch_rank: int) -> str:
    """The IR of `kernel`. A layout is "packed" or "strided"."""
    cores = [*variant.inputs, *variant.outputs, _STATUS]
    stride_counts = [
        0 if variant.layout(i) == "packed" else batch_rank + len(shape)
        for i, (shape, _) in enumerate(cores)
    ]
    count = batch_rank + len(cores) + sum(stride_counts) + len(variant.parameters)
    builder = begin_kernel(ir.Module(), [I64] * count)
    builder.function.calling_convention = "ptx_kernel"
    arguments = map(Index, builder.function.args)

    def take(count: int) -> list[Index]:
        return [next(arguments) for _ in range(count)]

    # A stack is its thread's own. The size is filled in once the kernel is written.
    with builder.goto_entry_block():
        scratch = builder.alloca(I8, I64(0))
    scratch.align = SCRATCH_ALIGNMENT
    writer = KernelWriter(builder, 1, scratch, variant.dtype, variant.longest)
    with writing(writer):
        thread = Thread(take(batch_rank))
        packed = [core for core, n in zip(cores, stride_counts, strict=True) if not n]
        shared = SharedMemory(thread, packed)
        arrays: list[Any] = [
            StridedArray(thread, core, address, take(n))
            if n
            else ContiguousArray(shared, core, address)
            for core, address, n in zip(cores, take(len(cores)), stride_counts, strict=True)
        ]
        parameters = [builder.bitcast(bits.value, ir.DoubleType()) for bits in arguments]
        run_on_batch(variant, _Batch(arrays), parameters)
    builder.ret_void()

    scratch.operands = (I64(size := writer.scratch.finish()),)
    if (needed := size + writer.scratch.stack_bytes) > CUDA_MOST_LOCAL_BYTES:
        raise ValueError(
            f"engine 'cuda' gives a thread at most {CUDA_MOST_LOCAL_BYTES} bytes for intermediate "
            f"values, but this function needs {needed}; use another engine"
        )
    return str(builder.module)


class _Batch:
    """A thread has one matrix, so it factors a shared input for itself."""

    def __init__(self, arrays: Sequence[ContiguousArray]) -> None:
        self._arrays = arrays

    def steps(self, axis: int) -> Iterator[None]:
        yield

    def read(self, array: int, tile: Tile, part: PartRead, watch: Watcher | None) -> None:
        def put(entry: Position, numbers: Any) -> None:
            writer = current()
            parts = [writer.shuffle(numbers, numbers, [i]) for i in range(numbers.type.count)]
            tile[_key(tile, entry)] = number = from_vectors(
                tuple(parts) if tile.is_complex else parts[0]
            )
            if watch:
                watch(number)

        self._arrays[array].read(put)

    def write(self, array: int, tile: Tile, dtype: DType, watch: Watcher | None) -> None:
        def get(entry: Position) -> Any:
            number, writer = tile[_key(tile, entry)], current()
            if dtype != tile.dtype:
                return writer.builder.fptosi(number.value, ir.VectorType(element_type(dtype), 1))
            if watch:
                watch(number)
            if tile.is_complex:
                return writer.shuffle(number.real.value, number.imag.value, [0, 1])
            return number.value

        self._arrays[array].write(get)

    def write_status(self, array: int, status: Lanes) -> None:
        # A single entry does not go through shared memory, so this branch holds no barrier.
        with when((status > Status.OK).any()):
            code = current().builder.fptoui(status.value, ir.VectorType(I8, 1))
            self._arrays[array].write(lambda entry: code)


def _key(tile: Tile, entry: Position) -> tuple[Position, Position]:
    return divmod(entry, tile.columns)  # type: ignore[no-any-return]
