"""Compares a job's inputs with those in its record. Under an update, they may have grown."""

import operator
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from distlin._io.codecs import Json
from distlin._io.opened import OpenedArray
from distlin._io.target.manifest import JobManifest
from distlin._jobs.graph.nodes import CallNode
from distlin._jobs.identity.dates import lost_dates
from distlin._jobs.identity.identifying import Identity

# What has to be the same of an input on a resume, whatever its objects hold now.
_TRAITS = ("shape", "dtype", "axes", "values")


def extends(old: Sequence[int], new: Sequence[int]) -> bool:
    return len(old) == len(new) and all(map(operator.le, old, new))


class InputChanges:
    """Pairs recorded inputs with today's by position, or by name if the job now has more."""

    def __init__(self, recorded: JobManifest, wanted: JobManifest, identity: Identity) -> None:
        self._recorded, self._wanted, self._identity = recorded, wanted, identity
        old, new = recorded.inputs, wanted.inputs
        self._has_more = len(new) > len(old)
        pairs = zip(_by_kind(old), _by_kind(new), strict=False)
        if self._has_more:
            was, now = _by_name(old), _by_name(new)
            pairs = ((was[key], now[key]) for key in was if key in now)  # type: ignore[assignment]
        self._pairs = [(old[i], new[j], j) for i, j in pairs]
        missing = Counter(map(_traits, old)) - Counter(map(_traits, new))
        # Each recorded input has one of its shape and dtype, though maybe in another place.
        self._are_alike = not missing.keys() - {_traits({})}

    @property
    def have_grown(self) -> bool:
        """Any change of shape counts as growth, so check `refusals` first."""
        shapes = (
            old.get("shape", new.get("shape")) != new.get("shape") for old, new, _ in self._pairs
        )
        return self._has_more or (not self._are_alike and any(shapes))

    def refusals(self, updates: bool) -> Iterator[str]:
        for old, new, place in () if self._are_alike else self._pairs:
            for key in (key for key in _TRAITS if old.get(key) != new.get(key)):
                if key == "shape" and key in old and key in new:
                    was, now = tuple(old[key]), tuple(new[key])
                    if not (updates and extends(was, now)):
                        yield f"{self._differs(old, place, key)}, which was {was} and is now {now}"
                elif not (updates and key == "values"):
                    yield self._differs(old, place, key)
        paired = [id(old) for old, _, _ in self._pairs]
        for old in self._recorded.inputs:
            if id(old) not in paired and ((updates and self._has_more) or not self._are_alike):
                yield f"it no longer has the input {old['name']}"
        for owner, loss in lost_dates(self._recorded.dates, self._wanted.dates) if updates else ():
            if not (owner and self._has_more):
                yield f"{self._title(int(owner)) if owner else 'its result'} {loss}"

    @property
    def first_change(self) -> str:
        """What seems to have changed about their contents, if anything."""
        for old, new, place in self._pairs:
            for key in ("metadata", "objects", *(() if self._are_alike else ["values"])):
                if old.get(key) != new.get(key):
                    return self._differs(old, place, key)
        return ""

    @property
    def first_new(self) -> str:
        """The first input that has another name. Adding files to a series does not rename it."""
        for old, new, place in self._pairs:
            source, _ = self._identity.fingerprints.get(place, (None, None))
            files = source.stored.footprints() if isinstance(source, OpenedArray) else []
            paths = [file.name for file in files]
            if old["name"] != new["name"] and not _is_part_of(old["name"], new["name"], paths):
                return str(new["name"])
        return ""

    def _differs(self, old: Json, place: int, key: str) -> str:
        other = "" if old["name"] == self._wanted.inputs[place]["name"] else f" from {old['name']}"
        key = "values" if key == "objects" and "metadata" not in old else key
        return f"{self._title(place, key in _TRAITS)} differs{other} in its {key}"

    def _title(self, place: int, with_argument: bool = True) -> str:
        """Names the input, and the first argument of an operation that it leads to."""
        title = f"the input {self._wanted.inputs[place]['name']}"
        for node, rank in self._identity.places_of.items():
            if isinstance(node, CallNode) and with_argument:
                origins = self._identity.operations[rank]["inputs"]
                for argument, origin in zip(node.call.inputs, origins, strict=False):
                    if f"inputs[{place}]" in origin:
                        return f"{title} ({argument.name} of {node.call.op.name})"
        return title


def _is_part_of(old: str, series: str, paths: list[str]) -> bool:
    """Whether `old` names one of a series' files, or a list of files in a folder of theirs."""
    if len(paths) < 2:
        return False
    if listed := re.fullmatch(r"(.*)<\d+ files>(.*)", old):
        return series.endswith(listed[2]) and any(path.startswith(listed[1]) for path in paths)
    return old.startswith(tuple(paths))


def _traits(entry: Json) -> str:
    return repr([entry.get(key) for key in _TRAITS])


def _by_kind(inputs: list[Json]) -> list[int]:
    return sorted(
        range(len(inputs)), key=lambda i: ("axes" not in inputs[i], "values" not in inputs[i])
    )


def _by_name(inputs: list[Json]) -> dict[tuple[str, int], int]:
    places, seen = {}, Counter[str]()
    for place, entry in enumerate(inputs):
        seen[entry["name"]] += 1
        places[entry["name"], seen[entry["name"]]] = place
    return places
