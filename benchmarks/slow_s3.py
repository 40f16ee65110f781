"""A job from S3 to S3 on one thread, against a mock on loopback that delays each request by 50 ms.

    python benchmarks/slow_s3.py [--blocks N]

It is set beside its three parts, each run alone and one block after another: reading the input,
computing on arrays in memory, and storing such arrays. The whole call counts, start and finish too.
"""

import argparse
import logging
import multiprocessing
import os
import time

import dask
import dask.array as da
import numpy as np
import s3fs
from common.publishing import publish, table
from moto.server import create_backend_app
from werkzeug.serving import make_server

import distlin as dl
from cluster import local_cluster

DELAY = 0.05
MATRICES, SIZE = 128, 16  # of one block
PARTS = ("Reading", "Computing", "Writing")


def serve(port):
    def delayed(environ, start_response):
        time.sleep(DELAY)
        return application(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    application = create_backend_app("s3")
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    port.send(server.server_port)
    server.serve_forever()


def chain(a, steps):
    for _ in range(steps):
        a = dl.eigh(a).eigenvectors
    return a


def seconds_of(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


def row(name, *times):
    return [name, *(f"{s:.1f}" for s in times), f"{times[-1] / max(times[:-1]):.2f}"]


def measure(blocks, at):
    values = np.random.default_rng(0).normal(size=(blocks * MATRICES, SIZE, SIZE))
    in_blocks = da.from_array(values, (MATRICES, -1, -1))
    writing = seconds_of(dl.store, in_blocks, "s3://bucket/a.zarr", **at)
    opened = dl.open("s3://bucket/a.zarr", chunks=MATRICES, **at)
    reading, rows = seconds_of(opened.compute), []
    chain(values[:MATRICES], 1)  # It loads the kernel.
    one_step = seconds_of(chain, values, 1)
    for name, steps in [("little", 1), ("as long as writing", round(writing / one_step))]:
        computing = seconds_of(lambda: [chain(a, steps) for a in np.split(values, blocks)])  # noqa: B023
        job = seconds_of(dl.store, chain(opened, steps), f"s3://bucket/{steps}.zarr", **at)
        rows.append(row(name, reading, computing, writing, job))
    with local_cluster(1):
        dl.store(chain(opened[:MATRICES], 1), "s3://bucket/warm-up.zarr", **at)
        job = seconds_of(dl.store, chain(opened, steps), "s3://bucket/on-a-worker.zarr", **at)
    rows.append(row("the same, on a worker", reading, computing, writing, job))
    header = ["Computing", *(f"{part}, s" for part in (*PARTS, "The job")), "Over the longest"]
    publish("slow-s3", table(header, rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--blocks", type=int, default=100)
    blocks = parser.parse_args().blocks
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    port, sender = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(sender,), daemon=True).start()
    options = {"key": "dummy", "secret": "dummy", "config_kwargs": {"proxies": {}}}
    options["endpoint_url"] = f"http://127.0.0.1:{port.recv()}"
    s3fs.S3FileSystem(**options).mkdir("bucket")
    with dask.config.set({"num_workers": 1, "distlin.threads": 1}):
        measure(blocks, {"storage_options": options})


if __name__ == "__main__":
    main()
