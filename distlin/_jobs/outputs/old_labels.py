"""A store that an earlier format began keeps its labels, though some are chosen otherwise now."""

from dataclasses import replace

import numpy as np

from distlin._io.coordinates import Coordinate
from distlin._io.nodes import find_node
from distlin._io.places.objects import Objects
from distlin._io.sources.coordinates import read_coordinate
from distlin._io.sources.zarr import array_at
from distlin._io.target.manifest import JobManifest
from distlin._jobs.outputs.results import Results


def with_recorded_labels(
    results: Results, wanted: JobManifest, recorded: JobManifest, target: Objects
) -> tuple[Results, JobManifest]:
    """Adopts the stored labels. Other batch names or coordinate values stay, to be refused."""
    outputs = dict(wanted.outputs)
    for name in outputs.keys() & recorded.outputs.keys():
        old = recorded.outputs[name]
        if outputs[name].dims[: len(old.block)] == old.dims[: len(old.block)]:
            outputs[name] = replace(outputs[name], dims=old.dims)

    digests, kept = dict(recorded.coordinates), {}
    bare = results.bare_coordinates() if results.bare_coordinates else {}
    for name in results.coordinates.keys() & digests.keys():
        spellings = (results.coordinates[name], *([bare[name]] if name in bare else ()))
        if same := [each for each in spellings if each.digest == digests[name]]:
            kept[name] = same[0]
        elif not _differs_in_precision(spellings[0], target.child(name)):
            kept[name], digests[name] = spellings[0], spellings[0].digest
    labelled = replace(wanted, outputs=outputs, coordinates=digests, attributes=recorded.attributes)
    return replace(results, coordinates=kept), labelled


def _differs_in_precision(coordinate: Coordinate, place: Objects) -> bool:
    if (node := find_node(place)) is None:
        return False
    old, new = read_coordinate(array_at(node)).values, coordinate.values
    is_alike = (old.dtype.name, new.dtype.name, old.shape) == ("float64", "float32", new.shape)
    return is_alike and np.allclose(old, new, rtol=0, atol=2**-22 * np.abs(old).max(initial=0))
