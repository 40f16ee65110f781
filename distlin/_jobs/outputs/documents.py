"""All that a job writes beside its outputs' chunks: metadata and coordinates."""

import json
from collections.abc import Mapping
from dataclasses import replace

from distlin._io.codecs import Json
from distlin._io.nodes import METADATA, encode_json
from distlin._io.places.objects import join
from distlin._io.target.consolidated import consolidated
from distlin._io.target.manifest import ATTRIBUTE, MEMBER
from distlin._io.target.output import StoredOutput
from distlin._jobs.outputs.results import Results


def member_objects(results: Results, outputs: Mapping[str, StoredOutput]) -> dict[str, bytes]:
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


def root_document(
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
