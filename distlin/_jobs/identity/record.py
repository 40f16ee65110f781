"""What a job is: its inputs and operations, told without Dask's tokens, blocks or `on_error`."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from distlin._io.codecs import Json
from distlin._io.fingerprint import Fingerprint, digest
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Objects
from distlin._jobs.graph.foreign import ForeignInput, stores_within
from distlin._jobs.graph.lifting import (
    CallNode,
    JobGraph,
    Link,
    Node,
    OpaqueNode,
    SourceNode,
    ValuesNode,
)

# In a loop, an array comes from every earlier operation. A longer list of references is recorded
# as a digest, or the record would grow with the square of the loop's length.
_MOST_REFERENCES = 16
_ABRIDGED = "digest:"


@dataclass
class Identity:
    """The first four are the manifest's fields of the same names.

    Attributes:
        calls: The signature of each call.
        sources: Each input from `dl.open`, with its fingerprint when the run was planned.
        foreign: The same for the inputs that other libraries read.
        places: Everything that the job is known to read.
    """

    inputs: list[Json] = field(default_factory=list)
    operations: list[Json] = field(default_factory=list)
    origins: dict[str, list[str]] = field(default_factory=dict)
    opaque: Json | None = None
    calls: dict[CallNode, str] = field(default_factory=dict)
    sources: list[tuple[OpenedArray, Fingerprint]] = field(default_factory=list)
    foreign: list[tuple[ForeignInput, Fingerprint]] = field(default_factory=list)
    places: list[Objects] = field(default_factory=list)


class Signatures:
    """A digest for each input and operation of a manifest, by labels such as "inputs[0]".

    A signature covers all that its subject is computed from. It leaves out paths, engines and the
    order of the entries, so the manifests of both formats can be compared.
    """

    def __init__(self, inputs: Iterable[Json] = (), operations: Iterable[Json] = ()) -> None:
        self.by_label: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        for number, entry in enumerate(inputs):
            self.by_label[f"inputs[{number}]"] = input_signature(entry)
        for number, entry in enumerate(operations):
            self.by_label[f"operations[{number}]"] = self.of_operation(entry)

    def of_operation(self, entry: Json) -> str:
        operands = [self.of_references(references) for references in entry.get("inputs", ())]
        return digest([entry["name"], entry["options"], operands])

    def of_references(self, references: Collection[str]) -> str:
        if len(references) == 1 and (only := next(iter(references))).startswith(_ABRIDGED):
            return only.removeprefix(_ABRIDGED)
        for reference in set(references).difference(self._numbers):
            label, bracket, result = reference.partition("]")
            self._numbers[reference] = int(digest([self.by_label.get(label + bracket), result]), 16)
        return digest(sum(set(map(self._numbers.__getitem__, references))))


def identify(
    graph: JobGraph,
    originals: Iterable[Any] = (),
    known: Iterable[tuple[OpenedArray, Fingerprint]] = (),
    substitutes: Sequence[tuple[Json, Json]] = (),
) -> Identity:
    """What the job is.

    Args:
        originals: xarray objects, whose stores the job must not write to either.
        known: Fingerprints that need not be taken again.
        substitutes: Pairs of an input's entry and the one to put in its place.
    """
    builder = _Builder(graph, {source.token: taken for source, taken in known}, substitutes)
    for node in graph.nodes:
        builder.add(node)
    identity = builder.finish()
    identity.places += [found.place for found in stores_within(originals)[1]]
    return identity


def input_signature(entry: Json) -> str:
    return digest({key: value for key, value in entry.items() if key != "name"})


def describe_source(source: OpenedArray, fingerprint: Fingerprint) -> Json:
    return {
        "name": source.name,
        "axes": list(source.axes),
        "shape": list(source.shape),
        "dtype": source.dtype.name,
        **_describe_fingerprint(fingerprint),
        "decoding": source.is_decoded,
    }


class _Builder:
    """Keeps two things for each node.

    Its origin is the set of the nearest inputs and operations that it comes from, as references.
    Opaque steps in between do not show in it. Its digest covers those steps too.
    """

    def __init__(
        self,
        graph: JobGraph,
        known: dict[str, Fingerprint],
        substitutes: Sequence[tuple[Json, Json]],
    ) -> None:
        self._graph, self._known, self._substitutes = graph, known, substitutes
        self._identity = Identity()
        self._signatures = Signatures()
        self._labels: dict[tuple[str, str | None], str] = {}
        self._origins: dict[Node, frozenset[str]] = {}
        self._digests: dict[Node, str] = {}
        self._opened: dict[str, str] = {}
        self._foreign: dict[Any, Json | None] = {}
        self._uses_left = Counter(link.node for node in graph.nodes for link in node.inputs)
        self._uses_left.update(graph.link(array).node for array in graph.outputs.values())

    def add(self, node: Node) -> None:
        origins = [self._origin(link) for link in node.inputs]
        below = [self._digest(link) for link in node.inputs]
        if isinstance(node, SourceNode | ValuesNode):
            label = (
                self._add_source(node.source)
                if isinstance(node, SourceNode)
                else self._add_values(node)
            )
            origin, own = frozenset([label]), self._signatures.by_label[label]
        elif isinstance(node, CallNode):
            origin = frozenset([self._add_call(node, origins)])
            own = digest([self._identity.calls[node], below])
        elif isinstance(node, OpaqueNode):
            labels = frozenset(map(self._add_source, node.contents.opened))
            stores = {self._signatures.by_label[label] for label in labels}
            stores.update(
                input_signature(self._add_foreign(f) or {}) for f in node.contents.foreign
            )
            origin = labels.union(*origins)
            own = digest([node.contents.digest, sorted(stores), below])
        else:
            origin, own = origins[0], below[0]
        self._origins[node], self._digests[node] = origin, own

    def finish(self) -> Identity:
        identity, graph = self._identity, self._graph
        links = {name: graph.link(graph.outputs[name]) for name in sorted(graph.outputs)}
        identity.origins = {name: self._spell(self._origin(link)) for name, link in links.items()}
        if any(isinstance(node, OpaqueNode) for node in graph.nodes):
            identity.opaque = {
                "digest": digest({name: self._digest(link) for name, link in links.items()}),
                "inputs": sorted(filter(None, self._foreign.values()), key=lambda e: e["name"]),
            }
        return identity

    def _origin(self, link: Link) -> frozenset[str]:
        """Forgets it after its last use, since the origins in a long loop are large."""
        node, origin = link.node, self._origins[link.node]
        self._uses_left[node] -= 1
        if not self._uses_left[node]:
            del self._origins[node]
        if isinstance(node, CallNode):
            return frozenset(f"{label}.{node.call.results[link.position].name}" for label in origin)
        return origin

    def _digest(self, link: Link) -> str:
        return self._digests[link.node] + "+" * link.position

    def _spell(self, origin: frozenset[str]) -> list[str]:
        if len(origin) > _MOST_REFERENCES:
            return [_ABRIDGED + self._signatures.of_references(origin)]
        return sorted(origin)

    def _add_source(self, source: OpenedArray) -> str:
        if source.token not in self._opened:
            fingerprint = self._known.get(source.token) or source.fingerprint()
            source.check_unchanged()
            self._identity.sources.append((source, fingerprint))
            self._identity.places += source.stored.footprints()
            entry = describe_source(source, fingerprint)
            entry = next((other for own, other in self._substitutes if own == entry), entry)
            self._opened[source.token] = self._add_input(entry)
        return self._opened[source.token]

    def _add_values(self, node: ValuesNode) -> str:
        shape, dtype = list(node.values.shape), node.values.dtype.name
        entry = {"name": "<NumPy array>", "shape": shape, "dtype": dtype, "values": node.digest}
        return self._add_input(entry)

    def _add_foreign(self, found: ForeignInput) -> Json | None:
        if found.key not in self._foreign:
            self._identity.places.append(found.place)
            self._foreign[found.key] = None
            if fingerprint := found.fingerprint():
                self._identity.foreign.append((found, fingerprint))
                self._foreign[found.key] = {
                    "name": found.name,
                    **_describe_fingerprint(fingerprint),
                }
        return self._foreign[found.key]

    def _add_input(self, entry: Json) -> str:
        return self._label("inputs", entry, input_signature(entry), entry["name"])

    def _add_call(self, node: CallNode, origins: list[frozenset[str]]) -> str:
        call = node.call
        options = {
            name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in call.options.items()
        }
        if call.is_masked:  # Otherwise the mask could pass for an optional input.
            options["where"] = True
        entry: Json = {"name": call.op.name, "options": options, "engine": call.engine}
        entry["inputs"] = list(map(self._spell, origins))
        signature = self._identity.calls[node] = self._signatures.of_operation(entry)
        return self._label("operations", entry, signature, call.engine)

    def _label(self, kind: str, entry: Json, signature: str, variant: str) -> str:
        """Lists the entry among the `inputs` or the `operations`, unless it is there already."""
        if (signature, variant) not in self._labels:
            entries = self._identity.inputs if kind == "inputs" else self._identity.operations
            label = self._labels[signature, variant] = f"{kind}[{len(entries)}]"
            self._signatures.by_label[label] = signature
            entries.append(entry)
        return self._labels[signature, variant]


def _describe_fingerprint(fingerprint: Fingerprint) -> Json:
    objects = digest([fingerprint.objects, fingerprint.sample])
    return {"metadata": fingerprint.metadata, "objects": objects}
