"""`info` and `verify`: what a store holds, and whether it is sound."""

import itertools
import math
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.system import CPU_COUNT
from tlz import partition_all

from distlin._core.threads import InterruptiblePool
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError, RefusedError
from distlin._io.grid import Shape
from distlin._io.limits import check_fits
from distlin._io.nodes import METADATA, ZarrNode, copies_in, find_node
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import Objects, WritableObjects, join
from distlin._io.sources.openers import describe_arrays, job_root
from distlin._io.sources.zarr.array import ZarrArray
from distlin._io.sources.zarr.opening import root_of
from distlin._io.target import old_formats
from distlin._io.target.consolidated import refresh_groups_above
from distlin._io.target.failures import count_notes
from distlin._io.target.lease import WriteLease, root_bytes
from distlin._io.target.ledger import Ledger, has_all_notes, observe_ledger, read_table
from distlin._io.target.manifest import (
    FailureCounts,
    JobManifest,
    by_status,
    job_of,
    spelled,
    state_of,
    with_fields,
)
from distlin._io.target.replacing import is_half_replaced, move_into_place

_CHUNKS_AT_ONCE = 1024
_MOST_CHUNKS = 100_000_000


def info(store: Location, *, storage_options: Options = None) -> Json:
    """Describe a store, as plain JSON values, without reading a chunk.

    Returns:
        `store`, its path or URL; `arrays`, with each one's `shape`, `dtype`, `chunks`, `dims` and
        `bytes`; and `job`. That is None unless distlin wrote the store. It has the record's
        `format`, `state`, `version`, `inputs` and `operations`, and `blocks_total`, `blocks_done`
        and `failures`, the count for each status's name. `failures_by_operation` has such counts
        for each operation. Both are None for an unfinished job in a place that cannot be
        listed. An array that distlin cannot read has the reason under
        `unsupported`, and None for `chunks` and `bytes`.
    """
    place = locate(store, storage_options, "info: store")
    root = job_root(place)
    manifest = job_of(root) if root else None
    arrays = describe_arrays(place)
    job = None
    if root and manifest:
        found, entry = observe_ledger(root.objects, manifest), manifest.to_json()
        job = {key: entry[key] for key in ("format", "state", "version", "inputs", "operations")}
        job["blocks_total"], job["blocks_done"] = found.blocks_total, found.blocks_done
        job["failures"] = job["failures_by_operation"] = None
        if (failures := _count_failures(found, manifest)) is not None:
            job["failures"] = spelled(by_status(failures))
            job["failures_by_operation"] = {name: spelled(n) for name, n in failures.items()}
    return {"store": place.name, "arrays": arrays, "job": job}


def _count_failures(found: Ledger, manifest: JobManifest) -> FailureCounts | None:
    with suppress(DamagedError):
        if has_all_notes(found, manifest):
            return manifest.named(count_notes(found.notes))
    return manifest.failures if manifest.state == "finished" else None


@dataclass(frozen=True)
class Verification:
    """What `verify` found.

    Attributes:
        state: The job's state before any repair, or None if distlin did not write the store.
        damaged: What is wrong, by the key of each damaged or missing object.
        repaired: Whether they were removed, so that resuming the job computes them again.
    """

    store: str
    state: str | None
    chunks_checked: int
    damaged: dict[str, str]
    repaired: bool = False


def verify(
    store: Location, *, repair: bool = False, storage_options: Options = None
) -> Verification:
    """Read and check every chunk of a store, on this machine's threads.

    Chunks that an unfinished job has yet to write are not damage. In a store from another tool,
    only what its codecs notice is found.

    Args:
        repair: Remove what is damaged and mark the job unfinished. Running it again with `resume`
            then computes just those blocks. An overwrite that was cut short while it moved the
            new store into place is completed.
    """
    place = locate(store, storage_options, "verify: store")
    root = root_of(place)
    if repair and root.objects is place and is_half_replaced(place):
        move_into_place(place)
        root = root_of(place)
    manifest = job_of(root)
    if repair and (manifest is None or root.objects is not place):
        raise RefusedError(
            f"cannot repair {place.name}: it needs to be the whole target of a job, not zipped"
        )
    seen = root_bytes(root.objects)
    damaged: dict[str, str] = {}
    arrays = _arrays_of_job(root, manifest, damaged) if manifest else root.arrays()
    if manifest and manifest.outputs:
        damaged |= _damage_to_ledger(root.objects, manifest)

    checked = 0
    with InterruptiblePool(CPU_COUNT) as pool:
        for path, node in arrays.items():
            state = manifest.state if manifest else state_of(node)
            array = ZarrArray(node, complete=state == "finished")
            check = partial(_check_chunk, array)
            for indices in _chunk_indices(array):
                for index, problem in zip(indices, pool.map(check, indices), strict=True):
                    checked += problem is not None
                    if problem:
                        damaged[join(path, array.key(index))] = problem

    if repair and damaged and manifest:
        _repair(place, root, seen, list(damaged))
    state = manifest.state if manifest else None
    return Verification(place.name, state, checked, damaged, repair and bool(damaged))


def _arrays_of_job(
    root: ZarrNode, manifest: JobManifest, damaged: dict[str, str]
) -> dict[str, ZarrNode]:
    """Also notes damaged metadata. The root's copy of it still lets the chunks be checked."""
    if root.is_array:
        return {"": root}
    copies = copies_in(root.document)
    arrays = {}
    for name in (*manifest.outputs, *manifest.coordinates):
        objects, key = root.objects.child(name), join(name, METADATA)
        try:
            node = find_node(objects)
        except RefusedError as error:
            if isinstance(error.__cause__, OSError):
                raise
            node, damaged[key] = None, "it is not valid metadata"
        if name in copies:
            arrays[name] = ZarrNode(objects, copies[name], is_array=True)
            if node and _layout(node) != _layout(arrays[name]):
                damaged[key] = "it differs from the copy in the root"
        elif node:
            arrays[name] = node
        if node is None and manifest.state == "finished":
            damaged.setdefault(key, "it is missing")
    return arrays


def _layout(node: ZarrNode) -> list[object]:
    keys = ("shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value")
    return [node.document.get(key) for key in keys]


def _chunk_indices(array: ZarrArray) -> Iterator[tuple[Shape, ...]]:
    counts = grid.counts(array.shape, array.stored_chunk)
    if math.prod(counts) > _MOST_CHUNKS:
        raise RefusedError(f"{array.name} has over {_MOST_CHUNKS:,} chunks, too many to verify")
    size = math.prod(array.stored_chunk) * array.dtype.itemsize
    check_fits(size, f"one shard of {array.name}", "write the store again with smaller shards")
    yield from partition_all(_CHUNKS_AT_ONCE, itertools.product(*map(range, counts)))


def _check_chunk(array: ZarrArray, index: Shape) -> str | None:
    """The chunk's fault. "" if it is sound, and None if it is not written yet."""
    shape = grid.extent(grid.region_of(index, array.stored_chunk, array.shape))
    values = np.empty(shape, array.dtype)
    try:
        if not array.read_chunk(index, grid.whole(shape), values):
            return None
    except DamagedError as error:
        return str(error.__cause__ or "it is missing")
    return ""


def _damage_to_ledger(target: Objects, manifest: JobManifest) -> dict[str, str]:
    found, key = observe_ledger(target, manifest), manifest.table_key
    is_finished = manifest.state == "finished"
    damaged = dict.fromkeys(found.lost if is_finished else (), "it is missing")
    if is_finished and read_table(target, key, found.blocks_total) is None:
        damaged[key] = "it is missing or damaged"
    for note in found.notes:
        try:
            note.read()
        except DamagedError:
            damaged[note.key] = "its checksum is wrong"
    return old_formats.damage_to_ledger(manifest, damaged)


def _repair(place: WritableObjects, root: ZarrNode, seen: bytes | None, keys: list[str]) -> None:
    # The record changes first, so that no reader meets a finished store with gaps.
    lease, unfinished = WriteLease(place, uuid.uuid4().hex), {"state": "unfinished", "failures": {}}
    lease.take_over(with_fields(root.document, **unfinished, run=lease.run), seen)
    lease.delete(keys)
    lease.replace_root(with_fields(root.document, **unfinished, run=None))
    refresh_groups_above(place)
