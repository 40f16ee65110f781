"""Makes sure that every process of a cluster has this distlin and sees the job's stores."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from dask.task_spec import Task
from distributed import Client, WorkerPlugin, get_worker

from distlin._core.errors import ClusterError, StoreError
from distlin._core.version import VERSION

# The latest jobs and workers that passed the checks. It holds only names, and so frees the inputs.
_PASSED: deque[tuple[str, str]] = deque(maxlen=256)


@dataclass(frozen=True)
class Requirements:
    """What a worker needs before it runs any task of one job."""

    job_id: str
    version: str
    check_visibility: Callable[[], None]

    def check(self, address: str | None = None) -> None:
        """On a worker. Inside a task, its address may be left out."""
        address = address or get_worker().address
        if (self.job_id, address) in _PASSED:
            return
        _check_version(f"worker {address}", VERSION, self.version)
        try:
            self.check_visibility()
        except StoreError as error:
            raise StoreError(f"worker {address}: {error}") from None
        _PASSED.appendleft((self.job_id, address))


def check_scheduler(client: Client) -> None:
    """The scheduler needs distlin too, because it unpickles the graph and serves the page."""
    try:
        version = client.run_on_scheduler(metadata.version, "distlin")
    except metadata.PackageNotFoundError:
        version = None
    _check_version("the scheduler", version, VERSION)


def check_installations(client: Client) -> None:
    """Asks through the standard library alone, which a worker without distlin can answer."""
    for address, answer in client.run(metadata.version, "distlin", on_error="return").items():
        if isinstance(answer, metadata.PackageNotFoundError):
            answer = None
        if not isinstance(answer, Exception):  # A worker that is leaving may not answer.
            _check_version(f"worker {address}", answer, VERSION)


def check_workers(client: Client, requirements: Requirements) -> None:
    """Check the workers that are there, and wait for a first one if there is none."""
    if not client.nthreads():
        # A task, unlike wait_for_workers, makes an adaptive cluster start a worker.
        client.submit(int, key=(f"first-worker-{requirements.job_id}", 0)).result()
    check_installations(client)
    for answer in client.run(_check_in_a_thread, requirements, on_error="return").values():
        if isinstance(answer, ClusterError | StoreError):
            raise answer


def watch_for_missing_distlin(client: Client) -> Callable[[], None]:
    """A check that raises once a worker without distlin has joined after this call.

    Such a worker cannot unpickle a task, so it dies before a check inside the task could run.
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
            _check_version(f"worker {address}", None, VERSION)

    return check


def guarded(
    graph: Mapping[Any, Any], keys: Iterable[Any], requirements: Requirements
) -> dict[Any, Any]:
    """The graph with each task behind the same checks, for workers that join later.

    The tasks `keys` run blocks, which check the stores, so they need only the version. A subclass
    of Task is left as it is: the scheduler knows the barrier of a p2p rechunk by its class.
    """
    checks = dict.fromkeys(keys, Task(None, check_this_version, requirements.version))
    whole = Task(None, Requirements.check, requirements)
    return {
        key: Task(key, _second, checks.get(key, whole), node) if type(node) is Task else node
        for key, node in graph.items()
    }


def _second(first: None, second: Any) -> Any:
    """Runs a check before a task's work, since Dask evaluates arguments in order."""
    return second


async def _check_in_a_thread(requirements: Requirements, dask_worker: Any) -> None:
    await asyncio.to_thread(requirements.check, dask_worker.address)


def check_this_version(needed: str) -> None:
    if needed != VERSION:
        _check_version(f"worker {get_worker().address}", VERSION, needed)


def _check_version(who: str, version: str | None, needed: str) -> None:
    if version != needed:
        has = "does not have distlin" if version is None else f"has distlin {version}"
        raise ClusterError(
            f"{who} {has}, but needs distlin {needed} as on the client; install that there and "
            "restart it"
        )
