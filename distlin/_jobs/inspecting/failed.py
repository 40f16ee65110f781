"""`failures`: which matrices of a store have failed, and why."""

import math
import operator
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._core.status import FAILURES
from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.grid import Region, Shape
from distlin._io.limits import MOST_TASKS, check_block_count
from distlin._io.nodes import ZarrNode, find_visible_node, is_status, require_node
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import Objects
from distlin._io.sources.openers import job_root
from distlin._io.sources.zarr.array import ZarrArray, array_at
from distlin._io.target.failures import (
    Note,
    causes_of,
    first_failures,
    split_cause,
    without_overlaps,
)
from distlin._io.target.ledger import Ledger, has_all_notes, observe_ledger
from distlin._io.target.manifest import JobManifest, job_of


class _Pair(NamedTuple):
    index: Array  # type: ignore[assignment]
    status: Array


class Failures(_Pair):
    """The failed matrices. It unpacks to `index` and `status`.

    Attributes:
        index: A row of batch indices for each.
        status: As uint8.
        operation: The name of the operation in which each failed.
    """

    operation: Array


def failures(
    store: Location,
    name: str | None = None,
    *,
    status: Any = None,
    limit: int | None = 100_000,
    storage_options: Options = None,
) -> Failures:
    """List the matrices that failed, in order, each once and by its first failure.

    It reads only what concerns them. The job need not be finished, nor store a status.

    Args:
        name: Only the matrices that first failed in the operation of this name. Or a stored
            status, whose own failures are then listed.
        status: Only the failures with this `Status`, or with one of these.
        limit: The most to return. If there are more, it warns. None means all.

    Returns:
        `index`, with a row of batch indices for each matrix, and `status`. The attribute
        `operation` has the name of the operation for each.

    Raises:
        StoreError: The store has neither a job's ledger nor a status.
    """
    causes = check_causes(status)
    if limit is not None and operator.index(limit) < 0:
        raise ValueError(f"failures: limit is {limit}, but needs to be 0 or more, or None")
    stored = find_failures(locate(store, storage_options, "failures: store"), name)
    found, is_cut = stored.first(causes, limit)
    if is_cut:
        warnings.warn(
            f"{stored.objects.name} has more than {limit:,} failed matrices; these are the "
            "first, and a higher limit gives the rest",
            stacklevel=2,
        )
    return found


def check_causes(status: Any) -> Collection[int]:
    """The failing statuses that the user means, by members of `Status`, names or numbers."""
    if status is None:
        return FAILURES
    given = status if isinstance(status, Iterable) and not isinstance(status, str) else [status]
    known: dict[Any, int] = {key: code for code in FAILURES for key in (code, code.name)}
    try:
        return {known[item.upper() if isinstance(item, str) else item] for item in given}
    except (KeyError, TypeError):
        names = ", ".join(code.name for code in FAILURES)
        raise ValueError(f"failures: status is {status!r}, but needs to be among {names}") from None


@dataclass(frozen=True)
class NotedFailures:
    """The failures in one batch.

    Attributes:
        objects: An array whose first axes are that batch, if there is one, or else the store.
        notes: No two overlap.
        ranks: Those of the operations that are meant. None means all.
    """

    objects: Objects
    batch: Shape
    notes: list[Note]
    name_of: Callable[[int], str]
    ranks: Collection[int] | None = None

    def first(self, statuses: Collection[int], limit: int | None) -> tuple[Failures, bool]:
        """The first failures in C order, and whether there are more."""
        most = math.prod(self.batch) + 1 if limit is None else limit + 1
        index, causes = first_failures(self.notes, statuses, most, self.ranks)
        distinct, which = np.unique(causes[:limit], return_inverse=True)
        split = list(map(split_cause, distinct.tolist()))
        codes = np.array([status for _, status in split], np.uint8)[which]
        names = np.array([self.name_of(rank) for rank, _ in split], str)[which]
        found = Failures(index[:limit].reshape(len(codes), len(self.batch)), codes)
        found.operation = names
        return found, len(codes) < len(causes)


def find_failures(place: Objects, name: str | None) -> NotedFailures:
    root = job_root(place)
    if root and root.is_array and name is None and is_status(place.own_key):
        above = place.parent()
        if above and (group := find_visible_node(above)) and not group.is_array:
            root, name = group, place.own_key
    if root and (manifest := job_of(root)) and manifest.outputs:
        ledger = observe_ledger(root.objects, manifest)
        if name not in manifest.statuses and has_all_notes(ledger, manifest):
            return _of_ledger(root.objects, manifest, ledger, name)
        names = _chosen(place, manifest.statuses, name)
        nodes = {key: require_node(root.objects.child(key)) for key in names}
        return _of_statuses(place, nodes, partial(_noted_regions, manifest, ledger))
    arrays = {k: node for k, node in (root.arrays() if root else {}).items() if is_status(k)}
    arrays = {key: node for key, node in arrays.items() if array_at(node).dtype == np.uint8}
    nodes = {key: arrays[key] for key in _chosen(place, sorted(arrays), name)}
    return _of_statuses(place, nodes, _all_regions)


def _chosen(place: Objects, statuses: list[str], name: str | None) -> list[str]:
    if not statuses:
        raise RefusedError(
            f"{place.name} holds no status, and no ledger that can be read, so it cannot tell "
            "which matrices failed; call the operation with return_status=True, and store all "
            "that it returns"
        )
    if name is not None and name not in statuses:
        raise RefusedError(f"{place.name} has no status {name!r}; it holds {', '.join(statuses)}")
    return statuses if name is None else [name]


def _of_ledger(
    target: Objects, manifest: JobManifest, ledger: Ledger, name: str | None
) -> NotedFailures:
    operations = [entry["name"] for entry in manifest.operations]
    if name is not None and name not in operations:
        known = ", ".join([*manifest.statuses, *dict.fromkeys(operations)]) or "neither"
        raise RefusedError(
            f"{target.name} has no status {name!r}, nor such an operation; it holds {known}"
        )
    ranks = None if name is None else [n for n, own in enumerate(operations) if own == name]
    notes = list(without_overlaps(ledger.notes))
    if ranks is not None:
        notes = [note for note in notes if any(split_cause(c)[0] in ranks for c in note.count())]
    outputs = manifest.outputs.values()
    usual = next(
        (o.shape for o in outputs if o.holds_status), max((o.batch for o in outputs), key=len)
    )
    batch = _only_batch(target, notes, manifest.name_of, usual)
    if notes and not math.prod(batch):
        raise RefusedError(
            f"{target.name} has failures in an array of unknown chunk sizes, which have no index"
        )
    fitting = (target.child(o.path) for o in outputs if o.shape[: len(batch)] == batch)
    return NotedFailures(next(fitting, target), batch, notes, manifest.name_of, ranks)


def _noted_regions(manifest: JobManifest, ledger: Ledger, status: ZarrArray) -> list[Region]:
    """A block without a note has no failures, if the ledger is whole and each note has a block."""
    blocks, output = ledger.done, manifest.outputs[status.objects.own_key]
    if has_all_notes(ledger, manifest) and not ledger.has_notes_by_dask:
        blocks = np.zeros_like(blocks)
        blocks[[note.owner for note in ledger.notes if isinstance(note.owner, int)]] = True
    places = map(ledger.numbering.locate, np.flatnonzero(blocks).tolist())
    return [region + grid.whole(output.core) for on, region in places if on == output.grid]


def _all_regions(status: ZarrArray) -> list[Region]:
    check_block_count(
        math.prod(grid.counts(status.shape, status.read_unit)), status.name, MOST_TASKS
    )
    return [region for *_, region in grid.pieces(grid.whole(status.shape), status.read_unit)]


def _of_statuses(
    store: Objects, nodes: dict[str, ZarrNode], regions_of: Callable[[ZarrArray], list[Region]]
) -> NotedFailures:
    """`regions_of` gives the regions of a status that may hold failures."""
    names, arrays = list(nodes), list(map(array_at, nodes.values()))
    if len({array.shape for array in arrays}) > 1:
        raise RefusedError(
            f"{store.name} has several statuses, so name one; it holds {', '.join(names)}"
        )

    def causes(rank: int, region: Region) -> Array:
        return causes_of(arrays[rank].read(region), rank, rank + len(names))

    notes = without_overlaps(
        Note(array.shape, region, partial(causes, rank, region))
        for rank, array in enumerate(arrays)
        for region in regions_of(array)
    )
    return NotedFailures(arrays[0].objects, arrays[0].shape, [*notes], (names * 2).__getitem__)


def _only_batch(
    store: Objects, notes: list[Note], name_of: Callable[[int], str], usual: Shape
) -> Shape:
    if len(batches := {note.batch for note in notes}) > 1:
        names = sorted({name_of(split_cause(cause)[0]) for note in notes for cause in note.count()})
        raise RefusedError(
            f"{store.name} has failures in several batches, so name one; it holds "
            + ", ".join(names)
        )
    return next(iter(batches), usual)
