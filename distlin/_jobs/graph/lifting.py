"""The job graph: Dask's layers as sources, calls and opaque steps.

Only this module tells the kinds of layer apart. A job's identity, the names of its dimensions, its
fusion into block tasks and its memory estimate all read the nodes.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask.array as da
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from distlin._arrays.layers import CallLayer, Chunks, Operand, ResultLayer, SourceLayer, ValuesLayer
from distlin._core.call import Call
from distlin._core.operation import Array
from distlin._io.opened import OpenedArray
from distlin._jobs.graph.dask_steps import Entrywise, as_entrywise
from distlin._jobs.graph.describing import LayerContents, read_layer

# Dask's rechunk makes a plain layer, which only its name tells apart.
_RECHUNK = re.compile(r"rechunk-(merge|p2p)-[0-9a-f]{32}")


class Link(NamedTuple):
    """What a node gives. Only a call gives several arrays, so elsewhere `position` is 0."""

    node: "Node"
    position: int = 0


@dataclass(eq=False, repr=False, kw_only=True)
class Node:
    """One step of a job. `name` is its layer's, and `annotations` are from `dask.annotate`."""

    name: str
    inputs: tuple[Link, ...] = ()
    annotations: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False, kw_only=True)
class SourceNode(Node):
    source: OpenedArray
    chunks: Chunks


@dataclass(eq=False, repr=False, kw_only=True)
class ValuesNode(Node):
    """A NumPy argument."""

    values: Array
    digest: str


@dataclass(eq=False, repr=False, kw_only=True)
class CallNode(Node):
    """`operands` describe the inputs. A resumed job may give `call` its recorded engine."""

    call: Call
    batch: Chunks
    operands: tuple[Operand, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class RechunkNode(Node):
    """Its input's values in other blocks. It comes and goes with the block size."""


@dataclass(eq=False, repr=False, kw_only=True)
class OpaqueNode(Node):
    """Any other layer: Dask's arithmetic or slicing, the user's function, another reader."""

    contents: LayerContents
    entrywise: Entrywise | None = None


class JobGraph:
    """All that the arrays of a job are computed from.

    Attributes:
        outputs: The arrays, by name.
        nodes: Each comes after its inputs, and soon after them, so that few arrays are alive at
            once. The order is the same in every process.
    """

    def __init__(self, arrays: Mapping[str, da.Array]) -> None:
        self.outputs = {name: Operand(a.name, a.chunks, a.dtype) for name, a in arrays.items()}
        self.nodes: list[Node] = []
        self._layers = HighLevelGraph.merge(*(array.dask for array in arrays.values()))
        self._links: dict[str, Link] = {}
        for name in sorted(arrays):
            self._lift(arrays[name].name)

    def link(self, array: Operand) -> Link:
        return self._links[array.name]

    def call_behind(self, array: Operand) -> CallNode | None:
        """The call whose result this is, if the array still has that call's blocks."""
        node = self.link(array).node
        if isinstance(node, CallNode) and array.chunks[: len(node.batch)] == node.batch:
            return node
        return None

    def dask_array(self, array: Operand) -> da.Array:
        return array.array(self._layers)

    def _lift(self, name: str) -> None:
        """Adds a layer after those that it needs. A chain may be deeper than Python's stack."""
        pending, waiting = [name], {}
        while pending:
            name = pending[-1]
            if name in self._links:
                pending.pop()
            elif name not in waiting:
                waiting[name] = self._decode(name)
                pending.extend(reversed(waiting[name][1]))
            else:
                node, inputs = waiting.pop(name)
                links = tuple(self._links[input_name] for input_name in inputs)
                if isinstance(node, int):
                    self._links[name] = Link(links[0].node, node)
                else:
                    node.inputs = links
                    self.nodes.append(node)
                    self._links[name] = Link(node)

    def _decode(self, name: str) -> tuple[Node | int, list[str]]:
        """The layer's node, or its position among a call's results, and the layers it reads."""
        if name not in self._layers.layers:  # In a graph made by hand, any layer may hold its keys.
            return OpaqueNode(name=name, contents=LayerContents()), list(self._layers.layers)
        layer, inputs = self._layers.layers[name], self._layers.dependencies[name]
        common: dict[str, Any] = {"name": name, "annotations": layer.annotations or {}}
        if isinstance(layer, SourceLayer):
            return SourceNode(**common, source=layer.source, chunks=layer.chunks), []
        if isinstance(layer, ValuesLayer):
            return ValuesNode(**common, values=layer.values_given, digest=layer.digest), []
        if isinstance(layer, CallLayer):
            node = CallNode(**common, call=layer.call, batch=layer.chunks, operands=layer.operands)
            return node, [operand.name for operand in layer.operands]
        if isinstance(layer, ResultLayer):
            return layer.position, [layer.call_name]
        if len(inputs) == 1 and _RECHUNK.fullmatch(str(name)):
            return RechunkNode(**common), list(inputs)
        contents = read_layer(layer, inputs)
        below = {n: self._layers.layers.get(n, MaterializedLayer({})) for n in contents.inputs}
        entrywise = as_entrywise(str(name), layer, below)
        return OpaqueNode(**common, contents=contents, entrywise=entrywise), contents.inputs
