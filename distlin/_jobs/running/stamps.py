"""For each block, a digest of the proofs of the input objects that it needs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.fingerprint import ChunkStamps, digest
from distlin._io.opened import OpenedArray
from distlin._io.target.numbering import Numbering
from distlin._io.target.output import BlockGrid, StoredOutput
from distlin._jobs.blocks.fusion import output_need
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.graph.needs import Need, fixed, through, without_ends
from distlin._jobs.graph.nodes import JobNode, SourceNode, ValuesNode
from distlin._jobs.identity.identifying import Identity


class Stamps(NamedTuple):
    """Arrays with an entry for each block.

    Attributes:
        now: Its stamp, or 0 if one of its inputs has no proofs.
        can_return: Whether an input could change, and be restored, without a trace in that. Such
            a stamp is recorded only once the run has ended with the same inputs.
    """

    now: Array
    can_return: Array

    @classmethod
    def unknown(cls, blocks: int) -> "Stamps":
        return cls(np.zeros(blocks, np.uint64), np.zeros(blocks, bool))


def take_stamps(graph: JobGraph, identity: Identity, outputs: Mapping[str, StoredOutput]) -> Stamps:
    numbering = Numbering(outputs.values())
    stamps = Stamps.unknown(numbering.total)
    for blocks, span in numbering.spans.items():
        now, can_return = (array[span].reshape(grid.counts(*blocks)) for array in stamps)
        own = ((name, o) for name, o in outputs.items() if o.grid == blocks and o.nbytes)
        reads = _reads([(graph.outputs[name].node, output_need(o)) for name, o in own])
        for (place, need), node in {(identity.places_of[n], need): n for n, need in reads}.items():
            if isinstance(node, ValuesNode):
                now += np.uint64(int(digest([place, need, node.digest])[:16], 16))
                continue
            source, fingerprint = identity.fingerprints[place]
            if (chunks := fingerprint.chunks) is None:
                now[...] = 0
                break
            packing = ""
            if isinstance(source, OpenedArray):
                need = tuple(need[source.axes.index(axis)] for axis in range(len(need)))
                packing = repr(source.packing)
            parts = [place, without_ends(need), chunks.encoding, packing]
            salt = np.uint64(int(digest(parts)[:16], 16) | 1)
            with np.errstate(over="ignore"):
                now += (_sum_by_block(chunks.numbers, chunks, need, blocks) + 1) * salt
                now += _ends_of_halos(need, blocks) * salt
            absent = (chunks.numbers == 0).astype(np.uint64)
            can_return |= chunks.can_return | (_sum_by_block(absent, chunks, need, blocks) > 0)
        else:
            now[now == 0] = 1
    return stamps


def _reads(starts: list[tuple[JobNode, Need]]) -> Iterator[tuple[JobNode, Need]]:
    pending: list[tuple[JobNode, Need | None]] = list(starts)
    seen = set()
    while pending:
        if (use := pending.pop()) in seen:
            continue
        seen.add(use)
        node, need = use
        if isinstance(node, SourceNode | ValuesNode):
            shape = node.source.shape if isinstance(node, SourceNode) else node.shape
            yield node, need or tuple(fixed(0, length) for length in shape)
        for position, link in enumerate(node.inputs):
            edge = None if node.edges is None else node.edges[position]
            pending.append(
                (link.node, None if edge is None or need is None else through(edge, need))
            )


def _ends_of_halos(need: Need, blocks: BlockGrid) -> Array:
    """A number for where each block's halo ends. Growth can move that, yet change no object."""
    total = np.zeros([1] * len(blocks[0]), np.uint64)
    for span in (span for span in need if span.has_halo):
        starts, stops = (np.array(span.over_blocks(*blocks)) % (span.period or 2**62)).astype("u8")
        shape = [-1 if axis == span.axis else 1 for axis in range(total.ndim)]
        total = total * 31 + ((starts << 32) + stops).reshape(shape)
    return total


def _sum_by_block(values: Array, chunks: ChunkStamps, need: Need, blocks: BlockGrid) -> Array:
    """For each block, a sum over the chunks that it reads, weighted 1, 3, 5 and so on."""
    shape = [1] * len(blocks[0])
    for axis, (span, size) in enumerate(zip(need, chunks.chunk, strict=True)):
        starts, stops = span.over_blocks(*blocks)
        if span.step:
            shape[span.axis] = len(starts)
        beyond = np.zeros_like(stops)
        if span.period:
            starts, stops = starts % span.period, stops - starts + starts % span.period
            stops, beyond = np.minimum(stops, span.period), np.maximum(stops - span.period, 0)
        values, first = np.moveaxis(values, axis, -1), starts // size
        weighted = values * np.arange(1, 2 * values.shape[-1], 2, dtype=np.uint64)
        sums = np.insert([weighted, values], 0, 0, -1).cumsum(-1, np.uint64)
        weighted, plain = sums[..., -(-stops // size)] - sums[..., first]
        weighted += sums[0][..., -(-beyond // size)]
        values = np.moveaxis(weighted - 2 * first.astype(np.uint64) * plain, -1, axis)
    order = sorted(range(len(need)), key=lambda axis: need[axis].axis)
    return values.transpose(order).reshape(shape)
