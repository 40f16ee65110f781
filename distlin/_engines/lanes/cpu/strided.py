"""Reads matrices entry by entry: those that are not packed, and those that need no tile."""

from typing import Any

from llvmlite import ir

from distlin._engines.lanes.cpu.group import Group, Layout
from distlin._engines.lanes.cpu.interleave import prefetch
from distlin._engines.lanes.kernel import Watcher
from distlin._engines.lanes.language.complexes import from_vectors
from distlin._engines.lanes.language.control import Position, integer, loop
from distlin._engines.lanes.language.tile import FITS_REGISTERS, Tile
from distlin._engines.lanes.language.writer import I32, current, element_type, using

# Each entry is a stream of its own, and the processor's prefetcher follows only so many.
_PREFETCH_BYTES = 512
# In a larger group, the processor's prefetcher follows each matrix by itself.
_LARGEST_PREFETCHED = 1 << 14


def gather_strided(
    group: Group, array: int, tile: Tile, layout: Layout, watch: Watcher | None
) -> None:
    """Fills a new tile from an array of the group's table. `watch` sees every entry."""
    builder, matrices = current().builder, group.addresses(array)
    is_small = layout == "lanes" and tile.rows * tile.columns <= FITS_REGISTERS
    with using(most_unrolled=FITS_REGISTERS) if is_small else using():
        for i, j in ((i, j) for i in loop(0, tile.rows) for j in loop(0, tile.columns)):
            offset = group.entry_offset(array, i * tile.columns + j)
            if layout == "lanes":
                parts = _side_by_side(builder.gep(matrices[0], [offset.value]), tile)
            else:
                parts = _lane_by_lane([builder.gep(m, [offset.value]) for m in matrices], tile)
            tile[i, j] = entry = from_vectors(tuple(parts) if tile.is_complex else parts[0])
            if watch:
                watch(entry)


class InPlace:
    """Packed matrices as a tile's own buffer. The wait for memory then overlaps the work."""

    def __init__(self, matrices: list[Any], tile: Tile) -> None:
        self.dtype, self.vector = tile.dtype, tile.buffer.vector
        self._matrices, self._tile = matrices, tile

    def load(self, offset: Position) -> Any:
        builder, size = current().builder, self.dtype.itemsize
        vector_bytes = size * len(self._matrices)
        if (group := self._tile.rows * self._tile.columns * vector_bytes) <= _LARGEST_PREFETCHED:
            prefetch(
                self._matrices[0], offset * vector_bytes + max(group, _LARGEST_PREFETCHED // 4)
            )
        addresses = [builder.gep(matrix, [integer(offset * size)]) for matrix in self._matrices]
        return _lane_by_lane(addresses, self._tile)[0]


def _side_by_side(address: Any, tile: Tile) -> list[Any]:
    writer, count = current(), 1 + tile.is_complex
    kind = ir.VectorType(element_type(tile.dtype), count * writer.lanes)
    for line in range(0, writer.lanes * tile.dtype.itemsize, 64):
        prefetch(address, _PREFETCH_BYTES + line)
    numbers = writer.builder.load(writer.builder.bitcast(address, kind.as_pointer()), align=1)
    picks = (list(range(part, kind.count, count)) for part in range(count))
    return [writer.shuffle(numbers, numbers, pick) for pick in picks]


def _lane_by_lane(addresses: list[Any], tile: Tile) -> list[Any]:
    builder, pointer = current().builder, element_type(tile.dtype).as_pointer()
    parts = [tile.buffer.vector(None)] * (1 + tile.is_complex)
    for lane, address in enumerate(addresses):
        for k, part in enumerate(parts):
            number = builder.load(builder.gep(builder.bitcast(address, pointer), [I32(k)]), align=1)
            parts[k] = builder.insert_element(part, number, I32(lane))
    return parts
