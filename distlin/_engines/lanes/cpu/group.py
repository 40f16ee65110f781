"""Walks through a batch one group of matrices at a time, with one matrix for each lane.

The kernel is told where its arrays are by a table of integers. It starts with the length and the
step of the outer axis, then of the inner one. Each array then has its address, its two strides,
the place in the table of its entries' offsets, and each lane's offset. The lanes lie along one of
the axes, whose step is the number of lanes.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._engines.batches import has_contiguous_core
from distlin._engines.lanes.language.control import (
    Condition,
    Index,
    Loop,
    Position,
    integer,
    smaller,
)
from distlin._engines.lanes.language.writer import I8, current

# A "packed" matrix is contiguous. With "lanes", one entry of all the matrices is contiguous.
Layout = Literal["packed", "lanes", "scattered"]

_HEADER, _BEFORE_LANES = 4, 4


def layout_of(array: Array, lanes: int) -> Layout:
    if has_contiguous_core(array, array.ndim - 2):
        return "packed"
    axis = _lane_axis(array, lanes)
    fills_vectors = array.strides[axis] == array.itemsize and array.shape[axis] >= lanes
    return "lanes" if fills_vectors else "scattered"


def _lane_axis(array: Array, lanes: int) -> int:
    outer, inner = array.shape[:2]
    # Along the inner axis memory is usually contiguous, so it is worth a few idle lanes.
    return int(inner > 1 and -(-inner // lanes) * outer <= 1.25 * -(-outer // lanes) * inner)


def describe(arrays: Arrays, layouts: Sequence[Layout], lanes: int) -> list[int]:
    """The table for these inputs, outputs and status, with 0 for their addresses."""
    lengths, axis = arrays[0].shape[:2], _lane_axis(arrays[0], lanes)
    table = [lengths[0], lanes if axis == 0 else 1, lengths[1], lanes if axis == 1 else 1]
    places = [min(lane, lengths[axis] - 1) for lane in range(lanes)]
    end = _HEADER + len(arrays) * (_BEFORE_LANES + lanes)
    entries: list[int] = []
    for array, layout in zip_longest(arrays, layouts, fillvalue="packed"):
        assert isinstance(array, np.ndarray)
        strides = array.strides
        table += [0, *strides[:2], end + len(entries)]
        table += [place * strides[axis] for place in places]
        if layout != "packed":
            indices = np.indices(array.shape[2:]).reshape(array.ndim - 2, -1)
            entries += np.dot(np.array(strides[2:], int), indices).tolist()
    return table + entries


def address_places(count: int, lanes: int) -> slice:
    """Where the table of this many arrays has their addresses."""
    return slice(_HEADER, _HEADER + count * (_BEFORE_LANES + lanes), _BEFORE_LANES + lanes)


class Group:
    """The matrices that the lanes hold now."""

    def __init__(self, table: Any) -> None:
        self._table, self._lanes = table, current().lanes
        self._place: list[Position] = [0, 0]

    def steps(self, axis: int) -> Iterator[None]:
        """Moves the group along the outer axis, 0, or the inner one, 1."""
        length, step = self._entry(2 * axis), self._entry(2 * axis + 1)
        # The last group steps back to be full. Matrices done twice get the same bits twice.
        last = length - smaller(step, length)
        for position in Loop(0, length, step):
            self._place[axis] = smaller(position, last)
            yield

    def addresses(self, array: int) -> list[Any]:
        """Where each lane's matrix is in an array of the table."""
        writer, first = current(), self._first(array)
        address, outer_stride, inner_stride = (self._entry(first + i) for i in range(3))
        start = address + outer_stride * self._place[0] + inner_stride * self._place[1]
        base = writer.builder.inttoptr(start.value, I8.as_pointer())
        offsets = (self._entry(first + _BEFORE_LANES + lane) for lane in range(writer.lanes))
        return [writer.builder.gep(base, [offset.value]) for offset in offsets]

    def are_adjacent(self, array: int, size: int) -> Condition:
        """Whether the lanes' matrices, of this many bytes each, follow one another in memory."""
        first, last = self._first(array) + _BEFORE_LANES, self._lanes - 1
        return (self._entry(first + 1) == size) & (self._entry(first + last) == last * size)

    def entry_offset(self, array: int, entry: Position) -> Index:
        """The bytes from the start of a matrix that is not packed to one of its entries."""
        return self._entry(self._entry(self._first(array) + 3) + entry)

    def _first(self, array: int) -> int:
        return _HEADER + array * (_BEFORE_LANES + self._lanes)

    def _entry(self, position: Position) -> Index:
        """LLVM moves no load out of a branch, so one at a fixed position goes at the start."""
        builder = current().builder
        with builder.goto_entry_block() if isinstance(position, int) else nullcontext():
            return Index(builder.load(builder.gep(self._table, [integer(position)])))
