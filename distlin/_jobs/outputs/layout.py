"""Chooses the blocks, chunks and codecs of a new job's outputs."""

from typing import Any

import dask.array as da

from distlin._io.chunks import sharded
from distlin._io.grid import Shape
from distlin._io.target.compression import choose_codecs, is_auto
from distlin._io.target.output import StoredOutput
from distlin._jobs.graph.lifting import JobGraph, call_behind
from distlin._jobs.outputs.names import output_dims
from distlin._jobs.outputs.sharding import chunks_of_batches, shard_of
from distlin._jobs.results import Results


def lay_out(
    results: Results, graph: JobGraph, compressors: Any, chunks: Any = None
) -> dict[str, StoredOutput]:
    """Outputs with the same batch get the same blocks, so that one task writes them all."""
    blocks: dict[Shape, Shape] = {}
    ranks: dict[str, int] = {}

    def add(name: str, array: da.Array) -> None:
        batch, block = array.shape[: ranks[name]], _largest_block(array)[: ranks[name]]
        blocks[batch] = tuple(map(min, block, blocks.get(batch, block)))

    for name, array in sorted(results.arrays.items()):
        if call := call_behind(graph.outputs[name]):
            ranks[name] = len(call.batch)
            add(name, array)
    for name, array in sorted(results.arrays.items()):
        if name not in ranks:
            # The batch includes every axis that has several blocks. Another output's is preferred.
            cut = max((axis + 1 for axis, n in enumerate(array.numblocks) if n > 1), default=0)
            known = (n for n in range(array.ndim, cut - 1, -1) if array.shape[:n] in blocks)
            # With nothing else to go by, the last two axes are taken for the matrix.
            guess = len(chunks) if isinstance(chunks, list | tuple) else max(array.ndim - 2, 1)
            ranks[name] = next(known, max(cut, min(array.ndim, guess)))
            add(name, array)

    dims = output_dims(results, graph)
    batches = {array.shape[: ranks[name]]: dims[name] for name, array in results.arrays.items()}
    inner = {} if chunks is None else chunks_of_batches(chunks, batches)
    blocks |= {batch: shard_of(batch, blocks[batch], chunk) for batch, chunk in inner.items()}
    outputs = {}
    for name, array in results.arrays.items():
        batch, core = array.shape[: ranks[name]], [max(1, n) for n in array.shape[ranks[name] :]]
        block, within = blocks[batch], (*inner[batch], *core) if batch in inner else None
        stored = (*block, *core)
        outputs[name] = new_output(results, name, dims[name], block, stored, compressors, within)
    return outputs


def new_output(
    results: Results,
    name: str,
    dims: tuple[str, ...],
    block: Shape,
    chunks: Shape,
    compressors: Any,
    within: Shape | None = None,
) -> StoredOutput:
    """With `within`, each of `chunks` is a shard of chunks of that shape."""
    array = results.arrays[name]
    dtype = array.dtype.newbyteorder("=")
    codecs = choose_codecs(compressors, dtype, within or chunks, array.shape[len(block) :])
    return StoredOutput(
        path=name if results.is_group else "",
        shape=tuple(map(int, array.shape)),
        dtype=dtype,
        dims=dims,
        block=block,
        chunks=tuple(map(int, chunks)),
        codecs=sharded(within, codecs) if within else codecs,
        adaptive=is_auto(compressors),
    )


def _largest_block(array: da.Array) -> Shape:
    return tuple(max(1, int(size)) for size in array.chunksize)
