"""The layer of lazy windows, and tasks that join any region of an array from its blocks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import concatenate_shaped
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from distlin._arrays.indexing import basic_index
from distlin._arrays.layers import BlockLayer, Chunks, Key, Operand, as_array, own_layer, source_of
from distlin._core.devices import module_of
from distlin._core.operation import Array
from distlin._engines.windows import Windows
from distlin._io import grid
from distlin._io.grid import Region, Shape


class WindowLayer(BlockLayer):
    """A task gets its block with a halo, and gives a view of that. It reads a store itself."""

    is_view = True

    def __init__(self, name: str, chunks: Chunks, array: da.Array, windows: Windows) -> None:
        super().__init__(name, chunks)
        self.operand, self.source = Operand(array.name, array.chunks, array.dtype), source_of(array)
        self.windows = windows

    def task(self, key: Key) -> Task:
        region = self.region(key[1:])
        if 0 in (shape := grid.extent(region)):
            return Task(key, np.empty, shape, self.windows.dtype)
        needed = self.windows.needed(region)
        if self.source:
            block = Task(None, read_around, self.source.read, self.source.shape, needed)
        else:
            block = joining_task(None, self.operand, needed)
        return Task(key, self.windows, List(block), region)


def window_blocks(array: da.Array, windows: Windows, chunks: Chunks) -> da.Array:
    name = f"windows-{tokenize(array.name, repr(windows), chunks)}"
    layer = WindowLayer(name, chunks, array, windows)
    return as_array(layer, windows.dtype, [array], module_of(array._meta))


def window_layer(array: Any) -> WindowLayer | None:
    """The layer that makes these windows. For a crop of windows, one that would make the same."""
    if not isinstance(array, da.Array):
        return None
    if layer := own_layer(array):
        return layer if isinstance(layer, WindowLayer) else None
    layers, names = array.dask.layers, array.dask.dependencies.get(array.name, ())
    if len(names) != 1 or not isinstance(below := layers.get(*names), WindowLayer):
        return None
    index = basic_index(layers[array.name], array.name, array.ndim, below.chunks)
    if index is None or not all(isinstance(item, slice) and item.step > 0 for item in index):
        return None
    windows, slides = below.windows, {}
    for axis, slide in windows.slides.items():
        kept, positions = (items[windows.order.index(axis)] for items in (index, array.shape))
        back, step = slide.back - kept.start * slide.step, kept.step * slide.step
        slides[axis] = slide._replace(back=back, step=step, positions=positions)
    windows = replace(windows, slides=slides)
    if grid.extent(windows.whole) != array.shape:  # Other axes were cut too.
        return None
    return WindowLayer(array.name, array.chunks, below.operand.array(array.dask), windows)


def joining_task(key: Key | None, array: Operand, region: Region) -> Task:
    """A task that gives a region of the array. A region past either end wraps around."""
    axes = list(map(grid.spans, region, array.edges))
    indices, parts = zip(*(zip(*one, strict=True) for one in itertools.product(*axes)), strict=True)
    blocks = List(*(TaskRef((array.name, *index)) for index in indices))
    return Task(key, _joined, blocks, parts, tuple(map(len, axes)))


def read_around(read: Callable[[Region], Array], shape: Shape, region: Region) -> Any:
    """Reads a region of a store. A region past either end wraps around."""
    if all(0 <= part.start <= part.stop <= n for part, n in zip(region, shape, strict=True)):
        return read(region)
    axes = [[p for _, p in grid.spans(a, (0, n))] for a, n in zip(region, shape, strict=True)]
    return concatenate_shaped(list(map(read, itertools.product(*axes))), tuple(map(len, axes)))


def _joined(blocks: Sequence[Any], parts: Sequence[Region], counts: Shape) -> Any:
    pieces = [block[part] for block, part in zip(blocks, parts, strict=True)]
    return pieces[0] if len(pieces) == 1 else concatenate_shaped(pieces, counts)
