"""Follows each block of a job back to the input objects that it reads, and takes their digest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from distlin._io import grid
from distlin._io.fingerprint import ChunkStamps, Fingerprint, digest
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._io.target.digests import Digests, sum_by_block
from distlin._io.target.output import StoredOutput
from distlin._io.target.progress import BlockGrid, grid_of
from distlin._jobs.graph.lifting import (
    CallNode,
    JobGraph,
    Node,
    OpaqueNode,
    RechunkNode,
    SourceNode,
)
from distlin._jobs.identity.record import Identity

# For the first axes of an array, the axis of the job's batch that follows each. None where every
# block may need all of the axis.
_Followed = tuple[int | None, ...]
_Use = tuple[Node, _Followed]


class UntraceableError(Exception):
    """Says why the inputs of a block cannot be told."""


@dataclass(frozen=True)
class BlockTrace:
    """`calls` has, by the batch of each call, the grids that its results go into, and how."""

    digests: Digests
    calls: Mapping[Shape, set[tuple[BlockGrid, _Followed]]]

    def blocks_fed_by(self, batch: Shape, region: Region) -> Iterator[tuple[BlockGrid, Region]]:
        """The blocks that need this region of a call's batch."""
        for blocks, followed in self.calls.get(batch, ()):
            axes = zip(followed, region, batch, strict=False)
            spans = {axis: span for axis, span, length in axes if length > 1}
            own = (spans.get(axis, span) for axis, span in enumerate(grid.whole(blocks[0])))
            sized = zip(own, blocks[1], strict=True)
            yield blocks, tuple(slice(s.start // size, -(-s.stop // size)) for s, size in sized)


def trace_blocks(
    graph: JobGraph, identity: Identity, outputs: Mapping[str, StoredOutput]
) -> BlockTrace:
    starts: dict[BlockGrid, list[_Use]] = defaultdict(list)
    for name, output in sorted(outputs.items()):
        if output.nbytes:
            counts = enumerate(grid.counts(*grid_of(output)))
            followed = tuple(axis if count > 1 else None for axis, count in counts)
            starts[grid_of(output)].append((graph.link(graph.outputs[name]).node, followed))

    fingerprints = {source.token: fingerprint for source, fingerprint in identity.sources}
    digests, calls = {}, defaultdict(set)
    for blocks, uses in starts.items():
        # A script may open one store once, or for each use.
        reads: dict[tuple[str, Fingerprint, str, _Followed], None] = {}
        for node, followed in _all_uses(uses):
            if isinstance(node, CallNode):
                calls[tuple(map(sum, node.batch))].add((blocks, followed))
            elif isinstance(node, SourceNode):
                source, fingerprint = node.source, fingerprints[node.source.token]
                axes = _on_stored_axes(source, followed)
                reads[source.name, fingerprint, repr(source.packing), axes] = None
        digests[blocks] = np.zeros(grid.counts(*blocks), np.uint64)
        for number, (name, fingerprint, packing, axes) in enumerate(reads):
            stamps = _stamps(name, fingerprint)
            salt = int(digest([number, stamps.encoding, packing])[:16], 16)
            digests[blocks] += sum_by_block(stamps, axes[: stamps.starts.shape[1]], blocks, salt)
    return BlockTrace(digests, calls)


def _on_stored_axes(source: OpenedArray, followed: _Followed) -> _Followed:
    axes = dict(zip(source.axes, followed, strict=False))
    return tuple(None if n == 1 else axes.get(axis) for axis, n in enumerate(source.stored.shape))


def _stamps(name: str, fingerprint: Fingerprint) -> ChunkStamps:
    if fingerprint.chunks:
        return fingerprint.chunks
    if not fingerprint.is_listed:
        raise UntraceableError(f"the place of {name} does not show which objects have changed")
    whole = digest([fingerprint.metadata, fingerprint.objects, fingerprint.sample])
    none = np.zeros((0, 0), np.int64)
    return ChunkStamps(whole, none, none, np.zeros(0, np.uint64))


def _all_uses(starts: list[_Use]) -> Iterator[_Use]:
    """These, and all that they come from, in an order that is the same in every process."""
    pending, seen = list(starts), set()
    while pending:
        if (use := pending.pop()) not in seen:
            seen.add(use)
            yield use
            pending += _inputs_of(*use)


def _inputs_of(node: Node, followed: _Followed) -> Iterator[_Use]:
    def through(axes: Iterable[int | None]) -> _Followed:
        return tuple(None if a is None or a >= len(followed) else followed[a] for a in axes)

    if isinstance(node, CallNode):
        cores, rank = node.call.input_cores, len(node.batch)
        for link, array, core in zip(node.inputs, node.operands, cores, strict=True):
            yield link.node, through(range(rank - len(array.chunks) + len(core), rank))
    elif isinstance(node, RechunkNode):
        yield node.inputs[0].node, followed
    elif isinstance(node, OpaqueNode):
        step = node.entrywise
        if step is None or any(axis is not None for axis in through(step.cut)):
            name = str(node.name).rpartition("-")[0] or node.name
            raise UntraceableError(
                f"the Dask step {name} does not work entry by entry, so a block's inputs cannot "
                "be told"
            )
        for position, axes in step.uses:
            yield node.inputs[position].node, through(axes)
