"""Lists and tidies the stores at the end of a job. On a cluster, the workers share that work.

Whatever they cannot do or cannot confirm, the client does again by itself.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tlz import partition_all

from distlin._core.errors import ClusterError, StoreError
from distlin._io.errors import reported
from distlin._io.fingerprint import Fingerprint
from distlin._io.opened import OpenedArray
from distlin._io.places.objects import OBJECTS_PER_TASK, Objects, OnWorkers
from distlin._io.sources.zarr.array import ZarrArray
from distlin._io.target.lease import WriteLease
from distlin._io.target.ledger import Ledger, read_ledger
from distlin._io.target.manifest import JobManifest
from distlin._jobs.running.execute import call_on_workers
from distlin._jobs.watching.progress import Progress


class Finisher:
    """For workers it writes a temporary file, which is deleted with the other temporary files."""

    def __init__(self, lease: WriteLease, progress: Progress, blocks: int) -> None:
        self._lease, self._target = lease, lease.objects
        self._on_workers: OnWorkers | None = None
        if progress.has_workers and blocks > OBJECTS_PER_TASK:
            # A worker that sees a copy of the store, made while the job ran, lacks this file.
            lease.put({(mark := f"{uuid.uuid4().hex}.partial"): [b"."]})
            self._on_workers = partial(_where_seen, lease.objects.child(mark), progress)

    def read_ledger(self, manifest: JobManifest) -> Ledger:
        if self._on_workers:
            with suppress(StoreError, ClusterError):
                if (found := read_ledger(self._target, manifest, self._on_workers)).done.all():
                    return found
            self._on_workers = None
        return read_ledger(self._target, manifest)

    def fingerprint(self, source: Any, before: Fingerprint) -> Fingerprint:
        """The input's fingerprint now. A listing with the same proofs spares taking a new one."""
        if isinstance(source, OpenedArray) and isinstance(source.stored, ZarrArray):
            with suppress(StoreError, ClusterError):
                if source.stored.has_same_proofs(before, self._on_workers):
                    return before
        return source.fingerprint() or before

    def delete(self, keys: list[str]) -> None:
        if self._on_workers:
            parts = partition_all(OBJECTS_PER_TASK, keys)
            with suppress(StoreError, ClusterError):
                self._on_workers([partial(self._lease.delete, part) for part in parts])
                return
        self._lease.delete(keys)


def _where_seen(mark: Objects, progress: Progress, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return call_on_workers(progress, [partial(_if_seen, mark, call) for call in calls])


def _if_seen(mark: Objects, call: Callable[[], Any]) -> Any:
    with reported(f"read {mark.name}"):
        if not mark.has(""):
            raise FileNotFoundError("this worker does not see the client's store")
    return call()
