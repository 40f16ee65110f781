"""Running a job into a store: its plan, its identity, and one task for each block.

`RefusedError`, a `StoreError`, means that no work was done. Any other means that a run failed.
"""

from distlin._run.inspection import Verification, info, verify
from distlin._run.job import StoreReport
from distlin._run.names import with_source_labels
from distlin._run.rechunking import rechunk
from distlin._run.storing import Estimate, dry_run, store
from distlin._storage.errors import RefusedError

__all__ = [
    "Estimate",
    "RefusedError",
    "StoreReport",
    "Verification",
    "dry_run",
    "info",
    "rechunk",
    "store",
    "verify",
    "with_source_labels",
]
