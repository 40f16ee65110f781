"""The job record: what was run on what, and whether it is finished.

It is the attribute "distlin" of the store's root. docs/stores.md describes its formats.
"""

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from distlin._core.status import Status
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError, bad_metadata
from distlin._io.limits import check_block_count
from distlin._io.nodes import ZarrNode, copies_in, find_node
from distlin._io.places.objects import join
from distlin._io.target import old_formats
from distlin._io.target.failures import split_cause
from distlin._io.target.output import StoredOutput

FORMAT = 3
ATTRIBUTE = "distlin"
MEMBER = "written by distlin"  # the same attribute, on the arrays of a group

_INVALID = (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

State = Literal["clearing", "replacing", "unfinished", "finished"]
FailureCounts = dict[str, dict[Status, int]]  # The number of matrices by operation and status.


@dataclass(frozen=True)
class JobManifest:
    """A job.

    Attributes:
        state: "clearing" while `overwrite` deletes what was there before, and "replacing" while
            it moves a finished store into its place.
        run: Names the one run that may write. A finished job has none.
        job: Stays the same over a job's runs. Only jobs on object storage need one.
        steps: Digests of how the outputs are computed. An old format has none.
        origins: For each output, the operation or the inputs that it comes from.
        coordinates: A digest of each coordinate.
        attributes: A digest of the attributes that the job writes.
        dates: The dates of its inputs and outputs, so that an update can tell if some are lost.
        failures: The totals, once finished.
        began_in: The format of its first run.
    """

    state: State
    run: str | None = None
    job: str | None = None
    version: str = ""
    inputs: list[Json] = field(default_factory=list)
    operations: list[Json] = field(default_factory=list)
    steps: Json = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, StoredOutput] = field(default_factory=dict)
    coordinates: dict[str, str] = field(default_factory=dict)
    attributes: str = ""
    dates: dict[str, str] = field(default_factory=dict)
    failures: FailureCounts = field(default_factory=dict)
    format: int = FORMAT
    began_in: int = FORMAT

    @property
    def ledger_folder(self) -> str:
        """The ledger lies inside an array, since Zarr warns of a plain folder in a group."""
        return join(min(output.path for output in self.outputs.values()), "ledger")

    @property
    def table_key(self) -> str:
        return join(self.ledger_folder, "table")

    @property
    def statuses(self) -> list[str]:
        return sorted(name for name, output in self.outputs.items() if output.holds_status)

    def ranks_of_status(self, name: str) -> tuple[int, int]:
        """The two ranks of a stored status that no operation of this job gave.

        The second and later one is for `NON_FINITE_INPUT`, which often follows another failure.
        """
        rank = len(self.operations) + self.statuses.index(name)
        return rank, rank + len(self.statuses)

    def name_of(self, rank: int) -> str:
        """The operation or the stored status with this rank. Empty if an old store did not say."""
        names = [*(str(entry["name"]) for entry in self.operations), *self.statuses * 2]
        return names[rank] if rank < len(names) else ""

    def named(self, counts: Mapping[int, int]) -> FailureCounts:
        """Turns counts by cause into counts by the operation's name and the status."""
        found: dict[str, Counter[Status]] = {}
        for (rank, status), count in sorted((split_cause(c), n) for c, n in counts.items()):
            found.setdefault(self.name_of(rank), Counter())[status] += count
        return {name: dict(counts) for name, counts in found.items()}

    def to_json(self) -> Json:
        fields = dict(vars(self))
        origins, outputs = fields.pop("origins"), self.outputs.items()
        return fields | {
            "outputs": {name: {"from": origins[name], **one.to_json()} for name, one in outputs},
            "failures": {name: spelled(counts) for name, counts in self.failures.items()},
        }

    @classmethod
    def from_json(cls, entry: Json) -> "JobManifest":
        if entry["state"] not in get_args(State):
            raise ValueError(f"its state is {entry['state']!r}")
        if any("/" in name or name.startswith(".") for name in entry["coordinates"]):
            raise ValueError("a coordinate lies outside the store")
        return cls(
            state=entry["state"],
            run=entry["run"],
            job=entry["job"],
            version=entry["version"],
            inputs=[{"name": given["name"], **given} for given in entry["inputs"]],
            operations=[
                {**step, "name": step["name"], "options": dict(step["options"])}
                for step in entry["operations"]
            ],
            steps=dict(entry["steps"]),
            origins={name: output["from"] for name, output in entry["outputs"].items()},
            outputs={
                name: StoredOutput.from_json(output) for name, output in entry["outputs"].items()
            },
            coordinates=dict(entry["coordinates"]),
            attributes=entry["attributes"],
            dates=dict(entry["dates"]),
            failures={
                name: {Status[status]: int(count) for status, count in counts.items()}
                for name, counts in entry["failures"].items()
            },
            format=entry["format"],
            began_in=int(entry["began_in"]),
        )


def by_status(failures: FailureCounts) -> dict[Status, int]:
    return dict(sorted(sum(map(Counter, failures.values()), Counter[Status]()).items()))


def spelled(counts: Mapping[Status, int]) -> dict[str, int]:
    return {status.name: count for status, count in counts.items()}


def with_manifest(root: Json, manifest: JobManifest) -> Json:
    return _with_record(root, manifest.to_json())


def with_fields(root: Json, **fields: Any) -> Json:
    """The root with these fields of its record changed. The record keeps its format."""
    entry = root["attributes"][ATTRIBUTE]
    return _with_record(
        root, {**(json.loads(entry) if isinstance(entry, str) else entry), **fields}
    )


def _with_record(root: Json, entry: Json) -> Json:
    """The record is text, because netCDF has no nested attributes."""
    text = json.dumps(entry, separators=(",", ":"))
    return {**root, "attributes": {**root.get("attributes", {}), ATTRIBUTE: text}}


def manifest_of(node: ZarrNode) -> JobManifest | None:
    """The record in this node's attributes, if there is one."""
    entry: Any = node.attributes.get(ATTRIBUTE)
    is_text = isinstance(entry, str) and entry.startswith("{")
    if not (is_text or isinstance(entry, dict)) or node.document["zarr_format"] != 3:
        return None
    try:
        fields = json.loads(entry) if isinstance(entry, str) else entry
        if fields.get("format") not in range(1, FORMAT + 1):
            raise RefusedError(
                f"{node.objects.name} has a job record of format {fields.get('format')!r:.40}, "
                f"but this version of distlin reads formats up to {FORMAT}; upgrade distlin"
            )
        is_old = fields["format"] < FORMAT
        manifest = JobManifest.from_json(old_formats.upgraded(fields) if is_old else fields)
    except _INVALID as error:
        raise bad_metadata(node.objects.name, f"its job record is not valid ({error!r})") from error
    for output in manifest.outputs.values():
        check_block_count(math.prod(grid.counts(output.batch, output.block)), node.objects.name)
    return manifest


def job_of(root: ZarrNode) -> JobManifest | None:
    """The record of the job whose target this is. A copy has the record, but is not the target."""
    manifest = manifest_of(root)
    if manifest is None or not manifest.outputs or not _is_rewritten(root.document):
        return manifest
    if root.is_array:
        return None if _is_copy(root, None) else manifest
    for name in manifest.outputs:
        with suppress(RefusedError):  # `verify` reports damaged metadata.
            if (member := find_node(root.objects.child(name))) and not _is_copy(member, root):
                return manifest
    return None


def job_behind(array: ZarrNode) -> tuple[ZarrNode, JobManifest | None] | None:
    """The root and the record of the job that wrote this array, unless distlin did not write it."""
    if ATTRIBUTE not in array.attributes:
        return None
    manifest, group = manifest_of(array), None
    if manifest is None and (above := array.objects.parent()) and (group := find_node(above)):
        manifest = manifest_of(group)
    is_finished = manifest is None or manifest.state == "finished"
    return None if is_finished and _is_copy(array, group) else (group or array, manifest)


def state_of(array: ZarrNode) -> State | None:
    if (found := job_behind(array)) is None:
        return None
    return found[1].state if found[1] else "finished"


def _is_copy(array: ZarrNode, group: ZarrNode | None) -> bool:
    """Whether another tool copied it. Such a copy has our attributes, but may lack blank chunks."""
    document = array.document
    if (
        "crc32c" not in str(document.get("codecs"))
        or (document.get("fill_value") == 0 and document.get("data_type") != "bool")
        or "_FillValue" in array.attributes
    ):
        return True
    # xarray gives `_FillValue` only to floats. A copy of another dtype shows only in that
    # zarr-python wrote both the array and its group. An edit of attributes rewrites one of them.
    return (
        not str(document.get("data_type")).startswith("float")
        and _is_rewritten(document)
        and group is not None
        and _is_rewritten(group.document)
    )


def _is_rewritten(document: Json) -> bool:
    """Whether zarr-python wrote this metadata. It gives arrays a field that distlin omits."""
    arrays = copies_in(document).values() if document.get("node_type") == "group" else [document]
    return all("storage_transformers" in array for array in arrays)
