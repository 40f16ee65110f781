"""Makes sure that every process of a cluster has this distlin and sees the job's stores."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from dask.task_spec import Task
from distributed import Client, WorkerPlugin, get_worker

import distlin
from distlin._core.errors import ClusterError, StoreError


@dataclass(frozen=True)
class Admission:
    """What a worker must pass before it runs any task of one job."""

    job_id: str
    version: str
    visibility_probe: Callable[[], None] = field(compare=False)


def check_scheduler(client: Client) -> None:
    """The scheduler needs distlin too, because it unpickles the graph and serves the page."""
    try:
        version = client.run_on_scheduler(metadata.version, "distlin")
    except metadata.PackageNotFoundError:
        version = None
    _check_version("the scheduler", version, distlin.__version__)


def check_installations(client: Client) -> None:
    """Asks through the standard library alone, which a worker without distlin can answer."""
    for address, answer in client.run(metadata.version, "distlin", on_error="return").items():
        if isinstance(answer, metadata.PackageNotFoundError):
            answer = None
        if not isinstance(answer, Exception):  # A worker that is leaving is Dask's concern.
            _check_version(f"worker {address}", answer, distlin.__version__)


def check_workers(client: Client, admission: Admission) -> None:
    """Check the workers that are there, and wait for a first one if there is none."""
    if not client.nthreads():
        # A task, unlike wait_for_workers, makes an adaptive cluster start a worker.
        client.submit(int, pure=False).result()
    check_installations(client)
    for answer in client.run(_admit_off_the_loop, admission, on_error="return").values():
        if isinstance(answer, ClusterError | StoreError):
            raise answer


def watch_for_missing_distlin(client: Client) -> Callable[[], None]:
    """A check that raises once a worker without distlin has joined after this call.

    Such a worker cannot unpickle a task, and dies before any check inside one could speak.
    """
    topic = "distlin-missing"

    class ReportMissing(WorkerPlugin):  # A local class is pickled by value.
        name = topic
        idempotent = True

        async def setup(self, worker: Any) -> None:
            if not find_spec("distlin"):
                await worker.scheduler.log_event(topic=topic, msg=worker.address)

    client.register_plugin(ReportMissing())
    earlier = set(client.get_events(topic))

    def check() -> None:
        for _, address in set(client.get_events(topic)) - earlier:
            _check_version(f"worker {address}", None, distlin.__version__)

    return check


def guarded(graph: Mapping[Any, Any], keys: Iterable[Any], admission: Admission) -> dict[Any, Any]:
    """The graph with each task behind the same checks, for workers that join later.

    The block tasks `keys` probe the stores themselves, so they carry only the version.
    """
    checks = dict.fromkeys(keys, Task(None, _check_this_version, admission.version))
    whole = Task(None, _admit_this_worker, admission)
    return {
        key: Task(key, _second, checks.get(key, whole), node) if isinstance(node, Task) else node
        for key, node in graph.items()
    }


def _second(first: None, second: Any) -> Any:
    """Dask evaluates a task's arguments in order."""
    return second


async def _admit_off_the_loop(admission: Admission, dask_worker: Any) -> None:
    await asyncio.to_thread(_admit, admission, dask_worker.address)


def _check_this_version(needed: str) -> None:
    if distlin.__version__ != needed:
        _check_version(f"worker {get_worker().address}", distlin.__version__, needed)


def _admit_this_worker(admission: Admission) -> None:
    _admit(admission, get_worker().address)


@lru_cache(maxsize=256)
def _admit(admission: Admission, address: str) -> None:
    _check_version(f"worker {address}", distlin.__version__, admission.version)
    try:
        admission.visibility_probe()
    except StoreError as error:
        raise StoreError(f"worker {address}: {error}") from None


def _check_version(who: str, version: str | None, needed: str) -> None:
    if version != needed:
        has = "does not have distlin" if version is None else f"has distlin {version}"
        raise ClusterError(
            f"{who} {has}, but needs distlin {needed} as on the client; install that there and "
            "restart it"
        )
