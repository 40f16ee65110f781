"""`dl.export`: a finished store as a file of another format."""

from dataclasses import replace

from distlin._io.errors import RefusedError
from distlin._io.exports.contents import ByOutput, Contents
from distlin._io.exports.formats import (
    WRITERS,
    Writer,
    check_replaceable,
    publish,
    suffix_of,
)
from distlin._io.nodes import coordinate_names
from distlin._io.opened import as_stored
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import Objects, WritableObjects
from distlin._io.sources.openers import job_root, open_source
from distlin._io.target.manifest import job_of
from distlin._jobs.planning.target import check_apart
from distlin._jobs.results import SINGLE

# An attribute of the store beside a file: the version of that file which its job may replace.
REPLACES = "distlin_replaces"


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
    publish(writer_of(source, name, place, attributes, encoding), place, overwrite)


def writer_of(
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
    group = {key: value for key, value in group.items() if key != REPLACES}
    status = open_source(store, "status") if "status" in everything else None
    contents = Contents.of(target.name, arrays, coordinates, group, attributes, encoding, status)
    job = (root := job_root(store)) and job_of(root)
    return checked_writer(target, replace(contents, mark=mark), bool(job and job.operations))


def checked_writer(target: Objects, contents: Contents, may_hold_blanks: bool) -> Writer:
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
