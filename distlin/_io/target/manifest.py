"""The job record: what was run on what, and whether it is finished.

It is the attribute "distlin" of the store's root. docs/stores.md describes its formats.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from distlin._core.status import Status
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.limits import check_block_count
from distlin._io.nodes import Node, broken, copies_in, find_node
from distlin._io.target.output import StoredOutput

FORMAT = 2
ATTRIBUTE = "distlin"
MEMBER = "written by distlin"  # the same attribute, on the arrays of a group

_INVALID = (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

State = Literal["clearing", "unfinished", "finished"]


@dataclass(frozen=True)
class JobManifest:
    """A job.

    Attributes:
        state: "clearing" while `overwrite` deletes what was there before.
        run: Names the one run that may write. A finished job has none.
        job: Stays the same over a job's runs. Only jobs on object storage need one.
        origins: For each output, the operation or the inputs that it comes from.
        coordinates: A digest of each coordinate.
        failures: The totals, once finished.
        format: A job keeps the format that it began with.
        opaque: The `digest` and the stored `inputs` of the steps that distlin cannot describe.
            None if there are none, and always in format 1.
        attributes: A digest of the attributes that the job writes.
    """

    state: State
    run: str | None = None
    job: str | None = None
    version: str = ""
    inputs: list[Json] = field(default_factory=list)
    operations: list[Json] = field(default_factory=list)
    origins: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, StoredOutput] = field(default_factory=dict)
    coordinates: dict[str, str] = field(default_factory=dict)
    failures: dict[Status, int] = field(default_factory=dict)
    format: int = FORMAT
    opaque: Json | None = None
    attributes: str = ""

    def to_attribute(self) -> Json | str:
        """Since format 2 it is text, because netCDF has no nested attributes."""
        entry = self.to_json()
        return entry if self.format == 1 else json.dumps(entry, separators=(",", ":"))

    def to_json(self) -> Json:
        since_format_2 = {"opaque": self.opaque, "attributes": self.attributes}
        return {
            "format": self.format,
            "state": self.state,
            "run": self.run,
            "job": self.job,
            "version": self.version,
            "inputs": self.inputs,
            "operations": self.operations,
            "outputs": {
                name: {"from": self.origins[name], **output.to_json()}
                for name, output in self.outputs.items()
            },
            "coordinates": self.coordinates,
            "failures": {status.name: count for status, count in sorted(self.failures.items())},
            **(since_format_2 if self.format > 1 else {}),
        }

    @classmethod
    def from_json(cls, entry: Json) -> "JobManifest":
        if entry["state"] not in ("clearing", "unfinished", "finished"):
            raise ValueError(f"its state is {entry['state']!r}")
        if any("/" in name or name.startswith(".") for name in entry["coordinates"]):
            raise ValueError("a coordinate lies outside the store")
        if opaque := entry.get("opaque"):
            inputs = [{"name": given["name"], **given} for given in opaque["inputs"]]
            opaque = {"digest": opaque["digest"], "inputs": inputs}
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
            origins={name: output["from"] for name, output in entry["outputs"].items()},
            outputs={
                name: StoredOutput.from_json(output) for name, output in entry["outputs"].items()
            },
            coordinates=dict(entry["coordinates"]),
            failures={Status[name]: int(count) for name, count in entry["failures"].items()},
            format=entry["format"],
            opaque=opaque,
            attributes=entry.get("attributes", ""),
        )


def manifest_of(node: Node) -> JobManifest | None:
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
        manifest = JobManifest.from_json(fields)
    except _INVALID as error:
        raise broken(node.objects, f"its job record is not valid ({error!r})") from error
    for output in manifest.outputs.values():
        check_block_count(math.prod(grid.counts(output.batch, output.block)), node.objects.name)
    return manifest


def job_of(root: Node) -> JobManifest | None:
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


def state_of(array: Node) -> State | None:
    """The state of the job that wrote this array, or None if distlin did not write it."""
    if ATTRIBUTE not in array.attributes:
        return None
    manifest, group = manifest_of(array), None
    if manifest is None and (above := array.objects.parent()) and (group := find_node(above)):
        manifest = manifest_of(group)
    if manifest and manifest.state != "finished":
        return manifest.state
    return None if _is_copy(array, group) else "finished"


def _is_copy(array: Node, group: Node | None) -> bool:
    """Other tools copy the attributes, but leave out chunks that hold only the fill value."""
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
