"""Processes come and go in the middle of a job."""

import sys

from distributed import Client

import distlin as dl
from distlin._cli import main
from tests.cli.stacks import assert_same_bits, chunk_files, positive_definite, read, write
from tests.cluster.harness import BLOCKS, PATIENCE, Cluster, wait_until


def test_a_job_outlives_its_worker_and_takes_up_a_new_one(processes, job, background):
    cluster = Cluster(processes)
    with Client(cluster.address):
        running = background(job.run)  # There is no worker yet, as on a batch system.
        first = cluster.add_worker()
        job.wait_until_paused(workers=1)
        processes.kill(first)
        second = cluster.add_worker()
        job.carry_on()
        report = running.result(PATIENCE)

    assert report.blocks_computed == BLOCKS
    assert set(job.arrivals()) == {first.pid, second.pid}
    assert_same_bits(job.found(), job.expected())


def test_a_killed_scheduler_is_reported_in_one_line_and_the_job_resumes(processes):
    values, target = positive_definite(6000), processes.folder / "out.zarr"
    source = write(processes.folder / "a.zarr", values)
    command = ["run", "eigh", str(source), "-o", str(target), "--block-size", "2kB"]
    cluster = Cluster(processes)
    worker = cluster.add_worker()
    client = processes.start(
        *(sys.executable, "-m", "distlin", *command, "--scheduler", cluster.address),
        env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s"},
    )
    wait_until(lambda: chunk_files(target / "status"), "a block is written")

    processes.kill(cluster.scheduler)

    assert client.wait(PATIENCE) == 1
    assert client.log() == (
        f"Dashboard: {cluster.dashboard}/distlin\n"
        "distlin: error: the connection to the scheduler was lost. Finished blocks are kept, and "
        "resuming the job computes the rest.\n"
    )
    processes.kill(worker)
    assert dl.info(target)["job"]["state"] == "unfinished"
    assert main([*command, "--resume"]) == 0
    assert_same_bits(read(target), dl.eigh(values, return_status=True)._asdict())


def test_the_job_of_a_killed_client_resumes_beside_its_last_tasks(processes, cluster, job):
    client = processes.start(*job.command(cluster.address))
    job.wait_until_paused(workers=2)

    processes.kill(client)

    with Client(cluster.address) as watcher:
        wait_until(lambda: not any(watcher.processing().values()), "Dask drops the job")
        job.carry_on()  # The tasks that were paused now race with the new run.
        report = job.run(resume=True)
    assert 0 < report.blocks_computed < BLOCKS
    assert_same_bits(job.found(), job.expected())
