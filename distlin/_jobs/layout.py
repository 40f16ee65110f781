"""Chooses the blocks, chunks and codecs of a new job's outputs."""

from typing import Any

import dask.array as da

from distlin._io.compression import choose_codecs, is_auto
from distlin._io.grid import Shape
from distlin._io.output import StoredOutput
from distlin._jobs.graph import JobGraph
from distlin._jobs.names import output_dims
from distlin._jobs.results import Results


def lay_out(results: Results, graph: JobGraph, compressors: Any) -> dict[str, StoredOutput]:
    """Outputs with the same batch get the same blocks, so that one task writes them all."""
    blocks: dict[Shape, Shape] = {}
    ranks: dict[str, int] = {}
    for name, array in sorted(results.arrays.items()):
        if call := graph.call_behind(graph.outputs[name]):
            ranks[name] = len(call.batch)
            batch, block = array.shape[: ranks[name]], _largest_block(array)[: ranks[name]]
            blocks[batch] = tuple(map(min, block, blocks.get(batch, block)))
    for name, array in sorted(results.arrays.items()):
        if (
            name not in ranks
        ):  # Its batch holds every axis that is cut, and is another's if it can be.
            cut = max((axis + 1 for axis, n in enumerate(array.numblocks) if n > 1), default=0)
            known = (n for n in range(array.ndim, cut - 1, -1) if array.shape[:n] in blocks)
            # With nothing else to go by, the last two axes are taken for the matrix.
            ranks[name] = next(known, max(cut, array.ndim - 2, min(array.ndim, 1)))
            blocks.setdefault(array.shape[: ranks[name]], _largest_block(array)[: ranks[name]])

    dims = output_dims(results, graph)
    outputs = {}
    for name, array in results.arrays.items():
        block, core = blocks[array.shape[: ranks[name]]], array.shape[ranks[name] :]
        chunks = (*block, *(max(1, length) for length in core))
        outputs[name] = new_output(results, name, dims[name], block, chunks, compressors)
    return outputs


def new_output(
    results: Results,
    name: str,
    dims: tuple[str, ...],
    block: Shape,
    chunks: Shape,
    compressors: Any,
) -> StoredOutput:
    array = results.arrays[name]
    dtype = array.dtype.newbyteorder("=")
    return StoredOutput(
        path=name if results.is_group else "",
        shape=tuple(map(int, array.shape)),
        dtype=dtype,
        dims=dims,
        block=block,
        chunks=tuple(map(int, chunks)),
        codecs=choose_codecs(compressors, dtype, chunks, array.shape[len(block) :]),
        adaptive=is_auto(compressors),
    )


def _largest_block(array: da.Array) -> Shape:
    return tuple(max(1, *map(int, sizes)) for sizes in array.chunks)
