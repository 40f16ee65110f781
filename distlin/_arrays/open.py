"""`dl.open`: a store as a lazy array."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dask.array as da
from dask.array.core import normalize_chunks

from distlin._arrays.blocks import block_bytes
from distlin._arrays.layers import Chunks, SourceLayer, own_layer, read_blocks
from distlin._arrays.located import is_labelled
from distlin._arrays.packed import packing_of
from distlin._arrays.window_layer import window_blocks, window_layer
from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.grid import grow
from distlin._io.limits import check_block_count, check_fits
from distlin._io.opened import OpenedArray
from distlin._io.packing import Packing
from distlin._io.places.locate import Options
from distlin._io.sources.files import library
from distlin._io.sources.openers import open_source
from distlin._io.sources.series.dates import Time
from distlin._io.sources.series.joined import Series
from distlin._io.sources.source import Source

# A tile that is cut is decoded once for each part. Past this many, `rechunk` is the better way.
_MOST_DECODINGS = 16


def open(
    source: Any,
    name: str | None = None,
    *,
    core_axes: int | str | Sequence[int | str] | None = None,
    time: Time = None,
    chunks: Any = None,
    decode: bool = True,
    labelled: bool = False,
    storage_options: Options = None,
    allow_incomplete: bool = False,
) -> Any:
    """Open a stored array, read-only and lazily.

    Args:
        source: A Zarr array or group, as a path, a URL, a zip file or a store of zarr-python. A
            NetCDF, HDF5, GeoTIFF, TIFF, NIfTI or `.npy` file. A list or a pattern of such files,
            which are joined or stacked. Or any object with a shape, a dtype and slicing.
        name: The array in a group or a file. It may be left out if there is one data array.
        core_axes: Axes to move last and keep whole, by number or by name, such as `"time"`.
        time: Gives each file a date, along a first dimension `time`. It is a format for the start
            of the file's name, such as `"S2_%Y%m%d"`, or a function of its path.
        chunks: The blocks, in any form that Dask takes, after `core_axes` has moved the axes. By
            default they are whole multiples of the stored chunks, up to `distlin.block-size`.
        decode: Whether to unpack values and turn missing ones into NaN, as xarray does.
        labelled: Whether to give an `xarray.DataArray` with the source's dimension names,
            coordinates and attributes, and not a Dask array.
        storage_options: Options for the fsspec file system of a URL, such as credentials.
        allow_incomplete: Whether to open the store of an unfinished job. What is not yet written
            reads as NaN.

    Raises:
        StoreError: The store is absent, unfinished, broken or past a limit. A damaged chunk
            raises it later, when it is read.
    """
    stored = open_source(source, name, storage_options, allow_incomplete, time)
    core = check_core_axes(core_axes, stored)
    axes = (*(axis for axis in range(len(stored.shape)) if axis not in core), *core)
    packing = Packing.of(stored) if decode else Packing(stored.dtype)
    if decode and is_labelled(source):
        packing = packing_of("open: source", source)
    is_cut = chunks is not None
    opened = OpenedArray(stored, axes, packing, labelled and not is_cut, bool(core), is_cut)
    array = _in_blocks(opened, len(core), chunks)
    if not labelled:
        return array
    library("xarray", "xarray", f"{stored.name} with labels")
    from distlin._arrays.stored_labels import with_labels

    return with_labels(array, opened, decode)


def with_axes_moved(array: Any, order: Sequence[int], core_rank: int) -> da.Array | None:
    """Opens the array again, with its axes in this order and its core whole. None if it cannot.

    Transposing the blocks of a cube stored time first would need all of it in memory. Windows are
    made anew too, so that they stay views.
    """
    if made := window_layer(array):
        windows = replace(made.windows, order=tuple(made.windows.order[axis] for axis in order))
        chunks = tuple(made.chunks[axis] for axis in order)
        return window_blocks(made.operand.array(array.dask), windows, chunks)
    layer = own_layer(array) if isinstance(array, da.Array) else None
    if isinstance(layer, SourceLayer):
        return _reopened(layer.source, order, core_rank) if layer.source.may_move else None
    # An array computed from many files is rechunked like them, so that no block cuts a tile.
    batch = order[: len(order) - core_rank]
    for layer in array.dask.layers.values() if isinstance(array, da.Array) else ():
        opened = layer.source if isinstance(layer, SourceLayer) else None
        if (
            opened
            and opened.may_move
            and len(opened.shape) == array.ndim
            and opened.files_along(order[len(batch) :]) > 1
            and all(opened.shape[axis] == array.shape[axis] for axis in batch)
        ):
            with suppress(RefusedError):  # Its chunks are too large to be taken whole.
                blocks = _reopened(opened, order, core_rank).chunks[: len(batch)]
                blocks += (-1,) * core_rank
                return array.transpose(order).rechunk(blocks, method="tasks")  # type: ignore[no-any-return]
    return None


def _reopened(opened: OpenedArray, order: Sequence[int], core_rank: int) -> da.Array:
    axes = tuple(opened.axes[axis] for axis in order)
    if axes != opened.axes:
        opened = replace(opened, axes=axes, token=f"{opened.token}-{axes}")
    return _in_blocks(replace(opened, piece=None), core_rank, None)


def _in_blocks(opened: OpenedArray, core_rank: int, chunks: Any) -> da.Array:
    """The lazy array. A block of a series has a tile of each file, or part of one if too large."""
    piece, rank = list(opened.read_unit), len(opened.shape) - core_rank
    size = math.prod([*piece[:rank], *opened.shape[rank:], opened.dtype.itemsize])
    parts = 2 ** math.ceil(math.log2(max(1, size / block_bytes(opened, core_rank))))
    axis = next((axis for axis in range(rank) if piece[axis] >= parts), None)
    if isinstance(opened.stored, Series) and 1 < parts <= _MOST_DECODINGS and axis is not None:
        piece[axis] = -(-piece[axis] // parts)
        opened = replace(opened, piece=tuple(piece))
    return read_blocks(opened, _blocks(opened, core_rank, chunks))


def check_core_axes(
    given: Any, array: Source | OpenedArray, argument: str = "core_axes"
) -> tuple[int, ...]:
    """The numbers of the axes, where some may be given as names of dimensions."""
    dims, rank = array.dims or (), len(array.shape)
    is_several = hasattr(given, "__iter__") and not isinstance(given, str)
    axes = []
    for axis in () if given is None else given if is_several else [given]:
        if isinstance(axis, str) and dims:
            if dims.count(axis) != 1:
                raise ValueError(
                    f"{argument} names {axis!r}, but {array.name} has the dimensions "
                    + ", ".join(dims)
                )
            axes.append(dims.index(axis))
        elif hasattr(axis, "__index__"):
            axes.append(operator.index(axis))
        else:
            needed = "integers or names" if dims else f"integers, as {array.name} names no axes"
            raise TypeError(f"{argument} is {given!r}, but needs to hold {needed}")
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        raise ValueError(
            f"{argument} is {given!r}, but needs distinct axes of an array that has {rank}"
        )
    return tuple(axis % rank for axis in axes)


def _blocks(opened: OpenedArray, core_rank: int, chunks: Any) -> Chunks:
    shape, itemsize = opened.shape, max(opened.dtype.itemsize, 1)
    batch_rank = len(shape) - core_rank
    read_unit = (*opened.read_unit[:batch_rank], *shape[batch_rank:])
    block = grow(shape, read_unit, max(1, block_bytes(opened, core_rank) // itemsize))
    if chunks is None:
        advice = "run `distlin rechunk` on it first, or pass smaller chunks"
        check_fits(math.prod(block) * itemsize, f"the smallest block of {opened.name}", advice)
        chunks = block
    elif isinstance(chunks, dict):
        by_axis = dict(zip(check_core_axes(chunks, opened, "chunks"), chunks.values(), strict=True))
        chunks = tuple(by_axis.get(axis, size) for axis, size in enumerate(block))
    elif not isinstance(chunks, list | tuple):
        chunks = (*[chunks] * batch_rank, *[-1] * core_rank)

    # Dask would spell out every block of an absurd shape before anything could be counted.
    sizes = [
        size if isinstance(size, int) and size > 0 else automatic
        for size, automatic in zip(chunks, block, strict=False)
    ]
    check_block_count(math.prod(grid.counts(shape[: len(sizes)], sizes)), opened.name)
    try:
        blocks: Chunks = normalize_chunks(
            chunks, shape, dtype=opened.dtype, previous_chunks=block if all(shape) else None
        )
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"open: chunks is {chunks!r}, which does not fit {shape}") from error
    if any(min(sizes) < 0 for sizes in blocks) or tuple(map(sum, blocks)) != shape:
        raise ValueError(f"open: chunks is {chunks!r}, which does not fit {shape}")
    return (*blocks[:batch_rank], *((length,) for length in shape[batch_rank:]))
