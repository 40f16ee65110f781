"""From the `chunks` argument of `store` to the chunks of each batch, and the shards around them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distlin._io import grid
from distlin._io.grid import Shape


def chunks_of_batches(given: Any, batches: Mapping[Shape, tuple[str, ...]]) -> dict[Shape, Shape]:
    """The chunk of each batch that `given` fits. `batches` has the dimensions of their outputs."""
    is_named, is_shape = isinstance(given, Mapping), isinstance(given, list | tuple)
    sizes = list(given.values() if is_named else given if is_shape else [given])
    if not all(map(_is_length, sizes)):
        raise ValueError(f"store: chunks is {given!r}, but needs lengths above 0, or -1 for all")
    found = {}
    for batch, dims in batches.items():
        if is_named:
            fits = set(given) <= set(dims[: len(batch)])
            lengths = [given.get(dim, -1) for dim in dims[: len(batch)]]
        else:
            lengths = sizes if is_shape else sizes * len(batch)
            fits = len(lengths) == len(batch)
        if fits and batch:
            pairs = zip(lengths, batch, strict=True)
            found[batch] = tuple(max(1, int(n if size < 0 else min(size, n))) for size, n in pairs)
    if not found:
        known = " or ".join(str(dict(zip(d, b, strict=False))) for b, d in batches.items())
        raise ValueError(f"store: chunks is {given!r}, but needs to fit the batch {known}")
    return found


def shard_of(batch: Shape, block: Shape, chunk: Shape) -> Shape:
    """A shard of whole chunks, shaped like the block and no larger, unless one chunk is."""
    room = [
        -(-length // size) if wanted >= length else wanted // size
        for length, wanted, size in zip(batch, block, chunk, strict=True)
    ]
    # What a shard has beyond the end of the array takes no memory.
    reach = math.prod(
        max(wanted, n * size) for wanted, n, size in zip(block, room, chunk, strict=True)
    )
    counts = grid.grow(room, [1] * len(room), reach // math.prod(chunk))
    return tuple(count * size for count, size in zip(counts, chunk, strict=True))


def _is_length(size: Any) -> bool:
    return isinstance(size, int | np.integer) and bool(size > 0 or size == -1)
