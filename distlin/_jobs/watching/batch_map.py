"""A picture of a job's batch with a bounded number of cells, however many blocks there are."""

import math

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.target.output import BlockGrid
from distlin._jobs.watching.events import BatchMap

MOST_ROWS, MOST_COLUMNS = 32, 64


class BatchMapper:
    """If the batch is cut on several axes, the first runs down. One axis is laid out like text."""

    def __init__(self, blocks: BlockGrid, dims: tuple[str, ...], done: Array) -> None:
        self._batch, self._block = blocks
        self._done = done
        self._shares = np.zeros(done.shape, np.float32)
        cut = [axis for axis, count in enumerate(done.shape) if count > 1]
        numbers = np.arange(done.size)
        if len(cut) > 1:
            down, across = done.shape[cut[0]], done.size // done.shape[cut[0]]
            rows, columns = min(down, MOST_ROWS), min(across, MOST_COLUMNS)
            row, column = np.divmod(numbers, across)
            self._cells = row * rows // down * columns + column * columns // across
            self._caption = f"{dims[cut[0]]} down, {', '.join(dims[a] for a in cut[1:])} across"
        else:
            cells = min(done.size, MOST_ROWS * MOST_COLUMNS)
            columns = min(cells, math.ceil(math.sqrt(2 * cells)))
            rows = math.ceil(cells / columns)
            self._cells = numbers * cells // done.size
            self._caption = f"{dims[cut[0]]}, row by row" if cut else "one block"
        self._columns = columns
        self._sizes = np.bincount(self._cells, minlength=rows * columns)

    def add_failures(self, batch: Shape, region: Region, count: int) -> None:
        """Notes of several calls may cover one region, so the largest share holds."""
        rank = min(len(batch), len(self._batch))
        if batch[:rank] == self._batch[:rank]:
            sized = zip(region, self._block, strict=False)
            blocks = tuple(slice(s.start // size, -(-s.stop // size)) for s, size in sized)
            shares = grid.view(self._shares, blocks)
            share = count / max(1, math.prod(axis.stop - axis.start for axis in region))
            np.maximum(shares, share, out=shares)

    def draw(self) -> BatchMap:
        done, failed = (
            np.bincount(self._cells, weights.ravel(), len(self._sizes))
            for weights in (self._done, self._shares * self._done)
        )
        finished = np.where(self._sizes, 100 * done // np.maximum(self._sizes, 1), BatchMap.NO_CELL)
        # Rounding up keeps a single failure in sight.
        shares = np.ceil(100 * failed / np.maximum(done, 1) * (1 - 1e-6)).clip(0, 100)
        cells = (values.astype(np.uint8).tobytes() for values in (finished, shares))
        return BatchMap(self._caption, self._columns, *cells)
