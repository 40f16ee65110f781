"""Starts or joins the cluster that the flags ask for."""

import argparse
import ipaddress
import logging
import os
import signal
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from distributed.comm import get_address_host
from distributed.utils import silence_logging_cmgr

from distlin._arrays import settings
from distlin._cli.errors import UsageError
from distlin._cli.flags import threads_per_worker
from distlin._cli.output import note
from distlin._cluster import active_client
from distlin._cluster.checks import check_installations
from distlin._cluster.plugin import page_location
from distlin._cluster.running import add_job_board
from distlin._core.devices import load_cupy
from distlin._core.errors import ClusterError

_DASHBOARD = "127.0.0.1:8787"
# The web servers ask for no key. So they get only what the dashboard needs, and none of the routes
# that act, such as Dask's API and its proxy.
_HTTP_ROUTES = {
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.info",
        "distributed.http.statics",
    ],
    "distributed.worker.http.routes": [],
}
# Dask's value makes glibc give each freed array back, so that the next needs fresh pages.
_KEEP_FREED_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


class OwnGpu(WorkerPlugin):
    """Gives this machine's GPUs to its workers in turn. A local worker's name is its number."""

    def __init__(self) -> None:
        count = load_cupy().cuda.runtime.getDeviceCount()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._devices = visible.split(",")[:count] if visible else list(map(str, range(count)))

    def setup(self, worker: Worker) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self._devices[int(worker.name) % len(self._devices)]


@contextmanager
def chosen_scheduler(arguments: argparse.Namespace) -> Iterator[None]:
    """Starts or joins the cluster, and checks its installations before any work."""
    # Without a GPU this fails, before anything is started or written.
    needs_gpus = "op" in arguments and settings.engine() == "cuda" and not arguments.scheduler
    own_gpu = OwnGpu() if needs_gpus else None
    with ExitStack() as stack:
        if arguments.workers:
            stack.enter_context(_local_cluster(arguments.workers, own_gpu))
        elif arguments.scheduler:
            # The client would log a lost scheduler with a traceback, before distlin explains it.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            # A client that fails to connect leaves itself set as Dask's scheduler.
            stack.enter_context(dask.config.set(scheduler=dask.config.get("scheduler", None)))
            stack.enter_context(_connect(arguments.scheduler))
        if client := active_client():
            add_job_board(client)
            check_installations(client)
            _print_dashboard(client)
        yield


@contextmanager
def _local_cluster(workers: int, own_gpu: OwnGpu | None) -> Iterator[None]:
    """Other users of this machine can reach its ports, so it obeys only a key made for this run."""
    with _private_settings():
        with warnings.catch_warnings():
            # Dask then takes a free port, and the address is printed anyway.
            warnings.filterwarnings("ignore", "Port 8787 is already in use")
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads_per_worker(workers),
                host="127.0.0.1",
                security=True,
                dashboard_address=_DASHBOARD,
                scheduler_kwargs={"preload": ["distlin.dashboard"]},
                silence_logs=logging.CRITICAL,  # A worker would log each error with its traceback.
            )
        with cluster, Client(cluster) as client:
            client.run(_ignore_ctrl_c)
            if own_gpu:
                client.register_plugin(own_gpu)
            yield


@contextmanager
def _private_settings() -> Iterator[None]:
    # Dask imports from its scratch folder, which by default belongs to whoever made it first.
    parent = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    os.makedirs(parent, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="distlin-", dir=parent) as scratch,
        dask.config.set({"temporary-directory": scratch, **_HTTP_ROUTES, **_KEEP_FREED_MEMORY}),
    ):
        yield


def _ignore_ctrl_c() -> None:
    """Ctrl-C reaches the workers too. They ignore it, and the command stops them in order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect(address: str) -> Client:
    try:
        with warnings.catch_warnings():
            # distlin compares its own versions, and says so in one line.
            warnings.filterwarnings("ignore", "Mismatched versions")
            return Client(address)
    except (TypeError, RuntimeError) as error:
        raise UsageError(
            f"--scheduler {address} does not fit the TLS settings; a tls:// address needs "
            f"DASK_CONFIG to name the cluster's file, and a tcp:// address none ({error})"
        ) from error
    except OSError as error:
        reason = str(error.__cause__ or error).rpartition(">: ")[2]
        raise ClusterError(
            f"cannot connect to the scheduler at {address}; check that it runs and, for TLS, "
            f"that DASK_CONFIG names its certificate ({reason})"
        ) from error


def _print_dashboard(client: Client) -> None:
    if location := client.run_on_scheduler(page_location):
        host, port, path = location
        head = get_address_host(str(client.scheduler.address))  # type: ignore[union-attr]
        bound = ipaddress.ip_address(host)
        host = head if bound.is_unspecified else host
        hint = ""
        if bound.is_loopback and not client.cluster and head not in (host, "localhost"):
            hint = f" (on {head}; from elsewhere: ssh -L {port}:{host}:{port} {head})"
        note(f"Dashboard: http://{f'[{host}]' if ':' in host else host}:{port}{path}{hint}")
