"""What a job is: its inputs and steps, whatever Dask's tokens, the blocks or `on_error` are.

A step refers to an input only by its place in the list of inputs. The ledger checks its values.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from distlin._core.call import Call
from distlin._engines.windows import Windows
from distlin._io.codecs import Json
from distlin._io.fingerprint import Fingerprint, digest
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import Objects
from distlin._jobs.graph.foreign import ForeignStore, stores_within
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.graph.needs import without_ends
from distlin._jobs.graph.nodes import (
    CallNode,
    DaskNode,
    EntrywiseNode,
    JobNode,
    Link,
    Readable,
    SourceNode,
    ValuesNode,
)
from distlin._jobs.identity.dates import dates_of
from distlin._jobs.identity.machine import source_of_distlin
from distlin._jobs.results import Results

# In a loop, an array comes from every earlier operation. Only the latest are kept, or the
# record would grow with the square of the loop's length.
_MOST_REFERENCES = 16

_Origin = frozenset[tuple[str, int, str]]  # The list in the record, a place in it, and a result.


@dataclass
class Identity:
    """The first five are the record's fields of the same names.

    Attributes:
        places_of: Where each source is in `inputs`, and each call in `operations`.
        fingerprints: Those of the stored inputs when the run was planned, by place in `inputs`.
        footprints: Everything that the job is known to read.
    """

    inputs: list[Json] = field(default_factory=list)
    operations: list[Json] = field(default_factory=list)
    origins: dict[str, list[str]] = field(default_factory=dict)
    steps: Json = field(default_factory=dict)
    dates: dict[str, str] = field(default_factory=dict)
    places_of: dict[JobNode, int] = field(default_factory=dict)
    fingerprints: dict[int, tuple[Readable | ForeignStore, Fingerprint]] = field(
        default_factory=dict
    )
    footprints: list[Objects] = field(default_factory=list)

    @property
    def opened(self) -> list[tuple[OpenedArray, Fingerprint]]:
        return [(s, taken) for s, taken in self.fingerprints.values() if isinstance(s, OpenedArray)]


def identify(graph: JobGraph, results: Results, lists: bool = True) -> Identity:
    """Unless it `lists` the inputs' objects, the identity serves only a dry run."""
    builder = _Builder(lists)
    for node in graph.nodes:
        builder.add(node)
    identity, outputs = builder.identity, graph.outputs.values()
    identity.origins = {name: _spell(builder.origin(link)) for name, link in graph.outputs.items()}
    identity.steps = {
        "exact": digest([builder.exact(link) for link in outputs]),
        "tasks": digest([builder.with_tasks(link) for link in outputs]),
        "outline": digest(sorted(set(filter(None, map(_outline, graph.nodes))))),
        "cores": builder.cores,
        "opaque": sorted({node.title for node in graph.opaque_steps})[:_MOST_REFERENCES],
        "source": source_of_distlin(),
    }
    inputs = {place: source for place, (source, _) in identity.fingerprints.items()}
    identity.dates = dates_of(inputs, results.coordinates)
    identity.footprints += [found.place for found in stores_within(results.originals)[1]]
    return identity


def options_of(call: Call) -> Json:
    options = {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in call.options.items()
    }
    # Without this, the mask could pass for an optional input.
    return {**options, "where": True} if call.is_masked else options


def _outline(node: JobNode) -> str:
    """A step's digest at any input size. A join has none, since adding a file can add a join."""
    if isinstance(node, DaskNode) and node.inputs and node.title != "concatenate":
        return re.split("[-_]", node.title)[0]  # A reduction has more layers on more blocks.
    return node.digest if isinstance(node, EntrywiseNode) else ""


class _Builder:
    """Keeps three things for each node.

    Its origin is the nearest inputs and operations that it comes from. Its exact digest covers the
    calls and entrywise steps that lead to it, and does not depend on blocks. Its digest with tasks
    also covers the steps that only Dask can run, and so changes with their blocks.
    """

    def __init__(self, lists: bool) -> None:
        self.identity, self._lists = Identity(), lists
        self.cores: list[list[list[int]]] = []
        self._origins: dict[JobNode, _Origin] = {}
        self._exact: dict[JobNode, frozenset[str]] = {}
        self._with_tasks: dict[JobNode, str] = {}
        self._places: dict[str, int] = {}
        self._sources: dict[Any, int] = {}

    def add(self, node: JobNode) -> None:
        origins = [self.origin(link) for link in node.inputs]
        origin: _Origin = frozenset().union(*origins)
        own: Any = None
        if isinstance(node, SourceNode | ValuesNode):
            own = (
                self._add_source(node.source)
                if isinstance(node, SourceNode)
                else self._add_values(node)
            )
            origin, self.identity.places_of[node] = frozenset({("inputs", own, "")}), own
        elif isinstance(node, CallNode):
            place = self.identity.places_of[node] = self._add_call(node.call, origins)
            origin, own = frozenset({("operations", place, "")}), [node.call.op.name, place]
        elif isinstance(node, EntrywiseNode):
            own = [node.digest, list(map(without_ends, node.edges or ()))]
            if isinstance(node.function, Windows) and isinstance(node.inputs[0].node, ValuesNode):
                self.identity.inputs[self.identity.places_of[node.inputs[0].node]]["windows"] = True
        elif isinstance(node, DaskNode):
            held = [*map(self._add_source, node.opened), *map(self._add_source, node.foreign)]
            origin |= {("inputs", place, "") for place in held}
            own = None if node.inputs else node.digest  # Without inputs, it holds constants.
        self._origins[node] = frozenset(sorted(origin)[-_MOST_REFERENCES:])

        exact = [self.exact(link) for link in node.inputs]
        self._exact[node] = (
            frozenset().union(*exact) if own is None else frozenset({digest([own, exact])})
        )
        below = [self.with_tasks(link) for link in node.inputs]
        if isinstance(node, DaskNode):
            own = [node.digest, [link.array and link.array.shape for link in node.inputs]]
        self._with_tasks[node] = below[0] if own is None else digest([own, below])

    def origin(self, link: Link) -> _Origin:
        node, origin = link.node, self._origins[link.node]
        if isinstance(node, CallNode):
            result = f".{node.call.results[link.position].name}"
            return frozenset((kind, place, result) for kind, place, _ in origin)
        return origin

    def exact(self, link: Link) -> list[str]:
        return sorted(text + "+" * link.position for text in self._exact[link.node])

    def with_tasks(self, link: Link) -> str:
        return self._with_tasks[link.node] + "+" * link.position

    def _add_source(self, source: Readable | ForeignStore) -> int:
        key = source.key if isinstance(source, ForeignStore) else source.token
        if key in self._sources:
            return self._sources[key]
        identity = self.identity
        taken = (self._lists and source.fingerprint()) or Fingerprint("", "", (), "")
        entry: Json = {"name": source.name}
        # Two inputs are one only if they are sure to give the same values.
        variant: Any = key
        if isinstance(source, ForeignStore):
            identity.footprints.append(source.place)
        else:
            entry |= {"shape": list(source.shape), "dtype": source.dtype.name}
            if isinstance(source, OpenedArray):
                source.check_unchanged()
                identity.footprints += source.stored.footprints()
                entry |= {"axes": list(source.axes), "decoding": source.is_decoded}
                variant = (
                    [repr(source.packing), taken.proofs] if taken.proofs or not self._lists else key
                )
            else:
                identity.footprints += [store.place for store in source.stores]
        entry["metadata"], entry["objects"] = taken.metadata, digest([taken.objects, taken.sample])
        place = self._sources[key] = self._list(identity.inputs, entry, variant)
        identity.fingerprints.setdefault(place, (source, taken))
        return place

    def _add_values(self, node: ValuesNode) -> int:
        entry: Json = {"name": "<NumPy array>", "shape": list(node.shape), "dtype": node.dtype.name}
        entry["objects" if node.values is None else "values"] = node.digest
        return self._list(self.identity.inputs, entry)

    def _add_call(self, call: Call, origins: list[_Origin]) -> int:
        entry: Json = {"name": call.op.name, "options": options_of(call), "engine": call.engine}
        inputs = list(map(_spell, origins))
        entry["inputs"] = [each if len(each) < _MOST_REFERENCES else ["many"] for each in inputs]
        cores = [list(core) for core in call.input_cores]
        place = self._list(self.identity.operations, entry, [inputs, cores])
        self.cores[place : place + 1] = [cores]
        return place

    def _list(self, entries: list[Json], entry: Json, variant: Any = None) -> int:
        """The entry's place in the list, to which it is added unless it is there already."""
        place = self._places.setdefault(digest([entry, variant]), len(entries))
        entries[place : place + 1] = [entry]
        return place


def _spell(origin: _Origin) -> list[str]:
    return sorted(f"{kind}[{place}]{result}" for kind, place, result in origin)
