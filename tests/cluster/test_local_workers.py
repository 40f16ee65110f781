"""The cluster of `--workers` obeys nobody who lacks the key of its run."""

import asyncio
import os
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask
import psutil
from distributed import Security, get_client
from distributed.core import rpc

from distlin._cli.scheduler import chosen_scheduler


def answers(address, security):
    async def ask():
        async with rpc(
            address, connection_args=security.get_connection_args("client"), timeout=1
        ) as peer:
            return await asyncio.wait_for(peer.identity(), 5)

    with suppress(OSError):
        return "type" in asyncio.run(ask())
    return False


def status(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}") as reply:
            return reply.status
    except HTTPError as error:
        with error:
            return error.code


def listening():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {s.laddr for one in family for s in one.net_connections() if s.status == "LISTEN"}


def test_every_port_needs_the_key_or_only_shows_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Any earlier nanny has set it.
    routes = {"distributed.scheduler.http.routes": ["distributed.http.scheduler.api"]}
    before, flags = listening(), Namespace(workers=1, scheduler=None)
    with dask.config.set(routes), chosen_scheduler(flags):
        client = get_client()
        scheduler = client.cluster.scheduler
        [worker] = scheduler.workers.values()
        guarded = [scheduler.address, worker.address, worker.nanny]
        dashboard, workers_pages = scheduler.http_server.port, worker.services["dashboard"]
        ports = {dashboard, workers_pages, *(int(one.split(":")[-1]) for one in guarded)}
        assert listening() - before == {("127.0.0.1", port) for port in ports}

        # It trusts the cluster, so any refusal is the cluster's.
        stranger = Security.temporary()
        stranger.tls_ca_file = client.security.tls_ca_file
        for address in guarded:
            assert answers(address, client.security)
            assert not answers(address, stranger)
            assert not answers(address.replace("tls:", "tcp:"), Security())

        for page in ("distlin", "status", "info/main/workers.html"):
            assert status(dashboard, page) == 200
        assert status(dashboard, "api/v1/get_workers") == status(workers_pages, "metrics") == 404

        [private] = tmp_path.iterdir()
        assert private.stat().st_mode & 0o077 == 0
        assert private in Path(worker.local_directory).parents
        process = psutil.Process(*client.run(os.getpid).values())
        assert "PRIVATE KEY" not in str([process.cmdline(), process.environ()])
        assert "MALLOC_TRIM_THRESHOLD_" not in process.environ()
        assert "OMP_NUM_THREADS" in process.environ()
    assert not list(tmp_path.iterdir())
