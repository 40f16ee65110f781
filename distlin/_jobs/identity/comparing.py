"""Compares a job with the one that a target records, and gives it the recorded engines."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlin._core.call import Call
from distlin._core.errors import StoreError
from distlin._core.operation import OPERATIONS
from distlin._engines import choose_engine
from distlin._io.codecs import Json
from distlin._io.coordinates import Coordinate
from distlin._io.errors import RefusedError
from distlin._io.nodes import require_node
from distlin._io.places.objects import Objects
from distlin._io.sources.coordinates import have_same_values, read_coordinate
from distlin._io.sources.zarr.array import array_at
from distlin._io.target import old_formats
from distlin._io.target.manifest import JobManifest
from distlin._jobs.graph.nodes import CallNode
from distlin._jobs.identity.identifying import Identity
from distlin._jobs.identity.inputs import InputChanges, extends


@dataclass(frozen=True)
class Resumption:
    """How a job that may be resumed differs from the one that its target records.

    Attributes:
        attempt: How a refusal names this run, as in "resume out.zarr".
        is_edited: Whether a step is known to differ. Finished blocks must then hold to the bit.
        doubt: Why the records cannot prove that it is the same job. Empty if they can.
        changed_input: What seems to have changed about the inputs, if anything.
        new_input: The first input whose name is not the recorded one, if any.
        fixes: For an old store, the fixes that may explain a difference.
        has_grown: Whether it is the same computation on larger inputs.
        has_new_cores: Whether that has made a matrix larger, so that no block can stay.
    """

    attempt: str
    is_edited: bool = False
    doubt: str = ""
    changed_input: str = ""
    new_input: str = ""
    fixes: str = ""
    has_grown: bool = False
    has_new_cores: bool = False

    def refusal(self, reason: str, advice: str = "run the job as it was") -> RefusedError:
        reason += f". {self.fixes}" if self.fixes else ""
        return RefusedError(f"cannot {self.attempt}: {reason}; {advice}, or use overwrite")

    def check_has_same_inputs(self) -> None:
        """If an update keeps no block, only the inputs' names can show that it is the same job."""
        if self.new_input:
            raise self.refusal(f"it did not have the input {self.new_input} in that place")


def compare(
    attempt: str,
    recorded: JobManifest,
    wanted: JobManifest,
    identity: Identity,
    labels: Mapping[str, Coordinate],
    updates: bool,
) -> tuple[Resumption, list[Json]]:
    """Raises if the records show another job. Also gives the operations as they will now run."""
    calls = {n: node for node, n in identity.places_of.items() if isinstance(node, CallNode)}
    fixes, is_sure = old_formats.fixes_since(recorded.format, _traits(wanted.operations, calls))
    if is_sure:
        raise RefusedError(f"cannot {attempt}: {fixes}; use overwrite to replace it")
    found, inputs = Resumption(attempt, fixes=fixes), InputChanges(recorded, wanted, identity)

    def differs(key: str) -> bool:
        return bool(recorded.steps.get(key, wanted.steps[key]) != wanted.steps[key])

    was, now = ([entry["name"] for entry in job.operations] for job in (recorded, wanted))
    if sorted(was) != sorted(now):
        raise found.refusal(f"its operations were {_listed(was)}, and are now {_listed(now)}")
    for reason in inputs.refusals(updates):
        raise found.refusal(reason)
    has_grown = updates and inputs.have_grown
    if has_grown and differs("outline"):
        raise found.refusal("one of its Dask steps, or a constant in it, has changed")

    pairs = sorted(zip(_by_name(wanted.operations), _by_name(recorded.operations), strict=True))
    before = [recorded.operations[old] for _, old in pairs]
    for place, old in pairs:
        entry, options = wanted.operations[place], before[place]["options"]
        if recorded.steps.get("source") != wanted.steps["source"]:
            entry = _with_digest(entry, options.get("digest"))  # Only its blocks can tell.
        elif has_grown and differs("cores") and "digest" in options:
            digest = _digest_for(calls[place].call, recorded.steps["cores"][old])
            entry = _with_digest(entry, digest or options["digest"])
        for reason in _differences_in_options(options, entry):
            raise found.refusal(reason)
    for reason in itertools.chain(
        _differences_in_outputs(recorded, wanted, has_grown, before == recorded.operations),
        _differences_in_coordinates(recorded, wanted, labels),
    ):
        raise found.refusal(reason)

    found = replace(
        found,
        is_edited=differs("exact") or differs("cores"),
        doubt=_doubt(recorded, wanted, before),
        changed_input=inputs.first_change,
        new_input=inputs.first_new,
        has_grown=has_grown,
        has_new_cores=has_grown and differs("cores"),
    )
    for node, place in () if found.has_new_cores else identity.places_of.items():
        if isinstance(node, CallNode) and (engine := before[place].get("engine")):
            _adopt_engine(found, node, engine)
    kept = ("engine", "block_size", "source_piece")
    both = zip(before, wanted.operations, strict=True)
    return found, [old | new | {key: old[key] for key in kept if key in old} for old, new in both]


def with_stored_spellings(
    wanted: JobManifest, recorded: JobManifest, labels: Mapping[str, Coordinate], target: Objects
) -> JobManifest:
    """A coordinate is still the same if it has the stored values in other units or packing."""
    digests = dict(wanted.coordinates)
    for name, label in labels.items():
        if (old := recorded.coordinates.get(name, digests[name])) != digests[name]:
            with suppress(StoreError):
                stored = read_coordinate(array_at(require_node(target.child(name))))
                digests[name] = old if have_same_values(stored, label, name) else digests[name]
    return replace(wanted, coordinates=digests)


def _with_digest(entry: Json, digest: str | None) -> Json:
    return {**entry, "options": {**entry["options"], "digest": digest}}


def _digest_for(call: Call, cores: list[list[int]]) -> Any:
    """The function's digest when traced on the old core shapes. None if that tracing fails."""
    with suppress(Exception):  # It may use a design of its own, which has grown with the input.
        general: Any = call.general
        count = len(cores) - call.is_masked
        traced = general.specialise(list(map(tuple, cores[:count])), call.input_dtypes[:count])
        return traced.options[0].default
    return None


def _doubt(recorded: JobManifest, wanted: JobManifest, before: list[Json]) -> str:
    if doubt := recorded.steps.get("doubt"):
        return str(doubt)
    if opaque := wanted.steps["opaque"] or recorded.steps.get("opaque"):
        return f"the Dask step {_listed(opaque)} runs code that distlin cannot describe"
    if recorded.steps.get("tasks") != wanted.steps["tasks"]:
        return "a Dask step, such as a reduction, has changed or has other blocks"
    for old, new in zip(before, wanted.operations, strict=True):
        if old["options"].get("digest") != new["options"].get("digest"):
            return f"another version of distlin traced the function {new['name']}"
    return ""


def _adopt_engine(found: Resumption, node: CallNode, engine: str) -> None:
    call = node.call
    if call.engine == engine:
        return
    if not call.engine_was_chosen:
        raise found.refusal(f"distlin.engine was {engine} for {call.op.name}, not {call.engine}")
    try:
        node.call = choose_engine(call, engine)
    except ValueError as error:
        raise found.refusal(
            f"its engine was {engine}, which cannot run it now ({error})"
        ) from error


def _differences_in_options(old: Json, entry: Json) -> Iterator[str]:
    """An option that a record lacks had its default."""
    name, new = entry["name"], entry["options"]
    known = OPERATIONS[name].options if name in OPERATIONS else ()
    defaults = {o.name: list(o.default) if o.kind == "choices" else o.default for o in known}
    for option in sorted({*old, *new}):
        was, now = (options.get(option, defaults.get(option)) for options in (old, new))
        if was != now and option == "digest":
            yield f"the function {name}, or a value that it uses, has changed"
        elif was != now:
            yield f"the option {option} of {name} was {was!r}, and is now {now!r}"


def _differences_in_outputs(
    recorded: JobManifest, wanted: JobManifest, has_grown: bool, has_same_order: bool
) -> Iterator[str]:
    if (old_names := sorted(recorded.outputs)) != (names := sorted(wanted.outputs)):
        yield f"its outputs were {_listed(old_names)}, and are now {_listed(names)}"
    for name, new in wanted.outputs.items():
        old = recorded.outputs[name]
        if has_grown and extends(old.shape, new.shape):
            old = replace(old, shape=new.shape)
        for key in ("shape", "dtype", "dims", "path"):
            if (first := getattr(old, key)) != (second := getattr(new, key)):
                yield f"the {key} of {name} was {first!r}, and is now {second!r}"
        was, now = ([r for r in job.origins[name] if "]." in r] for job in (recorded, wanted))
        if has_same_order and was and now and was != now:
            yield f"{name} came from {_listed(was)}, and now comes from {_listed(now)}"


def _differences_in_coordinates(
    recorded: JobManifest, wanted: JobManifest, labels: Mapping[str, Coordinate]
) -> Iterator[str]:
    """A coordinate along a dimension that has grown may have other values, in other units."""
    grown = {
        dim
        for name, new in wanted.outputs.items()
        for dim, was, now in zip(new.dims, recorded.outputs[name].shape, new.shape, strict=True)
        if was != now
    }
    for name in sorted({*recorded.coordinates, *wanted.coordinates}):
        was, now = (job.coordinates.get(name) for job in (recorded, wanted))
        if was != now and not (was and name in labels and grown & set(labels[name].dims)):
            yield f"the coordinate {name} differs"


def _traits(operations: list[Json], calls: dict[int, CallNode]) -> set[str]:
    options = (name for entry in operations for name, value in entry["options"].items() if value)
    single = (n.call.op.name for n in calls.values() if n.call.dtype in (np.float16, np.float32))
    return {*(e["name"] for e in operations), *options, *(f"single {name}" for name in single)}


def _by_name(operations: list[Json]) -> list[int]:
    return sorted(range(len(operations)), key=lambda place: operations[place]["name"])


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 12 else [*names[:10], f"{len(names) - 10} more"]
    return ", ".join(map(str, shown)) or "none"
