"""Chooses the blocks of a call's batch, and brings its inputs to them."""

import itertools
import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from distlin._arrays import settings
from distlin._arrays.layers import Chunks, read_blocks, source_of, value_blocks
from distlin._arrays.window_layer import window_blocks, window_layer
from distlin._core.call import Call
from distlin._core.dtypes import working_dtype
from distlin._core.errors import ShapeError
from distlin._core.operation import Array
from distlin._engines.windows import Windows, underlying_array
from distlin._io.grid import Shape, extent, grow, whole
from distlin._io.limits import check_fits
from distlin._io.opened import OpenedArray

# Splitting a stored chunk, or a block that the caller chose, costs tasks and copies. So it is
# left whole until it would take this many times the block size.
_TOLERANCE = 4
# A block gets this many flops for each byte of the block size, which is a few tenths of a second
# by default. Costly matrices thus make small blocks, and every core gets work.
_FLOPS_PER_BYTE = 64
# Opening a file takes about as long as decoding a tenth of this.
_BYTES_PER_FILE = 2**21

AnyArray = Array | da.Array


def block_bytes(source: OpenedArray | None, core_rank: int) -> int:
    """The block size, or more where each block has to open many files."""
    size, files = settings.block_size(), source.files_along(range(-core_rank, 0)) if source else 1
    return max(size, min(_TOLERANCE * size, files * _BYTES_PER_FILE * (files > 1)))


def bytes_per_matrix(call: Call, batches: Sequence[Sequence[float]], cores: Sequence[Shape]) -> int:
    """The memory that one matrix of the batch takes: inputs, outputs and converted copies."""
    # An input that the batch shares is in memory once for each block, not once for each matrix.
    shares = _shares(batches)
    inputs = zip(shares, cores, call.input_dtypes, strict=True)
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
        found = underlying_array(array)
        return _windows_on(*found, chunks) if found else value_blocks(array, chunks)
    if array.chunks == chunks:
        return array
    if not array.size:  # Dask does not always rechunk an empty array.
        return value_blocks(np.empty(array.shape, array.dtype), chunks)
    if layer := window_layer(array):
        return _windows_on(layer.operand.array(array.dask), layer.windows, chunks)
    if source := source_of(array):
        if reads_cheaply(source, chunks):
            return read_blocks(source, chunks)
        block = [
            unit * max(1, max(sizes) // unit)
            for unit, sizes in zip(source.read_unit, chunks, strict=True)
        ]
        array = read_blocks(source, normalize_chunks(tuple(block), source.shape))
    # Unknown sizes must be left alone. The task method also works on a cluster without P2P.
    changed = {axis: sizes for axis, sizes in enumerate(chunks) if _is_known(sizes)}
    return array.rechunk(changed, method="tasks")  # type: ignore[no-any-return]


def lazy_windows(array: da.Array, windows: Windows) -> da.Array:
    """Windows on the array's blocks. A store gets squarer ones, unless the user chose them."""
    if (source := source_of(array)) and not source.are_blocks_chosen:
        most = max(1, settings.block_size() // array.itemsize)
        block = grow(source.shape, source.read_unit, most, list(windows.slides))
        array = read_blocks(source, normalize_chunks(block, source.shape))
    chunks = list(array.chunks)
    for axis, slide in windows.slides.items():
        if slide.step > 1:
            (chunks[axis],) = normalize_chunks(
                -(-max(chunks[axis]) // slide.step), [slide.positions]
            )
    sizes = [(slide.size,) for slide in windows.slides.values()]
    return window_blocks(array, windows, windows.arranged(chunks, sizes))


def _windows_on(array: AnyArray, windows: Windows, chunks: Chunks) -> da.Array:
    """Windows with these chunks. The array is cut to match them."""
    under = windows.parted(chunks)[0]
    for axis, slide in windows.slides.items():
        edges = np.minimum(np.cumsum([0, *under[axis][:-1]]) * slide.step, slide.length)
        under[axis] = tuple(np.diff(edges, append=slide.length).tolist())
    return window_blocks(reblock(array, tuple(under)), windows, chunks)


def reads_cheaply(source: OpenedArray, chunks: Chunks) -> bool:
    """Whether reading in these blocks decodes each stored chunk only a few times."""
    reads = 1.0
    for unit, length, sizes in zip(source.read_unit, source.shape, chunks, strict=True):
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
        chunks = (*batch, *((length,) for length in core))
        if layer := window_layer(array):
            nbytes = layer.windows.nbytes(whole(list(map(max, chunks))))
            check_fits(nbytes, f"{call.op.name}: a block with its halo", "use a smaller window")
        aligned.append(reblock(array, chunks))
    return grid, aligned


def _grid(call: Call, operands: Sequence[AnyArray], ranks: list[int], block_size: int) -> Chunks:
    batches = [array.shape[:rank] for array, rank in zip(operands, ranks, strict=True)]
    cores, haloed = list(call.input_cores), set()
    for i, layer in enumerate(map(window_layer, operands)):
        if layer:  # Windows overlap, so each adds only `step` entries to a block's memory.
            windows, rank = layer.windows, ranks[i]
            steps = [slide.step for slide in windows.slides.values()]
            cores[i] = windows.arranged(windows.parted(extent(windows.whole))[0], steps)[rank:]
            axes = map(windows.order.index, windows.slides)
            haloed |= {axis + max(ranks) - rank for axis in axes if axis < rank}
    nbytes = bytes_per_matrix(call, batches, cores)
    # The smaller a block, the more its halo costs. So with windows, only memory limits it.
    flops = 0 if haloed else _flops_per_matrix(call, batches)
    sources = [source_of(array) if isinstance(array, da.Array) else None for array in operands]
    memory = max(map(block_bytes, sources, map(len, call.input_cores)))
    wanted = max(1, int(min(memory / nbytes, block_size * _FLOPS_PER_BYTE / max(flops, 1))))
    tolerated = max(1, _TOLERANCE * block_size // nbytes)

    # On each axis, the input that would cost most to cut anew keeps its chunks.
    # A mask is small, so it comes last.
    others = len(operands) - call.is_masked
    order = sorted(range(others), key=lambda i: _cost_to_cut(operands[i]), reverse=True)
    order += range(others, len(operands))
    chunks: list[tuple[int, ...]] = []
    read_units: list[int | None] = []  # None where the chunks are fixed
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
        read_units.append(None if unknown else _read_unit(operands[spanning[0][0]], spanning[0][1]))
    if not all(map(_is_known, chunks)):
        return tuple(chunks)

    shape = [sum(sizes) for sizes in chunks]
    smallest = [
        max(sizes) if unit is None else unit for sizes, unit in zip(chunks, read_units, strict=True)
    ]
    room = [max(sizes) for sizes in chunks]
    block = grow(room, smallest, wanted, list(haloed))
    if math.prod(block) > tolerated:
        pieces = grow(block, [1] * len(block), wanted, list(haloed))
        # Equal pieces of a chunk keep the grid regular and aligned with the stored one.
        block = tuple(map(_even_piece, block, pieces))
    return tuple(
        sizes if size >= max(sizes) else normalize_chunks((size,), (length,))[0]
        for sizes, size, length in zip(chunks, block, shape, strict=True)
    )


def _even_piece(size: int, most: int) -> int:
    fewest = math.ceil(size / most)
    return next((size // n for n in range(fewest, 2 * fewest) if size % n == 0), most)


def _cost_to_cut(array: AnyArray) -> tuple[int, float]:
    """A key to sort by. NumPy arrays and stores are cut anew for free, and others by a rechunk."""
    kind = 0 if isinstance(array, np.ndarray) else 1 if source_of(array) else 2
    return kind, np.nan_to_num(array.nbytes, nan=math.inf)


def _read_unit(array: AnyArray, axis: int) -> int | None:
    if isinstance(array, np.ndarray):
        return 1
    if (layer := window_layer(array)) and layer.source:
        windows, units = layer.windows, list(layer.source.read_unit)
        for place, slide in windows.slides.items():
            units[place] = -(-units[place] // slide.step)
        return int(windows.arranged(units, [1] * len(windows.slides))[axis])
    source = source_of(array)
    return source.read_unit[axis] if source else None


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


def _is_known(sizes: Sequence[float]) -> bool:
    return not math.isnan(sum(sizes))
