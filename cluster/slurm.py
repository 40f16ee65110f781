"""Run one distlin command on workers that SLURM starts, and give them back when it ends.

    python cluster/slurm.py --jobs 4 --cores 16 --memory 64GB run eigh in.zarr -o out.zarr

It needs dask-jobqueue and cryptography. The scheduler runs in this process. The nodes must share
the working folder, the stores and this Python. Settings of your site, such as the account or the
network interface, go under `jobqueue.slurm` in Dask's configuration.
"""

import argparse
import os
import runpy
import socket
import sys
import tempfile

from dask_jobqueue import SLURMCluster
from distributed import Client


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=1, help="SLURM jobs to submit (default: 1)")
    parser.add_argument("--cores", type=int, required=True, help="cores for each job")
    parser.add_argument("--memory", required=True, help="memory for each job, such as 64GB")
    parser.add_argument("--walltime", default="01:00:00", help="for each job (default: an hour)")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument(
        "--host", default=socket.gethostname(), help="this machine, as the nodes reach it"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the arguments of distlin")
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("the arguments of distlin are missing, such as: run eigh in.zarr -o out.zarr")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The jobs inherit this. Under Dask's own value, each new array needs fresh pages.
    os.environ.setdefault(
        "DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON", "{'MALLOC_TRIM_THRESHOLD_': None}"
    )
    with (
        tempfile.TemporaryDirectory(prefix=".distlin-keys-", dir=".") as keys,
        SLURMCluster(
            cores=arguments.cores,
            memory=arguments.memory,
            walltime=arguments.walltime,
            queue=arguments.queue,
            security=True,  # TLS, with a key made for this run
            shared_temp_directory=keys,
            # Dask's web servers have no login, so they stay on loopback.
            scheduler_options={
                "host": arguments.host,
                "dashboard_address": "127.0.0.1:8787",
                "preload": ["distlin.dashboard"],
            },
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster),
    ):
        cluster.scale(jobs=arguments.jobs)
        sys.argv[1:] = arguments.command
        runpy.run_module("distlin", run_name="__main__")


if __name__ == "__main__":
    main()
