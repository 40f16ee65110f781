"""A process that lacks distlin, has another version or sees another disk is named."""

import gc
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from distributed import Client

import distlin as dl
from distlin import ClusterError
from distlin._io.opened import OpenedArray
from tests.cli.stacks import assert_same_bits, chunk_files, positive_definite, write
from tests.cluster.harness import PATIENCE, ROOT, Cluster, wait_until
from tests.support import needs


@pytest.fixture
def without_distlin(tmp_path_factory):
    """How to start a Python that has every package of this one but distlin."""
    packages = tmp_path_factory.mktemp("packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "distlin" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return {"python": (sys.executable, "-S"), "env": {"PYTHONPATH": str(packages)}}


@pytest.fixture
def with_other_version(tmp_path_factory):
    record = tmp_path_factory.mktemp("packages") / "distlin-0.0.7.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: distlin\nVersion: 0.0.7\n")
    return {"env": {"PYTHONPATH": f"{record.parent}{os.pathsep}{ROOT}"}}


@pytest.fixture
def own_disk(tmp_path, monkeypatch):
    """One path that leads each process to its own working folder."""
    needs(os.path.isdir("/proc/self/cwd"), "needs /proc")
    monkeypatch.chdir(tmp_path)
    return Path("/proc/self/cwd")


@pytest.fixture
def add_worker(cluster, client):
    """Adds a third worker to the shared cluster, for one test."""
    added = []

    def add(**how):
        added.append(cluster.add_worker(**how))
        client.wait_for_workers(3, PATIENCE)
        return added[-1]

    yield add
    for worker in added:
        cluster.processes.kill(worker)
    wait_until(lambda: len(client.nthreads()) == 2, "the scheduler misses the worker")


UNFIT = [
    ("without_distlin", "does not have distlin, but needs distlin"),
    ("with_other_version", "has distlin 0.0.7, but needs distlin"),
]


@pytest.mark.parametrize(("how", "message"), UNFIT)
def test_an_unfit_worker_is_named_before_any_work(add_worker, job, request, how, message):
    add_worker(**request.getfixturevalue(how))
    with pytest.raises(ClusterError, match=rf"worker tcp://127.0.0.1:\d+ {message}"):
        job.run()
    assert not job.arrivals()


@pytest.mark.parametrize(("how", "message"), UNFIT)
def test_an_unfit_worker_that_joins_later_is_named_and_does_no_work(
    cluster, client, job, background, request, how, message
):
    running = background(job.run)
    job.wait_until_paused(workers=2)

    late = cluster.add_worker(**request.getfixturevalue(how))
    # The job cannot end before its paused blocks do, but Dask drops its other tasks at once.
    wait_until(lambda: not any(client.processing().values()), "the job stops")
    job.carry_on()

    with pytest.raises(ClusterError, match=message):
        running.result(PATIENCE)
    cluster.processes.kill(late)
    wait_until(lambda: len(client.nthreads()) == 2, "the scheduler misses the worker")
    assert late.pid not in job.arrivals()


def inputs_held():
    gc.collect()
    return sum(type(one) is OpenedArray for one in gc.get_objects())


def test_a_worker_that_has_checked_a_job_does_not_keep_its_inputs(processes, job):
    cluster = Cluster(processes, "--no-dashboard")
    cluster.add_worker()
    with Client(cluster.address) as client:
        dl.store(dl.open(job.source), job.target)
        wait_until(lambda: not any(client.run(inputs_held).values()), "the worker lets them go")


def test_a_scheduler_without_distlin_is_named(processes, job, without_distlin):
    cluster = Cluster(processes, "--no-dashboard", **without_distlin)
    with Client(cluster.address), pytest.raises(ClusterError, match="scheduler does not have"):
        job.run()


def test_workers_with_disks_of_their_own_do_not_finish_a_store(client, job, own_disk, cluster):
    target = own_disk / "out.zarr"
    with pytest.raises(dl.StoreError, match=r"worker tcp://.*sees no store.*workers share"):
        dl.store(dl.eigh(dl.open(job.source)), target)
    with pytest.raises(dl.StoreError, match="unfinished"):
        dl.open(target, "eigenvalues")
    assert not (cluster.processes.folder / "out.zarr").exists()


def test_workers_that_see_another_input_are_named(client, job, own_disk, cluster):
    write(cluster.processes.folder / "in.zarr", positive_definite(240, seed=9))
    with pytest.raises(dl.StoreError, match=r"worker tcp://.*in.zarr holds other data"):
        dl.store(dl.eigh(dl.open(own_disk / "in.zarr")), job.target)
    assert not chunk_files(job.target / "eigenvalues")


def test_a_late_worker_with_a_copy_of_the_store_does_not_finish_it(
    processes, job, own_disk, background, tmp_path_factory
):
    """A copy made during the run passes the worker's checks, so only the client can tell."""
    cluster = Cluster(processes)
    first = cluster.add_worker(cwd=job.folder)
    job.target = own_disk / "out.zarr"
    with Client(cluster.address):
        running = background(job.run)
        job.wait_until_paused(workers=1)
        processes.kill(first)
        other = tmp_path_factory.mktemp("other-disk")
        shutil.copytree(job.target, other / "out.zarr")
        cluster.add_worker(cwd=other)
        job.carry_on()
        with pytest.raises(dl.StoreError, match="share"):
            running.result(PATIENCE)

    for disk in (job.folder, other):
        with pytest.raises(dl.StoreError, match="unfinished"):
            dl.open(disk / "out.zarr", "eigenvalues")
    job.run(resume=True)
    assert_same_bits(job.found(), job.expected())
