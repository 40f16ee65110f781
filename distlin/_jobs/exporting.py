"""`dl.export`, and what `dl.store` does when its target is a file."""

from dataclasses import replace

import numpy as np

from distlin._io.errors import RefusedError, reported
from distlin._io.exports.contents import ByOutput, Contents
from distlin._io.exports.formats import (
    WRITERS,
    Writer,
    check_replaceable,
    has_mark,
    is_half_uploaded,
    publish,
    remove_store,
    suffix_of,
    version_of,
)
from distlin._io.fingerprint import digest
from distlin._io.nodes import coordinate_names, find_node
from distlin._io.opened import as_stored
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import Objects, WritableObjects
from distlin._io.sources.openers import job_root, open_source
from distlin._io.sources.sliced import Sliced
from distlin._io.target.manifest import job_of
from distlin._jobs.outputs.results import SINGLE
from distlin._jobs.planning.plan import Request
from distlin._jobs.planning.target import check_apart

# An attribute of the store beside a file: the version of that file which its job may replace.
_REPLACES = "distlin_replaces"


def export(
    store: Location,
    target: Location,
    name: str | None = None,
    *,
    overwrite: bool = False,
    attributes: ByOutput = None,
    encoding: ByOutput = None,
    storage_options: Options = None,
) -> None:
    """Write a finished store as a GeoTIFF, NetCDF, NIfTI or OME-Zarr, a few chunks at a time.

    Args:
        store: A Zarr store, or another path or URL that `dl.open` takes.
        target: It ends in `.tif`, `.nc`, `.nii`, `.nii.gz` or `.ome.zarr`, and appears only once
            it is whole.
        name: One array of the store. By default, all of them.
        overwrite: Replace the file or the Zarr store at `target`.
        attributes: Such as `{"units": "K"}` for every output, or `{"trend": {"units": "K"}}`.
        encoding: The `dtype`, `scale_factor` and `add_offset` in the file, and the `_FillValue`
            that stands for a blank. Like `attributes`, for every output or by name.
        storage_options: Options for the fsspec file system of a URL, at either end.

    Raises:
        StoreError: The target exists, or the arrays do not fit its format or the encoding.
    """
    source = locate(store, storage_options, "export: store")
    place = locate(target, storage_options, "export: target")
    if suffix_of(place) is None:
        raise RefusedError(f"the target {place.name} needs to end in one of {', '.join(WRITERS)}")
    check_replaceable(place, overwrite)
    publish(_writer(source, name, place, attributes, encoding), place, overwrite)


def is_exported(target: WritableObjects, carries_on: bool) -> bool:
    """A job carries on in a Zarr store that is already there, whatever its name."""
    return bool(suffix_of(target)) and not (
        carries_on and (root := find_node(target)) and job_of(root)
    )


class FileTarget:
    """The file that a job ends in. The constructor refuses results that do not fit its format.

    Attributes:
        store: Where the job runs, beside the file.
        request: The job for that store.
    """

    def __init__(self, place: WritableObjects, request: Request, encoding: ByOutput) -> None:
        self._place, self._encoding, self.store = place, encoding, place.renamed(".partial.zarr")
        identity, results = request.identity, request.results
        if request.update:
            raise RefusedError(
                f"cannot update {place.name}, as a file keeps no record of its blocks; keep the "
                "results in a Zarr store, update that, and export it"
            )
        check_apart(place, identity.footprints)
        self._mark = "job " + digest([identity.inputs, identity.steps["exact"]])
        # A resume may replace the very file that a killed run was told to, or this job's own.
        earlier = find_node(self.store) if request.resume else None
        allowed = earlier.attributes.get(_REPLACES) if earlier else None
        allowed = version_of(place) if request.overwrite else allowed
        self._may_replace = request.overwrite or bool(
            (allowed and allowed == version_of(place))
            or (earlier and is_half_uploaded(place))
            or (request.resume and has_mark(place, self._mark))
        )
        noted = {**results.group_attributes, _REPLACES: allowed}
        self.request = replace(request, results=replace(results, group_attributes=noted))
        check_replaceable(place, self._may_replace)
        arrays = {}
        for name, output in request.outputs.items():
            nothing = np.broadcast_to(np.zeros((), output.dtype), output.shape)
            arrays[name] = Sliced(nothing, name, output.dims, results.attributes.get(name, {}))
        labels = results.coordinates, results.group_attributes
        contents = Contents.of(place.name, arrays, *labels, None, encoding, arrays.get("status"))
        _checked_writer(place, contents, bool(identity.operations))

    def finish(self) -> None:
        writer = _writer(self.store, None, self._place, None, self._encoding, self._mark)
        publish(writer, self._place, self._may_replace)
        with reported(f"delete {self.store.name}"):
            remove_store(self.store)


def _writer(
    store: Objects,
    name: str | None,
    target: WritableObjects,
    attributes: ByOutput,
    encoding: ByOutput,
    mark: str = "",
) -> Writer:
    everything = _names_in(store)
    opened = [open_source(store, own) for own in ([name] if name or not everything else everything)]
    arrays = {a.membership.name.rpartition("/")[2] if a.membership else SINGLE: a for a in opened}
    check_apart(target, [store, *(place for array in opened for place in array.footprints())])
    whole = map(as_stored, opened)
    coordinates = {k: v for one in whole for k, v in one.coordinates().items() if k not in arrays}
    group = opened[0].membership.group_attributes if opened[0].membership else {}
    group = {key: value for key, value in group.items() if key != _REPLACES}
    status = open_source(store, "status") if "status" in everything else None
    contents = Contents.of(target.name, arrays, coordinates, group, attributes, encoding, status)
    job = (root := job_root(store)) and job_of(root)
    return _checked_writer(target, replace(contents, mark=mark), bool(job and job.operations))


def _checked_writer(target: Objects, contents: Contents, may_hold_blanks: bool) -> Writer:
    for one in contents.variables if may_hold_blanks else ():
        if one.dtype.kind in "biu" and "_FillValue" in one.encoding and not one.status:
            raise contents.refusal(
                f"{one.name} has a _FillValue, but only a status tells which integers are blanks; "
                "pass return_status=True, and store that as status"
            )
    return WRITERS[str(suffix_of(target))](contents)


def _names_in(store: Objects) -> list[str]:
    """The data arrays of a Zarr group, in the order of its job's outputs. An image has none."""
    root = job_root(store)
    if root is None or root.is_array or root.attributes.keys() & {"ome", "multiscales"}:
        return []
    if manifest := job_of(root):
        return list(manifest.outputs)
    arrays = root.arrays()
    return sorted(arrays.keys() - coordinate_names(root, arrays))
