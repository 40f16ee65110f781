"""Fuses a job's graph into one recipe for each grid of blocks.

A recipe reads the sources, and runs the calls and entrywise steps on just the regions that a block
needs. Everything else stays with Dask, which hands its results to the recipe block by block.
"""

import bisect
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from distlin._arrays.blocks import reblock
from distlin._arrays.layers import BlockLayer, Key, Operand, as_array
from distlin._arrays.window_layer import joining_task
from distlin._io import grid
from distlin._io.grid import Region, Shape
from distlin._io.target.manifest import JobManifest
from distlin._io.target.output import BlockGrid, StoredOutput
from distlin._jobs.blocks.recipe import Apply, BlockRecipe, Compute, Given, Instruction, Read, Slot
from distlin._jobs.graph.lifting import JobGraph, call_behind, upstream
from distlin._jobs.graph.needs import (
    Need,
    Span,
    fixed,
    holds,
    inner_extent,
    on_batch,
    region_for,
    through,
)
from distlin._jobs.graph.nodes import (
    CallNode,
    DaskNode,
    EntrywiseNode,
    JobNode,
    Link,
    RechunkNode,
    SourceNode,
    ValuesNode,
)

# A rechunk is passed over, unless it joins so many blocks that their inputs would not fit in one
# task, or cuts stored chunks into so many pieces that each would be decoded too often.
_MOST_JOINED, _MOST_PIECES = 4, 8
# A call is left to Dask if the halos would compute its matrices more often than this.
_MOST_REPEATS = 4

_Demand = tuple[BlockGrid, Need]


@dataclass(frozen=True)
class Handed:
    """A Dask array that has one block for what each block of the job needs of it."""

    array: da.Array
    need: Need
    edges: list[list[int]]

    def index(self, region: Region) -> Shape:
        starts = zip(self.edges, region_for(self.need, region), strict=True)
        return tuple(min(bisect.bisect(e, axis.start), len(e) - 1) - 1 for e, axis in starts)


@dataclass(frozen=True)
class Fused:
    """The work on one grid.

    Attributes:
        nodes: Those that the recipe runs itself.
        given: The arrays whose blocks Dask hands to it.
        cheap_masks: Those that can be looked at before the run, by the number of their calls.
        peak_bytes: The memory of one block, plus that of the largest task that feeds it.
    """

    recipe: BlockRecipe
    nodes: tuple[JobNode, ...]
    given: tuple[Handed, ...]
    cheap_masks: dict[int, Handed]
    peak_bytes: int

    @property
    def has_same_inputs_throughout(self) -> bool:
        """Whether Dask gives every block the same arrays and annotations."""
        values = (value for node in self.nodes for value in node.annotations.values())
        return all(h.array.npartitions == 1 for h in self.given) and not any(map(callable, values))


def output_need(output: StoredOutput) -> Need:
    return on_batch(output.shape, len(output.core), len(output.block))


def fuse(
    graph: JobGraph, manifest: JobManifest, places: Mapping[JobNode, int]
) -> dict[BlockGrid, Fused]:
    """`places` are those of the sources among the inputs, and of the calls among the operations."""
    outputs = {name: output for name, output in manifest.outputs.items() if output.nbytes}
    uses, left_to_dask = _demands(graph, outputs)
    feeding = max(map(_task_bytes, left_to_dask), default=0)
    builders = {output.grid: _Builder(graph, output.grid, places) for output in outputs.values()}
    for node in graph.nodes:
        for blocks, need in uses.get(node, ()):
            builders[blocks].add(node, need)

    fused = {}
    for blocks, builder in builders.items():
        own = {name: output for name, output in outputs.items() if output.grid == blocks}
        writes = tuple((o, builder.slot(graph.outputs[n], output_need(o))) for n, o in own.items())
        statuses = {
            name: manifest.ranks_of_status(name)
            for name, output in own.items()
            if output.holds_status and not any(map(_is_status, upstream(graph.outputs[name])))
        }
        recipe = BlockRecipe(*blocks, tuple(builder.steps), writes, statuses)
        peak = recipe.peak_bytes + (0 if recipe.reads_all_inputs else feeding)
        masks = {} if recipe.reads_all_inputs else builder.cheap_masks()
        fused[blocks] = Fused(recipe, tuple(builder.nodes), tuple(builder.given), masks, peak)
    return fused


def _demands(
    graph: JobGraph, outputs: Mapping[str, StoredOutput]
) -> tuple[dict[JobNode, list[_Demand]], set[JobNode]]:
    """The regions of each node that recipes compute, and the nodes that Dask runs."""
    wanted: dict[JobNode, list[_Demand]] = defaultdict(list)
    left_to_dask: set[JobNode] = set()

    def want(link: Link, blocks: BlockGrid, need: Need) -> None:
        if (own := _own_need(link, need)) is None:
            left_to_dask.add(link.node)
        elif not any(on == blocks and holds(n, own, *on) for on, n in wanted[link.node]):
            kept = [
                (on, n) for on, n in wanted[link.node] if on != blocks or not holds(own, n, *on)
            ]
            wanted[link.node] = [*kept, (blocks, own)]

    for name, output in sorted(outputs.items()):
        want(graph.outputs[name], output.grid, output_need(output))
    read_units, uses = _read_units(graph), {}
    for node in reversed(graph.nodes):
        own = wanted[node]
        is_fusable = isinstance(node, SourceNode) or node.edges is not None
        if isinstance(node, RechunkNode) and is_fusable:
            is_fusable = not any(_is_needed(node, read_units[node], *use) for use in own)
        if isinstance(node, CallNode):  # No matrix is computed twice, except in a halo.
            is_fusable &= node not in left_to_dask and len(own) == 1 and _is_partition(*own[0])
        if is_fusable:
            uses[node] = own
            for blocks, need in own:
                for link, edge in zip(node.inputs, node.edges or (), strict=True):
                    want(link, blocks, through(edge, need))
        if node in left_to_dask or (own and not is_fusable):
            left_to_dask.update([node, *(link.node for link in node.inputs)])
    return uses, left_to_dask


def _own_need(link: Link, need: Need) -> Need | None:
    """What the node is to compute for that. None if only Dask can."""
    node = link.node
    if any(span.period for span in need):
        return need if isinstance(node, SourceNode) else None
    if isinstance(node, CallNode):
        is_batchwise = call_behind(link) and not any(s.step for s in need[len(node.batch) :])
        return need[: len(node.batch)] if is_batchwise else None
    if isinstance(node, SourceNode):  # Whole stored chunks, so that `a[:, 0] + a[:, 1]` reads once.
        return tuple(
            s if s.step else fixed(s.low // unit * unit, min(length, -(-s.high // unit) * unit))
            for s, unit, length in zip(need, node.source.read_unit, node.source.shape, strict=True)
        )
    return need


def _is_partition(blocks: BlockGrid, need: Need) -> bool:
    cut = {axis for axis, count in enumerate(grid.counts(*blocks)) if count > 1}
    sizes = zip(need, inner_extent(need, *blocks), strict=True)
    repeats = math.prod(n / blocks[1][s.axis] / abs(s.step) for s, n in sizes if s.limits)
    return cut <= {span.axis for span in need if span.step} and repeats <= _MOST_REPEATS


def _is_needed(node: RechunkNode, read_unit: dict[int, int], blocks: BlockGrid, need: Need) -> bool:
    wanted, before = grid.extent(region_for(need, grid.whole(blocks[1]))), node.inputs[0].array
    sizes = zip(wanted, _largest_block(node.array), _largest_block(before), strict=True)
    joined = math.prod(max(1, min(size, own) / was) for size, own, was in sizes)
    pieces = math.prod(max(1, read_unit.get(axis, 1) / max(1, n)) for axis, n in enumerate(wanted))
    return joined > _MOST_JOINED or pieces > _MOST_PIECES or "p2p" in node.name


def _read_units(graph: JobGraph) -> dict[JobNode, dict[int, int]]:
    """For each node's axes, the smallest piece that its sources give without waste."""
    read_units: dict[JobNode, dict[int, int]] = {}
    for node in graph.nodes:
        read_unit = read_units[node] = {}
        if isinstance(node, SourceNode):
            read_unit.update(enumerate(map(min, node.source.read_unit, node.source.shape)))
        for below, edge in zip(node.inputs, node.edges or (), strict=False):
            for axis, span in enumerate(edge):
                if span.step:
                    unit = read_units[below.node].get(axis, 1) // abs(span.step)
                    read_unit[span.axis] = max(read_unit.get(span.axis, 1), unit)
    return read_units


@dataclass
class _Builder:
    graph: JobGraph
    blocks: BlockGrid
    places: Mapping[JobNode, int]
    steps: list[Instruction] = field(default_factory=list)
    nodes: list[JobNode] = field(default_factory=list)
    given: list[Handed] = field(default_factory=list)
    _masks: dict[int, tuple[Link, Need]] = field(default_factory=dict)
    _slots: dict[tuple[Any, Need], Slot] = field(default_factory=dict)
    _computed: dict[JobNode, dict[Need, Slot]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, node: JobNode, need: Need) -> None:
        needs = [through(edge, need) for edge in node.edges or ()]
        operands = tuple(map(self.slot, node.inputs, needs))
        self.nodes.append(node)
        if isinstance(node, SourceNode):
            key = self.places[node], need  # A script may open one store once, or for each use.
            read = Read(need=need, source=node.source, place=self.places[node])
            slot = self._slots[key] = self._slots.get(key) or self._append(read)
        elif isinstance(node, CallNode):
            rank, batch = self.places[node], tuple(map(sum, node.batch))
            slot = self._append(
                Compute(need=need, operands=operands, call=node.call, rank=rank, batch=batch)
            )
            if node.call.is_masked:
                self._masks[slot.step] = node.inputs[-1], needs[-1]
        elif isinstance(node, EntrywiseNode):
            size = node.dtype.itemsize
            slot = self._append(
                Apply(need=need, operands=operands, function=node.function, itemsize=size)
            )
        else:
            slot = operands[0]
        self._computed[node][need] = slot

    def slot(self, link: Link, need: Need) -> Slot:
        """Where the recipe has this region. If it does not compute that, Dask hands it over."""
        assert link.array is not None
        own = _own_need(link, need)
        for held, slot in self._computed[link.node].items():
            if own is not None and holds(held, own, *self.blocks):
                held += tuple(fixed(0, length) for length in link.array.shape[len(held) :])
                held = slot.part[1] if slot.part else held
                part = None if held == need else (need, held)
                return Slot(slot.step, slot.position + link.position, part)
        if (link.array.name, need) not in self._slots:
            step = Given(
                need=need,
                position=len(self.given),
                itemsize=link.array.dtype.itemsize,
                is_constant=not any(map(_varies, upstream(link))),
                place=self.places[link.node] if isinstance(link.node, ValuesNode) else None,
            )
            self.given.append(self._handed(link, need))
            self._slots[link.array.name, need] = self._append(step)
        return self._slots[link.array.name, need]

    def cheap_masks(self) -> dict[int, Handed]:
        """Those that come entry by entry from arrays that hold no matrices."""

        def is_cheap(link: Link) -> bool:
            if isinstance(link.node, SourceNode):
                return len(link.node.source.shape) <= len(self.blocks[0])
            if isinstance(link.node, DaskNode):
                return link.node.digest is not None
            return not isinstance(link.node, CallNode)

        masks = self._masks.items()
        return {
            n: self._handed(*mask) for n, mask in masks if all(map(is_cheap, upstream(mask[0])))
        }

    def _append(self, step: Instruction) -> Slot:
        self.steps.append(step)
        return Slot(len(self.steps) - 1)

    def _handed(self, link: Link, need: Need) -> Handed:
        assert link.array is not None
        if any(span.has_halo for span in need):
            return _with_halos(self.graph.dask_array(link.array), need, self.blocks)
        edges = []
        for span, length in zip(need, link.array.shape, strict=True):
            ends = np.unique(
                np.concatenate([[0, length], *span.over_blocks(*self.blocks)])
            ).tolist()
            edges.append(ends if length else [0, 0])
        chunks = tuple(tuple(np.diff(ends).tolist()) for ends in edges)
        values = link.node.values if isinstance(link.node, ValuesNode) else None
        if values is not None and chunks != link.array.chunks:
            return Handed(reblock(values, chunks), need, edges)
        return Handed(reblock(self.graph.dask_array(link.array), chunks), need, edges)


class _HaloLayer(BlockLayer):
    """Its blocks are regions of an array that overlap. `parts` has those along each axis."""

    def __init__(self, array: da.Array, parts: list[Region]) -> None:
        super().__init__(f"halo-{tokenize(array.name, parts)}", tuple(map(grid.extent, parts)))
        self._array, self._parts = Operand(array.name, array.chunks, array.dtype), parts

    def task(self, key: Key) -> Any:
        return joining_task(key, self._array, tuple(map(getitem, self._parts, key[1:])))


def _with_halos(array: da.Array, need: Need, blocks: BlockGrid) -> Handed:
    ends = (np.array(span.over_blocks(*blocks)).tolist() for span in need)
    layer = _HaloLayer(array, [tuple(map(slice, *pair)) for pair in ends])
    # It has one block for each of the job's, so it is indexed as the batch is.
    plain = tuple(Span(s.axis, 1, 0, 1) if s.step else fixed(0, 1) for s in need)
    edges = [[*s.over_blocks(*blocks)[0].tolist(), sys.maxsize] for s in plain]
    return Handed(as_array(layer, array.dtype, [array]), plain, edges)


def _varies(link: Link) -> bool:
    """Whether its values can change while the job's record stays the same, or may fail."""
    node = link.node
    return isinstance(node, SourceNode | ValuesNode | CallNode) or (
        isinstance(node, DaskNode) and not node.digest
    )


def _is_status(link: Link) -> bool:
    call = link.node.call if isinstance(link.node, CallNode) else None
    return bool(call and call.policy.returns_status and link.position == len(call.results) - 1)


def _task_bytes(node: JobNode) -> int:
    """The memory of the node's largest task in Dask, as far as it is known."""
    arrays = [link.array for link in node.inputs if link.array]
    inputs = sum(math.prod(_largest_block(array)) * array.dtype.itemsize for array in arrays)
    if isinstance(node, CallNode) and node.edges is not None:
        return inputs + math.prod(map(max, node.batch)) * node.call.output_bytes
    return inputs


def _largest_block(array: Operand | None) -> Shape:
    """1 on an axis whose sizes are unknown."""
    return tuple(max(1, max(sizes)) for sizes in array.chunks) if array else ()
