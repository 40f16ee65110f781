"""A job's identity: what is run on what, told without Dask's tokens, blocks or `on_error`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from distlin._arrays.layers import CallLayer, ResultLayer, SourceLayer, ValuesLayer
from distlin._io.codecs import Json
from distlin._io.fingerprint import Fingerprint, digest
from distlin._io.manifest import JobManifest
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Objects
from distlin._jobs.foreign import stores_within
from distlin._jobs.names import layers_in_order
from distlin._jobs.results import Results


@dataclass(frozen=True)
class Lineage:
    """The record's fields of the same names, and the stores behind them.

    Attributes:
        sources: Each opened input, with its fingerprint when the run was planned.
        places: Everything that the job is known to read.
    """

    inputs: list[Json]
    operations: list[Json]
    origins: dict[str, list[str]]
    sources: list[tuple[OpenedArray, Fingerprint]]
    places: list[Objects]


@dataclass(frozen=True)
class _Node:
    """An input or an operation. Equal signatures mean equal values."""

    signature: str
    entry: Json = field(compare=False)
    operands: "tuple[_Origin, ...] | None" = field(compare=False, default=None)


# The nearest nodes that an array comes from, each with its result's name. The caller's own code
# in between is not told apart, because a rechunk comes and goes with the block size.
_Origin = frozenset[tuple[_Node, str]]


def trace(results: Results) -> Lineage:
    graph = results.graph
    sources: dict[str, tuple[OpenedArray, Fingerprint]] = {}
    places = stores_within(results.originals)[1]

    def of_source(source: Any) -> _Origin:
        if source.token not in sources:
            sources[source.token] = source, source.fingerprint()
            source.check_unchanged()
        return _of_input(_describe_source(*sources[source.token]))

    origins: dict[str, _Origin] = {}
    calls: dict[str, _Node] = {}
    for name in layers_in_order(graph):
        layer: Any = graph.layers[name]
        if isinstance(layer, SourceLayer):
            origins[name] = of_source(layer.source)
        elif isinstance(layer, ValuesLayer):
            origins[name] = _of_input(_describe_values(layer))
        elif isinstance(layer, CallLayer):
            calls[name] = _of_call(layer, tuple(origins[o.name] for o in layer.operands))
            origins[name] = frozenset({(calls[name], "")})
        elif isinstance(layer, ResultLayer):
            call: Any = graph.layers[layer.call_name]
            result = call.call.results[layer.position].name
            origins[name] = frozenset({(calls[layer.call_name], f".{result}")})
        else:
            opened, others = stores_within([layer])
            places += others
            below = [origins[dependency] for dependency in graph.dependencies[name]]
            origins[name] = frozenset().union(*below, *map(of_source, opened))

    numbering = _Numbering()
    outputs = {
        name: numbering.references(origins.get(results.arrays[name].name, frozenset()))
        for name in sorted(results.arrays)
    }
    places += [source.footprint for source, _ in sources.values()]
    return Lineage(numbering.inputs, numbering.operations, outputs, list(sources.values()), places)


def differences(recorded: JobManifest, wanted: JobManifest) -> Iterator[str]:
    """Each way in which a job is not the recorded one, in words."""
    before, now = ([step["name"] for step in job.operations] for job in (recorded, wanted))
    if before != now:
        yield f"its operations were {_listed(before)}, and are now {_listed(now)}"
    for old, new in zip(recorded.operations, wanted.operations, strict=False):
        for option in sorted({*old["options"], *new["options"]}):
            was, is_now = old["options"].get(option), new["options"].get(option)
            if was != is_now:
                yield f"the option {option} of {new['name']} was {was!r}, and is now {is_now!r}"
        if old.get("engine") != new.get("engine"):
            yield f"distlin.engine was {old.get('engine')} for {new['name']}, not {new['engine']}"

    for old, new in zip(recorded.inputs, wanted.inputs, strict=False):
        if changed := [key for key in new if key != "name" and old.get(key) != new[key]]:
            other = "" if old["name"] == new["name"] else f" from {old['name']}"
            yield f"the input {new['name']} differs{other} in its {changed[0]}"
    if len(recorded.inputs) != len(wanted.inputs):
        yield f"it had {len(recorded.inputs)} inputs, and now has {len(wanted.inputs)}"

    if (before := sorted(recorded.outputs)) != (now := sorted(wanted.outputs)):
        yield f"its outputs were {_listed(before)}, and are now {_listed(now)}"
        return
    for name, output in wanted.outputs.items():
        for key in ("shape", "dtype", "dims", "path"):
            if (was := getattr(recorded.outputs[name], key)) != (is_now := getattr(output, key)):
                yield f"the {key} of {name} was {was!r}, and is now {is_now!r}"
        if (was := recorded.origins[name]) != (is_now := wanted.origins[name]):
            yield f"{name} came from {_listed(was)}, and now comes from {_listed(is_now)}"
    for old, new in zip(recorded.operations, wanted.operations, strict=False):
        if old.get("inputs") != new["inputs"]:
            yield f"{new['name']} has other inputs, or has them in another order"
    for name in sorted({*recorded.coordinates, *wanted.coordinates}):
        if recorded.coordinates.get(name) != wanted.coordinates.get(name):
            yield f"the coordinate {name} differs"


class _Numbering:
    """Numbers inputs and operations in an order that depends only on what they are."""

    def __init__(self) -> None:
        self.inputs: list[Json] = []
        self.operations: list[Json] = []
        self._labels: dict[_Node, str] = {}

    def references(self, origin: _Origin) -> list[str]:
        pending = [node for node, _ in reversed(_sorted(origin))]
        while pending:  # A loop, since a chain of operations may be deeper than Python's stack.
            node = pending[-1]
            below = [n for o in node.operands or () for n, _ in _sorted(o) if n not in self._labels]
            if below:
                pending.extend(reversed(below))
            elif pending.pop() not in self._labels:
                self._add(node)
        return self._spell(origin)

    def _add(self, node: _Node) -> None:
        if node.operands is None:
            self._labels[node] = f"inputs[{len(self.inputs)}]"
            self.inputs.append(node.entry)
        else:
            self._labels[node] = f"operations[{len(self.operations)}]"
            self.operations.append({**node.entry, "inputs": list(map(self._spell, node.operands))})

    def _spell(self, origin: _Origin) -> list[str]:
        return [self._labels[node] + result for node, result in _sorted(origin)]


def _sorted(origin: _Origin) -> list[tuple[_Node, str]]:
    return sorted(origin, key=lambda pair: (pair[0].entry["name"], pair[0].signature, pair[1]))


def _of_input(entry: Json) -> _Origin:
    return frozenset({(_Node(digest(entry), entry), "")})


def _of_call(layer: CallLayer, operands: tuple[_Origin, ...]) -> _Node:
    call = layer.call
    options = {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in call.options.items()
    }
    entry = {"name": call.op.name, "options": options, "engine": call.engine}
    below = [[(node.signature, result) for node, result in _sorted(o)] for o in operands]
    return _Node(digest([entry, below]), entry, operands)


def _describe_source(source: OpenedArray, fingerprint: Fingerprint) -> Json:
    return {
        "name": source.name,
        "axes": list(source.axes),
        "shape": list(source.shape),
        "dtype": source.dtype.name,
        "metadata": fingerprint.metadata,
        "decoding": source.is_decoded,
        "objects": digest([fingerprint.objects, fingerprint.sample]),
    }


def _describe_values(layer: ValuesLayer) -> Json:
    values = layer.values_given
    shape, dtype = list(values.shape), values.dtype.name
    return {"name": "<NumPy array>", "shape": shape, "dtype": dtype, "values": layer.digest}


def _listed(names: list[str]) -> str:
    return ", ".join(map(str, names)) or "none"
