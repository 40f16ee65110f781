"""All that a job writes beside its outputs' chunks: metadata and coordinates."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from distlin._io.codecs import Json
from distlin._io.errors import RefusedError
from distlin._io.limits import MOST_METADATA_BYTES
from distlin._io.nodes import METADATA, encode_json
from distlin._io.places.objects import join
from distlin._io.target.consolidated import consolidated
from distlin._io.target.manifest import ATTRIBUTE, MEMBER, JobManifest, with_manifest
from distlin._io.target.output import StoredOutput
from distlin._jobs.results import Results

_ROOM_FOR_TOTALS = 1000  # bytes that the record may gain when the job finishes


class Documents(NamedTuple):
    """The root's metadata, and the members' objects by key. They may differ from stored ones."""

    root: Json
    members: dict[str, bytes]
    have_changed: bool


def documents_of(
    results: Results, manifest: JobManifest, stored: tuple[Json, JobManifest] | None, name: str
) -> Documents:
    """`stored` is the root and the record of the job that is carried on, if any."""
    members = _member_objects(results, manifest.outputs)
    if stored:
        root, recorded = stored
        if (recorded.outputs, recorded.attributes) == (manifest.outputs, manifest.attributes):
            return Documents(root, members, False)  # Other tools may have added to that root.
    root = _root_document(results, manifest.outputs, members)
    size = len(json.dumps(with_manifest(root, manifest), indent=2)) + _ROOM_FOR_TOTALS
    if size > MOST_METADATA_BYTES:
        raise RefusedError(
            f"the metadata of {name} would take {size:,} bytes, but the most is "
            f"{MOST_METADATA_BYTES:,}; move large attributes into arrays, or split the job"
        )
    return Documents(root, members, have_changed=bool(stored))


def _member_objects(results: Results, outputs: Mapping[str, StoredOutput]) -> dict[str, bytes]:
    """The metadata of a group's members, and the chunks of its coordinates."""
    if not results.is_group:
        return {}
    objects = {}
    for name, output in outputs.items():
        attributes = {**results.attributes.get(name, {}), ATTRIBUTE: MEMBER}
        attributes.pop("coordinates", None)
        if labels := _auxiliary_coordinates(results, set(output.dims)):
            attributes["coordinates"] = " ".join(labels)
        objects[join(name, METADATA)] = encode_json(output.document(attributes))
    for name, coordinate in results.coordinates.items():
        marked = replace(coordinate, attributes={**coordinate.attributes, ATTRIBUTE: MEMBER})
        objects.update({join(name, key): data for key, data in marked.encode().items()})
    return objects


def _root_document(
    results: Results, outputs: Mapping[str, StoredOutput], members: Mapping[str, bytes]
) -> Json:
    """The root's metadata, without the job record."""
    if not results.is_group:
        ((name, output),) = outputs.items()
        return output.document(results.attributes.get(name, {}))
    attributes = dict(results.group_attributes)
    if auxiliary := _auxiliary_coordinates(results, None):
        attributes["coordinates"] = " ".join(auxiliary)
    names = (*results.coordinates, *outputs)  # GDAL finds a grid mapping only if it comes first.
    copies = {name: json.loads(members[join(name, METADATA)]) for name in names}
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": consolidated(copies),  # xarray warns without it.
    }


def _auxiliary_coordinates(results: Results, dims: set[str] | None) -> list[str]:
    """The coordinates on `dims` that xarray finds only through an attribute. None means all."""
    return [
        name
        for name, coordinate in results.coordinates.items()
        if coordinate.dims != (name,) and (dims is None or dims >= set(coordinate.dims))
    ]
