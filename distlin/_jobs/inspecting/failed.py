"""`failures`: which matrices of a store have failed, and why."""

import itertools
import math
import operator
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.system import CPU_COUNT

from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._core.threads import InterruptiblePool
from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.grid import Region, Shape
from distlin._io.limits import check_block_count
from distlin._io.nodes import Node, find_visible_node, is_status
from distlin._io.places.locate import Location, Options, locate
from distlin._io.places.objects import Objects
from distlin._io.sources.openers import job_root
from distlin._io.sources.zarr import array_at
from distlin._io.target.failures import CAUSES
from distlin._io.target.manifest import JobManifest, job_of
from distlin._io.target.observe import observe_progress
from distlin._io.target.output import StoredOutput
from distlin._io.target.progress import grid_of


class Failures(NamedTuple):
    """`index` has a row of batch indices for each failed matrix, and `status` is uint8."""

    index: Array  # type: ignore[assignment]
    status: Array


def failures(
    store: Location,
    name: str | None = None,
    *,
    status: Any = None,
    limit: int | None = 100_000,
    storage_options: Options = None,
) -> Failures:
    """List the matrices that failed, in order, from the status that a job stored.

    It reads only the blocks that have failures. The job need not be finished.

    Args:
        name: The status array, if the store has several.
        status: Only the failures with this `Status`, or with one of these.
        limit: The most to return. If there are more, it warns. None means all.

    Returns:
        `index`, with a row of batch indices for each matrix, and `status`.

    Raises:
        StoreError: The store holds no status.
    """
    causes = check_causes(status)
    if limit is not None and operator.index(limit) < 0:
        raise ValueError(f"failures: limit is {limit}, but needs to be 0 or more, or None")
    stored = find_status(locate(store, storage_options, "failures: store"), name)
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
        return CAUSES
    given = status if isinstance(status, Iterable) and not isinstance(status, str) else [status]
    known: dict[Any, int] = {key: code for code in CAUSES for key in (code, Status(code).name)}
    try:
        return {known[item.upper() if isinstance(item, str) else item] for item in given}
    except (KeyError, TypeError):
        names = ", ".join(Status(code).name for code in CAUSES)
        raise ValueError(f"failures: status is {status!r}, but needs to be among {names}") from None


@dataclass(frozen=True)
class StoredStatus:
    """An array of statuses.

    Attributes:
        regions: Those that may hold failures, each with its counts if they are known.
    """

    objects: Objects
    shape: Shape
    read: Callable[[Region], Array]
    regions: list[tuple[Region, dict[int, int] | None]]

    def first(self, causes: Collection[int], limit: int | None) -> tuple[Failures, bool]:
        """The first failures in C order, and whether there are more."""
        most = math.prod(self.shape) if limit is None else limit + 1
        wanted = (r for r, counts in self.regions if counts is None or counts.keys() & set(causes))
        pending = sorted(wanted, key=self._start, reverse=True)
        positions: list[Array] = [np.zeros(0, np.int64)]
        codes: list[Array] = [np.zeros(0, np.uint8)]
        last, at_once = math.inf, 1
        with InterruptiblePool(CPU_COUNT) as pool:
            while pending and self._start(pending[-1]) < last:
                regions = [pending.pop() for _ in range(min(at_once, len(pending)))]
                at_once = min(2 * at_once, 4 * CPU_COUNT)
                for flat, values in pool.map(partial(self._search, causes, most), regions):
                    positions.append(flat)
                    codes.append(values)
                if sum(map(len, positions)) >= most or not pending:
                    order = np.argsort(np.concatenate(positions))[:most]
                    positions, codes = ([np.concatenate(a)[order]] for a in (positions, codes))
                    last = positions[0][-1] if len(order) == most else math.inf
        flat = positions[0][:limit]
        index = flat[:, None] // self._strides % np.array(self.shape, np.int64)
        return Failures(index, codes[0][:limit]), len(flat) < len(positions[0])

    @property
    def _strides(self) -> Array:
        after = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return np.array(after, np.int64)

    def _start(self, region: Region) -> int:
        return sum(axis.start * int(n) for axis, n in zip(region, self._strides, strict=False))

    def _search(self, causes: Collection[int], most: int, region: Region) -> tuple[Array, Array]:
        values = self.read(region)
        failed = np.isin(values, list(causes))
        inside = np.argwhere(failed)[:most] @ self._strides
        return self._start(region) + inside, values[failed][:most]


def find_status(place: Objects, name: str | None) -> StoredStatus:
    root = job_root(place)
    if root and root.is_array and name is None and is_status(place.own_key):
        above = place.parent()
        if above and (group := find_visible_node(above)) and not group.is_array:
            root, name = group, place.own_key
    if root and (manifest := job_of(root)):
        outputs = {key: output for key, output in manifest.outputs.items() if output.holds_status}
        return _of_job(root.objects, manifest, outputs[_pick(place, outputs, name)])
    arrays = {k: node for k, node in (root.arrays() if root else {}).items() if is_status(k)}
    arrays = {key: node for key, node in arrays.items() if array_at(node).dtype == np.uint8}
    return _of_copy(arrays[_pick(place, arrays, name)])


def _pick(place: Objects, names: Collection[str], name: str | None) -> str:
    if not names:
        raise RefusedError(
            f"{place.name} holds no status, so it cannot tell which matrices failed; call the "
            "operation with return_status=True, and store all that it returns"
        )
    if name in names or (name is None and len(names) == 1):
        return name or next(iter(names))
    problem = "has several statuses, so name one" if name is None else f"has no status {name!r}"
    raise RefusedError(f"{place.name} {problem}; it holds {', '.join(sorted(names))}")


def _of_job(target: Objects, manifest: JobManifest, output: StoredOutput) -> StoredStatus:
    found, has_tallies = observe_progress(target, manifest)
    blocks: dict[Shape, Any] = {
        i: n for (path, i), n in found.tallies.items() if path == output.path
    }
    # Tallies are empty objects, which some tools leave out of a copy.
    are_lost = manifest.state == "finished" and found.failures != manifest.failures
    if output.nbytes and (are_lost or not has_tallies):
        blocks = dict.fromkeys(map(tuple, np.argwhere(found.done[grid_of(output)]).tolist()))
    regions = [(grid.region_of(i, output.block, output.batch), n) for i, n in blocks.items()]
    place = target.child(output.path)
    return StoredStatus(place, output.shape, partial(output.read, target), regions)


def _of_copy(node: Node) -> StoredStatus:
    """Another tool wrote it, so all of it has to be read."""
    array = array_at(node)
    counts = grid.counts(array.shape, array.grain)
    check_block_count(math.prod(counts), array.name)
    indices = itertools.product(*map(range, counts))
    regions = [grid.region_of(index, array.grain, array.shape) for index in indices]
    return StoredStatus(node.objects, array.shape, array.read, [(r, None) for r in regions])
