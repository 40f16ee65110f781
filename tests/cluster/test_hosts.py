"""cluster/hosts.sh, with each host in a network namespace of its own."""

import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import distlin as dl
from tests.cli.stacks import assert_same_bits, positive_definite, read, write
from tests.cluster.browser import CHROMIUM
from tests.cluster.harness import PATIENCE, ROOT, Processes, wait_until
from tests.cluster.network import Network
from tests.support import needs

# Dask gives up on a silent host after this. It takes nothing shorter.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "15s",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A scheduler, two workers and a desk, which share a folder."""
    needs(shutil.which("openssl"), "needs openssl")
    folder = tmp_path_factory.mktemp("shared") / "it's $here"
    folder.mkdir()
    with Network() as network, Processes(folder) as processes:
        head, desk, *workers = (network.add_host() for _ in range(4))
        shell = tmp_path_factory.mktemp("bin") / "rsh"
        shell.write_text(f'#!/bin/sh\nexec ip netns exec "{network.prefix}$1" bash -c "$2"\n')
        shell.chmod(0o755)
        settings = {
            "RSH": str(shell),
            "DASK": str(Path(sysconfig.get_path("scripts"), "dask")),
            "WORKERS_PER_HOST": "1",
        }
        config = folder / "tls.yaml"
        recipe = processes.start(
            ROOT / "cluster/hosts.sh", config, head, *workers, env=settings | IMPATIENT
        )

        def joined():
            assert "Traceback" not in recipe.log(), recipe.log()
            return recipe.log().count("Registered to") == 2

        wait_until(joined, "both workers have joined")

        def at_desk(*command, config=config):
            env = {"DASK_CONFIG": str(config)} if config else {}
            return processes.start(*network.on(desk), *command, env=env | IMPATIENT)

        yield SimpleNamespace(
            network=network,
            recipe=recipe,
            head=head,
            workers=workers,
            address=f"tls://{head}:8786",
            config=config,
            at_desk=at_desk,
            desk=desk,
            processes=processes,
        )

        recipe.send_signal(signal.SIGTERM)
        recipe.wait(PATIENCE)
        wait_until(lambda: not network.processes_on(head), "the recipe has stopped the scheduler")


def run_eigh(site, folder, address, **how):
    source = write(folder / "a.zarr", positive_definite(100))
    command = ("run", "eigh", source, "-o", folder / "out.zarr", "--block-size", "2kB", "--json")
    process = site.at_desk(sys.executable, "-m", "distlin", *command, "--scheduler", address, **how)
    return process.wait(PATIENCE), process.log()


MAKE_BUCKET = """
import sys, s3fs
s3 = s3fs.S3FileSystem(key="dummy-key-id", secret="dummy-secret", endpoint_url=sys.argv[1])
s3.mkdir("lab")
s3.put(sys.argv[2], "lab/a.zarr", recursive=True)
"""


def test_the_page_follows_a_job_from_s3_to_s3(site, tmp_path):
    """The browser runs on the scheduler's host, where the end of an ssh tunnel would be."""
    needs(CHROMIUM, "needs Chromium")
    python, endpoint = sys.executable, f"http://{site.desk}:9000"
    server = site.at_desk(python, "-m", "moto.server", "--host", site.desk, "--port", "9000")
    watch = ("-m", "tests.cluster.browser", "http://127.0.0.1:8787/distlin", "s3://lab/out.zarr")
    browser = site.processes.start(*site.network.on(site.head), python, *watch)
    values = positive_definite(80)
    values[[13, 77]] = np.nan
    wait_until(lambda: "Running on" in server.log(), "the store is up")
    upload = site.at_desk(python, "-c", MAKE_BUCKET, endpoint, write(tmp_path / "a.zarr", values))
    assert upload.wait(PATIENCE) == 0, upload.log()
    wait_until(lambda: browser.log(), "the page is open")

    options = ("key=dummy-key-id", "secret=dummy-secret", f"endpoint_url={endpoint}")
    job = site.at_desk(
        *(python, "-m", "distlin", "run", "eigh", "s3://lab/a.zarr", "-o", "s3://lab/out.zarr"),
        *("--on-error=nan", "--block-size=2kB", f"--scheduler={site.address}"),
        *(f"--storage-option={option}" for option in options),
    )
    assert job.wait(PATIENCE) == 0, job.log()
    assert browser.wait(PATIENCE) == 0, browser.log()
    seen = json.loads(browser.log().splitlines()[-1])
    assert (seen["failures"], seen["first"]) == (
        "2 NON_FINITE_INPUT",
        "NON_FINITE_INPUT at (13,), (77,)\n\nFor all of them: dl.failures('s3://lab/out.zarr')",
    )
    assert seen["map"] == ["oxoo", "ooox"]
    assert "dummy-" not in seen["page"]
    site.processes.kill(server)


def test_a_job_runs_over_tls(site, tmp_path):
    status, printed = run_eigh(site, tmp_path, site.address)
    assert status == 0, printed
    assert f"ssh -L 8787:127.0.0.1:8787 {site.head}" in printed
    assert json.loads(printed[printed.index("{") :])["blocks_computed"] == 10
    expected = dl.eigh(positive_definite(100), return_status=True)._asdict()
    assert_same_bits(read(tmp_path / "out.zarr"), expected)


# Speaks TLS, trusts any server, and offers no certificate.
STRANGER = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
try:
    with context.wrap_socket(socket.create_connection((sys.argv[1], int(sys.argv[2])))) as link:
        answer = link.recv(1)
except (ssl.SSLError, ConnectionResetError):
    answer = b""
print("greeted" if answer else "refused")
"""


def test_every_port_on_the_network_refuses_a_client_without_the_certificate(site):
    assert site.config.stat().st_mode & 0o077 == 0
    for host in (site.head, *site.workers):
        exposed = {a for a in site.network.listening(host) if not a.startswith("127.0.0.1:")}
        ports = {address.rpartition(":")[2] for address in exposed}
        # A web server would refuse TLS too, so these must be the ports that Dask announced.
        assert ports
        assert ports <= set(re.findall(r"tls://[\d.]+:(\d+)", site.recipe.log()))
        for port in ports:
            stranger = site.at_desk(sys.executable, "-c", STRANGER, host, port)
            stranger.wait(PATIENCE)
            assert stranger.log() == "refused\n", (host, port)


def test_another_certificate_is_refused(site, tmp_path):
    subprocess.run([ROOT / "cluster/tls.sh", tmp_path / "other.yaml"], check=True)
    status, printed = run_eigh(site, tmp_path, site.address, config=tmp_path / "other.yaml")
    assert status == 1
    assert re.fullmatch(r"distlin: error: cannot connect .*certificate.*\n", printed)
    assert not (tmp_path / "out.zarr").exists()


def test_the_command_says_that_it_lacks_the_certificate(site, tmp_path):
    status, printed = run_eigh(site, tmp_path, site.address, config=None)
    assert status == 2
    assert "DASK_CONFIG" in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "out.zarr").exists()


def test_a_job_outlasts_a_worker_that_is_cut_off_for_a_while(site, job):
    client = site.at_desk(*job.command(site.address))
    wait_until(lambda: len(set(job.arrivals())) == 2, "both workers have taken blocks")
    job.wait_until_paused(workers=2)

    with site.network.cut_off(site.workers[0]):
        # Dask gives its blocks to the other worker, while it goes on writing them too.
        wait_until(lambda: "Remove worker" in site.recipe.log(), "the scheduler drops the worker")
        job.carry_on()
        wait_until(lambda: job.blocks_written() > 12, "the job goes on")

    assert client.wait(PATIENCE) == 0, client.log()
    assert_same_bits(job.found(), job.expected())
    dl.open(job.target, "eigenvalues").compute()
