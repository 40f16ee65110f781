"""Walks through a batch one group of matrices at a time, with one matrix for each lane.

The kernel is told where its arrays are by a table of integers. It starts with the length and the
step of the outer axis, then of the inner one. Each array then has its address, its two strides,
and each lane's offset. The lanes lie along one of the axes, whose step is the number of lanes.
"""

from collections.abc import Iterator
from typing import Any

from distlin._core.operation import Arrays
from distlin._engines.lanes.language.control import Index, Loop, Position, smaller
from distlin._engines.lanes.language.writer import I8, I64, current

_HEADER = 4


def describe(arrays: Arrays, lanes: int) -> list[int]:
    """The table for these inputs, outputs and status."""
    lengths = arrays[0].shape[:2]
    groups = [-(-lengths[axis] // lanes) * lengths[1 - axis] for axis in (0, 1)]
    # Along the inner axis memory is usually contiguous, so it is worth a few idle lanes.
    axis = int(groups[1] <= 1.25 * groups[0] and lengths[1] > 1)
    table = [lengths[0], lanes if axis == 0 else 1, lengths[1], lanes if axis == 1 else 1]
    places = [min(lane, lengths[axis] - 1) for lane in range(lanes)]
    for array in arrays:
        strides = array.strides
        table += [array.ctypes.data, *strides[:2], *(place * strides[axis] for place in places)]
    return table


class Group:
    """The matrices that the lanes hold now."""

    def __init__(self, table: Any) -> None:
        self._table = table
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
        writer = current()
        first = _HEADER + array * (3 + writer.lanes)
        address, outer_stride, inner_stride = (self._entry(first + i) for i in range(3))
        start = address + outer_stride * self._place[0] + inner_stride * self._place[1]
        base = writer.builder.inttoptr(start.value, I8.as_pointer())
        offsets = (self._entry(first + 3 + lane) for lane in range(writer.lanes))
        return [writer.builder.gep(base, [offset.value]) for offset in offsets]

    def _entry(self, position: int) -> Index:
        builder = current().builder
        return Index(builder.load(builder.gep(self._table, [I64(position)])))
