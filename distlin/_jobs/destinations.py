"""Where a job's results end: in a Zarr store, or in a file that is exported from one."""

from dataclasses import replace

import numpy as np

from distlin._io.errors import RefusedError, reported
from distlin._io.exports.contents import ByOutput, Contents
from distlin._io.exports.formats import (
    check_replaceable,
    has_mark,
    is_half_uploaded,
    publish,
    remove_store,
    suffix_of,
    version_of,
)
from distlin._io.fingerprint import digest
from distlin._io.nodes import find_node
from distlin._io.places.objects import WritableObjects
from distlin._io.sources.sliced import Sliced
from distlin._io.target.manifest import job_of
from distlin._jobs.exporting import REPLACES, checked_writer, writer_of
from distlin._jobs.outputs.names import with_source_labels
from distlin._jobs.planning.plan import Request
from distlin._jobs.planning.target import WriteMode, check_apart
from distlin._jobs.results import Results


class Destination:
    """A Zarr store takes a job as it is. `store` is where the job runs."""

    def __init__(self, store: WritableObjects) -> None:
        self.store = store

    def label(self, results: Results) -> Results:
        return results

    def admit(self, request: Request) -> Request:
        return request

    def finish(self) -> None:
        pass


class FileDestination(Destination):
    """The job runs in a store beside the file, which is exported and then deleted."""

    def __init__(self, file: WritableObjects, encoding: ByOutput) -> None:
        super().__init__(file.renamed(".partial.zarr"))
        self._file, self._encoding = file, encoding

    def label(self, results: Results) -> Results:
        """A file needs to know where it lies, even if its inputs were opened without labels."""
        results = replace(results, is_group=True)
        return results if results.dims else with_source_labels(results)

    def admit(self, request: Request) -> Request:
        """Raises if the file may not be replaced, or if the results do not fit its format."""
        file, identity, results, mode = self._file, request.identity, request.results, request.mode
        if mode.update:
            raise RefusedError(
                f"cannot update {file.name}, as a file keeps no record of its blocks; keep the "
                "results in a Zarr store, update that, and export it"
            )
        check_apart(file, identity.footprints)
        self._mark = "job " + digest([identity.inputs, identity.steps["exact"]])
        # A resume may replace the very file that a killed run was told to, or this job's own.
        earlier = find_node(self.store) if mode.resume else None
        allowed = earlier.attributes.get(REPLACES) if earlier else None
        allowed = version_of(file) if mode.overwrite else allowed
        self._may_replace = mode.overwrite or bool(
            (allowed and allowed == version_of(file))
            or (earlier and is_half_uploaded(file))
            or (mode.resume and has_mark(file, self._mark))
        )
        check_replaceable(file, self._may_replace)
        self._check_format(request)
        noted = {**results.group_attributes, REPLACES: allowed}
        return replace(request, results=replace(results, group_attributes=noted))

    def finish(self) -> None:
        writer = writer_of(self.store, None, self._file, None, self._encoding, self._mark)
        publish(writer, self._file, self._may_replace)
        with reported(f"delete {self.store.name}"):
            remove_store(self.store)

    def _check_format(self, request: Request) -> None:
        results, arrays = request.results, {}
        for name, output in request.outputs.items():
            nothing = np.broadcast_to(np.zeros((), output.dtype), output.shape)
            arrays[name] = Sliced(nothing, name, output.dims, results.attributes.get(name, {}))
        labels, status = (results.coordinates, results.group_attributes), arrays.get("status")
        contents = Contents.of(self._file.name, arrays, *labels, None, self._encoding, status)
        checked_writer(self._file, contents, bool(request.identity.operations))


def choose_destination(target: WritableObjects, mode: WriteMode, encoding: ByOutput) -> Destination:
    """A job carries on in a Zarr store that is already there, whatever its name."""
    if suffix_of(target) and not (mode.carries_on and (root := find_node(target)) and job_of(root)):
        return FileDestination(target, encoding)
    if encoding:
        raise ValueError(f"store: encoding is for files, but {target.name} is a Zarr store")
    return Destination(target)
