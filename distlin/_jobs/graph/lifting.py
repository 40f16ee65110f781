"""Lifts Dask's layers into the nodes of a job graph."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, Layer
from dask.task_spec import DataNode

from distlin._arrays.layers import CallLayer, Operand, ResultLayer, SourceLayer, ValuesLayer
from distlin._arrays.window_layer import WindowLayer
from distlin._jobs.graph.dask_steps import as_entrywise
from distlin._jobs.graph.describing import describe_layer
from distlin._jobs.graph.foreign import as_foreign_array, stores_in_layer
from distlin._jobs.graph.needs import of_windows, on_batch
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

# Dask's rechunk makes a plain layer, which only its name tells apart.
_RECHUNK = re.compile(r"rechunk-(merge|p2p)-[0-9a-f]{32}")

_Input = tuple[str, Operand | None]


class JobGraph:
    """All that the arrays of a job are computed from.

    Attributes:
        outputs: The arrays, by name and in the order of their names.
        nodes: Each comes after its inputs, and soon after them, so that few arrays are alive at
            once. The order is the same in every process.
    """

    def __init__(self, arrays: Mapping[str, da.Array]) -> None:
        self.nodes: list[JobNode] = []
        self.outputs: dict[str, Link] = {}
        self._layers = HighLevelGraph.merge(*(array.dask for array in arrays.values()))
        self._lifted: dict[str, tuple[JobNode, int]] = {}
        for name, array in sorted(arrays.items()):
            self._lift(array.name)
            operand = Operand(array.name, array.chunks, array.dtype)
            self.outputs[name] = Link(*self._lifted[array.name], operand)

    @property
    def opaque_steps(self) -> list[DaskNode]:
        return [node for node in self.nodes if isinstance(node, DaskNode) and node.digest is None]

    def dask_array(self, array: Operand) -> da.Array:
        return array.array(self._layers)

    def _lift(self, name: str) -> None:
        """Adds a layer after those that it needs. A chain may be deeper than Python's stack."""
        pending, waiting = [name], {}
        while pending:
            name = pending[-1]
            if name in self._lifted:
                pending.pop()
            elif name not in waiting:
                waiting[name] = self._decode(name)
                pending.extend(below for below, _ in reversed(waiting[name][1]))
            else:
                node, inputs = waiting.pop(name)
                links = tuple(Link(*self._lifted[below], array) for below, array in inputs)
                if isinstance(node, int):
                    self._lifted[name] = links[0].node, node
                else:
                    node.inputs = links
                    self.nodes.append(node)
                    self._lifted[name] = node, 0

    def _decode(self, name: str) -> tuple[JobNode | int, list[_Input]]:
        """The layer's node, or its position among a call's results, and the layers it reads."""
        layers = self._layers.layers
        if name not in layers:  # In a graph made by hand, any layer may hold its keys.
            return DaskNode(name=name), [(other, None) for other in layers]
        layer, names = layers[name], self._layers.dependencies[name]
        common: dict[str, Any] = {"name": name, "annotations": layer.annotations or {}}
        if isinstance(layer, SourceLayer):
            return SourceNode(**common, source=layer.source), []
        if isinstance(layer, ValuesLayer):
            values = layer.values_given
            common |= {"shape": values.shape, "dtype": values.dtype}
            return ValuesNode(**common, values=values, digest=layer.digest), []
        if isinstance(layer, ResultLayer):
            return layer.position, [(layer.call_name, None)]
        if isinstance(layer, CallLayer):
            call = CallNode(**common, call=layer.call, batch=layer.chunks, operands=layer.operands)
            if all(map(is_sized, layer.operands)):
                cores = zip(layer.operands, map(len, layer.call.input_cores), strict=True)
                call.edges = tuple(on_batch(a.shape, core, len(call.batch)) for a, core in cores)
            return call, [(operand.name, operand) for operand in layer.operands]
        if isinstance(layer, WindowLayer):
            windows, halo = layer.windows, of_windows(layer.windows)
            slides = [
                (axis, slide.size, slide.step, slide.back) for axis, slide in windows.slides.items()
            ]
            common["digest"] = repr((slides, windows.order, windows.mode, str(windows.fill)))
            node = EntrywiseNode(**common, function=windows, dtype=windows.dtype, edges=(halo,))
            return node, [(layer.operand.name, layer.operand)]

        own, inputs = self._array(name), {below: self._array(below) for below in names}
        if len(names) == 1 and _RECHUNK.fullmatch(str(name)):
            edges = (
                (on_batch(own.shape, 0, len(own.shape)),) if own and all(inputs.values()) else None
            )
            return RechunkNode(**common, edges=edges, array=own), list(inputs.items())
        if own and (source := as_foreign_array(layer, own, layers)):
            return SourceNode(**common, source=source), []
        if own and (step := as_entrywise(layer, own, inputs)):
            node = EntrywiseNode(
                **common,
                function=step.function,
                dtype=own.dtype,
                digest=step.digest,
                edges=step.edges,
            )
            return node, [(below, inputs[below]) for below in step.inputs]
        digest, order = describe_layer(layer, names)
        if own and digest and not names and _holds_only_arrays(layer):
            common |= {"shape": own.shape, "dtype": own.dtype}
            return ValuesNode(**common, values=None, digest=digest), []
        other = DaskNode(**common, digest=digest)
        if digest is None:
            other.opened, other.foreign = stores_in_layer(layer)
        return other, [(below, inputs[below]) for below in order]

    def _array(self, name: str) -> Operand | None:
        """None unless the layer is an array whose sizes are known."""
        known = getattr(self._layers.layers.get(name), "collection_annotations", None) or {}
        array = Operand(name, known["chunks"], known["dtype"]) if "chunks" in known else None
        return array if array and is_sized(array) else None


def _holds_only_arrays(layer: Layer) -> bool:
    return layer.is_materialized() and all(
        isinstance(block.value if isinstance(block, DataNode) else block, np.ndarray)
        for block in layer.values()
    )


def is_sized(array: Operand) -> bool:
    return not math.isnan(sum(array.shape))


def call_behind(link: Link) -> CallNode | None:
    """The call whose result this is, if the array still has that call's blocks."""
    node = link.node
    if isinstance(node, CallNode) and link.array:
        return node if link.array.chunks[: len(node.batch)] == node.batch else None
    return None


def upstream(link: Link) -> Iterator[Link]:
    """This array, and all that it is computed from."""
    pending, seen = [link], {link[:2]}
    while pending:
        yield (link := pending.pop())
        for below in link.node.inputs:
            if below[:2] not in seen:
                seen.add(below[:2])
                pending.append(below)
