"""cluster/slurm.py, on a real SLURM of one node in a network namespace."""

import os
import shutil
import socket
import sys

import pytest

import distlin as dl
from tests.cli.stacks import assert_same_bits, positive_definite, read, write
from tests.cluster.harness import PATIENCE, ROOT, wait_until
from tests.support import needs

CONFIGURATION = """
ClusterName=distlin
SlurmctldHost={name}({host})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName={name} NodeAddr={host} CPUs=1 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm(network, processes):
    """The node's address, and how to start a command on it."""
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    needs(all(map(shutil.which, programs)), "needs SLURM and munge")
    folder, host = processes.folder, network.add_host()
    name = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(name=name, host=host, folder=folder))
    # No plugin here uses cgroups, but slurmd refuses to start if it has to find their version.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "spool").mkdir()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)

    def start(*command, **where):
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        return processes.start(*network.on(host), *command, env=env, **where)

    def ask(*command):
        process = start(*command)
        process.wait(PATIENCE)
        assert all(daemon.poll() is None for daemon in daemons), [d.log() for d in daemons]
        return process.log()

    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    daemons = [start("munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)]
    wait_until((folder / "munge.socket").exists, "munge is up")
    daemons += [start("slurmctld", "-D"), start("slurmd", "-D")]
    wait_until(lambda: ask("sinfo", "-h", "-o", "%t") == "idle\n", "the node is idle")
    return host, start, ask


def test_a_job_runs_on_workers_from_slurm_and_gives_them_back(slurm, tmp_path):
    host, start, ask = slurm
    values = positive_definite(100)
    write(tmp_path / "a.zarr", values)

    recipe = start(
        *(sys.executable, ROOT / "cluster/slurm.py", "--cores=1", "--memory=2GB", "--host", host),
        *("run", "eigh", "a.zarr", "-o", "out.zarr", "--block-size", "2kB"),
        cwd=tmp_path,
    )

    assert recipe.wait(PATIENCE) == 0, recipe.log()
    assert "Dashboard: http://127.0.0.1:8787/distlin" in recipe.log()
    assert_same_bits(read(tmp_path / "out.zarr"), dl.eigh(values, return_status=True)._asdict())
    (worker_log,) = tmp_path.glob("slurm-*.out")
    assert f"tls://{host}" in worker_log.read_text()
    assert not list(tmp_path.glob(".distlin-keys-*"))
    wait_until(lambda: not ask("squeue", "-h"), "SLURM's queue is empty")
