"""Running a job on `distributed`: checks of the workers, ranges of blocks, and the `/distlin` page.

Importing this package plugs it into `_jobs`. It does not import `distributed`, which is slow.
"""

import sys
from typing import TYPE_CHECKING

from dask.base import get_scheduler

from distlin._jobs.running.execute import RUNNERS
from distlin._jobs.running.tasks import Tasks
from distlin._jobs.watching.progress import Progress

if TYPE_CHECKING:
    from distributed import Client


def active_client() -> "Client | None":
    """The client on whose cluster Dask would compute now."""
    owner = getattr(get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")  # Without it there is no client.
    return owner if distributed and isinstance(owner, distributed.Client) else None


def _run_if_connected(tasks: Tasks, progress: Progress) -> bool:
    if (client := active_client()) is None:
        return False
    from distlin._cluster.running import run_on_cluster

    run_on_cluster(client, tasks, progress)
    return True


RUNNERS.append(_run_if_connected)
