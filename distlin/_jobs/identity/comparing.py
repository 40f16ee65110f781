"""Compares a job with the one that a target records, and gives it the recorded engines."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from distlin._core.operation import OPERATIONS
from distlin._engines import choose_engine
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.target import old_formats
from distlin._io.target.manifest import JobManifest
from distlin._jobs.graph.nodes import CallNode
from distlin._jobs.identity.identifying import Identity

# What has to be the same of an input, whatever values it holds now.
_TRAITS = ("shape", "dtype", "axes", "values")
_CONTENTS = ("metadata", "objects")


@dataclass(frozen=True)
class Resumption:
    """How a job stands to the one in its target, which the records alone could not refuse.

    Attributes:
        attempt: How a refusal names this run, as in "resume out.zarr".
        is_edited: Whether a step is known to differ. Finished blocks must then hold to the bit.
        doubt: Otherwise, why only its finished blocks can show that it is the same job, if so.
        changed_input: What seems to have changed about the inputs, if anything.
        new_input: The name of the first input that has another than in the record.
        fixes: For an old store, the fixes that may explain a difference.
    """

    attempt: str
    is_edited: bool = False
    doubt: str = ""
    changed_input: str = ""
    new_input: str = ""
    fixes: str = ""

    def refusal(self, reason: str, advice: str = "run the job as it was") -> RefusedError:
        reason += f". {self.fixes}" if self.fixes else ""
        return RefusedError(f"cannot {self.attempt}: {reason}; {advice}, or use overwrite")


def compare(
    attempt: str, recorded: JobManifest, wanted: JobManifest, identity: Identity
) -> tuple[Resumption, list[Json]]:
    """Raises if the records show another job. Also gives the operations as they will now run."""
    calls = [node for node in identity.places_of if isinstance(node, CallNode)]
    fixes, is_sure = old_formats.fixes_since(recorded.format, _traits(wanted.operations, calls))
    if is_sure:
        raise RefusedError(f"cannot {attempt}: {fixes}; use overwrite to replace it")
    found, exact = Resumption(attempt, fixes=fixes), wanted.steps["exact"]

    pairs = dict(zip(_by_name(wanted.operations), _by_name(recorded.operations), strict=False))
    before = [recorded.operations[pairs[place]] for place in sorted(pairs)]
    for reason in _differences(recorded, wanted, before):
        raise found.refusal(reason)
    for node in calls:
        if engine := before[identity.places_of[node]].get("engine"):
            _adopt_engine(found, node, engine)
    operations = [
        {**old, **new, **{key: old[key] for key in ("engine", "block_size") if key in old}}
        for old, new in zip(before, wanted.operations, strict=True)
    ]

    moved = (new for old, new in _input_pairs(recorded, wanted) if old["name"] != new["name"])
    return replace(
        found,
        is_edited=recorded.steps.get("exact", exact) != exact,
        doubt=_doubt(recorded, wanted, before),
        changed_input=next(_changes(_input_pairs(recorded, wanted), _CONTENTS), ""),
        new_input=next((entry["name"] for entry in moved), ""),
    ), operations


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


def _differences(recorded: JobManifest, wanted: JobManifest, before: list[Json]) -> Iterator[str]:
    was, now = ([entry["name"] for entry in job.operations] for job in (recorded, wanted))
    if sorted(was) != sorted(now):
        yield f"its operations were {_listed(was)}, and are now {_listed(now)}"
    has_new_source = recorded.steps.get("source") != wanted.steps["source"]
    for old, new in zip(before, wanted.operations, strict=True):
        yield from _differences_in_options(old["options"], new, has_new_source)

    # An old record lacks the inputs that other libraries read.
    old_inputs, new_inputs = (Counter(map(_trait, job.inputs)) for job in (recorded, wanted))
    if (old_inputs - new_inputs).keys() - {_trait({})}:
        yield from _changes(_input_pairs(recorded, wanted), _TRAITS)
        yield f"it no longer has the input {recorded.inputs[-1]['name']}"

    if (old_names := sorted(recorded.outputs)) != (names := sorted(wanted.outputs)):
        yield f"its outputs were {_listed(old_names)}, and are now {_listed(names)}"
    for name, output in wanted.outputs.items():
        for key in ("shape", "dtype", "dims", "path"):
            if (first := getattr(recorded.outputs[name], key)) != (second := getattr(output, key)):
                yield f"the {key} of {name} was {first!r}, and is now {second!r}"
    for name, origin in wanted.origins.items():
        was, now = ([r for r in o if "]." in r] for o in (recorded.origins[name], origin))
        if before == recorded.operations and was and now and was != now:
            yield f"{name} came from {_listed(was)}, and now comes from {_listed(now)}"
    for name in sorted({*recorded.coordinates, *wanted.coordinates}):
        if recorded.coordinates.get(name) != wanted.coordinates.get(name):
            yield f"the coordinate {name} differs"


def _differences_in_options(old: Json, entry: Json, has_new_source: bool) -> Iterator[str]:
    """An option that is newer than the record had its default."""
    name, new = entry["name"], entry["options"]
    known = OPERATIONS[name].options if name in OPERATIONS else ()
    defaults = {o.name: list(o.default) if o.kind == "choices" else o.default for o in known}
    for option in sorted({*old, *new}):
        default = defaults.get(option)
        was, now = old.get(option, default), new.get(option, default)
        if was != now and option != "digest":
            yield f"the option {option} of {name} was {was!r}, and is now {now!r}"
        elif was != now and not has_new_source:
            yield f"the function {name}, or a value that it uses, has changed"


def _input_pairs(recorded: JobManifest, wanted: JobManifest) -> list[tuple[Json, Json]]:
    """Each input with the one in its place, among those of its kind."""

    def by_kind(entries: list[Json]) -> list[Json]:
        return sorted(entries, key=lambda entry: ("axes" not in entry, "values" not in entry))

    return list(zip(by_kind(recorded.inputs), by_kind(wanted.inputs), strict=False))


def _changes(pairs: list[tuple[Json, Json]], keys: tuple[str, ...]) -> Iterator[str]:
    for old, new in pairs:
        if key := next((key for key in keys if old.get(key) != new.get(key)), None):
            other = "" if old["name"] == new["name"] else f" from {old['name']}"
            yield f"the input {new['name']} differs{other} in its {key}"


def _trait(entry: Json) -> str:
    return repr([entry.get(key) for key in _TRAITS])


def _traits(operations: list[Json], calls: list[CallNode]) -> set[str]:
    options = (name for entry in operations for name, value in entry["options"].items() if value)
    single = (node.call.op.name for node in calls if node.call.dtype in (np.float16, np.float32))
    return {*(e["name"] for e in operations), *options, *(f"single {name}" for name in single)}


def _by_name(operations: list[Json]) -> list[int]:
    return sorted(range(len(operations)), key=lambda place: operations[place]["name"])


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 12 else [*names[:10], f"{len(names) - 10} more"]
    return ", ".join(map(str, shown)) or "none"
