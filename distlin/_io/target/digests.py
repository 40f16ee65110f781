"""For each block of a job, a digest of the input objects that it is computed from.

They are one object beside the chunks, named after the inputs in the job's record. So replacing the
record also switches to the digests that go with it.
"""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
from numcodecs import Zstd

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import retried
from distlin._io.fingerprint import ChunkStamps, digest
from distlin._io.grid import Shape
from distlin._io.places.objects import Objects, join
from distlin._io.target.manifest import JobManifest
from distlin._io.target.progress import BlockGrid, nothing_done

Digests = Mapping[BlockGrid, Array]

_KEY = re.compile(r"([^/]+/)?digests/block\.[0-9a-f]{32}")
_CODEC = Zstd(level=1, checksum=True)
_DTYPE = np.dtype("<u8")


def digests_key(manifest: JobManifest) -> str:
    inputs = [{**entry, "name": ""} for entry in manifest.inputs]
    path = min(output.path for output in manifest.outputs.values())
    return join(path, "digests", f"block.{digest(inputs)}")


def encode_digests(digests: Digests) -> bytes:
    parts = (digests[blocks].astype(_DTYPE).tobytes() for blocks in sorted(digests))
    return bytes(_CODEC.encode(b"".join(parts)))


def read_digests(target: Objects, manifest: JobManifest) -> Digests | None:
    """None if they are missing or damaged."""
    content = retried(partial(target.get, digests_key(manifest)), f"read {target.name}")
    digests, start = {}, 0
    try:
        flat = np.frombuffer(_CODEC.decode(content or b""), _DTYPE)
        for blocks, done in sorted(nothing_done(manifest.outputs.values()).done.items()):
            digests[blocks] = flat[start : start + done.size].reshape(done.shape)
            start += done.size
    except (RuntimeError, ValueError):
        return None
    return digests


def is_digests(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


def sum_by_block(
    stamps: ChunkStamps, axes: tuple[int | None, ...], blocks: BlockGrid, salt: int
) -> Array:
    """For each block, the sum of the stamps of the chunks that it reads, each mixed with `salt`.

    `axes` has, for each stored axis, the axis of the batch that follows it, or None if all is read.
    """
    batch, block = blocks
    counts = grid.counts(batch, block)
    shape: Shape = tuple(n if axis in axes else 1 for axis, n in enumerate(counts))
    # One entry for each pair of a chunk and a block that reads it.
    chunks = np.arange(len(stamps.numbers))
    flat = np.zeros(len(chunks), np.int64)
    for axis in sorted(axis for axis in axes if axis is not None):
        stored = axes.index(axis)
        first = stamps.starts[chunks, stored] // block[axis]
        last = (np.minimum(stamps.stops[chunks, stored], batch[axis]) - 1) // block[axis]
        readers = last + 1 - first
        within = np.arange(readers.sum()) - np.repeat(readers.cumsum() - readers, readers)
        flat = np.repeat(flat * counts[axis] + first, readers) + within
        chunks = np.repeat(chunks, readers)
    total = np.full(shape, salt, np.uint64)
    np.add.at(total.reshape(-1), flat, stamps.numbers[chunks] * np.uint64(salt | 1))
    return total
