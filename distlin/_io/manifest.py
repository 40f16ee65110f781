"""The job record: what was run on what, and whether it is finished.

It is the attribute "distlin" of the store's root. docs/stores.md describes format 1.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from distlin._core.status import Status
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.limits import check_block_count
from distlin._io.nodes import Node, broken, find_node
from distlin._io.output import StoredOutput

FORMAT = 1
ATTRIBUTE = "distlin"
MEMBER = "written by distlin"  # the same attribute, on the arrays of a group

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

    def to_json(self) -> Json:
        return {
            "format": FORMAT,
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
        }

    @classmethod
    def from_json(cls, entry: Json) -> "JobManifest":
        if entry["state"] not in ("clearing", "unfinished", "finished"):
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
            origins={name: output["from"] for name, output in entry["outputs"].items()},
            outputs={
                name: StoredOutput.from_json(output) for name, output in entry["outputs"].items()
            },
            coordinates=dict(entry["coordinates"]),
            failures={Status[name]: int(count) for name, count in entry["failures"].items()},
        )


def manifest_of(node: Node) -> JobManifest | None:
    """The record of the job whose target is this node, if there is one."""
    entry = node.attributes.get(ATTRIBUTE)
    if not isinstance(entry, dict) or node.document["zarr_format"] != 3:
        return None
    if entry.get("format") != FORMAT:
        raise RefusedError(
            f"{node.objects.name} has a job record of format {entry.get('format')!r:.40}, but "
            f"this version of distlin reads format {FORMAT}; upgrade distlin"
        )
    try:
        record = JobManifest.from_json(entry)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise broken(node.objects, f"its job record is not valid ({error!r})") from error
    for output in record.outputs.values():
        check_block_count(math.prod(grid.counts(output.batch, output.block)), node.objects.name)
    return record


def state_of(array: Node) -> State | None:
    """The state of the job that wrote this array, or None if distlin did not write it."""
    if ATTRIBUTE not in array.attributes:
        return None
    record = manifest_of(array)
    if record is None and (above := array.objects.parent()) and (group := find_node(above)):
        record = manifest_of(group)
    if record and record.state != "finished":
        return record.state
    return None if _is_foreign_copy(array.document) else "finished"


def _is_foreign_copy(document: Json) -> bool:
    """Other tools copy attributes, but leave out chunks that hold only the fill value."""
    return (
        "crc32c" not in str(document.get("codecs"))
        or (document.get("fill_value") == 0 and document.get("data_type") != "bool")
        or "_FillValue" in document["attributes"]
    )
