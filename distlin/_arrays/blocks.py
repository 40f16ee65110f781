"""Chooses the blocks of a call's batch, and brings its inputs to them."""

import itertools
import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from distlin._arrays.layers import Chunks, SourceLayer, own_layer, read_blocks, value_blocks
from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.errors import ShapeError
from distlin._core.operation import Array
from distlin._io.grid import grow
from distlin._io.opened import OpenedArray

# Splitting a stored chunk, or a block that the caller chose, costs tasks and copies. So it is
# left whole until it would take this many times the block size.
_TOLERANCE = 4
# A block gets this many flops for each byte of the block size, which is a few tenths of a second
# by default. Costly matrices thus make small blocks, and every core gets work.
_FLOPS_PER_BYTE = 64

AnyArray = Array | da.Array


def bytes_per_matrix(call: Call, batches: Sequence[Sequence[float]]) -> int:
    """The memory that one matrix of the batch takes: inputs, outputs and converted copies."""
    # An input that the batch shares is in memory once for each block, not once for each matrix.
    shares = _shares(batches)
    inputs = zip(shares, call.input_cores, call.input_dtypes, strict=True)
    taken = sum(share * math.prod(core) * dtype.itemsize for share, core, dtype in inputs)
    total = math.ceil(taken) + call.output_bytes
    return total if working_dtype(call.dtype) == call.dtype else 3 * total


def _flops_per_matrix(call: Call, batches: Sequence[Sequence[float]]) -> float:
    """A shared matrix is factored once for each block, so small blocks would only repeat that."""
    shares = _shares(batches)
    factored = [shares[i] for i in call.kernel.factored if i < len(shares)]
    return call.cost - call.factoring_cost * (1 - max(factored, default=1))


def _shares(batches: Sequence[Sequence[float]]) -> list[float]:
    """For each input, how many matrices it has for each matrix of the largest."""
    counts = [math.prod(batch) for batch in batches]
    if math.isnan(sum(counts)) or not max(counts):
        return [1] * len(counts)
    return [count / max(counts) for count in counts]


def reblock(array: AnyArray, chunks: Chunks) -> da.Array:
    """The array with these chunks. A store is read again rather than shuffled."""
    if isinstance(array, np.ndarray):
        return value_blocks(array, chunks)
    if array.chunks == chunks:
        return array
    if not array.size:  # Dask does not always rechunk an empty array.
        return value_blocks(np.empty(array.shape, array.dtype), chunks)
    if source := _source_of(array):
        if reads_cheaply(source, chunks):
            return read_blocks(source, chunks)
        block = [
            unit * max(1, max(sizes) // unit)
            for unit, sizes in zip(source.grain, chunks, strict=True)
        ]
        array = read_blocks(source, normalize_chunks(tuple(block), source.shape))
    # Unknown sizes must be left alone. The task method also works on a cluster without P2P.
    changed = {axis: sizes for axis, sizes in enumerate(chunks) if _is_known(sizes)}
    return array.rechunk(changed, method="tasks")  # type: ignore[no-any-return]


def reads_cheaply(source: OpenedArray, chunks: Chunks) -> bool:
    """Whether reading in these blocks decodes each stored chunk only a few times."""
    reads = 1.0
    for unit, length, sizes in zip(source.grain, source.shape, chunks, strict=True):
        edges = itertools.accumulate(sizes[:-1])
        reads *= 1 + sum(edge % unit != 0 for edge in edges) / max(1, math.ceil(length / unit))
    return reads <= 2 * _TOLERANCE


def align(
    call: Call, operands: Sequence[AnyArray], block_size: int
) -> tuple[Chunks, list[da.Array]]:
    """The batch's chunks, and the inputs on them with each matrix whole."""
    ranks = [a.ndim - len(core) for a, core in zip(operands, call.input_cores, strict=True)]
    grid = _grid(call, operands, ranks, block_size)
    aligned = []
    for array, rank, core in zip(operands, ranks, call.input_cores, strict=True):
        batch = [
            (1,) if length == 1 else sizes if _is_known(sizes) else _chunks_of(array)[axis]
            for axis, (length, sizes) in enumerate(
                zip(array.shape, grid[len(grid) - rank :], strict=False)
            )
        ]
        aligned.append(reblock(array, (*batch, *((length,) for length in core))))
    return grid, aligned


def _grid(call: Call, operands: Sequence[AnyArray], ranks: list[int], block_size: int) -> Chunks:
    batches = [array.shape[:rank] for array, rank in zip(operands, ranks, strict=True)]
    per_matrix = max(
        bytes_per_matrix(call, batches), _flops_per_matrix(call, batches) / _FLOPS_PER_BYTE
    )
    wanted = max(1, int(block_size / per_matrix))
    tolerated = max(1, _TOLERANCE * block_size // bytes_per_matrix(call, batches))

    # The input with the strongest claim to its chunks sets them, on each axis that it spans.
    # A mask is small, so it is the one to be cut anew.
    others = len(operands) - call.is_masked
    order = sorted(range(others), key=lambda i: _claim(operands[i]), reverse=True)
    order += range(others, len(operands))
    chunks: list[tuple[int, ...]] = []
    grains: list[int | None] = []  # None where the chunks are fixed
    for back in range(max(ranks), 0, -1):
        spanning = [(i, ranks[i] - back) for i in order if ranks[i] >= back]
        spanning = [(i, axis) for i, axis in spanning if batches[i][axis] != 1] or spanning
        options = [(i, _chunks_of(operands[i])[axis]) for i, axis in spanning]
        unknown = [sizes for _, sizes in options if not _is_known(sizes)]
        if unknown:
            _check_block_counts(call, options)
        sizes = unknown[0] if unknown else options[0][1]
        # An axis of length 1 is broadcast, so its only block would stand in for empty ones too.
        chunks.append((1,) if sum(sizes) == 1 else sizes)
        grains.append(None if unknown else _grain(operands[spanning[0][0]], spanning[0][1]))
    if not all(map(_is_known, chunks)):
        return tuple(chunks)

    shape = [sum(sizes) for sizes in chunks]
    smallest = [
        max(sizes) if unit is None else unit for sizes, unit in zip(chunks, grains, strict=True)
    ]
    room = [max(sizes) for sizes in chunks]
    block = grow(room, smallest, wanted)
    if math.prod(block) > tolerated:
        pieces = grow(block, [1] * len(block), wanted)
        # Equal pieces of a chunk keep the grid regular and aligned with the stored one.
        block = tuple(_even_piece(whole, piece) for whole, piece in zip(block, pieces, strict=True))
    return tuple(
        sizes if size >= max(sizes) else normalize_chunks((size,), (length,))[0]
        for sizes, size, length in zip(chunks, block, shape, strict=True)
    )


def _even_piece(whole: int, most: int) -> int:
    fewest = math.ceil(whole / most)
    return next((whole // n for n in range(fewest, 2 * fewest) if whole % n == 0), most)


def _claim(array: AnyArray) -> tuple[int, float]:
    """NumPy arrays and stores can be cut anew for nothing; other arrays need a rechunk."""
    kind = 0 if isinstance(array, np.ndarray) else 1 if _source_of(array) else 2
    return kind, np.nan_to_num(array.nbytes, nan=math.inf)


def _grain(array: AnyArray, axis: int) -> int | None:
    if isinstance(array, np.ndarray):
        return 1
    source = _source_of(array)
    return source.grain[axis] if source else None


def _check_block_counts(call: Call, options: list[tuple[int, tuple[int, ...]]]) -> None:
    first, expected = options[0]
    for position, sizes in options[1:]:
        if len(sizes) != len(expected):
            names = [call.inputs[i].name for i in (position, first)]
            raise ShapeError(
                f"{call.op.name}: {names[0]} has {len(sizes)} blocks on an axis of unknown "
                f"length, but needs {len(expected)} as in {names[1]}; call "
                "compute_chunk_sizes() on the inputs"
            )


def _chunks_of(array: AnyArray) -> Chunks:
    if isinstance(array, np.ndarray):
        return tuple((length,) for length in array.shape)
    return array.chunks  # type: ignore[no-any-return]


def _source_of(array: da.Array) -> OpenedArray | None:
    layer = own_layer(array)
    return layer.source if isinstance(layer, SourceLayer) else None


def _is_known(sizes: Sequence[float]) -> bool:
    return not math.isnan(sum(sizes))
