"""Running a job into a store: its plan, its identity, and the tasks that run its blocks.

`RefusedError`, a `StoreError`, means that no work was done. Any other means that a run failed.
"""

from distlin._io.errors import RefusedError
from distlin._jobs.estimating import Estimate, dry_run
from distlin._jobs.exporting import export
from distlin._jobs.inspecting.failed import failures
from distlin._jobs.inspecting.inspection import Verification, info, verify
from distlin._jobs.outputs.names import with_source_labels
from distlin._jobs.rechunking.copying import rechunk
from distlin._jobs.running.job import StoreReport
from distlin._jobs.storing import store

__all__ = [
    "Estimate",
    "RefusedError",
    "StoreReport",
    "Verification",
    "dry_run",
    "export",
    "failures",
    "info",
    "rechunk",
    "store",
    "verify",
    "with_source_labels",
]
