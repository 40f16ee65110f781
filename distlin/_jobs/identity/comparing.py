"""Compares a job with the one that a target records, and gives it the recorded engines."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from distlin._engines import choose_engine
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.target.manifest import JobManifest
from distlin._jobs.identity.record import Identity, Signatures, describe_source, input_signature

_CHANGED_INPUT = (" in its metadata", " in its objects")


def refusal(attempt: str, reason: str, offers_update: bool = False) -> RefusedError:
    """`attempt` is "resume" or "update", and the target's name."""
    if offers_update and reason.endswith(_CHANGED_INPUT):
        advice = "use update to compute again the blocks that read what has changed"
    else:
        advice = "run the job as it was"
    return RefusedError(f"cannot {attempt}: {reason}; {advice}, or use overwrite")


def adopt(
    attempt: str,
    recorded: JobManifest,
    wanted: JobManifest,
    identity: Identity,
    offers_update: bool,
) -> None:
    """Raises unless the job is the recorded one. Calls under `auto` get the recorded engines."""
    if recorded.format == 1:
        recorded = replace(recorded, inputs=_inputs_of_format_1(recorded, identity))
    before = Signatures(recorded.inputs, recorded.operations)
    if reason := next(_differences(recorded, wanted, before), None):
        raise refusal(
            attempt, reason, offers_update and recorded.format > 1 and not identity.foreign
        )

    # Calls whose operands differ only by opaque steps have one signature, and may differ in engine.
    engines = defaultdict(list)
    for number, entry in enumerate(recorded.operations):
        engines[before.by_label[f"operations[{number}]"]].append(str(entry.get("engine")))
    for node, signature in identity.calls.items():
        call, engine = node.call, engines[signature][0]
        if call.engine in engines[signature]:
            continue
        if not call.engine_was_chosen:
            raise refusal(
                attempt, f"distlin.engine was {engine} for {call.op.name}, not {call.engine}"
            )
        try:
            node.call = choose_engine(call, engine)
        except ValueError as error:
            raise refusal(
                attempt, f"its engine was {engine}, which cannot run it now ({error})"
            ) from error


def _inputs_of_format_1(recorded: JobManifest, identity: Identity) -> list[Json]:
    """The recorded inputs, with today's fingerprints in place of those that mean the same."""
    today = {}
    unlisted = []
    for source, fingerprint in identity.sources:
        entry = describe_source(source, fingerprint)
        if fingerprint.with_clutter:
            today[input_signature(describe_source(source, fingerprint.with_clutter))] = entry
        if not fingerprint.is_listed:
            unlisted.append(entry)

    def updated(old: Json) -> Json:
        # Format 1 knew nothing of the objects of an input that cannot be listed.
        alike = (new for new in unlisted if {**new, "objects": old.get("objects")} == old)
        return today.get(input_signature(old)) or next(alike, old)

    return list(map(updated, recorded.inputs))


def _differences(recorded: JobManifest, wanted: JobManifest, before: Signatures) -> Iterator[str]:
    now = Signatures(wanted.inputs, wanted.operations)
    if set(before.by_label.values()) != set(now.by_label.values()):
        yield from _differences_in_operations(recorded.operations, wanted.operations)
        yield from _differences_in_inputs(recorded.inputs, wanted.inputs)
        yield "an operation has other inputs, or has them in another order"
    if recorded.opaque:
        present = wanted.opaque["inputs"] if wanted.opaque else []
        if _lacking(recorded.opaque["inputs"], present):
            yield from _differences_in_inputs(recorded.opaque["inputs"], present)

    if (old_names := sorted(recorded.outputs)) != (names := sorted(wanted.outputs)):
        yield f"its outputs were {_listed(old_names)}, and are now {_listed(names)}"
    for name, output in wanted.outputs.items():
        for key in ("shape", "dtype", "dims", "path"):
            if (was := getattr(recorded.outputs[name], key)) != (is_now := getattr(output, key)):
                yield f"the {key} of {name} was {was!r}, and is now {is_now!r}"
        was, is_now = recorded.origins[name], wanted.origins[name]
        if before.of_references(was) != now.of_references(is_now):
            yield from _differences_in_inputs(recorded.inputs, wanted.inputs)
            change = f"came from {_listed(was)}, and now comes from {_listed(is_now)}"
            yield f"{name} {change if was != is_now else 'comes from another operation'}"
    for name in sorted({*recorded.coordinates, *wanted.coordinates}):
        if recorded.coordinates.get(name) != wanted.coordinates.get(name):
            yield f"the coordinate {name} differs"


def _differences_in_operations(recorded: list[Json], wanted: list[Json]) -> Iterator[str]:
    before, now = ([entry["name"] for entry in entries] for entries in (recorded, wanted))
    if sorted(before) != sorted(now):
        yield f"its operations were {_listed(before)}, and are now {_listed(now)}"
    by_name = (sorted(entries, key=lambda entry: entry["name"]) for entries in (recorded, wanted))
    for old, new in zip(*by_name, strict=False):
        for option in sorted({*old["options"], *new["options"]}):
            was, is_now = old["options"].get(option), new["options"].get(option)
            if was != is_now and option == "digest":  # of a vectorized function's program
                yield f"the function {new['name']}, or a value that it uses, has changed"
            elif was != is_now:
                yield f"the option {option} of {new['name']} was {was!r}, and is now {is_now!r}"


def _differences_in_inputs(recorded: list[Json], wanted: list[Json]) -> Iterator[str]:
    gone, added = _lacking(recorded, wanted), _lacking(wanted, recorded)
    # If none has gone and none has come, they may have changed places.
    pairs = zip(gone, added, strict=False) if gone or added else zip(recorded, wanted, strict=False)
    for old, new in pairs:
        if changed := [key for key in new if key != "name" and old.get(key) != new[key]]:
            other = "" if old["name"] == new["name"] else f" from {old['name']}"
            yield f"the input {new['name']} differs{other} in its {changed[0]}"
    yield from (f"it no longer has the input {entry['name']}" for entry in gone)
    yield from (f"it did not have the input {entry['name']}" for entry in added)


def _lacking(entries: list[Json], others: list[Json]) -> list[Json]:
    """The inputs that are not among the others."""
    signatures = set(map(input_signature, others))
    return [entry for entry in entries if input_signature(entry) not in signatures]


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 12 else [*names[:10], f"{len(names) - 10} more"]
    return ", ".join(map(str, shown)) or "none"
