"""Fuses a job's graph into one recipe for each grid of blocks.

A recipe reads opened stores and runs distlin's calls itself, on any grid. Everything else stays
with Dask, which hands its results to the recipe block by block.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
from dask.array.core import normalize_chunks

from distlin._arrays.blocks import reblock
from distlin._arrays.layers import Chunks, Operand
from distlin._io.grid import Shape
from distlin._io.target.output import StoredOutput
from distlin._io.target.progress import BlockGrid, grid_of
from distlin._jobs.blocks.early_masks import is_cheap
from distlin._jobs.blocks.recipe import BlockRecipe, Compute, Given, Read, Slot, Step
from distlin._jobs.graph.lifting import CallNode, JobGraph, Node, SourceNode, ValuesNode

_Writes = Mapping[BlockGrid, list[tuple[StoredOutput, Operand]]]


@dataclass(frozen=True)
class Fused:
    """The work on one grid.

    Attributes:
        nodes: Those that the recipe runs itself.
        given: The arrays whose blocks Dask hands to it, each with the rank of its batch.
        cheap_masks: Those that can be looked at before the run, on the recipe's blocks.
        peak_bytes: The memory of one task, with that of the largest of distlin's that feed it.
    """

    recipe: BlockRecipe
    nodes: tuple[Node, ...]
    given: tuple[tuple[da.Array, int], ...]
    cheap_masks: dict[Slot, da.Array]
    peak_bytes: int

    def keys_given(self, index: Shape) -> Iterator[tuple[Any, ...]]:
        for array, rank in self.given:
            own = zip(index[len(index) - rank :], array.numblocks, strict=False)
            yield (array.name, *(i if n > 1 else 0 for i, n in own), *[0] * (array.ndim - rank))


def fuse(graph: JobGraph, outputs: Mapping[str, StoredOutput]) -> dict[BlockGrid, Fused]:
    writes = defaultdict(list)
    for name, output in outputs.items():
        if output.nbytes:
            writes[grid_of(output)].append((output, graph.outputs[name]))
    runners = _runners(graph, writes)
    feeding = max((_task_bytes(node) for node, by in runners.items() if by is None), default=0)

    fused = {}
    for blocks, members in writes.items():
        builder = _Builder(graph, blocks[1])
        for node in graph.nodes:
            if isinstance(node, CallNode) and runners.get(node) == blocks:
                builder.add_call(node)
        slots = tuple((output, builder.slot(array, len(output.core))) for output, array in members)
        recipe = BlockRecipe(*blocks, tuple(builder.steps), slots)
        peak = recipe.peak_bytes + (feeding if builder.given else 0)
        nodes, given = tuple(builder.nodes), tuple(builder.given)
        fused[blocks] = Fused(recipe, nodes, given, builder.cheap_masks(), peak)
    return fused


def _runners(graph: JobGraph, writes: _Writes) -> dict[Node, BlockGrid | None]:
    """The grid whose recipe runs each call, and None for each node that Dask runs.

    A recipe runs a call if it alone needs the results, and needs them block for block.
    """
    users: dict[Node, set[BlockGrid | None]] = defaultdict(set)

    def use(array: Operand, core_rank: int, user: BlockGrid | None) -> None:
        node, call = graph.link(array).node, graph.call_behind(array)
        if user and isinstance(node, SourceNode):
            return  # Every recipe reads a source for itself.
        batch = array.chunks[: len(array.chunks) - core_rank]
        fits = user and call and call.batch == batch and tuple(map(sum, batch)) == user[0]
        users[node].add(user if fits else None)

    for blocks, members in writes.items():
        for output, array in members:
            use(array, len(output.core), blocks)
    runners = {}
    for node in reversed(graph.nodes):
        if node not in users:
            continue
        runners[node] = next(iter(users[node])) if len(users[node]) == 1 else None
        if isinstance(node, CallNode):
            for operand, core in zip(node.operands, node.call.input_cores, strict=True):
                use(operand, len(core), runners[node])
        else:
            for link in node.inputs:
                users[link.node].add(None)
    return runners


@dataclass
class _Builder:
    graph: JobGraph
    block: Shape
    steps: list[Step] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    given: list[tuple[da.Array, int]] = field(default_factory=list)
    _masks: dict[Slot, Operand] = field(default_factory=dict)
    _numbers: dict[Any, int] = field(default_factory=dict)

    def add_call(self, node: CallNode) -> None:
        cores = zip(node.operands, node.call.input_cores, strict=True)
        operands = tuple(self.slot(operand, len(core)) for operand, core in cores)
        self._add(node, Compute(node.call, operands))
        self.nodes.append(node)
        if node.call.is_masked:
            self._masks[operands[-1]] = node.operands[-1]

    def cheap_masks(self) -> dict[Slot, da.Array]:
        return {
            slot: self._on_blocks(mask, len(mask.chunks))
            for slot, mask in self._masks.items()
            if self.given and is_cheap(self.graph.link(mask).node, len(self.block))
        }

    def slot(self, array: Operand, core_rank: int) -> Slot:
        """Where the recipe has this array. The first use of an input adds the step that gets it."""
        node, position = self.graph.link(array)
        if node in self._numbers:
            return self._numbers[node], position
        rank = len(array.chunks) - core_rank
        key = (node.source.token if isinstance(node, SourceNode) else array.name, rank)
        if key in self._numbers:
            return self._numbers[key], 0
        if isinstance(node, SourceNode):
            self.nodes.append(node)
            return self._add(key, Read(node.source, rank)), 0
        return self._add(key, self._give(array, rank)), 0

    def _add(self, key: Any, step: Step) -> int:
        self._numbers[key] = len(self.steps)
        self.steps.append(step)
        return self._numbers[key]

    def _give(self, array: Operand, rank: int) -> Given:
        self.given.append((lazy := self._on_blocks(array, rank), rank))
        return Given(len(self.given) - 1, _largest_block(lazy.chunks) * array.dtype.itemsize)

    def _on_blocks(self, array: Operand, rank: int) -> da.Array:
        node, shape = self.graph.link(array).node, tuple(map(sum, array.chunks))
        block = (*self.block[len(self.block) - rank :], *[-1] * (len(shape) - rank))
        chunks = normalize_chunks(block, shape)
        if isinstance(node, ValuesNode) and chunks != array.chunks:
            return reblock(node.values, chunks)
        return reblock(self.graph.dask_array(array), chunks)


def _task_bytes(node: Node) -> int:
    """The memory of the node's largest task in Dask, as far as it is known."""
    if isinstance(node, SourceNode):
        return _largest_block(node.chunks) * node.source.dtype.itemsize
    if isinstance(node, CallNode):
        inputs = sum(_largest_block(array.chunks) * array.dtype.itemsize for array in node.operands)
        return inputs + _largest_block(node.batch) * node.call.output_bytes
    return 0


def _largest_block(chunks: Chunks) -> int:
    """Its entries, or 0 if sizes are unknown."""
    return 0 if math.isnan(sum(map(sum, chunks))) else math.prod(map(max, chunks))
