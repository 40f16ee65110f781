"""Stores of formats 1 and 2. Only this module knows how they differ from format 3.

Their records do not describe a job's steps, and their blocks have no rows. So a resume compares
every finished block, and then carries on in today's format. Callers need not ask for a store's
format: for format 3, these functions change nothing.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._core.status import FAILURES, Status
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.places.objects import Objects
from distlin._io.target.failures import (
    BY_DASK,
    CAUSE,
    LAST_RANK,
    Note,
    cause_of,
    causes_of,
    parse_place,
    read_content,
)
from distlin._io.target.numbering import Numbering
from distlin._io.target.output import StoredOutput

_Manifest = Any  # A JobManifest, whose module imports this one.

OLD_KEY = r"(failed|digests)/(block|region)[-.\da-fox]*"
# An empty object that counts the failures in one block of a stored status.
_TALLY = re.compile(r"(.*)/failed/block((?:\.\d+)*)((?:-\d+x\d+)+)")
# Without a stored status: an object with a bit for each status of each matrix in a region.
_FLAGS = re.compile(r"(.*/)?failed/region((?:\.\d+-\d+of\d+)*)((?:-\d+x\d+)+)-[0-9a-f]{8}")

# The fixes since format 2 that change values, by a trait of the jobs that they may concern.
_FIXES = {
    "double": "distlin.linalg now computes single precision in double",
    "single nnls": "nnls now computes single precision in double",
    "trace": "trace now widens small integers",
    "eigh": "eigh now flags a b that is singular",
    "eigvalsh": "eigvalsh now flags a b that is singular",
    "digest": (
        "a vectorized function now follows NumPy's views, types and precision, and a name in its "
        "signature means that dimension"
    ),
    "": (
        "packed DataArrays, valid ranges and unwritten values are now decoded, and more singular "
        "matrices are flagged"
    ),
}
_ALWAYS_CHANGE_VALUES = {"double", "single nnls"}


def upgraded(entry: Json) -> Json:
    """An old record with the fields of today's. Its `format` stays."""
    hidden = (entry.get("opaque") or {}).get("inputs", [])
    return {
        **entry,
        "inputs": [*entry["inputs"], *hidden],
        "began_in": entry["format"],
        "steps": {"doubt": f"its record has format {entry['format']}, which describes no steps"},
        "attributes": "",
        "dates": {},
        "failures": {"": entry["failures"]} if entry["failures"] else {},
    }


def made_comparable(recorded: _Manifest, wanted: _Manifest) -> tuple[_Manifest, _Manifest]:
    """The two records, without the differences that come only from an earlier release.

    A store keeps the names of its core axes, its choice of coordinates and its attributes.
    """
    if recorded.began_in > 2:
        return recorded, wanted
    outputs = dict(wanted.outputs)
    for name in outputs.keys() & recorded.outputs.keys():
        old = recorded.outputs[name]
        if outputs[name].dims[: len(old.block)] == old.dims[: len(old.block)]:
            outputs[name] = replace(outputs[name], dims=old.dims)
    digests = {name: wanted.coordinates.get(name, d) for name, d in recorded.coordinates.items()}
    wanted = replace(wanted, outputs=outputs, coordinates=digests, attributes=recorded.attributes)
    if recorded.format > 2:
        return recorded, wanted
    return replace(recorded, inputs=_completed(recorded.inputs, wanted.inputs)), wanted


def _completed(old: list[Json], new: list[Json]) -> list[Json]:
    """Takes today's entry where an old record has none to compare. The blocks are compared anyway.

    It has a copy of each window in place of the array under a `sliding_window_view`, and it may
    lack the inputs that other libraries read.
    """
    digests = {None, *(entry.get("values") for entry in new)}
    under_windows = (entry for entry in new if entry.get("windows"))
    inputs = [e if e.get("values") in digests else next(under_windows, e) for e in old]
    foreign = [entry for entry in new if not entry.keys() & {"axes", "values"}]
    return inputs + foreign[::-1][: max(0, len(new) - len(old))][::-1]


def damage_to_ledger(manifest: _Manifest, found: dict[str, str]) -> dict[str, str]:
    """An old store has no ledger to damage."""
    return found if manifest.format > 2 else {}


def fixes_since(record_format: int, traits: set[str]) -> tuple[str, bool]:
    """Why a job may differ from its old store, and whether it is sure to.

    `traits` are the names of its operations and of the options that are set.
    """
    if record_format > 2:
        return "", False
    if certain := sorted(traits & _ALWAYS_CHANGE_VALUES):
        return f"a fix has changed its values: {_FIXES[certain[0]]}", True
    fixes = "; ".join(text for trait, text in _FIXES.items() if trait in traits or not trait)
    return f"An earlier distlin began it, and a fix may have changed its values ({fixes})", False


def is_old_key(key: str) -> bool:
    return bool(re.fullmatch(OLD_KEY, key))


def notes(
    target: Objects, keys: Iterable[str], manifest: _Manifest, numbering: Numbering, new: list[Note]
) -> list[Note]:
    """The notes that hold: the `new` ones that were found among the keys, or the old counts."""
    return new if manifest.format > 2 else [*_old_notes(target, keys, manifest, numbering)]


def _old_notes(
    target: Objects, keys: Iterable[str], manifest: _Manifest, numbering: Numbering
) -> Iterator[Note]:
    """Only a stored status tells which operation failed."""
    outputs, origins = manifest.outputs, manifest.origins
    unknown = 0 if len(manifest.operations) == 1 else LAST_RANK
    for key in keys:
        if (match := _TALLY.fullmatch(key)) and (output := outputs.get(match[1])):
            index = tuple(map(int, match[2].split(".")[1:]))
            counts = grid.counts(*output.grid)
            if output.holds_status and len(index) == len(counts) and all(np.less(index, counts)):
                ranks = re.findall(r"operations\[(\d+)\]\.status", str(origins[match[1]]))
                rank = int(ranks[0]) if ranks else unknown
                region = grid.region_of(index, output.block, output.batch)
                read = partial(_read_status, target, output, region, rank)
                whole = region + grid.whole(output.core)
                owner = numbering.number(output.grid, index)
                yield Note(output.shape, whole, read, _counts(match[3], rank), owner, key)
        elif match := _FLAGS.fullmatch(key):
            batch, region = parse_place(match[2])
            read = partial(_read_flags, target, key, region, unknown)
            yield Note(batch, region, read, None, BY_DASK, key)


def _counts(text: str, rank: int) -> dict[int, int]:
    pairs = (map(int, pair.split("x")) for pair in text.split("-")[1:])
    return {cause_of(rank, status): count for status, count in pairs if status in FAILURES}


def _read_status(target: Objects, output: StoredOutput, region: grid.Region, rank: int) -> Array:
    return causes_of(output.read(target, region), rank)


def _read_flags(target: Objects, key: str, region: grid.Region, rank: int) -> Array:
    """`NON_FINITE_INPUT` counts only alone, as it is how the next operation sees a failure."""
    flags = read_content(target, key, region, np.dtype("<u2"))
    causes = np.zeros(flags.shape, CAUSE)
    for status in sorted(FAILURES, key=lambda status: status != Status.NON_FINITE_INPUT):
        causes[flags >> int(status) & 1 == 1] = cause_of(rank, status)
    return causes
