"""Gives each block of a job a number."""

import math
from collections.abc import Iterable

import numpy as np

from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.target.output import BlockGrid, StoredOutput


class Numbering:
    """Numbers the blocks of one grid after another, each in C order.

    Attributes:
        outputs: The outputs on each grid. An empty output has no blocks.
        spans: The numbers of each grid's blocks.
    """

    def __init__(self, outputs: Iterable[StoredOutput]) -> None:
        self.outputs: dict[BlockGrid, list[StoredOutput]] = {}
        for output in sorted(outputs, key=lambda output: (output.grid, output.path)):
            if output.nbytes:
                self.outputs.setdefault(output.grid, []).append(output)
        self.spans: dict[BlockGrid, slice] = {}
        self.total = 0
        for blocks in self.outputs:
            start, self.total = self.total, self.total + math.prod(grid.counts(*blocks))
            self.spans[blocks] = slice(start, self.total)

    def number(self, blocks: BlockGrid, index: Shape) -> int:
        within = np.ravel_multi_index(index, grid.counts(*blocks)) if index else 0
        return int(self.spans[blocks].start + within)

    def locate(self, number: int) -> tuple[BlockGrid, Region]:
        (batch, block), span = next(item for item in self.spans.items() if number < item[1].stop)
        index = grid.unravel(int(number) - span.start, grid.counts(batch, block))
        return (batch, block), grid.region_of(index, block, batch)

    def chunk_keys(self, numbers: Iterable[int]) -> list[str]:
        places = map(self.locate, numbers)
        return [key for on, region in places for o in self.outputs[on] for key in o.keys(region)]
