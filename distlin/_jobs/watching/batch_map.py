"""A picture of a job's batch with a bounded number of cells, however many blocks there are."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from distlin._core.operation import Array
from distlin._jobs.watching.events import BatchMap

MOST_ROWS, MOST_COLUMNS = 32, 64


def draw_map(done: Array, dims: tuple[str, ...], shares: Mapping[int, float]) -> BatchMap:
    """If the batch is cut on several axes, the first runs down. One axis is laid out like text.

    `shares` are those of failed matrices, by a block's position in `done` in C order.
    """
    cut = [axis for axis, count in enumerate(done.shape) if count > 1]
    if len(cut) > 1:
        done = done.reshape(done.shape[cut[0]], -1)
        counts = min(len(done), MOST_ROWS), (columns := min(done.shape[1], MOST_COLUMNS))
        caption = f"{dims[cut[0]]} down, {', '.join(dims[a] for a in cut[1:])} across"
    else:
        done = done.reshape(1, -1)
        counts = 1, min(done.size, MOST_ROWS * MOST_COLUMNS)
        columns = min(counts[1], math.ceil(math.sqrt(2 * counts[1])))
        caption = f"{dims[cut[0]]}, row by row" if cut else "one block"
    down, across = (
        -(-np.arange(n + 1) * size // n) for n, size in zip(counts, done.shape, strict=True)
    )
    rows = (done[top:bottom] for top, bottom in itertools.pairwise(down))
    spans = list(itertools.pairwise(across.tolist()))
    finished = np.array([np.count_nonzero(row[:, a:b]) for row in rows for a, b in spans])
    sizes = np.outer(np.diff(down), np.diff(across)).ravel()

    row, column = np.divmod(np.fromiter(shares, int), done.shape[1])
    cells = row * counts[0] // len(done) * counts[1] + column * counts[1] // done.shape[1]
    failed = np.bincount(cells, np.fromiter(shares.values(), float), len(sizes))
    # Rounding up keeps a single failure in sight.
    failed = np.ceil(100 * failed / np.maximum(finished, 1) * (1 - 1e-6)).clip(0, 100)
    padding = -len(sizes) % columns
    return BatchMap(
        caption,
        columns,
        (100 * finished // sizes).astype(np.uint8).tobytes() + bytes([BatchMap.NO_CELL] * padding),
        failed.astype(np.uint8).tobytes() + bytes(padding),
    )
