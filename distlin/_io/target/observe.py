"""How far a job has come, for a reader who may not be able to list its target."""

import itertools
from collections.abc import Iterator

from distlin._core.errors import StoreError
from distlin._io import grid
from distlin._io.errors import UnlistableError
from distlin._io.places.objects import Entry, Objects
from distlin._io.target.manifest import JobManifest
from distlin._io.target.output import StoredOutput
from distlin._io.target.progress import StoreProgress, nothing_done, read_progress

_KEYS_AT_ONCE = 1024


def observe_progress(target: Objects, manifest: JobManifest) -> tuple[StoreProgress, bool]:
    """The progress, and whether it has the tallies of failures, which only a listing shows."""
    outputs = manifest.outputs.values()
    try:
        return read_progress(target, outputs), True
    except StoreError as error:
        if not isinstance(error.__cause__, UnlistableError):
            raise
    if manifest.state != "finished":
        chunks = (entry for output in outputs for entry in _chunks_by_key(target, output))
        return read_progress(target, outputs, chunks), False
    found = nothing_done(outputs)
    for done in found.done.values():
        done.fill(True)
    return found, False


def _chunks_by_key(target: Objects, output: StoredOutput) -> Iterator[Entry]:
    indices = itertools.product(*map(range, grid.counts(output.shape, output.chunks)))
    while keys := [output.key(index) for index in itertools.islice(indices, _KEYS_AT_ONCE)]:
        found = zip(keys, target.stats(keys), strict=True)
        yield from (Entry(key, stat.size, stat.stamp) for key, stat in found if stat)
